#pragma once

#include <cstdint>
#include <deque>
#include <random>
#include <vector>

#include "search/knobs.h"

namespace ugtune {

// Says which knob values to try next. It sees knobs and times, and nothing of schedules.
//
// It climbs from the fastest point so far. First come all the single steps of one knob, in random
// order, with a step that just paid off repeated at once. When those are spent it takes larger
// steps from the fastest few, and now and then a random point.
class Strategy {
 public:
  explicit Strategy(uint64_t seed) : random_(seed) {}

  // The proposal may repeat an earlier one; the caller drops those.
  Knobs Propose();
  void Observe(const KnobValues& given, const std::vector<Knob>& knobs, double time_us);

 private:
  struct Point {
    KnobValues given;
    std::vector<Knob> knobs;
    double time_us = 0;
  };
  struct Step {
    std::string knob;
    int direction = 1;
  };

  size_t Below(size_t count) { return random_() % count; }
  void PlanSteps();

  std::mt19937_64 random_;
  std::vector<Point> points_;  // Fastest first.
  std::deque<Step> steps_;     // Still to try, from whichever point is the fastest by then.
  bool moved_since_plan_ = false;
};

}  // namespace ugtune
