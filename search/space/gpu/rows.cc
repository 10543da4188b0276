// GPU schedules for what memory bounds: pointwise work, reductions, and several passes over rows.
#include "search/space/gpu/mapping.h"

namespace ugtune {
namespace {

// A thread can keep about this much of a row in registers.
constexpr int64_t kMostKeptElements = 64;
// In shorter rows, the ragged ends would outweigh the wide accesses between them.
constexpr int64_t kShortestAlignedRow = 500;
// One thread can take a reduction this short, such as that of a block of quantised weights.
constexpr int64_t kMostTermsInAThread = 64;
constexpr int64_t kMostBlockWarps = 32;  // CUDA allows 1,024 threads.
constexpr int64_t kUsualBlockWarps = 8;

// The threads along a row.
struct Along {
  Mapping threads;
  int alignment = 1;  // As in Launch.
  int axis = 0;

  // The steps in which they cover `row`.
  int64_t Steps(const NestShape& shape, const Dim& row) const {
    return CeilDiv(shape.Extent(row) + (row == Dim{axis} ? alignment - 1 : 0), threads.size());
  }
  Launch On(const Factors& grid, const std::vector<Nest>& nests) const {
    return {.loops = grid, .nests = nests, .alignment = alignment, .aligned_axis = axis};
  }
};

int64_t ChooseVector(const NestShape& shape, const Dim& dim, Knobs& knobs) {
  return knobs.Pick("vector", PowersOfTwo(WidestVector(shape, dim, shape.narrowest)),
                    WidestVector(shape, dim, shape.StreamStep(dim)));
}

// Rows of an odd length get wide accesses too, if each one's tiles start where it is aligned.
int ChooseAlignment(const Fusion& fusion, const NestShape& shape, const Dim& row, Knobs& knobs) {
  if (row.size() > 1 || shape.ReadStride(row) != 1) return 1;
  if (shape.Scans() && fusion.nests.size() == 1) return 1;  // The grid may split it.
  const auto alignment = static_cast<int>(WidestAccess(shape) / shape.StreamStep(row));
  if (alignment < 2 || shape.Extent(row) < 2 * alignment) return 1;
  std::vector<Expr> roots;
  for (const NestShape& nest : fusion.nests) Append(roots, nest.operands);
  const Expr start = MisalignedRowStart(*shape.program, roots, row[0], alignment);
  const auto picks_row = [&](const NestShape& nest) {
    return Without(start->vars, nest.parallel).empty();
  };
  if (start == nullptr || !std::ranges::all_of(fusion.nests, picks_row)) return 1;
  return knobs.Flag("align", shape.Extent(row) >= kShortestAlignedRow) ? alignment : 1;
}

// How many lanes and warps work along a row, given that the others take other rows.
Along AlongRow(const Fusion& fusion, const NestShape& shape, const Dim& row, const Dim& others,
               int64_t usual_warps, Knobs& knobs) {
  if (row.empty()) return {};
  const int64_t stride = shape.ReadStride(row);
  const bool contiguous = others.empty() || (stride != 0 && stride <= shape.ReadStride(others));
  Along along;
  if (contiguous && (shape.folds == 0 || Contains(shape.reduced, row[0]))) {
    along.alignment = ChooseAlignment(fusion, shape, row, knobs);
    along.axis = along.alignment > 1 ? row[0] : 0;
    along.threads.vector = along.alignment > 1 ? along.alignment : ChooseVector(shape, row, knobs);
  }
  const int warp = shape.target->warp;
  Mapping& threads = along.threads;
  threads.lanes = knobs.Share("row_lanes", along.Steps(shape, row), warp, contiguous ? warp : 1);
  threads.warps = knobs.Share("row_warps", along.Steps(shape, row), kMostBlockWarps, usual_warps);
  return along;
}

// The rest of a block takes other rows. It is half as large where threads share a row.
Mapping AcrossRows(const Target& target, int64_t rows, const Mapping& along, Knobs& knobs) {
  const int64_t lanes = Covering(rows, target.warp / along.lanes);
  const int64_t usual = kUsualBlockWarps / (along.size() == 1 ? 1 : 2) / along.warps;
  return {.warps = knobs.Share("warps", CeilDiv(rows, lanes), kMostBlockWarps / along.warps, usual),
          .lanes = lanes};
}

// One thread takes fewer terms than a warp has lanes, or a small window of each of many results.
bool ChooseSerial(const NestShape& shape, Knobs& knobs) {
  const int64_t terms = shape.Extent(shape.reduced);
  const int64_t results = shape.Extent(shape.parallel);
  const bool windows = shape.reduced.size() > 1 && terms < 128 && results > 65536;
  return shape.reduced.empty() || knobs.Flag("serial_reduction", terms < 32 || windows);
}

// With blocks to spare, a thread takes several rows: to have more loads in flight, or to share
// those of an operand that the rows have in common.
int64_t ChooseRowsEach(const NestShape& shape, int64_t block_rows, bool serial, Knobs& knobs) {
  constexpr int64_t kPlentyOfBlocks = 16;  // For each multiprocessor.
  constexpr int kCostliest = 100;          // Instructions of a body that is worth copying.
  const bool shares = !serial && std::ranges::any_of(shape.operands, [&](Expr operand) {
    return DependsOn(operand, shape.reduced) && !DependsOn(operand, shape.parallel);
  });
  const int64_t rows = shape.Extent(shape.parallel);
  const bool plenty = rows / block_rows >= kPlentyOfBlocks * shape.target->cores;
  const int64_t usual =
      !plenty || shape.Scans() ? 1 : (shape.reduced.empty() ? 2 : (shares ? 4 : 1));
  return knobs.Share("unroll", CeilDiv(rows, block_rows), shape.cost > kCostliest ? 1 : 8, usual);
}

// True if it reduces many short blocks of each row.
bool HasBlocks(const Fusion& fusion, const NestShape& shape) {
  return shape.folds > 0 && shape.Extent(shape.reduced) <= kMostTermsInAThread &&
         shape.Extent(fusion.Own(shape)) >= shape.target->warp;
}

// The axes of a fused nest that the threads along a row take.
Dim RowOf(const Fusion& fusion, const NestShape& shape) {
  if (shape.Scans()) return shape.scanned;
  return shape.folds == 0 || HasBlocks(fusion, shape) ? fusion.Own(shape) : shape.reduced;
}

// Its steps have that `role`. In a shared loop, a thread takes its vectors one after another.
Nest PassOverRow(const Fusion& fusion, const NestShape& shape, Along along, Role role) {
  const Dim row = RowOf(fusion, shape);
  Factors loops = AroundRow(fusion, shape, row) + Split(row, role, along.Steps(shape, row));
  if (role == Role::kCarry)
    loops += Split(row, Role::kRepeat, std::exchange(along.threads.unroll, 1));
  loops += along.threads.Over(row);
  if (HasBlocks(fusion, shape)) loops += shape.EachAxis(shape.ReducedInOrder(), Role::kRepeat);
  return shape.In(loops, /*splits_edges=*/!row.empty() && role == Role::kLoop);
}

}  // namespace

// Pointwise work, plain reductions and scans: each kind of axis is merged into one range.
Launch ScheduleFlat(const Fusion& fusion, Knobs& knobs) {
  constexpr int64_t kTermsEach = 32;  // Of a thread, and the most sums that it usually keeps.
  const NestShape& shape = fusion.nests[0];
  const bool serial = !shape.Scans() && ChooseSerial(shape, knobs);
  const Dim row = shape.Scans() ? shape.scanned : (serial ? Dim{} : shape.ReducedInOrder());
  const Dim parallel = serial ? shape.parallel : shape.InReadOrder(Without(shape.parallel, row));
  const bool by_columns = !parallel.empty() && shape.ReadStride(row) > shape.ReadStride(parallel);
  const int64_t warps = by_columns ? shape.Extent(row) / kTermsEach
                                   : Covering(shape.Tiles(row, shape.target->warp * kTermsEach));
  Along along = AlongRow(fusion, shape, row, parallel, std::min(warps, kUsualBlockWarps), knobs);
  Mapping& threads = along.threads;
  const int64_t vector =
      threads.vector * threads.lanes == 1 ? ChooseVector(shape, parallel, knobs) : 1;
  Mapping across = AcrossRows(*shape.target, shape.Tiles(parallel, vector), along.threads, knobs);
  across.vector = vector;
  across.unroll = ChooseRowsEach(shape, across.size(), serial, knobs);
  const Factors grid = GridOf(parallel, shape.Tiles(parallel, across.size()));

  const int64_t sums = std::min<int64_t>(kTermsEach / threads.vector / vector / across.unroll, 4);
  threads.unroll = knobs.Share("accumulators", along.Steps(shape, row), 8, sums);
  const Cut parts =
      SplitReduction(*shape.target, grid, along.Steps(shape, row), knobs, /*blocks_each=*/4);
  const Factors steps = serial ? SerialReduction(shape) : LoopOf(row, parts.size);
  Nest nest = shape.In(steps + across.Over(parallel) + threads.Over(row));
  nest.splits_edges = knobs.Flag("split_edges", !serial);
  return along.On(grid + GridOf(row, parts.count), {nest});
}

// Several passes over each row, alike in their threads, so that the row can stay in registers.
// Where it cannot, the passes may still share one loop.
Launch ScheduleRows(const Fusion& fusion, Knobs& knobs) {
  constexpr int64_t kElementsEach = 16;  // That a thread loads at once.
  const auto length = [&](const NestShape& shape) { return shape.Extent(RowOf(fusion, shape)); };
  const NestShape& longest = *std::ranges::max_element(fusion.nests, {}, length);
  const Dim row = RowOf(fusion, longest);
  const Dim shared = longest.InReadOrder(fusion.shared);
  const int carried = FindCarried(fusion).nests;
  // A larger block than usual is worth having only where it keeps the row, or rows are few. Its
  // threads then take twice as much. Keeping matters less where one loop can do instead.
  const int64_t each = HasBlocks(fusion, longest) ? kElementsEach / 4 : kElementsEach;
  const int64_t wanted = Covering(longest.Tiles(row, longest.target->warp * each));
  const bool keeps = wanted <= kMostBlockWarps * (carried > 0 ? 1 : 2);
  const bool large = keeps || longest.Extent(shared) < int64_t{4} * longest.target->cores;
  const int64_t warps = std::max(std::min(wanted, kUsualBlockWarps), large ? wanted / 2 : 1);
  Along along = AlongRow(fusion, longest, row, shared, warps, knobs);
  const Mapping across = AcrossRows(*longest.target, longest.Extent(shared), along.threads, knobs);
  const Factors grid = GridOf(shared, longest.Tiles(shared, across.size())) + across.Over(shared);

  const int64_t steps = along.Steps(longest, row);
  const int64_t vector = along.threads.vector;
  const bool kept = steps * vector <= kMostKeptElements && knobs.Flag("row_in_registers", keeps);
  if (!kept) along.threads.unroll = knobs.Share("unroll", steps, 8, kElementsEach / vector);
  const int online = !kept && carried > 0 && knobs.Flag("online", true) ? carried : 0;
  std::vector<Nest> nests;
  for (const NestShape& shape : fusion.nests) {
    const Role role = Count(nests) < online ? Role::kCarry : (kept ? Role::kRepeat : Role::kLoop);
    nests.push_back(PassOverRow(fusion, shape, along, role));
  }
  return along.On(grid, nests);
}

}  // namespace ugtune
