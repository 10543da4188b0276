#pragma once

#include <cstdint>
#include <vector>

#include "ir/kernel/kernel.h"

// The run-time sizes that a kernel is checked at, besides the typical ones.
namespace ugtune {

// A value for each of a kernel's run-time sizes.
using SizePoint = std::vector<int64_t>;

class TestSizes {
 public:
  // The kernel must outlive this object.
  TestSizes(const Kernel& kernel, bool emulated, uint64_t seed);

  // Both ends of the ranges, each size at either end while the others are not, and odd sizes
  // between. An upper end that would take too long is lowered.
  std::vector<SizePoint> AcrossTheRanges() const;
  // Each size at each end of a piece that is no end of the kernel's own, unless it takes too long.
  std::vector<SizePoint> AtTheEdgesOf(const std::vector<Interval>& piece) const;
  // True if a run costs little beside a compilation, or beside a typical one.
  bool IsCheap(const SizePoint& sizes) const { return CostAt(sizes).Within(cheap_); }

 private:
  struct Cost {
    double points = 0;
    double bytes = 0;

    bool Within(const Cost& limit) const { return points <= limit.points && bytes <= limit.bytes; }
  };

  Cost CostAt(const SizePoint& sizes) const;
  // Each size lies in the low, middle or high third of its range, on a log scale, by turns.
  SizePoint OddIn(const std::vector<Interval>& ranges, int turn) const;
  // Lowers the sizes toward the starts of `ranges`, until they are within `limit` or there.
  SizePoint Lowered(SizePoint sizes, const std::vector<Interval>& ranges, const Cost& limit) const;
  // One size has `value`, and the others are odd, as far as the cost allows.
  SizePoint Pinned(std::vector<Interval> ranges, int size, int64_t value) const;

  const Kernel& kernel_;
  uint64_t seed_;
  std::vector<std::vector<int>> nests_;  // The axes of each statement and fold.
  std::vector<Interval> ranges_;
  Cost cheap_;
  Cost affordable_;
};

}  // namespace ugtune
