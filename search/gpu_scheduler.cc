#include "search/gpu_scheduler.h"

#include <algorithm>
#include <numeric>

#include "base/util.h"

namespace ugtune {

void GpuScheduler::Begin(const NestShape& shape) {
  EnterNest(knobs_, shape);
  launch_.nests.push_back({.stages = shape.stages});
}

void GpuScheduler::Map(const Dim& dim, const Mapping& mapping) {
  Loop(dim, Role::kWarp, mapping.warps);
  Loop(dim, Role::kUnroll, mapping.unroll);
  Loop(dim, Role::kLane, mapping.lanes);
  Loop(dim, Role::kVector, mapping.vector);
}

int64_t GpuScheduler::WidestVector(const NestShape& shape, const Dim& dim,
                                   int64_t step_bytes) const {
  if (dim.empty()) return 1;
  const int64_t wanted = PowersOfTwo(std::min(kChunkBytes, target_.alignment) / step_bytes).back();
  const bool one_row = shape.parallel.size() + shape.reduced.size() == 1;
  return one_row ? std::min(wanted, NextPowerOfTwo(shape.Extent(dim)))
                 : std::gcd(wanted, shape.Extent({dim.back()}));
}

int64_t GpuScheduler::PickShare(const std::string& name, int64_t count, int64_t most,
                                int64_t usual) {
  return knobs_.Pick(name, PowersOfTwo(std::min(most, NextPowerOfTwo(count))), usual);
}

int64_t GpuScheduler::SplitReduction(const Dim& dim, int64_t steps, int64_t blocks_each) {
  int64_t blocks = 1;
  for (const Factor& factor : launch_.loops) blocks *= factor.size;
  const int64_t wanted = blocks_each * target_.cores / blocks;
  const int64_t parts = knobs_.Pick("parts", PowersOfTwo(std::min(steps / 2, 8 * wanted)),
                                    2 * blocks <= target_.cores ? std::min(wanted, steps / 4) : 1);
  const int64_t each = CeilDiv(steps, parts);
  parts_ = CeilDiv(steps, each);
  Grid(dim, parts_);
  return each;
}

void GpuScheduler::SerialReduction(const NestShape& shape) {
  int64_t copies = shape.Extent(shape.reduced) * shape.cost;
  for (const int axis : shape.InReadOrder(shape.reduced)) {
    Loop({axis}, copies <= 64 ? Role::kRepeat : Role::kLoop, shape.Extent({axis}));
    copies /= shape.Extent({axis});
  }
}

Dim GpuScheduler::RowOf(const NestShape& shape) {
  Dim own = Without(shape.parallel, fusion_.shared);
  if (shape.folds == 0) return own;
  Loop(own, Role::kLoop, shape.Extent(own));
  return shape.reduced;
}

std::vector<Launch> GpuScheduler::Finish() {
  if (parts_ == 1) return {launch_};
  const Launch partial = std::exchange(launch_, {});
  const NestShape& shape = fusion_.nests[0];
  Begin(shape);
  nest().combines = true;
  const int64_t rows = shape.Extent(shape.parallel);
  const int64_t lanes = std::min<int64_t>(NextPowerOfTwo(rows), target_.warp);
  Mapping along = {.lanes = std::min(target_.warp / lanes, NextPowerOfTwo(parts_))};
  along.warps = std::min<int64_t>(NextPowerOfTwo(CeilDiv(parts_, 4 * along.lanes)), 8);
  const Mapping across = {.warps = std::min(8 / along.warps, CeilDiv(rows, lanes)), .lanes = lanes};
  Grid(shape.parallel, CeilDiv(rows, across.size()));
  Loop({kPartsAxis}, Role::kLoop, CeilDiv(parts_, along.size()));
  Map(shape.parallel, across);
  Map({kPartsAxis}, along);
  return {partial, launch_};
}

}  // namespace ugtune
