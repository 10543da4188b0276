// A reduction over one row's own range, as of a sparse matrix.
#include "search/space/cpu/cpu_nest.h"

namespace ugtune {

Nest ReduceRaggedRow(const NestShape& shape, const Dim& own, Knobs& knobs) {
  constexpr int64_t kMostVectors = 8;  // Half of AVX2's registers.
  const Dim& axis = shape.ragged_axis;
  // Offsets and indices may be wider than the terms, but they take no lanes.
  const int bytes = std::max(SizeOf(shape.program->stages[shape.id()].value->type), 4);
  const int64_t most = std::max(shape.target->vector_bytes / bytes, kFewestLanes);
  const Dim columns = Last(shape.InReadOrder(own));
  const bool dense = !columns.empty() && shape.ReadStride(columns) == 1;
  if (dense && knobs.Flag("along_columns", shape.Extent(columns) >= kFewestLanes - 1)) {
    const int64_t lanes = std::max<int64_t>(Covering(shape.Extent(columns), most), kFewestLanes);
    const int64_t vectors = knobs.Share("vectors", shape.Tiles(columns, lanes), kMostVectors,
                                        kMostVectors / shape.folds);
    const int64_t sums = knobs.Share("accumulators", shape.Extent(axis), kMostVectors / vectors, 1);
    return shape.In(shape.EachAxis(Without(own, columns), Role::kLoop) +
                        LoopOf(columns, shape.Tiles(columns, vectors * lanes)) +
                        LoopOf(axis, shape.Tiles(axis, sums)) + Split(axis, Role::kUnroll, sums) +
                        Split(columns, Role::kUnroll, vectors) +
                        Split(columns, Role::kVector, lanes),
                    /*splits_edges=*/true);
  }
  const int64_t lanes = knobs.Pick("lanes", UpTo({1, 4, 8, 16}, most), shape.MeanRow() / 2);
  const int64_t sums = knobs.Share("accumulators", shape.Tiles(axis, lanes), 4, 1);
  return shape.In(shape.EachAxis(own, Role::kLoop) + LoopOf(axis, shape.Tiles(axis, sums * lanes)) +
                      Split(axis, Role::kUnroll, sums) + Split(axis, Role::kVector, lanes),
                  /*splits_edges=*/true);
}

}  // namespace ugtune
