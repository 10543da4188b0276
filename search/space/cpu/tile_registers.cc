// A product in AMX's registers. Nothing here has been timed: the defaults follow Intel's manual.
#include "search/space/cpu/cpu_nest.h"

namespace ugtune {
namespace {

// The instruction is eight times as fast as a dot, but its factors and sums pass through memory.
constexpr double kFilledEnoughToTry = 1.0 / 16;
constexpr double kFilledEnoughToWin = 1.0 / 3;

// Those that are staged as A, or as B.
std::vector<Expr> FactorsOnSide(const NestShape& shape, const RegisterTile& tile, bool of_rows) {
  std::vector<Expr> factors;
  for (const int id : shape.stages) {
    const Stage& sum = shape.program->stages[id];
    if (sum.reduced.empty()) continue;
    const int a = RowFactorOf(sum, tile.rows, tile.vector).value_or(0);
    AddUnique(factors, TermOf(sum).value->args[of_rows ? a : 1 - a]);
  }
  return factors;
}

bool CanBeStaged(const NestShape& shape, const RegisterTile& tile) {
  const auto all_vary = [&](bool of_rows, const Dim& dim) {
    return std::ranges::all_of(FactorsOnSide(shape, tile, of_rows), [&](Expr factor) {
      return Contains(shape.operands, factor) && DependsOn(factor, dim);
    });
  };
  return all_vary(true, tile.rows) && all_vary(false, tile.vector);
}

// Stores lane by lane would then take longer than the products, and so would the next copy of a
// tile.
bool ResultsRunAlongRows(const CpuNest& nest, const RegisterTile& tile) {
  const NestShape& shape = nest.shape;
  const auto is_temporary = [&](int id) { return shape.program->stages[id].IsTemporary(); };
  if (nest.fused && std::ranges::all_of(shape.stages, is_temporary))
    return nest.IsExact(tile.vector);
  return shape.WriteStride(tile.rows) < shape.WriteStride(tile.vector);
}

}  // namespace

std::optional<RegisterTile> InTileRegisters(const CpuNest& nest, RegisterTile tile, Knobs& knobs) {
  const NestShape& shape = nest.shape;
  if (!tile.IsOuterProduct() || tile.dot.row == nullptr || shape.folds > kMostTilesOfSums)
    return std::nullopt;
  const auto row_for = [&] {
    return TilesFor(*shape.program, shape.stages, *shape.target, tile.rows, tile.vector);
  };
  const Atom* row = row_for();
  const auto fits = [&](const Dim& dim) {
    return !nest.IsExact(dim) || nest.Tile(dim) % kTileSide == 0;
  };
  if (row == nullptr || !CanBeStaged(shape, tile) || !fits(tile.rows) || !fits(tile.vector))
    return std::nullopt;
  tile.dot = {row, DepthAxis(nest, row->depth())};
  const double filled = nest.Filled(tile.rows, kTileSide) * nest.Filled(tile.vector, kTileSide) *
                        nest.Filled(tile.dot.depth, row->depth());
  if (filled < kFilledEnoughToTry || !knobs.Flag("tile_registers", filled >= kFilledEnoughToWin))
    return std::nullopt;
  if (ResultsRunAlongRows(nest, tile) && knobs.Flag("swap_tile_sides", true)) {
    std::swap(tile.rows, tile.vector);
    tile.dot.row = row_for();
  }

  // With two by two tiles of sums, each of the four that are loaded serves twice.
  const auto pick = [&](const std::string& name, const Dim& dim, int64_t most, int64_t usual) {
    return knobs.Pick(name, Fitting(nest, dim, kTileSide, {1, 2, 3}, most), usual);
  };
  const int64_t most = kMostTilesOfSums / shape.folds;
  tile.lanes = kTileSide;
  tile.depth_count = 1;
  tile.vector_count = pick("vectors", tile.vector, most, shape.folds == 1 ? 2 : 1);
  tile.row_count = kTileSide * pick("rows", tile.rows, most / tile.vector_count, 2);
  tile.down = nest.Tiles(tile.rows, tile.row_count);
  tile.across = nest.Tiles(tile.vector, tile.width());
  return tile;
}

// Each tile copies its other factor anew, which takes as long as the products of 64 rows.
std::optional<int64_t> RowsForTileRegisters(const Fusion& fusion) {
  constexpr int64_t kRows = int64_t{4} * kTileSide;
  const auto suits = [](const NestShape& shape) {
    const Atom* fastest = AtomFor(*shape.program, shape.stages, *shape.target);
    return shape.IsContraction() && fastest != nullptr && fastest->IsTiles();
  };
  if (std::ranges::none_of(fusion.nests, suits)) return std::nullopt;
  const NestShape& first = fusion.nests[0];
  int64_t row_bytes = 0;
  for (const NestShape& shape : fusion.nests)
    row_bytes += shape.Extent(Without(shape.parallel, fusion.shared)) * shape.widest;
  const bool has_room = 2 * kRows * row_bytes <= first.target->l2_bytes / 2 &&
                        first.Extent(fusion.shared) >= 2 * kRows * first.target->cores;
  return has_room ? 2 * kRows : kRows;
}

std::vector<Staging> CopiesForTileRegisters(const CpuNest& nest, const RegisterTile& tile,
                                            int vector_level, int row_level) {
  const std::vector<Expr> of_rows = FactorsOnSide(nest.shape, tile, true);
  const std::vector<Expr> of_columns = FactorsOnSide(nest.shape, tile, false);
  std::vector<Staging> staged;
  for (int i = 0; i < Count(nest.shape.operands); ++i) {
    Staging copy = {.operand = i, .level = vector_level, .width = kTileSide};
    if (Contains(of_rows, nest.shape.operands[i])) {
      copy.level = row_level;
      copy.rows = tile.dot.depth;
      // A line of padding spreads a tile's rows over the sets of L1.
      copy.pad = kTileSide;
    } else if (!Contains(of_columns, nest.shape.operands[i])) {
      continue;
    }
    staged.push_back(copy);
  }
  return staged;
}

}  // namespace ugtune
