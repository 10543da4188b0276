#include "search/space/gpu/gpu_scheduler.h"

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

int64_t GpuScheduler::SplitReduction(const Dim& dim, int64_t steps, int64_t blocks_each,
                                     bool eagerly) {
  int64_t blocks = 1;
  for (const Factor& factor : launch_.loops) blocks *= factor.size;
  const int64_t wanted = blocks_each * target_.cores / blocks;
  const int64_t parts =
      knobs_.Pick("parts", PowersOfTwo(std::min(steps / 2, 8 * wanted)),
                  eagerly || 2 * blocks <= target_.cores ? std::min(wanted, steps / 4) : 1);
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
  const int done = Count(launch_.nests);
  if (parts_ == 1 && done == Count(fusion_.nests)) return {launch_};
  const Launch first = std::exchange(launch_, {});
  fusion_.nests.size() == 1 ? CombineLone() : FinishRows(done);
  return {first, launch_};
}

void GpuScheduler::FinishRows(int first) {
  constexpr int64_t kMostWarps = 4;
  const Dim axis = {FindCarried(fusion_).axis};
  for (const int row : fusion_.shared) Grid({row}, fusion_.nests[0].Extent({row}));
  for (int i = 0; i < Count(fusion_.nests); ++i) {
    const NestShape& shape = fusion_.nests[i];
    if (i < first && (parts_ == 1 || shape.reduced != axis)) continue;
    Begin(shape);
    nest().combines = i < first;
    const Dim own = Without(shape.parallel, fusion_.shared);
    Mapping across = {.lanes = std::min<int64_t>(NextPowerOfTwo(shape.Extent(own)), target_.warp)};
    across.warps = std::min(CeilDiv(shape.Extent(own), across.lanes), kMostWarps);
    Loop(own, Role::kLoop, CeilDiv(shape.Extent(own), across.size()));
    const int64_t lanes = std::min(target_.warp / across.lanes, NextPowerOfTwo(parts_));
    if (i < first) {
      Loop({kPartsAxis}, Role::kLoop, CeilDiv(parts_, lanes));
      Loop({kPartsAxis}, Role::kLane, lanes);
    } else {
      SerialReduction(shape);
    }
    Map(own, across);
  }
}

void GpuScheduler::CombineLone() {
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
}

}  // namespace ugtune
