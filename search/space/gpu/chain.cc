// GPU schedules for chained contractions, with what lies between them kept on the chip.
#include "search/space/gpu/block_tile.h"

namespace ugtune {
namespace {

// What the nests that share a loop agree on.
struct Chain {
  Dim axis;
  std::vector<const Atom*> atoms;  // By nest.
  const Atom* atom = nullptr;      // The one that lays out the rows.
  int64_t widest = 1;              // The most sums that a row carries.

  // As in FlashAttention-2, whose tile is 128 x 64 in 4 warps for heads of up to 128.
  bool IsFlash() const {
    return atoms.back() != nullptr && SizeOf(atom->type) == 2 && widest <= 128;
  }
};

Chain ChooseAtoms(const Fusion& fusion, const Carried& carried, Knobs& knobs) {
  Chain chain = {.axis = {carried.axis}};
  for (int i = 0; i < carried.nests; ++i) {
    const NestShape& shape = fusion.nests[i];
    EnterNest(knobs, shape);
    chain.atoms.push_back(ChooseAtom(shape, {fusion.shared.back()}, fusion.Own(shape), knobs));
    if (chain.atoms[i] != nullptr) chain.atom = chain.atoms[i];
    if (shape.reduced == chain.axis)
      chain.widest = std::max(chain.widest, shape.Extent(fusion.Own(shape)));
  }
  EnterNest(knobs, fusion.nests[0]);
  return chain;
}

// Two atoms of rows halve the reads of shared memory, and more warps those of L2, so a block takes
// them where each multiprocessor has rows enough. Plain lanes are 4 x 8, with up to 64 sums each.
Side ChooseRows(const Fusion& fusion, const Chain& chain, Knobs& knobs) {
  const NestShape& first = fusion.nests[0];
  const bool plain = chain.atom == nullptr;
  Side rows = {
      {fusion.shared.back()}, {.lanes = plain ? 4 : 1}, plain ? nullptr : &chain.atom->c.outer};
  const int64_t tiles = first.Extent(fusion.shared) / rows.size() / first.target->cores;
  const int64_t each = plain ? std::min<int64_t>(8 * 64 / chain.widest, 4)
                             : (chain.IsFlash() && tiles >= 16 ? 2 : 1);
  rows.mapping.unroll =
      knobs.Share("row_each", first.Tiles(rows.dim, rows.size()), plain ? 8 : 2, each);
  rows.mapping.warps = knobs.Share("row_warps", first.Tiles(rows.dim, rows.size()), 8,
                                   tiles / rows.mapping.unroll >= 4 ? 4 : 2);
  return rows;
}

// Columns within one warp. Beside an atom's rows, 4 lanes are left for them.
Side WarpColumns(const Chain& chain, const Dim& dim, int64_t extent, const Atom* atom) {
  Side side = {.dim = dim, .layout = atom == nullptr ? nullptr : &atom->c.inner};
  if (atom == nullptr) side.mapping = {.lanes = chain.atom == nullptr ? 8 : 4, .vector = 4};
  side.mapping.unroll = CeilDiv(extent, side.size());
  return side;
}

// The nests that `launch` lacks, each of which takes the block's rows whole.
Launch WithWholeRows(Launch launch, const Fusion& fusion, int64_t row_count, Knobs& knobs) {
  const Dim rows = {fusion.shared.back()};
  for (int i = Count(launch.nests); i < Count(fusion.nests); ++i) {
    const NestShape& shape = fusion.nests[i];
    EnterNest(knobs, shape);
    if (shape.IsContraction()) {
      launch.nests.push_back(ContractRows(fusion, shape, row_count, knobs));
      continue;
    }
    const int64_t warps = knobs.Share("warps", row_count, 8, 4);
    const Dim row = RowOf(fusion, shape);
    const int lanes = row.empty() ? 1 : shape.target->warp;
    const Factors loops = LoopOf(rows, row_count / warps) + Split(rows, Role::kWarp, warps) +
                          AroundRow(fusion, shape, row) + LoopOf(row, shape.Tiles(row, lanes)) +
                          Split(row, Role::kLane, lanes);
    launch.nests.push_back({.stages = shape.stages, .loops = loops});
  }
  return launch;
}

// A row's tile lies within one warp, so the passes between the contractions need only registers
// and shuffles.
Launch CarryLoop(const Fusion& fusion, const Chain& chain, Knobs& knobs) {
  const NestShape& first = fusion.nests[0];
  const Dim& axis = chain.axis;
  const Side rows = ChooseRows(fusion, chain, knobs);
  // The more registers the sums take, the fewer are left for a long step, or for an operand.
  const int64_t sums = rows.mapping.unroll * chain.widest;
  const int64_t step = knobs.Pick("step", UpTo({32, 64, 128}, NextPowerOfTwo(first.Extent(axis))),
                                  chain.widest <= 64 || (chain.IsFlash() && sums <= 192) ? 64 : 32);
  const Factors grid = first.EachAxis(fusion.shared, Role::kGrid, rows.size());
  const Cut parts =
      SplitReduction(*first.target, grid, first.Tiles(axis, step), /*blocks_each=*/2, knobs);
  const Factors carry = Split(axis, Role::kCarry, parts.size);

  std::vector<Nest> nests;
  int64_t step_bytes = 0;
  for (int i = 0; i < Count(chain.atoms); ++i) {
    const NestShape& shape = fusion.nests[i];
    EnterNest(knobs, shape);
    BlockTile tile = {
        rows, WarpColumns(chain, axis, step, chain.atoms[0]), chain.atoms[i], {axis, step}};
    if (const Dim own = fusion.Own(shape); shape.reduced == axis && !own.empty()) {
      tile.columns = WarpColumns(chain, own, shape.Extent(own), tile.atom);
      nests.push_back(Multiply(fusion, shape, tile, carry, /*most_repeats=*/8, knobs));
      step_bytes += step * tile.columns.size() * tile.Bytes(4);
    } else if (shape.IsContraction()) {
      tile.depth = {shape.ReducedInOrder(), RoundUp(shape.Extent(shape.reduced), tile.LeastStep())};
      tile.prefers_depth = true;
      // Written out whole, it keeps the rows' operand in registers from step to step.
      const int64_t repeats =
          knobs.Pick("repeat", {1, 2, 4, 8}, tile.atom == nullptr || sums <= 128 ? 8 : 4);
      nests.push_back(Multiply(fusion, shape, tile, carry, repeats, knobs));
      step_bytes += step * tile.depth.step * tile.Bytes(4);
    } else {
      const Factors loops = carry + (shape.reduced == axis ? Factors{} : SerialReduction(shape)) +
                            rows.Over(false) + tile.columns.Over(false);
      nests.push_back({.stages = shape.stages, .loops = loops, .splits_edges = true});
    }
  }
  EnterNest(knobs, first);
  const Launch launch = {
      .loops = grid + GridOf(axis, parts.count),
      .nests = ChoosePipeline(nests, *first.target, step_bytes, parts.size, 2, knobs)};
  return parts.count > 1 ? launch : WithWholeRows(launch, fusion, rows.size(), knobs);
}

}  // namespace

Launch ScheduleChain(const Fusion& fusion, Knobs& knobs) {
  const NestShape& first = fusion.nests[0];
  const Carried carried = FindCarried(fusion);
  if (carried.nests > 0 && first.IsContraction() && knobs.Flag("carry", true))
    return CarryLoop(fusion, ChooseAtoms(fusion, carried, knobs), knobs);
  const int64_t most = NextPowerOfTwo(first.Extent({fusion.shared.back()}));
  const int64_t rows = knobs.Pick("tile", UpTo({4, 8, 16, 32, 64}, most), 16);  // An atom's rows.
  return WithWholeRows({.loops = first.EachAxis(fusion.shared, Role::kGrid, rows)}, fusion, rows,
                       knobs);
}

}  // namespace ugtune
