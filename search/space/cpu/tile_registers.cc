// A product in AMX's registers. Nothing here has been timed: the defaults follow Intel's manual.
#include "search/space/cpu/cpu_nest.h"

namespace ugtune {
namespace {

// The instruction is eight times as fast as a dot, but its factors and sums pass through memory.
constexpr double kFilledEnoughToTry = 1.0 / 16;
constexpr double kFilledEnoughToWin = 0.25;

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

}  // namespace

std::optional<RegisterTile> InTileRegisters(const CpuNest& nest, RegisterTile tile, Knobs& knobs) {
  const NestShape& shape = nest.shape;
  if (!tile.IsOuterProduct() || tile.dot.row == nullptr || shape.folds > kMostTilesOfSums)
    return std::nullopt;
  // The passes after it then have whole rows in their lanes, as another product's copy needs them.
  const auto is_temporary = [&](int id) { return shape.program->stages[id].IsTemporary(); };
  if (nest.IsExact(tile.vector) && std::ranges::all_of(shape.stages, is_temporary))
    std::swap(tile.rows, tile.vector);
  const Atom* row = TilesFor(*shape.program, shape.stages, *shape.target, tile.rows, tile.vector);
  const bool is_exact = nest.IsExact(tile.rows) || nest.IsExact(tile.vector);
  if (row == nullptr || !CanBeStaged(shape, tile) || (is_exact && nest.tile % kTileSide != 0))
    return std::nullopt;
  tile.dot = {row, DepthAxis(nest, row->depth())};
  const double filled = nest.Filled(tile.rows, kTileSide) * nest.Filled(tile.vector, kTileSide) *
                        nest.Filled(tile.dot.depth, row->depth());
  if (filled < kFilledEnoughToTry || !knobs.Flag("tile_registers", filled >= kFilledEnoughToWin))
    return std::nullopt;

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
