#pragma once

#include "base/util.h"
#include "codegen/schedule/schedule.h"

// Loops as values: `a + b` is the factors of `a` around those of `b`.
namespace ugtune {

using Factors = std::vector<Factor>;

inline void operator+=(Factors& outer, const Factors& inner) { Append(outer, inner); }
inline Factors operator+(Factors outer, const Factors& inner) {
  outer += inner;
  return outer;
}

// One factor, or none if there is nothing to split.
inline Factors Split(const Dim& dim, Role role, int64_t size) {
  return size > 1 && !dim.empty() ? Factors{{dim, role, size}} : Factors{};
}
inline Factors GridOf(const Dim& dim, int64_t size) { return Split(dim, Role::kGrid, size); }
inline Factors LoopOf(const Dim& dim, int64_t size) { return Split(dim, Role::kLoop, size); }
// A loop of `steps`, of which `repeats` at a time are written out.
inline Factors Repeated(const Dim& dim, int64_t steps, int64_t repeats) {
  return LoopOf(dim, steps / repeats) + Split(dim, Role::kRepeat, repeats);
}

inline int64_t Volume(const Factors& factors) { return Product(Map(factors, &Factor::size)); }

// A range as `count` pieces of `size`.
struct Cut {
  int64_t count = 1;
  int64_t size = 1;
};

inline Dim Last(const Dim& axes) { return axes.empty() ? axes : Dim{axes.back()}; }
inline Dim Without(const Dim& axes, const Dim& some, const Dim& more = {}) {
  return Filter(axes, [&](int axis) { return !Contains(some, axis) && !Contains(more, axis); });
}

}  // namespace ugtune
