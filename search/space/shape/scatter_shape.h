#pragma once

#include <algorithm>
#include <cstdint>

#include "search/space/shape/nest_shape.h"

namespace ugtune {

// What the generators know of a store at indices from data.
struct ScatterShape {
  explicit ScatterShape(const NestShape& shape);

  // Of one private copy, which lacks the dimensions of `batch` if a tile has just one of those.
  int64_t CopyElements(bool of_one_batch) const;

  const NestShape& nest;
  const Store& store;
  Dim column;     // The axis along which the target is contiguous, if one is. A tile of it is safe.
  Dim order;      // All its axes, as they are read, and `column` last.
  Dim distinct;   // Those of them along which terms never meet,
  Dim colliding;  // and the rest.
  Dim batch;      // Those that are the whole indices of the target's leading dimensions.
  int64_t rows = 1;  // How many owners could have work.
};

// Each gives the launch of a stage that scatters.
Launch ScheduleScatterForCpu(const NestShape& shape, Knobs& knobs);
Launch ScheduleScatterForGpu(const NestShape& shape, Knobs& knobs);

}  // namespace ugtune
