#include "search/space/shape/scatter_shape.h"

#include "codegen/plan/scatter.h"

namespace ugtune {

ScatterShape::ScatterShape(const NestShape& shape)
    : nest(shape), store(shape.program->stages[shape.id()].stores[0]) {
  const Stage& stage = shape.program->stages[shape.id()];
  for (const int axis : stage.axes) {
    if (Linear::Of(store.index).Stride(axis) == 1 && !DistinctAxes(stage, {axis}).empty())
      column = {axis};
  }
  order = shape.InReadOrder(Without(stage.axes, column));
  Append(order, column);
  colliding = Without(order, DistinctAxes(stage, stage.axes));
  distinct = Without(order, colliding);
  for (int dimension = 0; dimension + 1 < Count(store.indices); ++dimension) {
    const Dim axis = Without(AxisOfDimension(store, dimension), column, batch);
    if (axis.empty()) break;
    Append(batch, axis);
  }
  if (const int owned = OwnedDimension(*shape.program, stage); owned >= 0)
    rows = std::max<int64_t>(shape.program->params[store.param].shape[owned], 1);
}

int64_t ScatterShape::CopyElements(bool of_one_batch) const {
  return std::max<int64_t>(ElementsFrom(*nest.program, store, of_one_batch ? Count(batch) : 0), 1);
}

}  // namespace ugtune
