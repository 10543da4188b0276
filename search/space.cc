// The choices that are the same for every target: what to inline, and what shares a launch.
#include "search/space.h"

#include <algorithm>

#include "base/error.h"
#include "base/util.h"
#include "search/nest_shape.h"

namespace ugtune {
namespace {

// Below this many points, another launch costs more than running on one core or block.
constexpr int64_t kTinyPoints = 4096;
// A kept row should stay in the first two cache levels, or in a GPU block's registers.
constexpr int64_t kLongestKeptRow = 16384;

std::vector<Expr> ReadsOf(const Program& program, const std::vector<int>& readers,
                          const std::vector<int>& read) {
  std::vector<Expr> roots;
  for (const int id : readers) Append(roots, program.stages[id].Roots());
  std::vector<Expr> reads = Reachable(roots);
  std::erase_if(reads,
                [&](Expr node) { return node->op != Op::kRead || !Contains(read, node->id); });
  return reads;
}

Dim Common(const Dim& a, const Dim& b) { return Without(a, Without(a, b)); }

std::vector<int> ChooseInlined(const Program& program, Knobs& knobs) {
  std::vector<int> inlined;
  for (int id = 0; id < Count(program.stages); ++id) {
    const Stage& stage = program.stages[id];
    if (!stage.IsInlinable()) continue;
    Dim rows = stage.axes;
    bool recomputed_often = false;
    for (int reader = id + 1; reader < Count(program.stages); ++reader) {
      if (ReadsOf(program, {reader}, {id}).empty()) continue;
      const Stage& user = program.stages[reader];
      rows = Common(rows, user.axes);
      recomputed_often |= user.axes.size() + user.reduced.size() > stage.axes.size();
    }
    knobs.Enter(std::to_string(id));
    const bool fits = program.Points(Without(stage.axes, rows)) <= kLongestKeptRow;
    if (!knobs.Flag("keep", fits || recomputed_often)) inlined.push_back(id);
  }
  return inlined;
}

bool CanShareNest(const Program& program, const std::vector<int>& nest, int id) {
  const Stage& first = program.stages[nest[0]];
  const Stage& stage = program.stages[id];
  if (stage.axes != first.axes || stage.snapshot || first.snapshot) return false;
  const std::vector<Expr> reads = ReadsOf(program, {id}, nest);
  if (!stage.reduced.empty()) return stage.reduced == first.reduced && reads.empty();
  return std::ranges::all_of(reads, [&](Expr read) { return program.ReadsInPlace(read); });
}

std::vector<NestShape> FormNests(const Program& program, const std::vector<int>& inlined) {
  std::vector<std::vector<int>> groups;
  for (int id = 0; id < Count(program.stages); ++id) {
    if (Contains(inlined, id)) continue;
    if (groups.empty() || !CanShareNest(program, groups.back(), id)) groups.emplace_back();
    groups.back().push_back(id);
  }
  std::vector<NestShape> nests;
  nests.reserve(groups.size());
  for (const std::vector<int>& group : groups) nests.emplace_back(program, group);
  return nests;
}

// Adds `nest` to `fusion` if that is possible and the knobs say so.
bool Fuse(Fusion& fusion, const NestShape& nest, const Target& target, Knobs& knobs) {
  const Program& program = *nest.program;
  std::vector<int> earlier;
  int64_t points = nest.Extent(nest.parallel) * nest.Extent(nest.reduced);
  bool contracts = nest.IsContraction();
  for (const NestShape& member : fusion.nests) {
    Append(earlier, member.stages);
    points = std::max(points, member.Extent(member.parallel) * member.Extent(member.reduced));
    contracts |= member.IsContraction();
  }
  if (program.stages[earlier[0]].snapshot) return false;
  Dim shared = Common(fusion.shared, nest.parallel);
  for (const Expr read : ReadsOf(program, nest.stages, earlier)) {
    std::erase_if(shared, [&](int axis) { return !program.ReadsAlong(read, axis); });
  }
  const bool tiny = points <= kTinyPoints;
  if (shared.empty() && points > 16 * kTinyPoints) return false;
  const bool fills_device = !shared.empty() && program.Points(shared) >= target.cores;
  EnterNest(knobs, nest);
  if (!knobs.Flag("fuse", (tiny || fills_device) && !(target.gpu && contracts))) return false;
  fusion.nests.push_back(nest);
  fusion.shared = shared;
  return true;
}

bool IsLegal(const Program& program, const Target& target, const Candidate& candidate) {
  try {
    MakePlan(program, candidate.schedule, target);
    return true;
  } catch (const Error&) {
    return false;
  }
}

}  // namespace

Candidate Generate(const Program& program, const Target& target, Knobs knobs) {
  const std::vector<int> inlined = ChooseInlined(program, knobs);
  const Program expanded = WithInlined(program, inlined);
  std::vector<Fusion> fusions;
  for (const NestShape& nest : FormNests(expanded, inlined)) {
    if (fusions.empty() || !Fuse(fusions.back(), nest, target, knobs))
      fusions.push_back({{nest}, nest.parallel});
  }
  Schedule schedule;
  for (const Fusion& fusion : fusions) {
    Append(schedule.launches,
           (target.gpu ? ScheduleForGpu : ScheduleForCpu)(fusion, target, knobs));
  }
  return {knobs.given(), knobs.asked(), std::move(schedule)};
}

Candidate DefaultCandidate(const Program& program, const Target& target) {
  // Only local memory can run out, so each step gives some of it up.
  for (const KnobValues& given : {KnobValues{}, KnobValues{{"keep", 0}}, KnobValues{{"fuse", 0}}}) {
    Candidate candidate = Generate(program, target, Knobs(given));
    if (IsLegal(program, target, candidate)) return candidate;
  }
  return Generate(program, target, Knobs({{"fuse", 0}, {"tiled", 0}}));
}

Candidate RandomCandidate(const Program& program, const Target& target, uint64_t seed) {
  constexpr int kAttempts = 200;
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    Candidate candidate = Generate(program, target, Knobs({}, Mix(seed, attempt)));
    if (IsLegal(program, target, candidate)) return candidate;
  }
  return DefaultCandidate(program, target);
}

}  // namespace ugtune
