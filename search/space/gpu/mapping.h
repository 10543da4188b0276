#pragma once

#include <numeric>

#include "search/space/shape/nest_shape.h"

// What the generators for a GPU's access patterns share. No number in this folder has been timed on
// a GPU. One that no comment derives is a guess, and the search corrects the defaults that it sets.
namespace ugtune {

// One dim's factors inside a block, from the most significant.
struct Mapping {
  int64_t warps = 1;
  int64_t unroll = 1;
  int64_t lanes = 1;
  int64_t vector = 1;

  int64_t size() const { return warps * unroll * lanes * vector; }
  Factors Over(const Dim& dim) const {
    return Split(dim, Role::kWarp, warps) + Split(dim, Role::kUnroll, unroll) +
           Split(dim, Role::kLane, lanes) + Split(dim, Role::kVector, vector);
  }
  // With a loop around them that covers `extent`.
  Factors Across(const Dim& dim, int64_t extent) const {
    return LoopOf(dim, CeilDiv(extent, size())) + Over(dim);
  }
};

inline int WidestAccess(const NestShape& shape) {
  return std::min(kChunkBytes, shape.target->alignment);
}
// The widest access, in steps of `step_bytes`, that the rows of `dim` keep aligned.
inline int64_t WidestVector(const NestShape& shape, const Dim& dim, int64_t step_bytes) {
  const int64_t wanted = PowersOfTwo(WidestAccess(shape) / step_bytes).back();
  if (shape.parallel.size() + shape.reduced.size() == 1) return Covering(shape.Extent(dim), wanted);
  return std::gcd(wanted, shape.Extent(Last(dim)));
}

// Cuts a reduction's `steps` over the grid when that has at most half as many blocks as there are
// multiprocessors, or if `eagerly`, until each has `blocks_each`.
inline Cut SplitReduction(const Target& target, const Factors& grid, int64_t steps, Knobs& knobs,
                          int64_t blocks_each = 2, bool eagerly = false) {
  const int64_t wanted = blocks_each * target.cores / Volume(grid);
  // A part must repay its partial result: it keeps two steps at least, and by default four.
  const int64_t parts =
      knobs.Pick("parts", PowersOfTwo(std::min(steps / 2, 8 * wanted)),
                 eagerly || 2 * Volume(grid) <= target.cores ? std::min(wanted, steps / 4) : 1);
  const int64_t each = CeilDiv(steps, parts);
  return {CeilDiv(steps, each), each};
}

// The whole reduction in one thread, unless it is the one that a shared loop has `carried`.
inline Factors SerialReduction(const NestShape& shape, const Dim& carried = {}) {
  constexpr int64_t kMostWrittenOut = 64;  // Instructions.
  Factors loops;
  int64_t copies = shape.Extent(shape.reduced) * shape.cost;
  for (const int axis : shape.reduced == carried ? Dim{} : shape.ReducedInOrder()) {
    loops += shape.EachAxis({axis}, copies <= kMostWrittenOut ? Role::kRepeat : Role::kLoop);
    copies /= shape.Extent({axis});
  }
  return loops;
}

// A serial loop over the axes of a fused nest that are neither shared nor along its `row`.
inline Factors AroundRow(const Fusion& fusion, const NestShape& shape, const Dim& row) {
  const Dim others = Without(fusion.Own(shape), row);
  return LoopOf(others, shape.Extent(others));
}

// The generators. Each may leave partial results, and the nests after those, to a second launch.
Launch ScheduleFlat(const Fusion& fusion, Knobs& knobs);
Launch ScheduleRows(const Fusion& fusion, Knobs& knobs);
std::optional<Launch> ScheduleTransposition(const NestShape& shape, Knobs& knobs);
Launch ScheduleContraction(const Fusion& fusion, Knobs& knobs);
Launch ScheduleChain(const Fusion& fusion, Knobs& knobs);
Launch ScheduleRaggedRows(const Fusion& fusion, Knobs& knobs);
Launch ScheduleFewRows(const Fusion& fusion, Knobs& knobs);

}  // namespace ugtune
