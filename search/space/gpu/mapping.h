#pragma once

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
};

// The power of two that covers `count`, or `most` if that is less.
inline int64_t Covering(int64_t count, int64_t most) {
  return std::min(NextPowerOfTwo(count), most);
}
// The widest access, in steps of `step_bytes`, that the rows of `dim` keep aligned.
int64_t WidestVector(const NestShape& shape, const Dim& dim, int64_t step_bytes);
// Cuts a reduction's `steps` over the grid when that has at most half as many blocks as there are
// multiprocessors, or if `eagerly`, until each has `blocks_each`.
Cut SplitReduction(const Target& target, const Factors& grid, int64_t steps, int64_t blocks_each,
                   Knobs& knobs, bool eagerly = false);
// The whole reduction, in one thread.
Factors SerialReduction(const NestShape& shape);
// The axes of a fused nest that the threads along a row take, and a serial loop over any others.
Dim RowOf(const Fusion& fusion, const NestShape& shape);
Factors AroundRow(const Fusion& fusion, const NestShape& shape, const Dim& row);

// The generators. Each may leave partial results, and the nests after those, to a second launch.
Launch ScheduleFlat(const Fusion& fusion, Knobs& knobs);
Launch ScheduleRows(const Fusion& fusion, Knobs& knobs);
std::optional<Launch> ScheduleTransposition(const NestShape& shape, Knobs& knobs);
Launch ScheduleContraction(const Fusion& fusion, Knobs& knobs);
Launch ScheduleChain(const Fusion& fusion, Knobs& knobs);
Launch ScheduleFewRows(const Fusion& fusion, Knobs& knobs);

}  // namespace ugtune
