// GPU schedules for contractions: alone, or chained with what lies between them kept on the chip.
#include <fmt/core.h>

#include <algorithm>
#include <numeric>

#include "base/util.h"
#include "search/space/gpu/gpu_scheduler.h"

namespace ugtune {
namespace {

// The rows or the columns of a block's tile. With an atom, its layout stands for lanes and vector.
struct Side {
  Dim dim;
  Mapping mapping;
  const Layout* layout = nullptr;

  int64_t size() const { return mapping.size() * (layout == nullptr ? 1 : ExtentOf(*layout)); }
};

struct Tile {
  Side rows;
  Side columns;
  const Atom* atom = nullptr;
};

// Its reduced dim, and how much of that is staged at once.
struct Depth {
  Dim dim;
  int64_t step = 1;
};

class ContractionScheduler : public GpuScheduler {
 public:
  using GpuScheduler::GpuScheduler;

  void Run() {
    if (fusion_.nests.size() == 1) return Lone(fusion_.nests[0]);
    const Carried carried = FindCarried(fusion_);
    const bool carries =
        carried.nests > 0 && fusion_.nests[0].IsContraction() && knobs_.Flag("carry", true);
    const int64_t rows =
        carries ? CarryLoop(carried)
                : SpreadRows(knobs_.Pick(
                      "tile", UpTo({4, 8, 16, 32, 64}, NextPowerOfTwo(SharedRows())), 16));
    if (parts_ > 1) return;
    for (int i = carries ? carried.nests : 0; i < Count(fusion_.nests); ++i)
      WholeRows(fusion_.nests[i], rows);
  }

 private:
  int64_t SharedRows() const { return fusion_.nests[0].Extent({fusion_.shared.back()}); }

  int64_t SpreadRows(int64_t rows) {
    for (const int axis : fusion_.shared)
      Grid({axis},
           CeilDiv(fusion_.nests[0].Extent({axis}), axis == fusion_.shared.back() ? rows : 1));
    return rows;
  }

  // An atom needs one factor of each product to leave out the rows, and the other the columns.
  const Atom* PickAtom(const NestShape& shape, const Dim& rows, const Dim& columns, bool usual) {
    const Atom* atom = AtomFor(*shape.program, shape.stages, target_);
    if (atom == nullptr || rows.empty() || columns.empty()) return nullptr;
    for (const int id : shape.stages) {
      const Stage& stage = shape.program->stages[id];
      if (!stage.reduced.empty() && !RowFactorOf(stage, rows, columns)) return nullptr;
    }
    return knobs_.Flag("atom", usual && 2 * shape.Extent(shape.reduced) >= atom->depth()) ? atom
                                                                                          : nullptr;
  }

  Side PlainSide(const std::string& name, const Dim& dim, int64_t extent, int64_t lanes,
                 int64_t each, int64_t warps, int element_bytes) {
    Mapping mapping = {.lanes = std::min(lanes, NextPowerOfTwo(extent))};
    each = PickShare(name + "_each", CeilDiv(extent, mapping.lanes), 8, each);
    mapping.vector = std::min<int64_t>(each, kChunkBytes / element_bytes);
    mapping.unroll = each / mapping.vector;
    mapping.warps = PickShare(name + "_warps", CeilDiv(extent, mapping.size()), 4, warps);
    return {dim, mapping};
  }

  Side AtomSide(const std::string& name, const Dim& dim, int64_t extent, const Layout& layout,
                int64_t each, int64_t warps) {
    Side side = {.dim = dim, .layout = &layout};
    side.mapping.unroll = PickShare(name + "_atoms", CeilDiv(extent, side.size()), 64 / side.size(),
                                    each / side.size());
    side.mapping.warps = PickShare(name + "_warps", CeilDiv(extent, side.size()), 4, warps);
    return side;
  }

  // `scale` is 2 for tiles of 128 x 128, 1 for 64 x 128, and 0 for 64 x 64.
  Tile PickTile(const NestShape& shape, const Dim& rows, int64_t row_extent, const Dim& columns,
                int scale) {
    const int64_t column_extent = shape.Extent(columns);
    Tile tile = {.atom = PickAtom(shape, rows, columns, true)};
    if (tile.atom != nullptr) {
      tile.rows = AtomSide("row", rows, row_extent, tile.atom->c.outer,
                           scale == 2 && shape.folds == 1 ? 64 : 32, 2);
      const int64_t warps = 4 / tile.rows.mapping.warps;
      tile.columns = AtomSide("column", columns, column_extent, tile.atom->c.inner,
                              (scale > 0 ? 128 : 64) / warps, warps);
      return tile;
    }
    const int64_t each = scale > 0 && shape.folds == 1 && shape.widest == 4 ? 8 : 4;
    tile.rows = PlainSide("row", rows, row_extent, 4, each, scale == 1 ? 2 : 4, shape.widest);
    tile.columns = PlainSide("column", columns, column_extent,
                             target_.warp / tile.rows.mapping.lanes, each, 2, shape.widest);
    return tile;
  }

  void MapSide(const Side& side, bool as_atom) {
    Map(side.dim, side.mapping);
    if (side.layout == nullptr) return;
    if (as_atom) return Loop(side.dim, Role::kAtom, ExtentOf(*side.layout));
    Append(nest().loops, FactorsOf(*side.layout, side.dim));
  }

  // The loop inside one staged step, and the register tile.
  void Multiply(const Tile& tile, const Depth& depth, int64_t longest_repeat) {
    const int64_t atom_depth = tile.atom == nullptr ? 1 : tile.atom->depth();
    const int64_t steps = depth.step / atom_depth;
    const int64_t repeats = steps <= longest_repeat ? steps : std::gcd(steps, longest_repeat);
    Loop(depth.dim, Role::kLoop, steps / repeats);
    Loop(depth.dim, Role::kRepeat, repeats);
    MapSide(tile.rows, tile.atom != nullptr);
    MapSide(tile.columns, tile.atom != nullptr);
    Loop(depth.dim, Role::kAtom, atom_depth);
    nest().splits_edges = true;
  }

  // True if `operand` is in an earlier nest's tile already.
  bool IsOnChip(Expr operand) const {
    while (operand->op == Op::kCast) operand = operand->args[0];
    return operand->op == Op::kRead && ReadsThisLaunch(operand);
  }

  bool ReadsThisLaunch(Expr operand) const {
    return std::ranges::any_of(ReadsIn({operand}), [&](Expr read) {
      return std::ranges::any_of(fusion_.nests, [&](const NestShape& shape) {
        return Contains(shape.stages, read->temporary());
      });
    });
  }

  // Lays an operand's tile out so that its copy is wide, and no access to it has a bank conflict.
  Staging LayOut(const NestShape& shape, int number, const Tile& tile, const Depth& depth,
                 bool prefers_depth) {
    const Expr operand = shape.operands[number];
    const bool of_rows = DependsOn(operand, tile.rows.dim);
    const Side& side = of_rows ? tile.rows : tile.columns;
    const bool deep = StrideAlong(*shape.program, operand, depth.dim) <
                      StrideAlong(*shape.program, operand, side.dim);
    int source_bytes = kChunkBytes;
    for (const Expr node : Reachable({operand})) {
      if (node->IsAccess()) source_bytes = std::min(source_bytes, SizeOf(node->type));
    }
    const int bytes = SizeOf(tile.atom == nullptr ? operand->type : tile.atom->type);
    const int chunk = kChunkBytes / bytes;
    Staging staging = {.operand = number, .rows = side.dim};
    if (IsChunked(*shape.program, operand, deep ? depth.dim : side.dim))
      staging.width = static_cast<int>(std::gcd(
          WidestVector(shape, deep ? depth.dim : side.dim, std::max(source_bytes, bytes / 2)),
          deep ? depth.step : side.size()));

    // Plain multiply-adds want a thread's elements side by side: along the side, or along the
    // depth.
    const bool transposes =
        deep && tile.atom == nullptr &&
        (depth.step % chunk != 0 ||
         knobs_.Flag(fmt::format("transpose{}", number), !prefers_depth || staging.width < chunk));
    if (transposes) {
      staging.pad = chunk;
      // Single elements are copied asynchronously, where wider ones would pass through registers.
      if (target_.CopiesAsynchronously() && source_bytes >= 4 && operand->op == Op::kLoad)
        staging.width = 1;
      return staging;
    }
    if (deep) staging.rows = depth.dim;
    const int64_t row_bytes = (deep ? depth.step : side.size()) * bytes;
    if (tile.atom != nullptr && !deep && bytes == 4) {
      staging.pad = 2 * chunk;
    } else if (tile.atom != nullptr || (deep && !of_rows)) {
      const int64_t together =
          tile.atom != nullptr || side.layout != nullptr ? 1 : side.mapping.vector;
      staging.swizzle = static_cast<int>(
          std::lcm(together, kBankRowBytes / std::gcd<int64_t>(kBankRowBytes, row_bytes)));
    }
    return staging;
  }

  // Only then can a wide access serve it: masks and odd offsets leave each element on its own.
  static bool IsChunked(const Program& program, Expr operand, const Dim& dim) {
    return std::ranges::any_of(Reachable({operand}), [&](Expr node) {
      return node->IsAccess() && program.Offset(node).Stride(dim.back()) == 1 &&
             !node->mask()->Uses(dim.back());
    });
  }

  // Stages the operands that a block reuses. One that the loop at `level` leaves alone goes before
  // it.
  void StageOperands(const NestShape& shape, const Tile& tile, const Depth& depth, int level,
                     bool prefers_depth) {
    const auto loop = std::ranges::find_if(nest().loops, [n = 0, level](const Factor& f) mutable {
      return f.IsSerial() && ++n == level;
    });
    for (int i = 0; i < Count(shape.operands); ++i) {
      const Expr operand = shape.operands[i];
      if (DependsOn(operand, tile.rows.dim) == DependsOn(operand, tile.columns.dim) ||
          !DependsOn(operand, depth.dim) || IsOnChip(operand))
        continue;
      Staging& staging = nest().staged.emplace_back(LayOut(shape, i, tile, depth, prefers_depth));
      staging.level = level > 0 && !DependsOn(operand, loop->dim) ? level - 1 : level;
      // A pipeline's depth is settled once all the launch's tiles are known.
      if (level > 0 && staging.level == level && !ReadsThisLaunch(operand))
        pipelined_.emplace_back(Count(launch_.nests) - 1, Count(nest().staged) - 1);
    }
  }

  // As deep as leaves room for two blocks on a multiprocessor.
  void Pipeline(int64_t step_bytes, int64_t steps, int64_t usual) {
    if (pipelined_.empty()) return;
    const int64_t deepest = std::min<int64_t>(target_.CopiesAsynchronously() ? 4 : 2, steps);
    const int64_t fitting = std::max<int64_t>(target_.most_shared_bytes / 2 / step_bytes, 2);
    const auto depth = static_cast<int>(
        knobs_.Pick("pipeline", UpTo({1, 2, 3, 4}, deepest), std::min(usual, fitting)));
    for (const auto& [position, number] : std::exchange(pipelined_, {}))
      launch_.nests[position].staged[number].depth = depth;
  }

  // In a convolution, the reduced axes are channels and a window. A step over whole windows, or
  // over channels alone, keeps each thread's place in the window the same throughout the step.
  Depth PickDepth(const NestShape& shape, const Tile& tile, int64_t usual) {
    Dim dim = shape.InReadOrder(shape.reduced);
    const int64_t least = tile.atom == nullptr ? 4 : tile.atom->depth();
    std::vector<int64_t> steps = {least, 2 * least, 4 * least, 8 * least};
    const int64_t window = shape.Extent({dim.begin() + 1, dim.end()});
    if (window > 1 && window <= 49 && shape.Extent({dim[0]}) % least == 0 &&
        knobs_.Flag("window_outside", true)) {
      std::ranges::rotate(dim, dim.begin() + 1);
      usual = std::gcd(usual, shape.Extent({dim.back()}));
    } else if (window > 1 && window <= 16 && tile.atom == nullptr) {
      steps = {window, 2 * window, 4 * window};
    }
    return {dim, knobs_.Pick("depth", UpTo(steps, NextPowerOfTwo(shape.Extent(dim))), usual)};
  }

  // The reduction of a tile whose parallel loops are in place.
  void Reduce(const NestShape& shape, const Tile& tile, bool may_split) {
    const int bytes = tile.atom == nullptr ? shape.widest : SizeOf(tile.atom->type);
    const bool roomy = target_.most_shared_bytes >= 160 << 10;
    const Depth depth =
        PickDepth(shape, tile,
                  tile.atom == nullptr ? 8 : (roomy ? kBankRowBytes : kBankRowBytes / 2) / bytes);
    int64_t steps = CeilDiv(shape.Extent(depth.dim), depth.step);
    if (may_split) steps = SplitReduction(depth.dim, steps, 2);
    Loop(depth.dim, Role::kLoop, steps);
    const int level = SerialLoops(nest());
    Multiply(tile, depth, 18);
    StageOperands(shape, tile, depth, level, false);
    Pipeline((tile.rows.size() + shape.folds * tile.columns.size()) * depth.step * bytes, steps,
             tile.atom == nullptr ? 3 : 4);
  }

  // Columns are the axes that go with the output's fastest; rows are those that they are reused
  // along.
  static std::pair<Dim, Dim> SidesOf(const NestShape& shape, const Dim& shared) {
    Dim rows;
    Dim columns;
    for (const Expr operand : shape.operands) {
      const Dim reused = Without(shape.ReusedAlong(operand), shared);
      if (reused.empty() || !DependsOn(operand, shape.reduced)) continue;
      if (columns.empty()) columns = reused;
      if (rows.empty() && Without(reused, columns) == reused) rows = reused;
    }
    if (!shared.empty()) return {{shared.back()}, columns};
    if (!rows.empty() && shape.WriteStride(rows) < shape.WriteStride(columns))
      std::swap(rows, columns);
    return {rows, columns};
  }

  void Lone(const NestShape& shape) {
    Begin(shape);
    const auto [rows, columns] = SidesOf(shape, {});
    // Smaller tiles where large ones would leave multiprocessors idle.
    const int64_t small_tiles = shape.Extent(shape.parallel) / (64 * 64) / target_.cores;
    const Tile tile = PickTile(shape, rows, shape.Extent(rows), columns,
                               small_tiles >= 4 ? 2 : (small_tiles >= 2 ? 1 : 0));
    for (const int axis : Without(Without(shape.parallel, rows), columns))
      Grid({axis}, shape.Extent({axis}));

    // Blocks that run together cover a square, not a strip, so that L2 holds their operands.
    const int64_t row_blocks = CeilDiv(shape.Extent(rows), tile.rows.size());
    const int64_t column_blocks = CeilDiv(shape.Extent(columns), tile.columns.size());
    std::vector<int64_t> groups = {1, 2, 3, 4, 5, 6, 7, 8, 12, 16};
    std::erase_if(groups, [&](int64_t group) {
      return group > 1 && (row_blocks % group != 0 || column_blocks < 8);
    });
    const int64_t group = knobs_.Pick("group", groups, 8);
    Grid(rows, row_blocks / group);
    Grid(columns, column_blocks);
    Grid(rows, group);
    Reduce(shape, tile, true);
    // A full tile of plain multiply-adds just fits 128 registers, which lets a second block in.
    if (tile.atom == nullptr && tile.rows.mapping.warps * tile.columns.mapping.warps == 8)
      launch_.resident = static_cast<int>(
          knobs_.Pick("resident", {1, 2}, shape.folds == 1 && shape.widest == 4 ? 2 : 1));
  }

  // A nest of a chain that takes its block's rows whole.
  void WholeRows(const NestShape& shape, int64_t row_count) {
    Begin(shape);
    const Dim rows = {fusion_.shared.back()};
    if (shape.IsContraction()) {
      const Dim columns = SidesOf(shape, fusion_.shared).second;
      const Tile tile = PickTile(shape, rows, row_count, columns, 0);
      for (const int axis : Without(Without(shape.parallel, fusion_.shared), columns))
        Loop({axis}, Role::kLoop, shape.Extent({axis}));
      Loop(rows, Role::kLoop, CeilDiv(row_count, tile.rows.size()));
      Loop(columns, Role::kLoop, CeilDiv(shape.Extent(columns), tile.columns.size()));
      return Reduce(shape, tile, false);
    }
    const int64_t warps = PickShare("warps", row_count, 8, 4);
    Loop(rows, Role::kLoop, row_count / warps);
    Loop(rows, Role::kWarp, warps);
    if (const Dim row = RowOf(shape); !row.empty()) {
      Loop(row, Role::kLoop, CeilDiv(shape.Extent(row), target_.warp));
      Loop(row, Role::kLane, target_.warp);
    }
  }

  // A row's tile lies within one warp, so the passes between the contractions need only registers
  // and shuffles. Gives the rows of a block.
  int64_t CarryLoop(const Carried& carried) {
    const NestShape& first = fusion_.nests[0];
    const Dim axis = {carried.axis};
    const auto columns_of = [&](const NestShape& shape) {
      return Without(shape.parallel, fusion_.shared);
    };
    std::vector<const Atom*> atoms;
    const Atom* any_atom = nullptr;
    int64_t widest = 1;
    for (int i = 0; i < carried.nests; ++i) {
      const NestShape& shape = fusion_.nests[i];
      EnterNest(knobs_, shape);
      atoms.push_back(PickAtom(shape, {fusion_.shared.back()}, columns_of(shape), true));
      if (atoms.back() != nullptr) any_atom = atoms.back();
      if (shape.reduced == axis) widest = std::max(widest, shape.Extent(columns_of(shape)));
    }
    EnterNest(knobs_, first);
    Side rows = {.dim = {fusion_.shared.back()}};
    if (any_atom != nullptr) rows.layout = &any_atom->c.outer;
    if (any_atom == nullptr) rows.mapping.lanes = 4;
    // FlashAttention-2's tile is 128 x 64 in 4 warps: two atoms of rows halve the reads of shared
    // memory, and so many rows those of L2.
    const bool all_atoms = any_atom != nullptr && atoms.back() != nullptr &&
                           SizeOf(any_atom->type) == 2 && widest <= 128;
    const int64_t tiles = first.Extent(fusion_.shared) / rows.size() / target_.cores;
    rows.mapping.unroll =
        PickShare("row_each", CeilDiv(SharedRows(), rows.size()), any_atom != nullptr ? 2 : 8,
                  any_atom != nullptr ? (all_atoms && tiles >= 16 ? 2 : 1)
                                      : std::min<int64_t>(512 / widest, 4));
    rows.mapping.warps = PickShare("row_warps", CeilDiv(SharedRows(), rows.size()), 8,
                                   tiles / rows.mapping.unroll >= 4 ? 4 : 2);
    const auto side_over = [&](const Dim& dim, int64_t extent, const Atom* atom) {
      Side side = {.dim = dim, .layout = atom == nullptr ? nullptr : &atom->c.inner};
      if (atom == nullptr) side.mapping = {.lanes = any_atom == nullptr ? 8 : 4, .vector = 4};
      side.mapping.unroll = CeilDiv(extent, side.size());
      return side;
    };
    const int64_t step =
        knobs_.Pick("step", UpTo({32, 64, 128}, NextPowerOfTwo(first.Extent(axis))),
                    widest <= 64 || (all_atoms && rows.mapping.unroll * widest <= 192) ? 64 : 32);
    SpreadRows(rows.size());
    const int64_t steps = SplitReduction(axis, CeilDiv(first.Extent(axis), step), 2);
    const int level = steps > 1 ? 1 : 0;

    int64_t step_bytes = 0;
    for (int i = 0; i < carried.nests; ++i) {
      const NestShape& shape = fusion_.nests[i];
      Begin(shape);
      Loop(axis, Role::kCarry, steps);
      const Dim own = columns_of(shape);
      const int bytes = atoms[i] == nullptr ? 4 : SizeOf(atoms[i]->type);
      if (shape.reduced == axis && !own.empty()) {
        const Tile tile = {rows, side_over(own, shape.Extent(own), atoms[i]), atoms[i]};
        Multiply(tile, {axis, step}, 8);
        StageOperands(shape, tile, {axis, step}, level, false);
        step_bytes += step * tile.columns.size() * bytes;
        continue;
      }
      const Tile tile = {rows, side_over(axis, step, atoms[0]), atoms[i]};
      if (shape.IsContraction()) {
        const Dim dim = shape.InReadOrder(shape.reduced);
        const Depth depth = {
            dim, RoundUp(shape.Extent(dim), atoms[i] == nullptr ? 4 : atoms[i]->depth())};
        // Written out whole, it keeps the rows' operand in registers from step to step.
        const bool roomy = tile.atom == nullptr || rows.mapping.unroll * widest <= 128;
        Multiply(tile, depth, knobs_.Pick("repeat", {1, 2, 4, 8}, roomy ? 8 : 4));
        StageOperands(shape, tile, depth, level, true);
        step_bytes += step * depth.step * bytes;
        continue;
      }
      if (shape.reduced != axis) SerialReduction(shape);
      MapSide(tile.rows, false);
      MapSide(tile.columns, false);
      nest().splits_edges = true;
    }
    EnterNest(knobs_, first);
    Pipeline(step_bytes, steps, 2);
    return rows.size();
  }

  std::vector<std::pair<int, int>> pipelined_;  // Stagings, by nest and position.
};

}  // namespace

std::vector<Launch> ScheduleContractions(const Fusion& fusion, const Target& target, Knobs& knobs) {
  ContractionScheduler scheduler(fusion, target, knobs);
  scheduler.Run();
  return scheduler.Finish();
}

}  // namespace ugtune
