// GPU schedules for a chain of products with few rows, such as one query against a long cache.
// Memory bounds it, so its operands stream straight into registers, and the grid splits its loop.
#include "search/space/gpu/mapping.h"

namespace ugtune {
namespace {

// What a block takes in one step of the shared loop.
struct Slice {
  Dim axis;
  Dim rows;  // Along which the streamed operands are reused. Empty if they are not.
  int64_t warps = 1;
  int64_t keys = 1;  // Along `axis`.
};

// Lanes that take wide pieces of `dim`, if it is contiguous in an operand streamed along `axis`.
Mapping StreamedLanes(const NestShape& shape, const Dim& axis, const Dim& dim,
                      const std::string& knob, int64_t usual, Knobs& knobs) {
  const bool contiguous = std::ranges::any_of(shape.operands, [&](Expr operand) {
    return DependsOn(operand, axis) && shape.Stride(operand, dim) == 1;
  });
  const int64_t vector = contiguous ? WidestVector(shape, dim, shape.StreamStep(dim)) : 1;
  const int64_t lanes =
      knobs.Share(knob, shape.Tiles(dim, vector), shape.target->warp, contiguous ? usual : 1);
  return {.lanes = lanes, .vector = vector};
}

Factors Scores(const NestShape& shape, const Slice& slice, const Mapping& depth) {
  constexpr int64_t kMostRepeats = 4;
  const Dim dim = shape.ReducedInOrder();
  const int64_t steps = shape.Tiles(dim, depth.size());
  Mapping keys = {.warps = slice.warps, .lanes = shape.target->warp / depth.lanes};
  keys.unroll = slice.keys / keys.size();
  return Repeated(dim, steps, steps <= kMostRepeats ? steps : 1) +
         shape.EachAxis(slice.rows, Role::kUnroll) + keys.Over(slice.axis) + depth.Over(dim);
}

// A warp for each row, and its lanes along the keys.
Factors Between(const NestShape& shape, const Slice& slice) {
  const int64_t warps = Covering(shape.Extent(slice.rows), slice.warps);
  const Mapping rows = {.warps = warps, .unroll = shape.Tiles(slice.rows, warps)};
  const Mapping keys = {.unroll = slice.keys / shape.target->warp, .lanes = shape.target->warp};
  return SerialReduction(shape, slice.axis) + rows.Over(slice.rows) + keys.Over(slice.axis);
}

Factors WeightedSum(const NestShape& shape, const Slice& slice, const Dim& own, Knobs& knobs) {
  const int warp = shape.target->warp;
  Mapping columns = StreamedLanes(shape, slice.axis, own, "column_lanes", warp, knobs);
  if (columns.lanes == 1) columns.lanes = Covering(shape.Extent(own), warp);
  columns.unroll = shape.Tiles(own, columns.size());
  const Mapping keys = {.warps = slice.warps,
                        .lanes = std::min(warp / columns.lanes, slice.keys / slice.warps)};
  return keys.Over(slice.axis) + Split(slice.axis, Role::kRepeat, slice.keys / keys.size()) +
         shape.EachAxis(slice.rows, Role::kUnroll) + columns.Over(own);
}

}  // namespace

Launch ScheduleFewRows(const Fusion& fusion, Knobs& knobs) {
  const NestShape& first = fusion.nests[0];
  const Carried carried = FindCarried(fusion);
  const int64_t warp = first.target->warp;
  const Dim& axis = carried.axis;
  const Dim rows = first.IsContraction() ? Last(fusion.shared) : Dim{};
  const int64_t warps = knobs.Pick("warps", {2, 4, 8}, 4);
  // With more rows, more lanes share the depth, so that each holds less of every row.
  const Mapping depth = StreamedLanes(first, axis, first.ReducedInOrder(), "depth_lanes",
                                      first.Extent(rows) > 4 ? 16 : 8, knobs);
  const int64_t step = knobs.Pick("step", {32, 64, 128}, 64);
  const Slice slice = {axis, rows, warps, std::max({step, warps * warp / depth.lanes, warp})};
  const Factors grid = first.EachAxis(Without(fusion.shared, rows), Role::kGrid);
  // So many blocks that the last of them to run leave few multiprocessors idle.
  const Cut parts = SplitReduction(*first.target, grid, first.Tiles(axis, slice.keys), knobs,
                                   /*blocks_each=*/16, /*eagerly=*/true);
  const Factors carry = Split(axis, Role::kCarry, parts.size);
  Launch launch = {.loops = grid + GridOf(axis, parts.count)};
  for (int i = 0; i < carried.nests; ++i) {
    const NestShape& shape = fusion.nests[i];
    knobs.Enter(shape.id());
    const bool sums = shape.reduced == axis && !fusion.Own(shape).empty();
    const Factors inner = i == 0 ? Scores(shape, slice, depth)
                          : sums ? WeightedSum(shape, slice, fusion.Own(shape), knobs)
                                 : Between(shape, slice);
    launch.nests.push_back(shape.In(carry + inner, /*splits_edges=*/true));
  }
  return launch;
}

}  // namespace ugtune
