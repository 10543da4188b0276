#include "search/strategy.h"

#include <algorithm>

#include "base/util.h"

namespace ugtune {
namespace {

constexpr size_t kParents = 4;
constexpr size_t kOneRandomPointIn = 12;

}  // namespace

void Strategy::Observe(const KnobValues& given, const std::vector<Knob>& knobs, double time_us) {
  const auto place = std::ranges::upper_bound(points_, time_us, {}, &Point::time_us);
  if (place == points_.begin()) {
    moved_since_plan_ = true;
    for (const Knob& knob : points_.empty() ? std::vector<Knob>{} : points_[0].knobs) {
      const auto value = given.find(knob.name);
      if (value != given.end() && value->second != knob.value)
        steps_.push_front({knob.name, value->second > knob.value ? 1 : -1});
    }
  }
  points_.insert(place, {given, knobs, time_us});
}

void Strategy::PlanSteps() {
  moved_since_plan_ = false;
  for (const Knob& knob : points_[0].knobs) {
    for (const int direction : {-1, 1}) {
      steps_.insert(steps_.begin() + static_cast<int64_t>(Below(steps_.size() + 1)),
                    {knob.name, direction});
    }
  }
}

Knobs Strategy::Propose() {
  if (steps_.empty() && moved_since_plan_) PlanSteps();
  while (!steps_.empty()) {
    const Step step = steps_.front();
    steps_.pop_front();
    const Point& best = points_[0];
    const auto knob = std::ranges::find(best.knobs, step.knob, &Knob::name);
    if (knob == best.knobs.end()) continue;
    const int next = IndexOf(knob->options, knob->value) + step.direction;
    if (next < 0 || next >= Count(knob->options)) continue;
    KnobValues given = best.given;
    given[knob->name] = knob->options[next];
    return Knobs(given);
  }
  if (points_.empty() || points_[0].knobs.empty() || Below(kOneRandomPointIn) == 0)
    return Knobs({}, random_());

  const size_t parents = std::min(points_.size(), kParents);
  const Point& parent = points_[std::min(Below(parents), Below(parents))];
  KnobValues given = parent.given;
  for (size_t changes = 1 + Below(3); changes > 0 && !parent.knobs.empty(); --changes) {
    const Knob& knob = parent.knobs[Below(parent.knobs.size())];
    given[knob.name] = knob.options[Below(knob.options.size())];
  }
  return Knobs(given);
}

}  // namespace ugtune
