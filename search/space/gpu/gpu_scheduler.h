#pragma once

#include <string>
#include <vector>

#include "search/space/shape/nest_shape.h"

// What the generators for a GPU's access patterns share.
namespace ugtune {

// One dim's factors inside a block, from the most significant.
struct Mapping {
  int64_t warps = 1;
  int64_t unroll = 1;
  int64_t lanes = 1;
  int64_t vector = 1;

  int64_t size() const { return warps * unroll * lanes * vector; }
};

class GpuScheduler {
 public:
  GpuScheduler(const Fusion& fusion, const Target& target, Knobs& knobs)
      : fusion_(fusion), target_(target), knobs_(knobs) {}

  // The launch so far, and one for what is left: partial results, and the nests after a chain.
  std::vector<Launch> Finish();

 protected:
  Nest& nest() { return launch_.nests.back(); }
  void Begin(const NestShape& shape);
  void Loop(const Dim& dim, Role role, int64_t size) { AddFactor(nest().loops, dim, role, size); }
  void Grid(const Dim& dim, int64_t size) { AddFactor(launch_.loops, dim, Role::kGrid, size); }
  void Map(const Dim& dim, const Mapping& mapping);

  // The widest access, in steps of `step_bytes`, that the rows of `dim` keep aligned.
  int64_t WidestVector(const NestShape& shape, const Dim& dim, int64_t step_bytes) const;
  // A power of two, at most `most`, and no more than `count` needs.
  int64_t PickShare(const std::string& name, int64_t count, int64_t most, int64_t usual);
  // Splits a reduction over the grid when there are far fewer blocks than multiprocessors, or if
  // `eagerly`, until each has `blocks_each`. Gives the steps left to each block.
  int64_t SplitReduction(const Dim& dim, int64_t steps, int64_t blocks_each, bool eagerly = false);
  void SerialReduction(const NestShape& shape);
  // The axes of a fused nest that the threads along a row take, with a serial loop over any others.
  Dim RowOf(const NestShape& shape);

  const Fusion& fusion_;
  const Target& target_;
  Knobs& knobs_;
  Launch launch_;
  int64_t parts_ = 1;

 private:
  void CombineLone();
  // A block for each row, and for `nests[first]` and all after it.
  void FinishRows(int first);
};

// For a lone contraction, or a fusion that has one and shares axes.
std::vector<Launch> ScheduleContractions(const Fusion& fusion, const Target& target, Knobs& knobs);

// For a fusion that IsNarrowChain.
std::vector<Launch> ScheduleFewRows(const Fusion& fusion, const Target& target, Knobs& knobs);

}  // namespace ugtune
