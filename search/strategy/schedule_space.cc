#include "search/strategy/schedule_space.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "search/model/estimate.h"

namespace ugtune {
namespace {

// Planning a schedule takes time in step with the kernel's nodes. This keeps a round to a few tens
// of milliseconds, far less than its compiles take.
constexpr int kNodesPlannedPerRound = 2000;

}  // namespace

ScheduleSpace::ScheduleSpace(const Program& program, const Target& target,
                             const v1::Ceilings& ceilings)
    : program_(program),
      target_(target),
      ceilings_(ceilings),
      steps_(std::clamp(kNodesPlannedPerRound / (Count(Reachable(program.Roots())) + 1), 8, 64)) {}

std::optional<int> ScheduleSpace::Add(Candidate candidate) {
  const auto [known, fresh] =
      numbers_.try_emplace(PrintSchedule(program_, candidate.schedule, Naming::kCanonical));
  if (!fresh) return known->second;
  Estimate estimate;
  try {
    estimate = EstimateCost(MakePlan(program_, candidate.schedule, target_), ceilings_);
  } catch (const Error&) {
    return std::nullopt;
  }
  Point point = {candidate.knobs,
                 {std::log(estimate.lower_bound_us + 1e-3), std::log1p(estimate.operand_bytes)}};
  entries_.push_back({std::move(candidate), std::move(point)});
  return known->second = Count(entries_) - 1;
}

std::optional<int> ScheduleSpace::With(int point, const std::string& knob, int64_t value) {
  KnobValues given = CandidateAt(point).given;
  given[knob] = value;
  return Add(given);
}

std::optional<int> ScheduleSpace::Random(uint64_t seed) {
  return Add(Generate(program_, target_, Knobs({}, seed)));
}

}  // namespace ugtune
