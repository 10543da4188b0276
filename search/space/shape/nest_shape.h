#pragma once

#include "codegen/plan/plan.h"
#include "search/space/shape/factors.h"
#include "search/space/shape/knobs.h"

// What the schedule generators for the CPU and the GPU share.
namespace ugtune {

// Elements this far apart are still worth loading whole vectors for. A guess.
constexpr int64_t kNearStride = 4;

// A nest's access pattern on a target: all that a generator knows of it.
struct NestShape {
  NestShape(const Program& source, const Target& device, std::vector<int> ids);

  int id() const { return stages[0]; }  // Its knobs' names start with this.
  int64_t Extent(const Dim& dim) const { return program->Points(dim); }
  int64_t Tiles(const Dim& dim, int64_t size) const { return CeilDiv(Extent(dim), size); }
  // Factors must cover the extent. How much work there is goes by this, which is never 0.
  int64_t Typical(const Dim& dim) const {
    return std::max<int64_t>(program->TypicalPoints(dim), 1);
  }
  bool IsRunTime(const Dim& dim) const {
    return std::ranges::any_of(dim,
                               [&](int axis) { return axis >= 0 && program->axes[axis].length; });
  }
  int64_t Points() const { return Typical(Without(parallel, ragged_rows)) * Typical(reduced); }
  int64_t MeanRow() const { return CeilDiv(Typical(ragged_axis), Typical(ragged_rows)); }
  bool IsPacked(Expr operand) const { return Contains(packed, operand); }
  int64_t Stride(Expr operand, const Dim& dim) const {
    if (IsPacked(operand)) return DependsOn(operand, dim) ? 1 : 0;
    return StrideAlong(*program, operand, dim, tile_rows);
  }
  // The smallest step along `dim` that an operand takes, or that a result does; 0 if none does.
  // Packed operands suit any order, so they have no say.
  int64_t ReadStride(const Dim& dim) const;
  int64_t WriteStride(const Dim& dim) const;
  // The parallel axes along which a reduction reuses `operand`.
  Dim ReusedAlong(Expr operand) const {
    return DependsOn(operand, reduced) ? Without(parallel, operand->vars, ragged_rows) : Dim{};
  }
  bool Scans() const { return !scanned.empty(); }
  // True if it reduces two operands that are each reused along axes of the other.
  bool IsContraction() const;
  // The bytes between neighbours along `dim`, in the operand that is read the most.
  int64_t StreamStep(const Dim& dim) const;
  // `axes`, with the one that operands step through fastest last.
  Dim InReadOrder(Dim axes) const;
  Dim ReducedInOrder() const { return InReadOrder(reduced); }
  // A factor that covers each of `axes`; the last in steps of `tile`.
  Factors EachAxis(const Dim& axes, Role role, int64_t tile = 1) const;
  Nest In(Factors loops, bool splits_edges = false) const {
    return {.stages = stages, .loops = std::move(loops), .splits_edges = splits_edges};
  }

  const Program* program;
  const Target* target;
  std::vector<int> stages;
  Dim parallel;
  Dim reduced;
  Dim scanned;  // One of the parallel axes, or none.
  // If set, each of these rows has a range of that axis to itself.
  Dim ragged_rows;
  Dim ragged_axis;
  bool follows_data = false;  // Bounds from data decide its work.
  std::vector<Expr> operands;
  std::vector<Expr> packed;  // Those that a setup launch lays out, in whatever order they are read.
  int folds = 0;
  int cost = 0;       // Instructions for each point, beside loads and what operands cost.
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

  // The parallel axes that `nest` does not share.
  Dim Own(const NestShape& nest) const { return Without(nest.parallel, shared); }
  bool Scans() const { return std::ranges::any_of(nests, &NestShape::Scans); }
  // A nest whose ragged rows are among the shared axes, or null.
  const NestShape* Ragged() const;
  bool FollowsData() const { return std::ranges::any_of(nests, &NestShape::follows_data); }
  bool Contracts() const { return std::ranges::any_of(nests, &NestShape::IsContraction); }
};

// The first nests of a fusion, where they can share a loop over one axis.
struct Carried {
  Dim axis;
  int nests = 0;       // 0 if they cannot.
  int64_t widest = 1;  // The most sums that a row carries through it.
};
Carried FindCarried(const Fusion& fusion);
// True if the nests of that loop go from sums over a short depth to sums with a few columns, as
// attention's do, so that a thread can hold a row of either.
bool IsNarrowChain(const Fusion& fusion);

// The reads under `roots` of stage `first` or later. Nests and launches take stages in order, so
// those are the reads of what the one that begins there computes.
std::vector<Expr> ReadsSince(int first, const std::vector<Expr>& roots);

// Into how many partial results a launch's `grid` splits a reduction.
int64_t PartsOf(const Fusion& fusion, const Factors& grid);

// Each gives one launch, or two where it splits a reduction. `knobs` has entered the first nest.
std::vector<Launch> ScheduleForCpu(const Fusion& fusion, Knobs& knobs);
std::vector<Launch> ScheduleForGpu(const Fusion& fusion, Knobs& knobs);

}  // namespace ugtune
