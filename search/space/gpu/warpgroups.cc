#include "search/space/gpu/warpgroups.h"

namespace ugtune {
namespace {

// Any such number of 16-bit columns is whole panels.
constexpr int64_t kColumnStep = 16;

// True if its copies hold no registers while the products run.
bool IsPlain(const NestShape& shape, Expr operand, DType type) {
  const Expr access = operand->op == Op::kCast ? operand->args[0] : operand;
  return access->IsAccess() && access->type == type &&
         std::ranges::all_of(shape.reduced, [&](int axis) { return !access->mask()->Uses(axis); });
}

// A round of blocks takes as long as a tile's products, and then its loads from L2, where an
// element costs about as much as this many multiply-adds.
int64_t CostOfTiles(const NestShape& shape, const BlockTile& tile, int64_t height, int64_t width) {
  constexpr int64_t kProductsForALoad = 64;
  const int64_t tiles = shape.Extent(Without(shape.parallel, tile.rows.dim, tile.columns.dim)) *
                        shape.Tiles(tile.rows.dim, height) * shape.Tiles(tile.columns.dim, width);
  width *= shape.folds;
  return CeilDiv(tiles, shape.target->cores) *
         (height * width + kProductsForALoad * (height + width));
}

}  // namespace

Fit FitOfWarpgroups(const Fusion& fusion, const NestShape& shape, const BlockTile& tile) {
  if (tile.atom == nullptr || WarpgroupAtom(shape, *tile.atom, 1) == nullptr) return Fit::kNone;
  Fit fit = Fit::kGood;
  for (const int id : shape.stages) {
    const Stage& sum = shape.program->stages[id];
    if (sum.reduced.empty()) continue;
    const std::vector<Expr>& factors = TermOf(sum).value->args;
    const Expr b = factors[1 - *RowFactorOf(sum, tile.rows.dim, tile.columns.dim)];
    if (!Contains(shape.operands, b) || !IsStaged(fusion, tile, b)) return Fit::kNone;
    for (const Expr factor : factors) {
      const Dim& side = factor == b ? tile.columns.dim : tile.rows.dim;
      const bool chunked = RunOf(shape, factor, tile.depth) > 1 ||
                           (SizeOf(tile.atom->type) == 2 && RunOf(shape, factor, side) > 1);
      if (IsStaged(fusion, tile, factor) && !chunked) fit = Fit::kPoor;
    }
  }
  return fit;
}

bool ChooseWarpgroups(Fit fit, int64_t rows, Knobs& knobs) {
  return fit != Fit::kNone && knobs.Flag("wgmma", fit == Fit::kGood && rows > 32);
}

const Atom* WarpgroupAtom(const NestShape& shape, const Atom& like, int64_t columns) {
  columns = std::min(RoundUp(columns, kColumnStep), kMostAtomColumns);
  for (const Atom* atom : AtomsFor(*shape.program, shape.stages, *shape.target)) {
    if (atom->IsWarpgroups() && atom->format == like.format && atom->columns() == columns)
      return atom;
  }
  return nullptr;
}

BlockTile OnWarpgroups(const NestShape& shape, BlockTile tile, Knobs& knobs) {
  const int64_t atom_rows = WarpgroupAtom(shape, *tile.atom, 1)->rows();
  const int64_t down = shape.Tiles(tile.rows.dim, atom_rows);
  const int64_t across = shape.Extent(tile.columns.dim);
  const bool plain = std::ranges::all_of(shape.operands, [&](Expr operand) {
    return !DependsOn(operand, tile.depth) || IsPlain(shape, operand, tile.atom->type);
  });
  // A thread has half as many sums as its atoms have columns.
  const auto widths = [&](int64_t sums) {
    std::vector<int64_t> options = {16, 32, 64, 96, 128, 192, 256};
    const auto covering = std::ranges::lower_bound(options, std::min(across, kMostAtomColumns));
    options.erase(covering + 1, options.end());
    return UpTo(options, 2 * sums / shape.folds);
  };
  // Under 64 columns, the reads of A from shared memory take longer than the products.
  const auto best_width = [&](int64_t groups, int64_t atoms) {
    std::vector<int64_t> options = widths((plain ? 128 : 64) / atoms);
    std::erase_if(options,
                  [least = std::min<int64_t>(64, options.back())](int64_t n) { return n < least; });
    return std::ranges::min(options, {}, [&](int64_t width) {
      return CostOfTiles(shape, tile, groups * atoms * atom_rows, width);
    });
  };
  const auto cost = [&](int64_t groups) {
    return CostOfTiles(shape, tile, groups * atom_rows, best_width(groups, 1));
  };
  const int64_t groups =
      knobs.Pick("warpgroups", UpTo({1, 2, 3}, down), cost(2) <= cost(1) ? 2 : 1);
  const int64_t atoms = knobs.Share("row_atoms", CeilDiv(down, groups), 2, 1);
  // Beside a producer, each of two warpgroups has 240 registers, and each of three 160.
  const int64_t width =
      knobs.Pick("columns", widths((groups < 3 ? 192 : 96) / atoms), best_width(groups, atoms));
  tile.atom = WarpgroupAtom(shape, *tile.atom, width);
  tile.rows = {tile.rows.dim, {.warps = groups, .unroll = atoms}, &tile.atom->c.outer};
  tile.columns = {tile.columns.dim, {}, &tile.atom->c.inner};
  return tile;
}

std::optional<Staging> InPanels(const Fusion& fusion, const NestShape& shape, const BlockTile& tile,
                                Staging staging, Knobs& knobs) {
  const Expr operand = shape.operands[staging.operand];
  const bool of_rows = DependsOn(operand, tile.rows.dim);
  const Side& side = of_rows ? tile.rows : tile.columns;
  const int bytes = SizeOf(tile.atom->type);
  // The atom transposes only 16-bit elements. Others of A can go through registers.
  if (staging.rows != tile.depth && bytes != 2) {
    if (of_rows) return std::nullopt;
    staging.rows = tile.depth;
  }
  const bool deep = staging.rows == tile.depth;
  const int64_t length = deep ? tile.step : ExtentOf(*side.layout);
  staging.panels = static_cast<int>(std::gcd<int64_t>(kBankRowBytes, length * bytes));
  staging.bulk = ReadsSince(fusion.nests[0].id(), {operand}).empty() &&
                 TensorSourceOf(*shape.program, *shape.target, operand, tile.atom->type,
                                staging.rows, deep ? side.dim : tile.depth) &&
                 knobs.Flag("bulk" + std::to_string(staging.operand), true);
  if (staging.bulk) staging.width = 1;
  return staging;
}

Depths DepthsOfWarpgroups(const Target& target, int64_t fixed_bytes, int64_t step_bytes,
                          int64_t steps, int64_t usual) {
  constexpr int64_t kBytesForBarriers = 512;
  const int64_t room = target.most_shared_bytes - kBytesForBarriers - fixed_bytes;
  return {std::min({room / step_bytes, steps, int64_t{kDeepestPipeline}}), usual};
}

Launch ChooseRoles(const Fusion& fusion, Launch launch, Knobs& knobs) {
  const auto has_bulk = [](const Nest& nest) {
    return std::ranges::any_of(nest.staged, &Staging::bulk);
  };
  knobs.Enter(fusion.nests[0].id());
  launch.producer = std::ranges::any_of(launch.nests, has_bulk) && knobs.Flag("producer", true);
  // A producer fetches the next tile during the epilogue. But tiles that take unequal times are
  // better dealt out by the hardware.
  launch.persistent = Volume(launch.loops) > fusion.nests[0].target->cores &&
                      knobs.Flag("persistent", launch.producer && !SkipsTerms(fusion));
  return launch;
}

}  // namespace ugtune
