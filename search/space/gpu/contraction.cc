// The sizes of a GPU contraction's tile, and the grid of a lone one.

#include "search/space/gpu/warpgroups.h"

namespace ugtune {
namespace {

enum class Scale { k64x64, k64x128, k128x128 };

// Columns are the axes that go with the output's fastest, which are reused along the rows.
std::pair<Dim, Dim> SidesOf(const NestShape& shape, const Dim& shared) {
  Dim rows;
  Dim columns;
  for (const Expr operand : shape.operands) {
    const Dim reused = Without(shape.ReusedAlong(operand), shared);
    if (columns.empty()) columns = reused;
    if (rows.empty() && Without(reused, columns) == reused) rows = reused;
  }
  if (!shared.empty()) return {Last(shared), columns};
  if (!rows.empty() && shape.WriteStride(rows) < shape.WriteStride(columns))
    std::swap(rows, columns);
  return {rows, columns};
}

// Completes the least part of a side with each thread's elements, or each warp's atoms, and with
// warps. By default a thread or a warp takes `each` elements: at most 8, or 64, to fit registers.
Side Grown(Side side, const std::string& name, int64_t extent, int64_t each, int64_t warps,
           int bytes, Knobs& knobs) {
  const int64_t unit = side.size();
  const bool atoms = side.layout != nullptr;
  const int64_t count =
      atoms ? knobs.Share(name + "_atoms", CeilDiv(extent, unit), 64 / unit, each / unit)
            : knobs.Share(name + "_each", CeilDiv(extent, unit), 8, each);
  side.mapping.vector = atoms ? 1 : std::min<int64_t>(count, kChunkBytes / bytes);
  side.mapping.unroll = count / side.mapping.vector;
  side.mapping.warps = knobs.Share(name + "_warps", CeilDiv(extent, side.size()), 4, warps);
  return side;
}

// By default, four warps of atoms share a tile of that scale, or up to eight plain ones with their
// lanes 4 x 8. Several sums, or wide ones, leave registers for less.
BlockTile ChooseSides(const NestShape& shape, const Atom* atom, const Dim& rows, int64_t height,
                      const Dim& columns, Scale scale, Knobs& knobs) {
  const int64_t width = shape.Extent(columns);
  const int bytes = shape.widest;
  if (atom != nullptr) {
    const int64_t each = scale == Scale::k128x128 && shape.folds == 1 ? 64 : 32;
    const Side down = Grown({rows, {}, &atom->c.outer}, "row", height, each, 2, bytes, knobs);
    const int64_t warps = 4 / down.mapping.warps;
    const int64_t wide = (scale == Scale::k64x64 ? 64 : 128) / warps;
    const Side across = {columns, {}, &atom->c.inner};
    return {down, Grown(across, "column", width, wide, warps, bytes, knobs), atom};
  }
  const int64_t each = scale != Scale::k64x64 && shape.folds == 1 && bytes == 4 ? 8 : 4;
  Side down = {rows, {.lanes = Covering(height, 4)}};
  down = Grown(down, "row", height, each, scale == Scale::k64x128 ? 2 : 4, bytes, knobs);
  const Side across = {columns,
                       {.lanes = Covering(width, shape.target->warp / down.mapping.lanes)}};
  return {down, Grown(across, "column", width, each, 2, bytes, knobs)};
}

// In a convolution, the reduced axes are channels and a window. A step over whole windows, or
// over channels alone, keeps each thread's place in the window the same throughout the step.
BlockTile WithDepth(const NestShape& shape, BlockTile tile, Knobs& knobs) {
  constexpr int64_t kLargestWindow = 7 * 7;
  constexpr int64_t kLargestWindowInAStep = 4 * 4;
  // An atom's step fills a row of banks where shared memory is as large as an A100's, else half.
  const int row_bytes = kBankRowBytes / (shape.target->most_shared_bytes >= 160 << 10 ? 1 : 2);
  int64_t usual = tile.atom == nullptr ? 8 : row_bytes / SizeOf(tile.atom->type);
  Dim dim = DepthOf(shape);
  const int64_t least = tile.LeastStep();
  std::vector<int64_t> steps = {least, 2 * least, 4 * least, 8 * least};
  const int64_t window = shape.Extent({dim.begin() + 1, dim.end()});
  if (window > 1 && window <= kLargestWindow && shape.Extent({dim[0]}) % least == 0 &&
      knobs.Flag("window_outside", true)) {
    std::ranges::rotate(dim, dim.begin() + 1);
    usual = std::gcd(usual, shape.Extent({dim.back()}));
  } else if (window > 1 && window <= kLargestWindowInAStep && tile.atom == nullptr) {
    steps = {window, 2 * window, 4 * window};
  }
  tile.depth = dim;
  tile.step = knobs.Pick("depth", UpTo(steps, Covering(shape.Extent(dim))), usual);
  return tile;
}

// `steps` of the reduction of `tile`, inside the loops `outer`.
Nest Reduce(const Fusion& fusion, const NestShape& shape, const BlockTile& tile,
            const Factors& outer, int64_t steps, Knobs& knobs) {
  constexpr int64_t kMostRepeats = 18;  // Two windows of 3 x 3.
  const Factors loops = outer + LoopOf(tile.depth, steps);
  const Nest nest = Multiply(fusion, shape, tile, loops, kMostRepeats, knobs);
  const int64_t elements = (tile.rows.size() + shape.folds * tile.columns.size()) * tile.step;
  const int64_t usual = tile.atom == nullptr ? 3 : 4;  // Atoms use a step up sooner.
  const int64_t bytes = elements * tile.Bytes(shape.widest);
  const Depths depths = tile.HasWarpgroups()
                            ? DepthsOfWarpgroups(*shape.target, 0, bytes, steps, /*usual=*/6)
                            : DepthsOfWarps(*shape.target, bytes, steps, usual);
  return ChoosePipeline({nest}, depths, knobs)[0];
}

// Blocks that run together cover a square, not a strip, so that L2 holds their operands.
Factors ChooseGrid(const NestShape& shape, const Side& rows, const Side& columns, Knobs& knobs) {
  constexpr int64_t kSquareSide = 8;
  const int64_t down = shape.Tiles(rows.dim, rows.size());
  const int64_t across = shape.Tiles(columns.dim, columns.size());
  std::vector<int64_t> groups = {1, 2, 3, 4, 5, 6, 7, 8, 12, 16};
  std::erase_if(groups,
                [&](int64_t n) { return n > 1 && (down % n != 0 || across < kSquareSide); });
  const int64_t group = knobs.Pick("group", groups, kSquareSide);
  return shape.EachAxis(Without(shape.parallel, rows.dim, columns.dim), Role::kGrid) +
         GridOf(rows.dim, down / group) + GridOf(columns.dim, across) + GridOf(rows.dim, group);
}

}  // namespace

// An atom needs one factor of each product to leave out the rows, and the other the columns. By
// default, the sum must fill half its depth.
const Atom* ChooseAtom(const NestShape& shape, const Dim& rows, const Dim& columns, Knobs& knobs) {
  const auto atoms = Filter(AtomsFor(*shape.program, shape.stages, *shape.target),
                            [](const Atom* row) { return !row->IsWarpgroups(); });
  if (atoms.empty() || rows.empty() || columns.empty()) return nullptr;
  const Atom* atom = atoms[0];
  for (const int id : shape.stages) {
    const Stage& stage = shape.program->stages[id];
    if (!stage.reduced.empty() && !RowFactorOf(stage, rows, columns)) return nullptr;
  }
  return knobs.Flag("atom", 2 * shape.Extent(shape.reduced) >= atom->depth()) ? atom : nullptr;
}

Nest ContractRows(const Fusion& fusion, const NestShape& shape, int64_t row_count, Knobs& knobs) {
  const auto [rows, columns] = SidesOf(shape, fusion.shared);
  const Atom* atom = ChooseAtom(shape, rows, columns, knobs);
  BlockTile tile = ChooseSides(shape, atom, rows, row_count, columns, Scale::k64x64, knobs);
  tile = WithDepth(shape, tile, knobs);
  const Factors outer = shape.EachAxis(Without(fusion.Own(shape), columns), Role::kLoop) +
                        LoopOf(rows, CeilDiv(row_count, tile.rows.size())) +
                        LoopOf(columns, shape.Tiles(columns, tile.columns.size()));
  return Reduce(fusion, shape, tile, outer, shape.Tiles(tile.depth, tile.step), knobs);
}

Launch ScheduleContraction(const Fusion& fusion, Knobs& knobs) {
  const NestShape& shape = fusion.nests[0];
  const auto [rows, columns] = SidesOf(shape, {});
  // The largest tile that still gives each multiprocessor one.
  const int64_t small = shape.Extent(shape.parallel) / (64 * 64) / shape.target->cores;
  const Scale scale = small >= 4 ? Scale::k128x128 : (small >= 2 ? Scale::k64x128 : Scale::k64x64);
  BlockTile tile = {{rows}, {columns}, ChooseAtom(shape, rows, columns, knobs), DepthOf(shape)};
  tile = ChooseWarpgroups(FitOfWarpgroups(fusion, shape, tile), shape.Extent(rows), knobs)
             ? OnWarpgroups(shape, tile, knobs)
             : ChooseSides(shape, tile.atom, rows, shape.Extent(rows), columns, scale, knobs);
  const Factors grid = ChooseGrid(shape, tile.rows, tile.columns, knobs);
  tile = WithDepth(shape, tile, knobs);
  const Cut parts = SplitReduction(*shape.target, grid, shape.Tiles(tile.depth, tile.step), knobs,
                                   /*blocks_each=*/tile.HasWarpgroups() ? 1 : 2);
  Launch launch = {.loops = grid + GridOf(tile.depth, parts.count),
                   .nests = {Reduce(fusion, shape, tile, {}, parts.size, knobs)}};
  if (tile.HasWarpgroups()) return ChooseRoles(fusion, launch, knobs);
  // A full tile of plain multiply-adds just fits 128 registers, which lets a second block in.
  const int usual = shape.folds == 1 && shape.widest == 4 ? 2 : 1;
  if (tile.atom == nullptr && tile.rows.mapping.warps * tile.columns.mapping.warps == 8)
    launch.resident = static_cast<int>(knobs.Pick("resident", {1, 2}, usual));
  return launch;
}

}  // namespace ugtune
