#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "codegen/plan/atom_choice.h"
#include "codegen/plan/carry.h"
#include "codegen/plan/void_terms.h"
#include "codegen/schedule/schedule.h"
#include "codegen/target/target.h"

namespace ugtune {

// `program`, in a builder of its own, with the reads of these stages replaced by their values,
// and its void terms masked. Stage ids stay as they are.
Program WithInlined(const Program& program, const std::vector<int>& stages);

// The values of a nest that can be staged: the largest that read memory and leave out one of the
// nest's axes, and the plain reads. With reductions, those of their terms. Ordered by their axes.
std::vector<Expr> OperandsOf(const Program& program, const std::vector<int>& stages);

std::vector<Expr> ReadsIn(const std::vector<Expr>& roots);
bool DependsOn(Expr value, const Dim& dim);

// The smallest step, in elements, that an access under `value` takes for a step along `dim`: 0 if
// none depends on it, and kScattered if the step is not constant. Temporaries count as dense, but
// for those that `tile_rows` gives another contiguous axis.
constexpr int64_t kScattered = int64_t{1} << 40;
int64_t StrideAlong(const Program& program, Expr value, const Dim& dim,
                    const std::map<int, int>& tile_rows = {});

// The offset at which a row along `axis` starts, for the first load under `roots` whose rows are
// contiguous but need not start at a multiple of `alignment`. Null if there is none.
Expr MisalignedRowStart(const Program& program, const std::vector<Expr>& roots, int axis,
                        int alignment);

// Where all of `tests` hold. Each is `sum of axes < constant`, and limits `axis` from above or
// below, so loops over that axis can start late and end early.
struct LiveRegion {
  std::vector<Expr> tests;
  int axis = 0;

  // Becomes a region that holds `other` too.
  void Include(const LiveRegion& other);
};

// For each stage, the region outside which its terms change nothing, or its elements are not used.
// Reads of a temporary that is zero outside it get its tests as their mask, if its nest `skips`
// there.
std::vector<LiveRegion> FindLiveRegions(Program& program, const std::vector<int>& inlined,
                                        const std::function<bool(int stage, int axis)>& skips);

struct PlacedFactor : Factor {
  int64_t stride = 1;         // Its step along its dim.
  int64_t thread_stride = 0;  // For a warp or lane factor, its step in the thread's number.
  bool reduced = false;
  bool of_launch = false;
  bool of_atom =
      false;       // A parallel atom factor becomes the lanes and registers that hold its sums.
  int level = -1;  // For a serial loop, how many enclose it.
  // A loop that stops at the dim's extent, not at its own size.
  bool clipped = false;

  bool IsThread() const { return role == Role::kWarp || role == Role::kLane; }
  bool InRegisters() const { return role == Role::kUnroll || role == Role::kVector; }
  // True if it varies while a copy at this staging level stays the same.
  bool IsInside(int copy_level) const {
    return role != Role::kGrid && (!IsSerial() || level >= copy_level);
  }
};

struct PlacedDim {
  Dim axes;
  int64_t extent = 1;
  int64_t padded = 1;
  bool reduced = false;
};

// Part of a dim as a dimension of a buffer: (local index / step) % size, with room for `room`.
struct TilePiece {
  Dim dim;
  int64_t step = 1;
  int64_t size = 1;
  int64_t room = 1;
};
int64_t ElementsOf(const std::vector<TilePiece>& pieces);

struct StagingPlan : Staging {
  Expr value = nullptr;
  DType type = DType::kF32;       // In the tile.
  std::vector<TilePiece> pieces;  // Outermost first.

  // Of each of the `depth` tiles.
  int64_t Elements() const;
};

struct AtomPlan {
  const Atom* instruction = nullptr;
  Dim rows;
  Dim columns;
  Dim depth;

  // The CPU's dot instruction: its operands are held as pairs along the depth.
  bool TakesPairs() const { return instruction != nullptr && rows.empty(); }
};

// A long f32 sum goes block by block, since the error of one chain of additions grows with its
// length. A block is `period` steps of the serial loop at `level`.
struct Cascade {
  int level = -1;
  int64_t period = 0;
  int64_t blocks = 1;
};
bool Cascades(const Stage& stage);
// The type in which so many blocks of `stage` are folded.
DType SumType(const Stage& stage, int64_t blocks);

struct NestPlan {
  Nest nest;
  std::vector<PlacedDim> dims;
  std::vector<PlacedFactor> factors;  // The launch's, then its own.
  std::vector<int> folds;             // The reductions among its stages.
  std::vector<StagingPlan> staged;
  int64_t parts = 1;  // How many partial results it writes, or combines.
  // Accumulators live inside this many serial loops. Where a reduced loop is among them, sums so
  // far wait in scratch memory between its steps.
  int register_level = 0;
  bool blocked = false;
  Cascade cascade;
  LiveRegion live;
  AtomPlan atom;
  // Both factors of every term are 0 in the padding of reduced dims, so the term needs no guard.
  bool pads_with_zeros = false;
  // In a carry loop, or what combines its parts: the sums that follow a pivot, by stage.
  std::map<int, Rescaling> rescaled;
  bool pivots = false;  // It computes a pivot, at each step of its carry loop.
  // If it computes just one part of that, the stage which the loop reads in the pivot's place.
  std::map<int, int> part_stages;

  // The factor of the loop that it shares with its neighbours, if any.
  const PlacedFactor* Carry() const;
  bool SharesLoopWith(const NestPlan& other) const;

  bool WritesParts() const { return parts > 1 && !nest.combines; }
  // A reduced loop around the accumulators.
  bool IsBlockLoop(const PlacedFactor& f) const {
    return f.reduced && f.IsSerial() && f.level < register_level;
  }
  const PlacedDim& DimOf(const Dim& dim) const;
  int64_t Size(const std::function<bool(const PlacedFactor&)>& counts) const;
  // The expressions that this nest evaluates.
  std::vector<Expr> Roots(const Program& program) const;
  // The reads among those, and in its rescaling.
  std::vector<Expr> Reads(const Program& program) const;
};

struct LaunchPlan {
  std::vector<NestPlan> nests;
  int64_t blocks = 1;
  int threads = 1;  // Of a GPU block, or of the CPU.
  // Threads are numbered [launch warps][nest warps][launch lanes][nest lanes]. A nest that uses
  // fewer than these leaves the rest to repeat its work, and to store nothing.
  int64_t nest_warps = 1;
  int64_t nest_lanes = 1;
  int resident = 1;
  // The tiles of `aligned_axis` start early, by `row_start` modulo `alignment`.
  int alignment = 1;
  int aligned_axis = 0;
  Expr row_start = nullptr;

  // The position after the nests that share the loop of the one at `first`.
  int EndOfLoop(int first) const;
  bool Shifts(const Dim& dim) const { return alignment > 1 && dim == Dim{aligned_axis}; }
};

enum class Place {
  kNowhere,    // Inlined, or read only in its own nest.
  kRegisters,  // Read in its launch, by the same GPU threads that computed it.
  kTile,       // Read in its launch.
  kWorkspace,  // Read in a later launch.
};

struct TemporaryPlan {
  Place place = Place::kNowhere;
  int launch = -1;
  int nest = -1;
  // For kTile: the dims of the launch and of its carry loop count from the tile's start, and other
  // axes are whole.
  std::vector<TilePiece> pieces;
};

// A Schedule with everything worked out that arithmetic can: the estimate and the lowering read it.
struct Plan {
  Program program;  // With inlining done.
  Target target;
  std::vector<LaunchPlan> launches;
  std::vector<TemporaryPlan> temporaries;  // By stage.
};

// Refuses an illegal schedule, with the reason.
Plan MakePlan(const Program& program, const Schedule& schedule, const Target& target);

// The shared memory or per-thread scratch that a launch needs, with each buffer aligned.
constexpr int64_t kLocalAlignment = 64;
int64_t LocalBytes(const Plan& plan, int launch);

// Elements for each reduction: in shared memory, to combine warps, and in scratch, when blocked.
int64_t WarpCombineElements(const NestPlan& nest);
bool IndexesBlockedSums(const NestPlan& nest, const PlacedFactor& factor);
DType BlockedSumType(const NestPlan& nest, const Stage& stage);

}  // namespace ugtune
