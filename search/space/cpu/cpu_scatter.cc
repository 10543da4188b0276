// A store at indices from data, on a CPU: who has which elements, and what its tile is.
#include <algorithm>

#include "search/space/cpu/cpu_nest.h"
#include "search/space/shape/scatter_shape.h"

namespace ugtune {
namespace {

// A private copy is cleared and summed, which so many terms for each element repay.
constexpr int64_t kTermsWorthACopy = 8;
// Owners mispredict every other row. On Zen 3, two took 1.7 times as long as one over rows of 32
// floats, and two thirds as long over rows of 768.
constexpr int64_t kShortestOwnedRow = 128;
constexpr int64_t kLongestPieceOfARow = 16384;
// Loading, testing, adding and storing one term, or one vector of them.
constexpr double kCyclesOfAnUpdate = 2;

class CpuScatter {
 public:
  CpuScatter(const NestShape& shape, Knobs& knobs)
      : shape_(shape),
        scatter_(shape),
        knobs_(knobs),
        bytes_(SizeOf(ComputeType(scatter_.store.value->type))),
        lanes_(std::max(shape.target->vector_bytes / std::max(bytes_, 4), kFewestLanes)) {}

  Launch Run() {
    const double width = static_cast<double>(std::min(shape_.Typical(scatter_.column), lanes_));
    const double cycles = static_cast<double>(shape_.Typical(shape_.parallel)) / width *
                          (kCyclesOfAnUpdate + shape_.cost / 2.0);
    const int threads = ChooseThreads(*shape_.target, cycles, knobs_);
    Launch launch = {.nests = {shape_.In({}, true)}};
    Nest& nest = launch.nests[0];
    nest.copies = ChooseCopies(threads);
    const Factors tile = ChooseTile();
    launch.loops = ChooseGrid(threads, nest.copies > 0, tile);
    for (const int axis : scatter_.order) {
      const auto is_along = [&](const Factor& f) { return f.dim == Dim{axis}; };
      nest.loops +=
          LoopOf({axis}, shape_.Tiles({axis}, Volume(Filter(launch.loops + tile, is_along))));
    }
    if (nest.loops.empty())
      std::erase_if(launch.loops, [](const Factor& f) { return f.dim[0] == kPartsAxis; });
    nest.loops += tile;
    launch.threads = static_cast<int>(std::min<int64_t>(threads, Volume(launch.loops)));
    if (nest.copies == 0) ChoosePrefetch(nest);
    return launch;
  }

 private:
  // Rows of a batch need no parts, and a copy then holds just one. So no tile may span several.
  bool SharesBatch(int threads) const {
    return !scatter_.batch.empty() && shape_.Typical(scatter_.batch) >= threads &&
           !Contains(scatter_.batch, scatter_.order.back());
  }

  // Threads that share out nothing else need one each. With few elements, runs of terms go to the
  // same one, and each would wait for the last: several copies let them overlap.
  int ChooseCopies(int threads) {
    if (!scatter_.store.adds || scatter_.colliding.empty()) return 0;
    const int64_t elements = scatter_.CopyElements(SharesBatch(threads));
    const int64_t fit = shape_.target->l2_bytes * 2 / bytes_ / elements;
    const int64_t repaid = shape_.Typical(shape_.parallel) / threads / kTermsWorthACopy / elements;
    const int64_t in_l1 = shape_.target->l1_bytes / 2 / bytes_ / elements;
    const bool lone_terms = scatter_.column.empty();
    const int64_t usual = std::min(repaid, lone_terms ? std::clamp<int64_t>(in_l1, 1, 4) : 1);
    const bool needed = lone_terms || (threads > 1 && !SharesBatch(threads));
    return static_cast<int>(knobs_.Pick(
        "copies", UpTo({0, 1, 2, 4, 8}, std::min({fit, 16 * repaid + 2, lone_terms ? fit : 1})),
        needed ? usual : 0));
  }

  Factors ChooseTile() {
    if (scatter_.order.empty()) return {};
    const Dim axis = Last(scatter_.order);
    const int64_t extent = shape_.Extent(axis);
    if (!scatter_.column.empty()) {
      if (extent < kFewestLanes) return Split(axis, Role::kUnroll, extent);
      const int64_t lanes = Covering(extent, lanes_);
      const int64_t vectors = CeilDiv(shape_.Typical(axis), lanes);
      int64_t whole = 4;
      while (vectors % whole != 0) whole /= 2;
      const int64_t unroll = knobs_.Share("unroll", CeilDiv(extent, lanes), 8, whole);
      return Split(axis, Role::kUnroll, unroll) + Split(axis, Role::kVector, lanes);
    }
    // Lanes share the work on indices and values, but each must then be taken out of its vector.
    const auto is_float_work = [](Expr node) {
      return IsFloat(node->type) && IsPointwise(node->op);
    };
    const bool computes =
        std::ranges::any_of(Reachable(shape_.program->stages[shape_.id()].Roots()), is_float_work);
    const int64_t lanes = std::max(shape_.target->vector_bytes / 4, kFewestLanes);
    if (extent >= lanes && knobs_.Flag("lanes", computes && shape_.ReadStride(axis) == 1))
      return Split(axis, Role::kVector, lanes);
    // On Zen 3, a histogram took a fifth less time with 8 than with 4.
    return Split(axis, Role::kRepeat,
                 knobs_.Share("repeat", extent, 16, std::min<int64_t>(shape_.Typical(axis), 8)));
  }

  Factors ChooseGrid(int threads, bool has_copies, const Factors& tile) {
    const auto untiled = [&](const Dim& axes) { return Without(axes, Last(scatter_.order)); };
    if (has_copies) {
      return SharesBatch(threads) ? shape_.EachAxis(scatter_.batch, Role::kGrid)
                                  : GridOf({kPartsAxis}, threads);
    }
    if (threads == 1) return {};
    Factors grid = shape_.EachAxis(untiled(scatter_.distinct), Role::kGrid);
    if (shape_.Typical(untiled(scatter_.distinct)) >= threads) return grid;
    const bool long_rows = shape_.Typical(scatter_.column) >= kShortestOwnedRow;
    if (scatter_.rows > 1 && knobs_.Flag("owners", long_rows && scatter_.rows >= 8 * threads))
      return grid + GridOf({kOwnersAxis}, threads);
    const Dim last = Without(Last(scatter_.order), scatter_.colliding);
    if (last.empty()) return grid;
    const int64_t piece = RoundUp(
        std::clamp(CeilDiv(shape_.Typical(last), threads), kShortestOwnedRow, kLongestPieceOfARow),
        Volume(tile));
    return grid + GridOf(last, shape_.Tiles(last, piece));
  }

  // For a target that the cores' own caches cannot hold.
  void ChoosePrefetch(Nest& nest) {
    constexpr int64_t kBytesAhead = 2048;
    const Dim axis = Last(Without(scatter_.colliding, scatter_.column));
    if (axis.empty() || scatter_.CopyElements(false) * bytes_ <= shape_.target->l2_bytes) return;
    const int64_t rows =
        CeilDiv(kBytesAhead, std::max<int64_t>(shape_.Typical(scatter_.column) * bytes_, 64));
    nest.prefetch_distance = static_cast<int>(knobs_.Pick("prefetch", {0, rows, 4 * rows}, 0));
    nest.prefetch_axis = nest.prefetch_distance > 0 ? axis[0] : 0;
  }

  const NestShape& shape_;
  ScatterShape scatter_;
  Knobs& knobs_;
  int bytes_;
  int64_t lanes_;
};

}  // namespace

Launch ScheduleScatterForCpu(const NestShape& shape, Knobs& knobs) {
  return CpuScatter(shape, knobs).Run();
}

}  // namespace ugtune
