#include "search/space/gpu/mapping.h"

#include <numeric>

namespace ugtune {

int64_t WidestVector(const NestShape& shape, const Dim& dim, int64_t step_bytes) {
  if (dim.empty()) return 1;
  const int64_t wanted =
      PowersOfTwo(std::min(kChunkBytes, shape.target->alignment) / step_bytes).back();
  const bool one_row = shape.parallel.size() + shape.reduced.size() == 1;
  return one_row ? Covering(shape.Extent(dim), wanted)
                 : std::gcd(wanted, shape.Extent({dim.back()}));
}

Cut SplitReduction(const Target& target, const Factors& grid, int64_t steps, int64_t blocks_each,
                   Knobs& knobs, bool eagerly) {
  const int64_t wanted = blocks_each * target.cores / Volume(grid);
  // A part must repay its partial result: it keeps two steps at least, and by default four.
  const int64_t usual =
      eagerly || 2 * Volume(grid) <= target.cores ? std::min(wanted, steps / 4) : 1;
  const int64_t parts = knobs.Pick("parts", PowersOfTwo(std::min(steps / 2, 8 * wanted)), usual);
  const int64_t each = CeilDiv(steps, parts);
  return {CeilDiv(steps, each), each};
}

Factors SerialReduction(const NestShape& shape) {
  constexpr int64_t kMostWrittenOut = 64;  // Instructions.
  Factors loops;
  int64_t copies = shape.Extent(shape.reduced) * shape.cost;
  for (const int axis : shape.ReducedInOrder()) {
    loops += shape.EachAxis({axis}, copies <= kMostWrittenOut ? Role::kRepeat : Role::kLoop);
    copies /= shape.Extent({axis});
  }
  return loops;
}

Dim RowOf(const Fusion& fusion, const NestShape& shape) {
  return shape.folds > 0 ? shape.reduced : fusion.Own(shape);
}

Factors AroundRow(const Fusion& fusion, const NestShape& shape, const Dim& row) {
  const Dim others = Without(fusion.Own(shape), row);
  return LoopOf(others, shape.Extent(others));
}

}  // namespace ugtune
