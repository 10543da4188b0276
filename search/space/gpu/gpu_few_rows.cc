// GPU schedules for a chain of products with few rows, such as one query against a long cache.
// Memory bounds it, so its operands stream straight into registers, and the grid splits its loop.
#include <algorithm>

#include "base/util.h"
#include "search/space/gpu/gpu_scheduler.h"

namespace ugtune {
namespace {

// Enough that the last of them to run leave few multiprocessors idle.
constexpr int64_t kBlocksForEachMultiprocessor = 16;

class FewRowsScheduler : public GpuScheduler {
 public:
  using GpuScheduler::GpuScheduler;

  void Run(const Carried& carried) {
    const NestShape& first = fusion_.nests[0];
    axis_ = {carried.axis};
    if (first.IsContraction() && !fusion_.shared.empty()) rows_ = {fusion_.shared.back()};
    row_count_ = first.Extent(rows_);
    warps_ = knobs_.Pick("warps", {2, 4, 8}, 4);
    const Mapping depth =
        Along(first, first.InReadOrder(first.reduced), "depth_lanes", row_count_ > 4 ? 16 : 8);
    const int64_t at_once = warps_ * target_.warp / depth.lanes;
    step_ = std::max({knobs_.Pick("step", {32, 64, 128}, 64), at_once, int64_t{target_.warp}});
    for (const int axis : Without(fusion_.shared, rows_)) Grid({axis}, first.Extent({axis}));
    const int64_t steps = SplitReduction(axis_, CeilDiv(first.Extent(axis_), step_),
                                         kBlocksForEachMultiprocessor, true);
    for (int i = 0; i < carried.nests; ++i) {
      const NestShape& shape = fusion_.nests[i];
      Begin(shape);
      Loop(axis_, Role::kCarry, steps);
      const Dim own = Without(shape.parallel, fusion_.shared);
      if (i == 0) {
        Scores(shape, depth);
      } else if (shape.reduced == axis_ && !own.empty()) {
        WeightedSum(shape, own);
      } else {
        Between(shape);
      }
      nest().splits_edges = true;
    }
  }

 private:
  // Lanes that take wide pieces of `dim`, if it is contiguous.
  Mapping Along(const NestShape& shape, const Dim& dim, const std::string& knob, int64_t usual) {
    const bool contiguous = std::ranges::any_of(shape.operands, [&](Expr operand) {
      return DependsOn(operand, axis_) && StrideAlong(*shape.program, operand, dim) == 1;
    });
    Mapping mapping = {.vector = contiguous ? WidestVector(shape, dim, shape.StreamStep(dim)) : 1};
    mapping.lanes = PickShare(knob, CeilDiv(shape.Extent(dim), mapping.vector), target_.warp,
                              contiguous ? usual : 1);
    return mapping;
  }

  void Scores(const NestShape& shape, const Mapping& depth) {
    const Dim dim = shape.InReadOrder(shape.reduced);
    const int64_t steps = CeilDiv(shape.Extent(dim), depth.size());
    Loop(dim, steps <= 4 ? Role::kRepeat : Role::kLoop, steps);
    Loop(rows_, Role::kUnroll, row_count_);
    Mapping keys = {.warps = warps_, .lanes = target_.warp / depth.lanes};
    keys.unroll = step_ / keys.size();
    Map(axis_, keys);
    Map(dim, depth);
  }

  // A warp for each row, and its lanes along the step.
  void Between(const NestShape& shape) {
    if (shape.reduced != axis_) SerialReduction(shape);
    const int64_t warps = std::min(NextPowerOfTwo(row_count_), warps_);
    Map(rows_, {.warps = warps, .unroll = CeilDiv(row_count_, warps)});
    Map(axis_, {.unroll = step_ / target_.warp, .lanes = target_.warp});
  }

  void WeightedSum(const NestShape& shape, const Dim& own) {
    Mapping columns = Along(shape, own, "column_lanes", target_.warp);
    if (columns.lanes == 1)
      columns.lanes = std::min<int64_t>(NextPowerOfTwo(shape.Extent(own)), target_.warp);
    columns.unroll = CeilDiv(shape.Extent(own), columns.size());
    const Mapping keys = {.warps = warps_,
                          .lanes = std::min(target_.warp / columns.lanes, step_ / warps_)};
    Map(axis_, keys);
    Loop(axis_, Role::kRepeat, step_ / keys.size());
    Loop(rows_, Role::kUnroll, row_count_);
    Map(own, columns);
  }

  Dim axis_;
  Dim rows_;  // Along which the streamed operands are reused. Empty if they are not.
  int64_t row_count_ = 1;
  int64_t warps_ = 1;
  int64_t step_ = 1;
};

}  // namespace

std::vector<Launch> ScheduleFewRows(const Fusion& fusion, const Target& target, Knobs& knobs) {
  FewRowsScheduler scheduler(fusion, target, knobs);
  scheduler.Run(FindCarried(fusion));
  return scheduler.Finish();
}

}  // namespace ugtune
