// GPU schedules for chained contractions, with what lies between them kept on the chip.

#include "search/space/gpu/warpgroups.h"

namespace ugtune {
namespace {

// The atom of each nest that shares the loop, or null.
std::vector<const Atom*> ChooseAtoms(const Fusion& fusion, int count, Knobs& knobs) {
  std::vector<const Atom*> atoms;
  for (int i = 0; i < count; ++i) {
    const NestShape& shape = fusion.nests[i];
    knobs.Enter(shape.id());
    atoms.push_back(ChooseAtom(shape, Last(fusion.shared), fusion.Own(shape), knobs));
  }
  knobs.Enter(fusion.nests[0].id());
  return atoms;
}

// True if this nest of the loop over `axis` sums along it into columns of its own.
bool SumsIntoColumns(const Fusion& fusion, const NestShape& shape, const Dim& axis) {
  return shape.reduced == axis && !fusion.Own(shape).empty();
}

// The rows lie alike in all the nests, so every product must take warpgroups, or none.
bool TakesWarpgroups(const Fusion& fusion, const Carried& carried,
                     const std::vector<const Atom*>& atoms, Knobs& knobs) {
  const Dim rows = Last(fusion.shared);
  Fit fit = carried.widest <= kMostAtomColumns ? Fit::kGood : Fit::kNone;
  for (int i = 0; i < carried.nests; ++i) {
    const NestShape& shape = fusion.nests[i];
    if (!shape.IsContraction() && !SumsIntoColumns(fusion, shape, carried.axis)) continue;
    const BlockTile tile = {{rows}, {fusion.Own(shape)}, atoms[i], DepthOf(shape)};
    fit = std::min(fit, FitOfWarpgroups(fusion, shape, tile));
  }
  return ChooseWarpgroups(fit, fusion.nests[0].Extent(rows), knobs);
}

// As in FlashAttention-3: while one warpgroup takes its softmax, another can multiply.
Side RowsOfWarpgroups(const Fusion& fusion, const Atom& like, Knobs& knobs) {
  const NestShape& first = fusion.nests[0];
  Side rows = {Last(fusion.shared), {}, &WarpgroupAtom(first, like, 1)->c.outer};
  const bool plenty = first.Extent(fusion.shared) / rows.size() > first.target->cores;
  rows.mapping.warps =
      knobs.Pick("warpgroups", UpTo({1, 2, 3}, first.Tiles(rows.dim, rows.size())), plenty ? 2 : 1);
  return rows;
}

// Two atoms of rows halve the reads of shared memory, and more warps those of L2, so a block takes
// them where each multiprocessor has rows enough. Plain lanes are 4 x 8, with up to 64 sums each.
Side ChooseRows(const Fusion& fusion, const Atom* atom, int64_t widest, bool flash, Knobs& knobs) {
  const NestShape& first = fusion.nests[0];
  Side rows = {Last(fusion.shared), {.lanes = 4}};
  if (atom != nullptr) rows = {rows.dim, {}, &atom->c.outer};
  const int64_t tiles = first.Extent(fusion.shared) / rows.size() / first.target->cores;
  const int64_t count = first.Tiles(rows.dim, rows.size());
  const int64_t plain = std::min<int64_t>(8 * 64 / widest, 4);
  const int64_t usual = atom == nullptr ? plain : (flash && tiles >= 16 ? 2 : 1);
  const int64_t each = knobs.Share("row_each", count, atom == nullptr ? 8 : 2, usual);
  rows.mapping.unroll = each;
  rows.mapping.warps = knobs.Share("row_warps", CeilDiv(count, each), 8, tiles / each >= 4 ? 4 : 2);
  return rows;
}

// Columns within one warp. Beside an atom's rows, 4 lanes are left for them.
Side WarpColumns(const Side& rows, const Dim& dim, int64_t extent, const Atom* atom) {
  Side side = {.dim = dim, .layout = atom == nullptr ? nullptr : &atom->c.inner};
  if (atom == nullptr) side.mapping = {.lanes = rows.layout == nullptr ? 8 : 4, .vector = 4};
  side.mapping.unroll = CeilDiv(extent, side.size());
  return side;
}

// The nests that `launch` lacks, each of which takes the block's rows whole.
Launch WithWholeRows(Launch launch, const Fusion& fusion, int64_t row_count, Knobs& knobs) {
  for (int i = Count(launch.nests); i < Count(fusion.nests); ++i) {
    const NestShape& shape = fusion.nests[i];
    knobs.Enter(shape.id());
    if (shape.IsContraction()) {
      launch.nests.push_back(ContractRows(fusion, shape, row_count, knobs));
      continue;
    }
    const Mapping warps = {.warps = knobs.Share("warps", row_count, 8, 4)};
    const Mapping lanes = {.lanes = shape.target->warp};
    const Dim row = shape.folds > 0 ? shape.reduced : fusion.Own(shape);
    const Factors inner = AroundRow(fusion, shape, row) + lanes.Across(row, shape.Extent(row));
    launch.nests.push_back(shape.In(warps.Across(Last(fusion.shared), row_count) + inner));
  }
  return launch;
}

// Where tiles differ in length, as many heads as half of L2 holds go through theirs together. Then
// the grid can end with nothing but short ones.
Factors WithHeadsGrouped(const Fusion& fusion, Factors grid, int64_t head_bytes, Knobs& knobs) {
  const Target& target = *fusion.nests[0].target;
  if (grid.size() < 2 || Volume(grid) <= target.cores || !SkipsTerms(fusion)) return grid;
  const Factor tiles = grid.back();
  const Factor heads = grid[grid.size() - 2];
  std::vector<int64_t> groups = {1, 2, 3, 4, 6, 8, 12, 16};
  std::erase_if(groups, [&](int64_t n) { return heads.size % n != 0; });
  const int64_t group =
      knobs.Pick("group", groups, UpTo(groups, target.l2_bytes / 2 / head_bytes).back());
  grid.resize(grid.size() - 2);
  return grid + GridOf(heads.dim, heads.size / group) + Factors{tiles} + GridOf(heads.dim, group);
}

// A row's tile lies within one warp, so the passes between the contractions stay in registers.
Launch CarryLoop(const Fusion& fusion, const Carried& carried, Knobs& knobs) {
  const NestShape& first = fusion.nests[0];
  const auto& [axis, count, widest] = carried;
  std::vector<const Atom*> atoms = ChooseAtoms(fusion, count, knobs);
  const bool warpgroups = TakesWarpgroups(fusion, carried, atoms, knobs);
  const Atom* last = nullptr;
  for (const Atom* atom : atoms) last = atom != nullptr ? atom : last;
  // As in FlashAttention-2, whose tile is 128 x 64 in 4 warps for heads of up to 128.
  const bool flash = atoms.back() != nullptr && SizeOf(last->type) == 2 && widest <= 128;
  const Side rows = warpgroups ? RowsOfWarpgroups(fusion, *atoms[0], knobs)
                               : ChooseRows(fusion, last, widest, flash, knobs);
  // The more registers the sums take, the fewer are left for a long step, or for an operand.
  const int64_t sums = rows.mapping.unroll * widest;
  const int64_t of_warps = widest <= 64 || (flash && sums <= 192) ? 64 : 32;
  const int64_t step = knobs.Pick("step", UpTo({32, 64, 128}, Covering(first.Extent(axis))),
                                  warpgroups ? (flash ? 128 : 64) : of_warps);
  for (int i = 0; i < count && warpgroups; ++i) {
    const NestShape& shape = fusion.nests[i];
    const int64_t columns = shape.reduced == axis ? shape.Extent(fusion.Own(shape)) : step;
    if (atoms[i] != nullptr) atoms[i] = WarpgroupAtom(shape, *atoms[i], columns);
  }
  const Factors grid = first.EachAxis(fusion.shared, Role::kGrid, rows.size());
  const Cut parts = SplitReduction(*first.target, grid, first.Tiles(axis, step), knobs,
                                   /*blocks_each=*/warpgroups ? 1 : 2);
  const Factors carry = Split(axis, Role::kCarry, parts.size);

  std::vector<Nest> nests;
  int64_t step_bytes = 0;
  int64_t row_bytes = 0;  // Of the operands that stay from step to step.
  for (int i = 0; i < count; ++i) {
    const NestShape& shape = fusion.nests[i];
    knobs.Enter(shape.id());
    BlockTile tile = {rows, WarpColumns(rows, axis, step, atoms[0]), atoms[i], axis, step};
    if (const Dim own = fusion.Own(shape); SumsIntoColumns(fusion, shape, axis)) {
      tile.columns = WarpColumns(rows, own, shape.Extent(own), tile.atom);
      nests.push_back(Multiply(fusion, shape, tile, carry, /*most_repeats=*/8, knobs));
      step_bytes += step * tile.columns.size() * tile.Bytes(4);
    } else if (shape.IsContraction()) {
      tile.depth = DepthOf(shape);
      tile.step = RoundUp(shape.Extent(shape.reduced), tile.LeastStep());
      tile.prefers_depth = true;
      // Written out whole, it keeps the rows' operand in registers from step to step.
      const int64_t repeats = warpgroups ? 16
                                         : knobs.Pick("repeat", {1, 2, 4, 8},
                                                      tile.atom == nullptr || sums <= 128 ? 8 : 4);
      nests.push_back(Multiply(fusion, shape, tile, carry, repeats, knobs));
      step_bytes += step * tile.step * tile.Bytes(4);
      row_bytes += tile.step * tile.Bytes(4);
    } else {
      const Factors inner =
          SerialReduction(shape, axis) + rows.Over(false) + tile.columns.Over(false);
      nests.push_back(shape.In(carry + inner, /*splits_edges=*/true));
    }
  }
  knobs.Enter(first.id());
  const Target& target = *first.target;
  const Depths depths =
      warpgroups ? DepthsOfWarpgroups(target, rows.size() * row_bytes, step_bytes, parts.size, 2)
                 : DepthsOfWarps(target, step_bytes, parts.size, 2);
  const int64_t head_bytes = step_bytes * first.Tiles(axis, step);
  Launch launch = {
      .loops = WithHeadsGrouped(fusion, grid, head_bytes, knobs) + GridOf(axis, parts.count),
      .nests = ChoosePipeline(nests, depths, knobs)};
  if (parts.count == 1) launch = WithWholeRows(launch, fusion, rows.size(), knobs);
  return warpgroups ? ChooseRoles(fusion, launch, knobs) : launch;
}

}  // namespace

Launch ScheduleChain(const Fusion& fusion, Knobs& knobs) {
  const NestShape& first = fusion.nests[0];
  const Carried carried = FindCarried(fusion);
  if (carried.nests > 0 && first.IsContraction() && knobs.Flag("carry", true))
    return CarryLoop(fusion, carried, knobs);
  const int64_t most = Covering(first.Extent(Last(fusion.shared)));
  const int64_t rows = knobs.Pick("tile", UpTo({4, 8, 16, 32, 64}, most), 16);  // An atom's rows.
  const Launch launch = {.loops = first.EachAxis(fusion.shared, Role::kGrid, rows)};
  return WithWholeRows(launch, fusion, rows, knobs);
}

}  // namespace ugtune
