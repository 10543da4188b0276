// The rows and columns of a CPU nest's register tile, and how many of each.
#include "search/space/cpu/cpu_nest.h"

namespace ugtune {
namespace {

Dim LongestOf(const CpuNest& nest, const Dim& axes) {
  return {std::ranges::max(axes, {}, [&](int axis) { return nest.Typical({axis}); })};
}

// The rows are those along which an operand's vectors are transposed or reused, if any are.
RegisterTile WithRows(const CpuNest& nest, RegisterTile tile, Knobs& knobs) {
  for (const Expr operand : nest.shape.operands) {
    const int64_t stride = nest.Stride(operand, tile.vector);
    const Dim across = Without(nest.TransposableAlong(operand, tile.lanes), tile.vector);
    const Dim reused = nest.Reusing(operand, tile.vector);
    tile.transposes = stride > kNearStride && !across.empty();
    tile.reuses = stride != 0 && !reused.empty() && DependsOn(operand, nest.shape.reduced);
    if (tile.transposes) tile.rows = across;
    if (tile.reuses) {
      const bool mergeable = reused.size() > 1 && !nest.IsExact(reused);
      const bool shallow = std::ranges::any_of(
          nest.shape.operands, [&](Expr other) { return IsShallowWindow(nest, tile, other); });
      const Dim axes = shallow ? Last(nest.shape.InReadOrder(reused)) : reused;
      tile.rows = mergeable && knobs.Flag("merge_rows", !shallow) ? reused : LongestOf(nest, axes);
    }
    if (!tile.rows.empty()) return tile;
  }
  tile.rows = Last(Without(nest.free, tile.vector));
  return tile;
}

// With the lanes on a reduced axis, a second parallel axis lets the other operand be shared too.
RegisterTile WithColumns(const CpuNest& nest, RegisterTile tile) {
  for (const Expr operand : nest.shape.operands) {
    const Dim reused = nest.Reusing(operand, tile.rows);
    if (!reused.empty() && DependsOn(operand, tile.vector) && DependsOn(operand, tile.rows))
      tile.columns = LongestOf(nest, reused);
  }
  // The columns' loop is inside, so theirs is the operand that is read again.
  if (nest.Typical(tile.columns) > nest.Typical(tile.rows)) std::swap(tile.rows, tile.columns);
  return tile;
}

// Integers always gain from a dot, so it has a say in where their lanes go.
DotChoice ChooseIntegerDot(const CpuNest& nest, Knobs& knobs) {
  const DotChoice dot = FindDot(nest, /*staged=*/false);
  return dot.row != nullptr && IsInteger(dot.row->sums) && knobs.Flag("atom", true) ? dot
                                                                                    : DotChoice{};
}

// Floats gain from one in an outer product, and where whole vectors of pairs lie ready.
RegisterTile WithDot(const CpuNest& nest, RegisterTile tile, Knobs& knobs) {
  constexpr int64_t kRowsWorthWidening = 16;
  const std::vector<Expr>& operands = nest.shape.operands;
  // An operand that no other row shares is not staged.
  const auto is_unshared = [&](Expr operand) {
    return DependsOn(operand, tile.vector) && nest.Reusing(operand, tile.vector).empty();
  };
  const bool staged =
      tile.IsOuterProduct() && nest.shape.IsContraction() &&
      (nest.Typical(tile.rows) >= kRowsWorthWidening ||
       (LoadsPacked(nest, tile) && nest.shape.Typical(tile.rows) >= kRowsWorthWidening)) &&
      std::ranges::none_of(operands, is_unshared);
  const DotChoice dot = FindDot(nest, staged);
  if (dot.row == nullptr) return tile;
  const bool ready =
      tile.vector == dot.depth && nest.Extent(dot.depth) >= tile.lanes * dot.group() &&
      std::ranges::all_of(operands, [&](Expr operand) {
        return operand->op == Op::kCast && operand->args[0]->op == Op::kLoad &&
               operand->args[0]->type == dot.row->type && nest.Stride(operand, dot.depth) == 1;
      });
  if ((tile.dot.row != nullptr || tile.IsOuterProduct() || ready) && knobs.Flag("atom", true))
    tile.dot = dot;
  const auto is_transposed_here = [&](Expr operand) {
    return is_unshared(operand) && HasQuads(nest, tile.dot, operand);
  };
  if (tile.vector != dot.depth && std::ranges::any_of(operands, is_transposed_here))
    tile.depth_count = 4;
  return tile;
}

// Past a few hundred instructions, a longer body gains nothing and compiles slowly.
int64_t MostVectors(const RegisterTile& tile) { return std::max<int64_t>(192 / tile.cost, 1); }

// One register holds a broadcast, and two more what a longer term works out.
int64_t SpareRegisters(const NestShape& shape, const RegisterTile& tile) {
  const int temporaries = tile.dot.row == nullptr ? 0 : tile.dot.row->temporaries;
  return shape.target->vector_registers - 1 - std::max(temporaries, shape.cost > 1 ? 2 : 0);
}

// Useful results for each cycle, on a core that starts two operations and two loads in each.
double Throughput(const CpuNest& nest, const RegisterTile& tile, int64_t rows, int64_t vectors) {
  constexpr double kLoopCycles = 0.3;
  const NestShape& shape = nest.shape;
  // A multiply-add takes 4 or 5 cycles on x86. A dot of several instructions ends with an addition.
  const bool adds =
      tile.IsOuterProduct() && tile.dot.row != nullptr && tile.dot.row->temporaries > 0;
  const double latency = shape.folds > 0 && !adds ? 4.5 : 0;
  const auto sums = static_cast<double>(rows * vectors);
  const auto loads = static_cast<double>((tile.IsOuterProduct() ? rows : rows * vectors) + vectors);
  const double busy = std::max({sums * shape.cost / 2, loads / 2, latency});
  // Of two tiles that are as busy, the one that loads less wins, from L2 above all.
  const double traffic = (loads + (tile.reuses ? 0.9 * static_cast<double>(vectors) : 0)) / 16;
  // With no register to spare, compilers spill.
  const int64_t held = std::max(shape.folds, 1) * (rows * vectors + vectors + 1);
  const double room = held + 1 > shape.target->vector_registers ? 0.9 : 1;
  return room * sums * nest.Filled(tile.rows, rows) *
         nest.Filled(tile.vector, vectors * tile.span()) / (busy + kLoopCycles + traffic);
}

// An outer product keeps its sums and one row of vectors. Other tiles leave about half for loads.
std::vector<int64_t> RowCounts(const CpuNest& nest, const RegisterTile& tile, int64_t vectors) {
  if (tile.rows.empty() || (nest.shape.folds == 0 && !nest.IsExact(tile.rows))) return {1};
  const int64_t spare = SpareRegisters(nest.shape, tile);
  const int64_t room = tile.IsOuterProduct() ? spare - vectors : spare / 2 + 2;
  const int64_t sums = std::min(room / std::max(nest.shape.folds, 1), MostVectors(tile));
  return Fitting(nest, tile.rows, 1, {1, 2, 3, 4, 5, 6, 7, 8, 12, 14}, sums / vectors);
}

// True if a sum's terms have a third factor that is the same along the lanes, as a block's scale
// is. All the vectors of a row then share one product with it.
bool HasScale(const CpuNest& nest, const RegisterTile& tile) {
  const NestShape& shape = nest.shape;
  const auto is_scale = [&](Expr operand) {
    return IsFloat(operand->type) && DependsOn(operand, shape.reduced) &&
           !DependsOn(operand, tile.vector);
  };
  return !tile.parallel && shape.operands.size() > 2 &&
         std::ranges::any_of(shape.operands, is_scale) &&
         SumsProducts(shape.program->stages[shape.id()]);
}

// Rows of several vectors each. By default, no side passes 4 unless its lanes are separate sums.
RegisterTile WithVectorsAndRows(const CpuNest& nest, RegisterTile tile, Knobs& knobs) {
  const auto best_rows = [&](int64_t vectors) {
    const int64_t most = !tile.reuses ? 1 : (tile.parallel ? SpareRegisters(nest.shape, tile) : 4);
    return std::ranges::max(UpTo(RowCounts(nest, tile, vectors), most), {},
                            [&](int64_t rows) { return Throughput(nest, tile, rows, vectors); });
  };
  // Where nothing is reused, a near tie goes to a power of two.
  const auto merit = [&](int64_t vectors) {
    return Throughput(nest, tile, best_rows(vectors), vectors) *
           (vectors == 3 && !tile.reuses ? 0.97 : 1);
  };
  const auto counts =
      Fitting(nest, tile.vector, tile.span(), {1, 2, 3, 4, 5, 6, 7, 8}, MostVectors(tile));
  // Packed weights that serve once wait for memory, which is fastest in four streams.
  const bool streams = !tile.reuses && LoadsPacked(nest, tile);
  const std::vector<int64_t> usual =
      UpTo(counts, nest.shape.folds > 0 && tile.parallel && !streams ? 8 : 4);
  const int64_t vectors = knobs.Pick(
      "vectors", counts, HasScale(nest, tile) ? usual.back() : std::ranges::max(usual, {}, merit));
  tile.vector_count = vectors;
  tile.row_count = knobs.Pick("rows", RowCounts(nest, tile, vectors), best_rows(vectors));
  return tile;
}

// One vector deep. The columns' vectors stay in registers while each row's passes over them, so a
// column takes five registers with four rows.
RegisterTile WithRowsAndColumns(const CpuNest& nest, RegisterTile tile, Knobs& knobs) {
  const auto pick = [&](const std::string& name, const Dim& dim, int64_t most) {
    const std::vector<int64_t> counts = Fitting(nest, dim, 1, {1, 2, 3, 4, 5, 6, 8}, most);
    return knobs.Pick(name, counts, std::ranges::max(counts, {}, [&](int64_t count) {
                        return nest.Filled(dim, count) / (1 + 1 / static_cast<double>(count));
                      }));
  };
  const int64_t spare = SpareRegisters(nest.shape, tile);
  const int64_t most = MostVectors(tile);
  tile.column_count = pick("columns", tile.columns, std::min(spare / nest.shape.folds / 5, most));
  const int64_t sums = std::min((spare - tile.column_count) / nest.shape.folds, most);
  tile.row_count = pick("rows", tile.rows, sums / tile.column_count);
  return tile;
}

// Each word of a quad has sums of its own, and loading them takes as many registers again.
RegisterTile WithQuads(const CpuNest& nest, RegisterTile tile, Knobs& knobs) {
  const int64_t most = SpareRegisters(nest.shape, tile) / (2 * tile.depth_count * nest.shape.folds);
  if (!tile.rows.empty())
    tile.row_count = knobs.Pick("rows", Fitting(nest, tile.rows, 1, {1, 2, 3}, most), 1);
  return tile;
}

// Whole squares, by default 16 elements wide: a cache line of f32.
RegisterTile WithSquares(const CpuNest& nest, RegisterTile tile, Knobs& knobs) {
  const std::vector<int64_t> counts = Fitting(nest, tile.vector, tile.lanes, {1, 2}, 2);
  tile.vector_count = knobs.Pick("vectors", counts, 16 / tile.lanes);
  tile.row_count = tile.lanes;
  return tile;
}

int64_t VectorCost(const CpuNest& nest, const RegisterTile& tile) {
  int64_t cost = nest.shape.cost;
  for (const Expr operand : nest.shape.operands) {
    // A gather computes its index lane by lane, at about an instruction for four nodes.
    if (!tile.reuses && nest.Stride(operand, tile.vector) > kNearStride)
      cost += tile.lanes * Count(Reachable({operand})) / 4;
  }
  return cost;
}

}  // namespace

std::vector<int64_t> Fitting(const CpuNest& nest, const Dim& dim, int64_t unit,
                             std::vector<int64_t> counts, int64_t most) {
  if (nest.IsExact(dim))
    std::erase_if(counts, [&](int64_t n) { return nest.Tile(dim) % (n * unit) != 0; });
  return UpTo(counts, std::min(most, CeilDiv(nest.Typical(dim), unit)));
}

bool LoadsPacked(const CpuNest& nest, const RegisterTile& tile) {
  const NestShape& shape = nest.shape;
  return !shape.packed.empty() && std::ranges::all_of(shape.operands, [&](Expr operand) {
    return shape.IsPacked(operand) || !DependsOn(operand, tile.vector);
  });
}

bool IsShallowWindow(const CpuNest& nest, const RegisterTile& tile, Expr operand) {
  constexpr int64_t kShortestRow = 32;  // Its two ends have guards.
  const NestShape& shape = nest.shape;
  const Dim rows = Without(nest.free, tile.vector);
  return operand->op == Op::kLoad && !operand->mask()->IsConst(1) && tile.parallel &&
         !DependsOn(operand, tile.vector) && LoadsPacked(nest, tile) &&
         shape.Extent(Last(shape.ReducedInOrder())) < tile.lanes &&
         nest.Typical(Last(shape.InReadOrder(rows))) >= kShortestRow;
}

RegisterTile ChooseRegisterTile(const CpuNest& nest, Knobs& knobs) {
  RegisterTile tile =
      WithRows(nest, ChooseLanes(nest, ChooseIntegerDot(nest, knobs), knobs), knobs);
  tile.cost = VectorCost(nest, tile);
  tile = WithDot(nest, tile, knobs);
  if (const std::optional<RegisterTile> large = InTileRegisters(nest, tile, knobs)) return *large;
  if (tile.reuses && !tile.parallel && tile.depth_count == 1) tile = WithColumns(nest, tile);
  auto with_counts = tile.columns.empty() ? WithVectorsAndRows : WithRowsAndColumns;
  if (tile.depth_count > 1) with_counts = WithQuads;
  if (!tile.vector.empty()) tile = (tile.transposes ? WithSquares : with_counts)(nest, tile, knobs);
  tile.down = nest.Tiles(tile.rows, tile.row_count);
  if (tile.parallel) tile.across = nest.Tiles(tile.vector, tile.width());
  return tile;
}

}  // namespace ugtune
