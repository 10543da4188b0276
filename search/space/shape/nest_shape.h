#pragma once

#include <vector>

#include "codegen/plan/plan.h"
#include "search/space/shape/knobs.h"

// What the schedule generators for the CPU and the GPU share.
namespace ugtune {

// A nest's access pattern: all that a generator knows of it.
struct NestShape {
  NestShape(const Program& source, std::vector<int> ids);

  int64_t Extent(const Dim& dim) const { return program->Points(dim); }
  // The smallest step along `dim` that an operand takes, or that a result does; 0 if none does.
  int64_t ReadStride(const Dim& dim) const;
  int64_t WriteStride(const Dim& dim) const;
  // The parallel axes that `operand` does not depend on: it is reused along them.
  Dim ReusedAlong(Expr operand) const;
  // True if it reduces two operands that are each reused along axes of the other.
  bool IsContraction() const;
  // The bytes between neighbours along `dim`, in the operand that is read the most.
  int64_t StreamStep(const Dim& dim) const;
  // `axes`, with the one that operands step through fastest last.
  Dim InReadOrder(Dim axes) const;

  const Program* program;
  std::vector<int> stages;
  Dim parallel;
  Dim reduced;
  std::vector<Expr> operands;
  int folds = 0;
  int cost = 1;       // Instructions for each point, beside loads and what operands cost.
  int narrowest = 4;  // The sizes of the elements that it touches.
  int widest = 4;
  int64_t output_bytes = 0;  // Of buffers that it writes and does not read.
  // The contiguous axis of each tile that an earlier nest of its launch leaves, by stage.
  std::map<int, int> tile_rows;
};

// Nests that share a launch, and the parallel axes that they all tile alike. A tile of
// contractions runs along the last.
struct Fusion {
  std::vector<NestShape> nests;
  Dim shared;
};

// The first nests of a fusion, where they can share a loop over one axis.
struct Carried {
  int axis = 0;
  int nests = 0;  // 0 if they cannot.
};
Carried FindCarried(const Fusion& fusion);
// True if the nests of that loop go from sums over a short depth to sums with a few columns, as
// attention's do, so that a thread can hold a row of either.
bool IsNarrowChain(const Fusion& fusion);

// Adds a factor, unless its size is 1.
void AddFactor(std::vector<Factor>& factors, const Dim& dim, Role role, int64_t size);
int SerialLoops(const Nest& nest);
Dim Without(Dim axes, const Dim& dropped);

// Each gives one launch, or two where it splits a reduction over the grid.
std::vector<Launch> ScheduleForCpu(const Fusion& fusion, const Target& target, Knobs& knobs);
std::vector<Launch> ScheduleForGpu(const Fusion& fusion, const Target& target, Knobs& knobs);

// Knob names start with the number of the nest's first stage.
void EnterNest(Knobs& knobs, const NestShape& shape);

}  // namespace ugtune
