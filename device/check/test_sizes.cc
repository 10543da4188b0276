#include "device/check/test_sizes.h"

#include <algorithm>
#include <cmath>

#include "base/util.h"

namespace ugtune {
namespace {

// Points that are cheap or affordable whatever the typical sizes are. On two cores, a fair schedule
// takes milliseconds for the first, and a fraction of a second for the second.
constexpr double kCheapPoints = 1 << 26;
constexpr double kAffordablePoints = 0x1p34;
constexpr double kCheapEmulatedPoints = 1 << 19;
constexpr double kAffordableEmulatedPoints = 1 << 22;
constexpr double kCheapBytes = 8 << 20;
constexpr double kAffordableBytes = 256 << 20;
// Or this many times the typical cost is affordable.
constexpr double kAffordableMultiple = 4;
constexpr int kThirds = 3;
constexpr int kMostSizesPinned = 4;

}  // namespace

TestSizes::TestSizes(const Kernel& kernel, bool emulated, uint64_t seed)
    : kernel_(kernel),
      seed_(seed),
      nests_(Map(kernel.statements, &Statement::axes)),
      ranges_(Map(kernel.sizes, [](const Size& size) { return Interval{size.least, size.most}; })) {
  for (const Expr node : Filter(kernel.Nodes(), &Node::IsFold)) {
    std::vector<int>& nest = nests_.emplace_back(node->vars);
    for (const int axis : node->folded()) AddUnique(nest, axis);
  }
  const Cost typical = CostAt(Map(kernel.sizes, &Size::typical));
  cheap_ = {std::max(typical.points, emulated ? kCheapEmulatedPoints : kCheapPoints),
            std::max(typical.bytes, kCheapBytes)};
  affordable_ = {std::max(kAffordableMultiple * typical.points,
                          emulated ? kAffordableEmulatedPoints : kAffordablePoints),
                 std::max(2 * typical.bytes, kAffordableBytes)};
}

TestSizes::Cost TestSizes::CostAt(const SizePoint& sizes) const {
  const auto at = [&](const Formula& formula) { return static_cast<double>(formula.At(sizes)); };
  Cost cost;
  for (const std::vector<int>& nest : nests_) {
    double points = 1;
    for (const int axis : nest) points *= at(kernel_.axes[axis].Length());
    cost.points += points;
  }
  for (const Param& param : kernel_.params) {
    const std::vector<Formula> strides = param.Strides();
    double elements = 1;
    double places = 1;
    for (int dim = 0; dim < Count(strides); ++dim) {
      elements *= at(param.Length(dim));
      places += (at(param.Length(dim)) - 1) * std::fabs(at(strides[dim]));
    }
    cost.bytes += std::max(elements, places) * SizeOf(param.type);
  }
  return cost;
}

SizePoint TestSizes::OddIn(const std::vector<Interval>& ranges, int turn) const {
  SizePoint sizes;
  for (int i = 0; i < Count(ranges); ++i) {
    const auto [least, most] = ranges[i];
    const double draw = static_cast<double>(Mix(seed_ + turn, i) >> 11) * 0x1p-53;
    const double low = std::log(static_cast<double>(least + 1));
    const double high = std::log(static_cast<double>(most + 1));
    const double size = std::exp(low + (high - low) * ((turn + i) % kThirds + draw) / kThirds);
    sizes.push_back(std::clamp(static_cast<int64_t>(size) | 1, least, most));
  }
  return sizes;
}

SizePoint TestSizes::Lowered(SizePoint sizes, const std::vector<Interval>& ranges,
                             const Cost& limit) const {
  while (!CostAt(sizes).Within(limit)) {
    // The one that is furthest above its typical value.
    int chosen = -1;
    double furthest = 0;
    for (int i = 0; i < Count(sizes); ++i) {
      const double excess =
          static_cast<double>(sizes[i]) / static_cast<double>(kernel_.sizes[i].typical + 1);
      if (sizes[i] <= ranges[i].min || excess < furthest) continue;
      chosen = i;
      furthest = excess;
    }
    if (chosen < 0) break;
    sizes[chosen] = std::max((sizes[chosen] * 3 / 4 - 1) | 1, ranges[chosen].min);
  }
  return sizes;
}

SizePoint TestSizes::Pinned(std::vector<Interval> ranges, int size, int64_t value) const {
  ranges[size] = {value, value};
  return Lowered(OddIn(ranges, kThirds + size), ranges, cheap_);
}

std::vector<SizePoint> TestSizes::AcrossTheRanges() const {
  std::vector<SizePoint> points = {Map(ranges_, &Interval::min)};
  for (int turn = 0; turn < kThirds; ++turn)
    AddUnique(points, Lowered(OddIn(ranges_, turn), ranges_, cheap_));
  for (int i = 0; ranges_.size() > 1 && i < std::min(Count(ranges_), kMostSizesPinned); ++i) {
    for (const int64_t end : {ranges_[i].min, ranges_[i].max})
      AddUnique(points, Lowered(Pinned(ranges_, i, end), ranges_, affordable_));
  }
  AddUnique(points, Lowered(Map(ranges_, &Interval::max), ranges_, affordable_));
  std::erase(points, Map(kernel_.sizes, &Size::typical));
  return points;
}

std::vector<SizePoint> TestSizes::AtTheEdgesOf(const std::vector<Interval>& piece) const {
  std::vector<SizePoint> points;
  for (int i = 0; i < Count(piece); ++i) {
    for (const int64_t end : {piece[i].min, piece[i].max}) {
      if (end <= ranges_[i].min || end >= ranges_[i].max) continue;
      const SizePoint sizes = Pinned(piece, i, end);
      if (CostAt(sizes).Within(affordable_)) AddUnique(points, sizes);
    }
  }
  return points;
}

}  // namespace ugtune
