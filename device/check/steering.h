#pragma once

#include <algorithm>
#include <cstdint>
#include <map>

#include "ir/kernel/kernel.h"

// Integer inputs that decide what work is done. Random ones would be unlike any that a caller has.
namespace ugtune {

// How a kernel uses such an input.
struct SteeringUse {
  enum class Kind {
    kIndex,    // Of a store: `y[ids[t]]`.
    kLength,   // `t < n[b]`.
    kOffsets,  // `ptr[r] <= p & p < ptr[r + 1]`.
    kBegins,   // `begin[r] <= p & p < end[r]`.
    kEnds,
  };
  Kind kind = Kind::kIndex;
  Interval values;     // Those that make sense, within the input's declared range.
  int64_t extent = 0;  // Of what it bounds.

  bool IsSorted() const { return kind != Kind::kIndex && kind != Kind::kLength; }
  // Odd, so that no tile ends there.
  int64_t Halfway() const { return std::clamp(extent / 2 | 1, values.min, values.max); }
};

// By parameter, for a kernel of fixed sizes.
std::map<int, SteeringUse> SteeringUses(const Kernel& kernel);

// What values they get.
enum class Steering {
  kTypical,  // Sensible ones, with rows of similar lengths. A lone one is the middle of its range.
  kDrawn,    // The same, but a lone one is random.
  kHalfway,  // The same, but every length is about half of what it bounds.
  kSkewed,   // Empty and long rows, and indices that repeat.
  kBelow,    // Some are garbage: negative, huge or descending. The first is negative.
  kAbove,    // The first is huge.
};

// Element `element` of `param`.
int64_t SteeringValue(const Param& param, const SteeringUse& use, Steering steering, uint64_t seed,
                      int64_t element);

}  // namespace ugtune
