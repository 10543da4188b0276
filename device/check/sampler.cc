#include "device/check/sampler.h"

#include <algorithm>
#include <numeric>
#include <set>
#include <utility>

#include "base/parallel.h"
#include "base/util.h"

namespace ugtune {
namespace {

// How far from its ends an axis is checked densely: past the longest register tile.
constexpr int64_t kEdgeDepth = 36;
// The points between the edges are split into at most this many regions, each for one core.
constexpr int64_t kMostRegions = 16;
constexpr int64_t kFewestPointsInARegion = 8;
// Points that cost this many times the cheapest, such as a sparse matrix's longest rows, would use
// up the work for all the others. So many of them are free.
constexpr int64_t kOutlierCost = 1024;
constexpr int kMostOutliers = 4;
// A point in a cheap dimension of this length brings so many more with it.
constexpr int64_t kLongCheapExtent = 1 << 14;
constexpr int kCheapCompanions = 16;

// Evaluates points of one box, until its work is spent.
class Sampler {
 public:
  Sampler(Reference& reference, const WrittenBox& box, uint64_t seed, int64_t work)
      : reference_(reference),
        box_(box),
        extents_(box.extents),
        count_(Product(box.extents)),
        seed_(seed),
        work_(work),
        free_work_(reference.work()) {}

  std::vector<Expectation> SampleAll() && {
    SampleCorners(work_ / 4);
    SampleEdges(work_ / 2);
    const int64_t left = work_ - Spent();
    const int64_t points = std::min(count_, left / (1 + Spent() / Count(found_)));
    std::vector<std::vector<Expectation>> regions(
        std::clamp<int64_t>(points / kFewestPointsInARegion, 1, kMostRegions));
    ParallelFor(Count(regions), [&](int64_t i) {
      Reference branch = reference_.Branch();
      regions[i] = Sampler(branch, box_, seed_, left / Count(regions))
                       .SampleRegion(count_ * i / Count(regions), count_ * (i + 1) / Count(regions),
                                     at_edges_);
    });
    for (std::vector<Expectation>& region : regions) Append(found_, std::move(region));
    return std::move(found_);
  }

 private:
  int64_t Spent() const { return reference_.work() - free_work_; }

  void Expect(std::vector<int64_t> point) {
    found_.push_back(box_.expect(reference_, point));
    if (box_.cheap_dim < 0 || extents_[box_.cheap_dim] < kLongCheapExtent) return;
    for (int i = 0; i < kCheapCompanions; ++i) {
      point[box_.cheap_dim] =
          static_cast<int64_t>(Mix(seed_, found_.back().element) % extents_[box_.cheap_dim]);
      found_.push_back(box_.expect(reference_, point));
    }
  }

  void ExpectAtEdge(const std::vector<int64_t>& point) {
    if (!at_edges_.insert(point).second) return;
    const int64_t before = reference_.work();
    Expect(point);
    const int64_t cost = reference_.work() - before;
    cheapest_ = std::min(cheapest_, cost);
    // The first also pays for what all points share, such as a sum over a whole input.
    const bool outlier = box_.uneven && cost > kOutlierCost * cheapest_;
    if (at_edges_.size() == 1 || (outlier && ++outliers_ <= kMostOutliers)) free_work_ += cost;
  }

  void SampleCorners(int64_t work) {
    const int rank = std::min(Count(extents_), 6);
    for (int corner = 0; corner < 1 << rank && (corner < 2 || Spent() <= work); ++corner) {
      std::vector<int64_t> point = PointAt(extents_, count_ - 1);
      for (int i = 0; i < rank; ++i) point[extents_.size() - 1 - i] *= 1 - (corner >> i & 1);
      ExpectAtEdge(point);
    }
  }

  void SampleEdges(int64_t work) {
    for (int64_t depth = 0; depth < kEdgeDepth && Spent() <= work; ++depth) {
      for (size_t axis = 0; axis < extents_.size(); ++axis) {
        if (depth >= extents_[axis]) continue;
        std::vector<int64_t> point =
            PointAt(extents_, static_cast<int64_t>(Mix(seed_ + axis, depth) % count_));
        std::vector<int64_t> edge = PointAt(extents_, count_ - 1);
        point[axis] = depth;
        edge[axis] -= depth;
        ExpectAtEdge(point);
        ExpectAtEdge(edge);
      }
    }
  }

  std::vector<Expectation> SampleRegion(int64_t first, int64_t end,
                                        const std::set<std::vector<int64_t>>& done) && {
    const int64_t count = end - first;
    // A step near the golden ratio spreads the points evenly, and reaches every one in the end.
    auto step = static_cast<int64_t>(static_cast<double>(count) * 0.618034) | 1;
    while (std::gcd(step, count) != 1) ++step;
    auto number = static_cast<int64_t>(Mix(seed_, first) % count);
    for (int64_t visited = 0; visited < count && Spent() <= work_;
         ++visited, number = (number + step) % count) {
      std::vector<int64_t> point = PointAt(extents_, first + number);
      if (!done.contains(point)) Expect(std::move(point));
    }
    // In the order of memory, for whoever gathers them.
    std::ranges::sort(found_, {}, &Expectation::element);
    return std::move(found_);
  }

  Reference& reference_;
  const WrittenBox& box_;
  const std::vector<int64_t>& extents_;
  const int64_t count_;
  const uint64_t seed_;
  const int64_t work_;
  int64_t free_work_;
  int64_t cheapest_ = INT64_MAX;
  int outliers_ = 0;
  std::set<std::vector<int64_t>> at_edges_;
  std::vector<Expectation> found_;
};

}  // namespace

std::vector<Expectation> SampleBox(Reference& reference, const WrittenBox& box, uint64_t seed,
                                   int64_t work) {
  return Product(box.extents) == 0 ? std::vector<Expectation>()
                                   : Sampler(reference, box, seed, work).SampleAll();
}

}  // namespace ugtune
