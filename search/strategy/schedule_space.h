#pragma once

#include <deque>

#include "base/util.h"
#include "search/space/space.h"
#include "search/strategy/strategy.h"
#include "ugtune/v1/artifact.pb.h"

namespace ugtune {

// A kernel's legal schedules as a KnobSpace. Knob values that give one schedule are one point.
class ScheduleSpace : public KnobSpace {
 public:
  ScheduleSpace(const Program& program, const Target& target, const v1::Ceilings& ceilings);

  std::optional<int> Add(Candidate candidate);
  std::optional<int> Add(const KnobValues& given) {
    return Add(Generate(program_, target_, Knobs(given)));
  }
  const Candidate& CandidateAt(int point) const { return entries_[point].candidate; }
  int size() const { return Count(entries_); }
  // The distinct schedules so far that break a limit of the target.
  int illegal() const { return Count(numbers_) - Count(entries_); }

  const Point& At(int point) const override { return entries_[point].point; }
  std::optional<int> With(int point, const std::string& knob, int64_t value) override;
  std::optional<int> Random(uint64_t seed) override;
  int StepsPerRound() const override { return steps_; }
  int DrawsPerRound() const override { return steps_ / 4; }

 private:
  struct Entry {
    Candidate candidate;
    Point point;
  };

  const Program& program_;
  const Target& target_;
  const v1::Ceilings& ceilings_;
  int steps_;
  std::deque<Entry> entries_;
  std::map<std::string, std::optional<int>> numbers_;  // By the schedule's text.
};

}  // namespace ugtune
