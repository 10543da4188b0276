// GPU schedules for reductions over each row's own range, as of a sparse matrix. A row gets part of
// a warp, or whole warps, whose lanes take its dense columns first.
#include "search/space/gpu/mapping.h"

namespace ugtune {
namespace {

// The widest access along a nest's own axes, if its operands have them side by side.
int64_t VectorOfColumns(const NestShape& shape, const Dim& own) {
  const bool dense = !own.empty() && shape.ReadStride(own) == 1;
  return dense ? WidestVector(shape, own, shape.StreamStep(own)) : 1;
}

Nest OverRaggedRow(const NestShape& shape, const Dim& own, Mapping team) {
  Mapping columns = {.vector = VectorOfColumns(shape, own)};
  columns.lanes = Covering(shape.Tiles(own, columns.vector), team.lanes);
  team.lanes /= columns.lanes;
  const Factors terms =
      shape.ragged_axis.empty()
          ? SerialReduction(shape)
          : team.Across(shape.ragged_axis, shape.Extent(shape.ragged_axis)) +
                shape.EachAxis(Without(shape.reduced, shape.ragged_axis), Role::kLoop);
  return shape.In(LoopOf(own, shape.Tiles(own, columns.size())) + terms + columns.Over(own));
}

}  // namespace

Launch ScheduleRaggedRows(const Fusion& fusion, Knobs& knobs) {
  constexpr int64_t kTermsEach = 4;  // Of a thread, before a row takes more warps.
  constexpr int64_t kMostWarps = 8;
  const NestShape& ragged = *fusion.Ragged();
  const int64_t warp = ragged.target->warp;
  int64_t usual = ragged.MeanRow();
  for (const NestShape& shape : fusion.nests) {
    const Dim own = fusion.Own(shape);
    usual = std::max(usual, shape.Tiles(own, VectorOfColumns(shape, own)));
  }
  const int64_t terms = ragged.Extent(ragged.ragged_axis);
  Mapping team = {.lanes = knobs.Pick("row_lanes", PowersOfTwo(warp), usual)};
  team.warps = knobs.Share("row_warps", terms, kMostWarps, ragged.MeanRow() / warp / kTermsEach);
  team.unroll = knobs.Share("accumulators", terms, 4, 1);
  const int64_t rows = ragged.Extent(fusion.shared);
  Mapping across = {.lanes = Covering(rows, warp / team.lanes)};
  across.warps = knobs.Share("warps", CeilDiv(rows, across.lanes), kMostWarps, 4 / team.warps);
  Launch launch = {.loops = GridOf(fusion.shared, ragged.Tiles(fusion.shared, across.size())) +
                            across.Over(fusion.shared)};
  for (const NestShape& shape : fusion.nests)
    launch.nests.push_back(OverRaggedRow(shape, fusion.Own(shape), team));
  return launch;
}

}  // namespace ugtune
