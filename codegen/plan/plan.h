#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "base/util.h"
#include "codegen/plan/atom_choice.h"
#include "codegen/plan/carry.h"
#include "codegen/plan/dot_terms.h"
#include "codegen/plan/tensor_source.h"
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

// True if `value` reads constant buffers, and is otherwise the same in every call.
bool IsConstant(const Program& program, Expr value);
// The values under a constant that hold all that it reads, in the fewest bytes.
std::vector<Expr> NarrowestParts(const Program& program, Expr value);

bool DependsOn(Expr value, const Dim& dim);
// How many points these axes have in a call.
Formula LivePoints(const Program& program, const std::vector<int>& axes);

// The smallest step, in elements, that an access under `value` takes for a step along `dim`: 0 if
// none depends on it, and kScattered if the step is not constant. Temporaries count as dense, but
// for those that `tile_rows` gives another contiguous axis.
constexpr int64_t kScattered = int64_t{1} << 40;
int64_t StrideAlong(const Program& program, Expr value, const Dim& dim,
                    const std::map<int, int>& tile_rows = {});
// The read with the most elements, beside which scales and biases do not count; else `value`.
Expr MainRead(const Program& program, Expr value);
// Its step along the last axis of `dim` that it has. Packed weights lack the very last.
int64_t MainStride(const Program& program, Expr value, const Dim& dim,
                   const std::map<int, int>& tile_rows = {});

// The offset at which a row along `axis` starts, for the first load under `roots` whose rows are
// contiguous but need not start at a multiple of `alignment`. Null if there is none.
Expr MisalignedRowStart(const Program& program, const std::vector<Expr>& roots, int axis,
                        int alignment);

struct PlacedFactor : Factor {
  int64_t stride = 1;         // Its step along its dim.
  int64_t thread_stride = 0;  // For a warp or lane factor, its step in the thread's number.
  bool reduced = false;
  bool scanned = false;
  bool of_launch = false;
  bool of_atom = false;  // A parallel atom factor becomes the lanes and registers of its sums.
  int level = -1;        // For a serial loop, how many enclose it.
  Expr live = nullptr;   // If set, just so many of a grid factor's values are launched: at least 1.

  bool IsThread() const { return role == Role::kWarp || role == Role::kLane; }
  bool IsReducedWarp() const { return reduced && role == Role::kWarp; }
  bool IsScannedGrid() const { return scanned && role == Role::kGrid; }
  bool IsScannedTile() const { return scanned && (IsThread() || InRegisters()); }
  bool InRegisters() const { return role == Role::kUnroll || role == Role::kVector; }
  // For a temporary over `axes` that stays in a GPU's registers.
  bool NumbersRegisters(const std::vector<int>& axes) const {
    return !of_launch && !IsThread() && role != Role::kCarry && Contains(axes, dim[0]);
  }
  // True if it varies while a copy at this staging level stays the same.
  bool IsInside(int copy_level) const {
    return role != Role::kGrid && (!IsSerial() || level >= copy_level);
  }
};

// The indices of a dim that a nest must visit: from 0 to before `extent`, where `tests` hold. Its
// factors cover more than that. The coarser loops begin and end at these bounds, and always have a
// step. Whatever is finer gets a guard, and so does a domain that may be empty.
struct Domain {
  Dim axes;
  int64_t extent = 1;
  int64_t padded = 1;  // What its factors cover.
  bool reduced = false;
  Expr early = nullptr;  // If set, they begin so far before 0, where a row is aligned.
  // Each is `sum of axes and other terms < constant`. Where one fails, the nest's work changes
  // nothing.
  std::vector<Expr> tests;
  int64_t bounded_stride = INT64_MAX;  // Of the finest loop that keeps to the bounds.
  Expr length = nullptr;               // If set, it follows from run-time sizes, and ends there.
  // A window: each result has a range of its own, in which all the tests hold. Its factors count
  // from `first`, and its loops may have no step. Both ends are yet to be clamped to the axis.
  Expr first = nullptr;
  Expr end = nullptr;
  // Its carry loop is one part of several, and has no step where data leaves that part nothing.
  bool may_skip = false;

  bool IsWindow() const { return end != nullptr; }
  bool MayBeEmpty() const { return length != nullptr && length->range.min <= 0; }
  bool FollowsData() const;
};

enum class Place {
  kNowhere,    // Inlined, or read only in its own nest.
  kRegisters,  // Read in its launch, by the same GPU threads that computed it.
  kTile,       // Read in its launch: a GPU's shared memory, or a CPU thread's scratch.
  kWorkspace,  // Read in a later launch.
};

// A buffer of the kernel's own.
struct Memory {
  Place place = Place::kNowhere;
  std::string name;
  DType type = DType::kF32;
  int64_t elements = 0;  // At most.
  // In bytes, if it lies in the workspace.
  Formula offset;
  Formula bytes;
};

// Part of a dim as a dimension of a buffer: (local index / step) % size, with room for `room`.
struct TilePiece {
  Dim dim;
  int64_t step = 1;
  int64_t size = 1;
  int64_t room = 1;
};
inline int64_t ElementsOf(const std::vector<TilePiece>& pieces) {
  return Product(Map(pieces, &TilePiece::room));
}

constexpr int kDeepestPipeline = 8;

struct StagingPlan : Staging {
  Expr value = nullptr;
  DType type = DType::kF32;       // In the tile.
  std::vector<TilePiece> pieces;  // Outermost first.
  Memory memory;
  TensorSource source;  // Of a bulk copy.

  // Of each of the `depth` tiles.
  int64_t Elements() const;
  // What counts the rows of a panel.
  const TilePiece& Across() const { return pieces[pieces.size() - 2]; }
};

// A constant that a setup launch lays out whole, padding included, in the order of its use. The
// nest reads that wherever it would compute the value.
struct PackedValue {
  Expr value = nullptr;
  DType type = DType::kF32;       // In memory.
  bool words = false;             // It is a factor of a CPU's atom, and lies in that atom's words.
  std::vector<TilePiece> pieces;  // Of whole indices, outermost first.
  int streams = -1;               // The factor, if any, whose piece comes first.
  int ahead = 0;                  // As in Staging.
  Memory memory;
};

// The bulk copies of one level and depth arrive together.
struct RingPlan {
  int level = 0;
  int depth = 1;
  Memory barriers;
};

// A sum on a CPU's dot instruction. Its excess is found inside `level` serial loops: once for a
// staged tile of the factor that it sums, or else for each tile of sums.
struct DotFold : DotTerm {
  int level = 0;
  bool from_tile = false;
  Memory excess;
  // In tile registers, its factors are A and B, and its sums pass through memory.
  Memory sums;
  Memory above;
  int masked = -1;  // The factor, if any, that is staged with zeros in the void terms.
};

struct AtomPlan {
  const Atom* instruction = nullptr;
  Dim rows;
  Dim columns;
  Dim depth;
  std::vector<DotFold> dots;  // For each fold, if the instruction is a CPU's.

  bool IsDot() const { return instruction != nullptr && instruction->IsDot(); }
  bool IsTiles() const { return instruction != nullptr && instruction->IsTiles(); }
  // A CPU's instruction takes its factors in words, of so many neighbours along the depth.
  bool TakesWords() const { return IsDot() || IsTiles(); }
  int64_t Group() const {
    return TakesWords() ? instruction->depth() / (IsTiles() ? kTileSide : 1) : 1;
  }
  int64_t OffsetOf(Expr factor) const;
};

// The additions in one chain of an f32 sum. That is about a BLAS's block of the depth, and it keeps
// equal terms, the worst case, within 3e-6. ir/reference/sum_rules.cc allows for a few of them.
constexpr int64_t kLongestChain = 256;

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

struct ScanPlan {
  int stage = 0;
  int totals = -1;  // If the grid splits its axis: the stage whose parts the launch before leaves.
  bool compensates = false;  // A long f32 sum also carries what its last addition lost.
  // These two are nowhere if registers hold them.
  Memory carried;
  Memory lost;
  Memory warp_totals;
};

// A store at indices from data. `@parts` and `@owners` are axes of its stage here.
struct ScatterPlan {
  Dim distinct;                // Terms that differ in one of these axes go to different elements.
  bool tile_collides = false;  // Two terms of one register tile may go to the same.
  Dim parts;
  int shared_loop = 0;  // The factor whose steps the parts share out.
  int64_t sharers = 1;  // Parts times owners: each term is the work of just one.
  // Private copies lie `room` elements apart. They lack the target's first dimensions, in each of
  // which a tile of the launch has one index.
  Memory copies;
  int64_t room = 0;
  int fixed_dimensions = 0;
  Memory sums;  // Of each part's copies, if a later launch adds them to the target.

  bool Collides(const Factor& f) const {
    return std::ranges::any_of(f.dim, [&](int axis) { return !Contains(distinct, axis); });
  }
};

struct NestPlan {
  Nest nest;
  std::vector<Domain> domains;
  std::vector<PlacedFactor> factors;  // The launch's, then its own.
  std::vector<int> folds;             // The reductions among its stages.
  std::vector<ScanPlan> scans;
  int scan_level = 0;  // How many serial loops enclose those of the scanned axis.
  std::vector<StagingPlan> staged;
  std::vector<PackedValue> packed;
  std::vector<RingPlan> rings;
  int64_t parts = 1;          // How many partial results it writes, or combines.
  Expr live_parts = nullptr;  // If set, how many of those there are in a call.
  // Accumulators live inside this many serial loops. Where a reduced loop is among them, sums so
  // far wait in scratch memory between its steps.
  int register_level = 0;
  bool blocked = false;
  Cascade cascade;
  // For each fold: where warps leave their totals, and where the sums of a blocked nest wait. Those
  // of too many blocks for one chain go on into `blocked_above`.
  std::vector<Memory> warp_totals;
  std::vector<Memory> blocked_sums;
  std::map<int, Memory> blocked_above;  // By stage.
  AtomPlan atom;
  std::optional<ScatterPlan> scatter;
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

  // True if its atom takes this tile as it lies, and not from registers.
  bool WarpgroupsRead(const StagingPlan& tile) const;
  // The copy must then round, since that atom would just drop the low bits.
  bool RoundsToTf32(const StagingPlan& tile) const {
    return tile.type == DType::kF32 && WarpgroupsRead(tile);
  }
  const RingPlan* RingOf(const StagingPlan& tile) const;
  const PackedValue* Packed(Expr value) const;  // Null if it is not.

  bool WritesParts() const { return parts > 1 && !nest.combines; }
  // A reduced loop around the accumulators.
  bool IsBlockLoop(const PlacedFactor& f) const {
    return f.reduced && f.IsSerial() && f.level < register_level;
  }
  // A digit of a total's place among those of a warp, of the tile registers, or of a blocked nest.
  static bool NumbersWarpTotals(const PlacedFactor& f) {
    return !f.reduced && (f.IsThread() || f.InRegisters());
  }
  static bool NumbersTileSums(const PlacedFactor& f) {
    return f.InRegisters() || (f.of_atom && !f.reduced);
  }
  // The same for the values that a scan carries, and for what each of its warps shares.
  bool NumbersCarried(const PlacedFactor& f) const {
    return !f.scanned && (f.InRegisters() || f.level >= scan_level);
  }
  bool NumbersScannedWarps(const PlacedFactor& f) const;
  bool NumbersBlockedSums(const PlacedFactor& factor) const;
  bool NumbersExcess(const DotFold& fold, const PlacedFactor& f) const;
  // A loop that begins and ends where its domain does, and not at its own size.
  bool IsBounded(const PlacedFactor& f) const {
    return (f.role == Role::kLoop || f.role == Role::kCarry) &&
           f.stride >= DomainOf(f.dim).bounded_stride;
  }
  const Domain& DomainOf(const Dim& dim) const;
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
  bool producer = false;  // Its warpgroup is not among `threads`.
  bool balanced = false;
  int64_t started = 1;      // How many blocks do the work of `blocks`.
  int64_t local_bytes = 0;  // Of shared memory, or of each CPU thread's scratch.
  int adds_parts_of = -1;   // If it has no nests: the launch whose scatter it finishes.

  // The position after the nests that share the loop of the one at `first`.
  int EndOfLoop(int first) const;
};

struct TemporaryPlan : Memory {
  int launch = -1;
  int nest = -1;
  // For kTile: the dims of the launch and of its carry loop count from the tile's start, and other
  // axes are whole.
  std::vector<TilePiece> pieces;
  Memory parts;  // Its partial results, if the grid splits it.
};

// A Schedule with everything worked out that arithmetic can: the estimate and the lowering read it.
struct Plan {
  Program program;  // With inlining done.
  Target target;
  std::vector<LaunchPlan> launches;
  std::vector<TemporaryPlan> temporaries;  // By stage.
  Formula workspace;                       // In bytes.
  int64_t kept_bytes = 0;                  // Its start, where the packed values lie.

  int SetupLaunches() const;  // One for each of those. They run first, and are not in `launches`.
};

// Refuses an illegal schedule, with the reason.
Plan MakePlan(const Program& program, const Schedule& schedule, const Target& target);

}  // namespace ugtune
