// GPU schedules: one small generator for each access pattern.
#include <algorithm>
#include <numeric>

#include "base/util.h"
#include "search/nest_shape.h"

namespace ugtune {
namespace {

constexpr int64_t kWidestAccess = 16;
// A thread can keep about this much of a row in registers.
constexpr int64_t kMostKeptElements = 64;

// One dim's factors inside a block, from the most significant.
struct Mapping {
  int64_t warps = 1;
  int64_t unroll = 1;
  int64_t lanes = 1;
  int64_t vector = 1;

  int64_t size() const { return warps * unroll * lanes * vector; }
};

class GpuScheduler {
 public:
  GpuScheduler(const Fusion& fusion, const Target& target, Knobs& knobs)
      : fusion_(fusion), target_(target), knobs_(knobs) {}

  std::vector<Launch> Run() {
    const NestShape& first = fusion_.nests[0];
    EnterNest(knobs_, first);
    if (fusion_.nests.size() > 1) {
      std::ranges::any_of(fusion_.nests, &NestShape::IsContraction) && !fusion_.shared.empty()
          ? Chain()
          : Rows();
      return {launch_};
    }
    Begin(first);
    if (first.IsContraction() && knobs_.Flag("tiled", true)) {
      Contraction(first, 0);
    } else if (!Transposition(first)) {
      Flat(first);
    }
    if (parts_ == 1) return {launch_};
    const Launch partial = std::exchange(launch_, {});
    Begin(first);
    CombineParts(first);
    return {partial, launch_};
  }

 private:
  Nest& nest() { return launch_.nests.back(); }
  void Loop(const Dim& dim, Role role, int64_t size) { AddFactor(nest().loops, dim, role, size); }
  void Grid(const Dim& dim, int64_t size) { AddFactor(launch_.loops, dim, Role::kGrid, size); }

  void Begin(const NestShape& shape) {
    EnterNest(knobs_, shape);
    launch_.nests.push_back({.stages = shape.stages});
  }

  void Map(const Dim& dim, const Mapping& mapping) {
    Loop(dim, Role::kWarp, mapping.warps);
    Loop(dim, Role::kUnroll, mapping.unroll);
    Loop(dim, Role::kLane, mapping.lanes);
    Loop(dim, Role::kVector, mapping.vector);
  }

  // The widest access that the rows of `dim` keep aligned.
  int64_t WidestVector(const NestShape& shape, const Dim& dim, int element_bytes) const {
    if (dim.empty()) return 1;
    const int64_t wanted =
        std::max<int64_t>(std::min<int64_t>(kWidestAccess, target_.alignment) / element_bytes, 1);
    const bool one_row = shape.parallel.size() + shape.reduced.size() == 1;
    return one_row ? std::min(wanted, NextPowerOfTwo(shape.Extent(dim)))
                   : std::gcd(wanted, shape.Extent({dim.back()}));
  }

  int64_t PickVector(const NestShape& shape, const Dim& dim) {
    const int64_t widest = WidestVector(shape, dim, shape.narrowest);
    return knobs_.Pick("vector", PowersOfTwo(widest), widest);
  }

  // A power of two, at most `most`, and no more than `count` needs.
  int64_t PickShare(const std::string& name, int64_t count, int64_t most, int64_t usual) {
    return knobs_.Pick(name, PowersOfTwo(std::min(most, NextPowerOfTwo(count))), usual);
  }

  // Splits a reduction over the grid when there are too few blocks. Gives the steps left to each.
  int64_t SplitReduction(const Dim& dim, int64_t steps) {
    int64_t blocks = 1;
    for (const Factor& factor : launch_.loops) blocks *= factor.size;
    const int64_t wanted = int64_t{4} * target_.cores / blocks;
    const int64_t parts = knobs_.Pick("parts", PowersOfTwo(std::min(steps / 2, 8 * wanted)),
                                      wanted >= 8 ? std::min(wanted, steps / 4) : 1);
    const int64_t each = CeilDiv(steps, parts);
    parts_ = CeilDiv(steps, each);
    Grid(dim, parts_);
    return each;
  }

  // How many lanes and warps work along a row, given that the others take other rows.
  Mapping AlongRow(const NestShape& shape, const Dim& row, const Dim& others,
                   int64_t elements_per_thread) {
    const int64_t stride = shape.ReadStride(row);
    const bool contiguous = others.empty() || (stride != 0 && stride <= shape.ReadStride(others));
    Mapping mapping = {.vector = contiguous ? PickVector(shape, row) : 1};
    const int64_t chunks = CeilDiv(shape.Extent(row), mapping.vector);
    mapping.lanes = PickShare("row_lanes", chunks, target_.warp, contiguous ? target_.warp : 1);
    const int64_t warps = CeilDiv(shape.Extent(row), mapping.lanes * elements_per_thread);
    mapping.warps = PickShare("row_warps", CeilDiv(chunks, mapping.lanes), 32,
                              std::min<int64_t>(NextPowerOfTwo(warps), 8));
    return mapping;
  }

  Mapping AcrossRows(int64_t rows, const Mapping& along) {
    Mapping mapping = {.lanes = std::min(target_.warp / along.lanes, NextPowerOfTwo(rows))};
    mapping.warps = PickShare("warps", CeilDiv(rows, mapping.lanes), 32 / along.warps,
                              (along.size() == 1 ? 8 : 4) / along.warps);
    return mapping;
  }

  void SerialReduction(const NestShape& shape) {
    int64_t copies = shape.Extent(shape.reduced) * shape.cost;
    for (const int axis : shape.InReadOrder(shape.reduced)) {
      Loop({axis}, copies <= 64 ? Role::kRepeat : Role::kLoop, shape.Extent({axis}));
      copies /= shape.Extent({axis});
    }
  }

  // Pointwise work and plain reductions: each kind of axis is merged into one range.
  void Flat(const NestShape& shape) {
    const Dim reduced = shape.InReadOrder(shape.reduced);
    const int64_t terms = shape.Extent(reduced);
    const int64_t rows = shape.Extent(shape.parallel);
    const bool serial =
        reduced.empty() ||
        knobs_.Flag("serial_reduction",
                    terms < 32 || (reduced.size() > 1 && terms < 128 && rows > 65536));
    const Dim parallel = serial ? shape.parallel : shape.InReadOrder(shape.parallel);
    Mapping along = serial ? Mapping{} : AlongRow(shape, reduced, parallel, 32);
    const int64_t vector = along.vector == 1 && along.lanes == 1 ? PickVector(shape, parallel) : 1;
    Mapping across = AcrossRows(CeilDiv(rows, vector), along);
    across.vector = vector;
    const bool plenty = rows / across.size() >= int64_t{16} * target_.cores;
    across.unroll = PickShare("unroll", CeilDiv(rows, across.size()), shape.cost > 100 ? 1 : 8,
                              plenty && reduced.empty() ? 2 : 1);
    Grid(parallel, CeilDiv(rows, across.size()));
    if (serial) {
      SerialReduction(shape);
    } else {
      along.unroll = PickShare("accumulators", CeilDiv(terms, along.size()), 8,
                               std::min<int64_t>(16 / along.vector / vector, 4));
      Loop(reduced, Role::kLoop, SplitReduction(reduced, CeilDiv(terms, along.size())));
    }
    Map(parallel, across);
    Map(reduced, along);
    nest().splits_edges = knobs_.Flag("split_edges", !serial);
  }

  void CombineParts(const NestShape& shape) {
    nest().combines = true;
    const int64_t rows = shape.Extent(shape.parallel);
    const int64_t lanes = std::min<int64_t>(NextPowerOfTwo(rows), target_.warp);
    Mapping along = {.lanes = std::min(target_.warp / lanes, NextPowerOfTwo(parts_))};
    along.warps = std::min<int64_t>(NextPowerOfTwo(CeilDiv(parts_, 4 * along.lanes)), 8);
    const Mapping across = {.warps = std::min(8 / along.warps, CeilDiv(rows, lanes)),
                            .lanes = lanes};
    Grid(shape.parallel, CeilDiv(rows, across.size()));
    Loop({kPartsAxis}, Role::kLoop, CeilDiv(parts_, along.size()));
    Map(shape.parallel, across);
    Map({kPartsAxis}, along);
  }

  // Pointwise work whose reads and writes disagree on the fast axis goes through a shared tile.
  bool Transposition(const NestShape& shape) {
    if (shape.folds > 0 || shape.parallel.size() < 2) return false;
    const Dim written = {
        std::ranges::min(shape.parallel, {}, [&](int axis) { return shape.WriteStride({axis}); })};
    Dim read;
    std::vector<int> operands;
    for (int i = 0; i < Count(shape.operands); ++i) {
      for (const int axis : Without(shape.parallel, written)) {
        const auto stride = [&](const Dim& dim) {
          return StrideAlong(*shape.program, shape.operands[i], dim);
        };
        if (stride(written) <= 4 || stride({axis}) != 1 || (!read.empty() && read[0] != axis))
          continue;
        read = {axis};
        operands.push_back(i);
      }
    }
    if (operands.empty() ||
        !knobs_.Flag("tiled", std::min(shape.Extent(read), shape.Extent(written)) >= 16))
      return false;

    const Mapping columns = {.unroll = knobs_.Pick("columns", {1, 2}, 2), .lanes = target_.warp};
    const int64_t warps = knobs_.Pick("warps", {4, 8, 16}, 8);
    const Mapping rows = {.warps = warps, .unroll = knobs_.Pick("rows", {16, 32, 64}, 64) / warps};
    for (const int axis : Without(Without(shape.parallel, read), written))
      Grid({axis}, shape.Extent({axis}));
    Grid(read, CeilDiv(shape.Extent(read), rows.size()));
    Grid(written, CeilDiv(shape.Extent(written), columns.size()));
    Map(read, rows);
    Map(written, columns);
    const int width = static_cast<int>(PickVector(shape, read));
    for (const int operand : operands)
      nest().staged.push_back({.operand = operand, .rows = read, .pad = 1, .width = width});
    return true;
  }

  // In a chain, `shared` axes are the launch's, with `tile` of the last in each block.
  void Contraction(const NestShape& shape, int64_t tile) {
    const Dim shared = tile > 0 ? fusion_.shared : Dim{};
    const Dim own = Without(shape.parallel, shared);
    const auto extent = [&](const Dim& dim) {
      return !dim.empty() && Contains(shared, dim[0]) ? tile : shape.Extent(dim);
    };
    // Columns are the axes that go with the output's fastest; rows are those that they are reused
    // along.
    Dim rows;
    Dim columns;
    for (const Expr operand : shape.operands) {
      const Dim reused = Without(shape.ReusedAlong(operand), shared);
      if (reused.empty() || !DependsOn(operand, shape.reduced)) continue;
      if (columns.empty()) columns = reused;
      if (rows.empty() && Without(reused, columns) == reused) rows = reused;
    }
    if (tile > 0) rows = {shared.back()};
    if (tile == 0 && !rows.empty() && shape.WriteStride(rows) < shape.WriteStride(columns))
      std::swap(rows, columns);

    // Smaller tiles where large ones would leave multiprocessors idle.
    const bool large = shape.Extent(shape.parallel) >= int64_t{128} * 128 * target_.cores;
    const auto split = [&](const std::string& side, const Dim& dim, int64_t lanes, int64_t warps) {
      const int64_t size = extent(dim);
      Mapping mapping = {.lanes = std::min(lanes, NextPowerOfTwo(size))};
      const int64_t each = PickShare(side + "_each", CeilDiv(size, mapping.lanes), 8,
                                     large && shape.folds == 1 && shape.widest == 4 ? 8 : 4);
      mapping.vector = std::min<int64_t>(each, kWidestAccess / shape.widest);
      mapping.unroll = each / mapping.vector;
      mapping.warps = PickShare(side + "_warps", CeilDiv(size, mapping.size()), 4, warps);
      return mapping;
    };
    const Mapping down = split("row", rows, 4, 4);
    const Mapping across = split("column", columns, target_.warp / down.lanes, 2);
    const auto cover = [&](const Dim& dim, int64_t size) {
      AddFactor(tile > 0 ? nest().loops : launch_.loops, dim, tile > 0 ? Role::kLoop : Role::kGrid,
                CeilDiv(extent(dim), size));
    };
    for (const int axis : Without(Without(own, rows), columns)) cover({axis}, 1);
    cover(rows, down.size());
    cover(columns, across.size());

    const Dim depth = shape.InReadOrder(shape.reduced);
    const int64_t step =
        knobs_.Pick("depth", UpTo({4, 8, 16, 32}, NextPowerOfTwo(shape.Extent(depth))), 16);
    const int64_t steps = CeilDiv(shape.Extent(depth), step);
    Loop(depth, Role::kLoop, tile > 0 ? steps : SplitReduction(depth, steps));
    const int level = SerialLoops(nest());
    Loop(depth, Role::kRepeat, step);
    Map(rows, down);
    Map(columns, across);
    nest().splits_edges = true;
    for (int i = 0; i < Count(shape.operands); ++i) {
      const Expr operand = shape.operands[i];
      if (DependsOn(operand, rows) == DependsOn(operand, columns) || !DependsOn(operand, depth))
        continue;
      const Dim& side = DependsOn(operand, rows) ? rows : columns;
      const bool transposed =
          StrideAlong(*shape.program, operand, depth) < StrideAlong(*shape.program, operand, side);
      const int64_t width =
          std::min(WidestVector(shape, transposed ? depth : side, shape.narrowest),
                   transposed ? step : int64_t{16});
      nest().staged.push_back({i, level, side, transposed ? 4 : 0, static_cast<int>(width)});
    }
  }

  // The axes of a nest that the threads along a row take, with a serial loop over any others.
  Dim RowOf(const NestShape& shape) {
    const Dim own = Without(shape.parallel, fusion_.shared);
    if (shape.folds == 0) return own;
    Loop(own, Role::kLoop, shape.Extent(own));
    return shape.reduced;
  }

  // Several passes over each row, alike in their threads, so that the row can stay in registers.
  void Rows() {
    const auto row_of = [&](const NestShape& shape) {
      return shape.folds > 0 ? shape.reduced : Without(shape.parallel, fusion_.shared);
    };
    const NestShape& longest = *std::ranges::max_element(
        fusion_.nests, {}, [&](const NestShape& shape) { return shape.Extent(row_of(shape)); });
    const Dim shared = longest.InReadOrder(fusion_.shared);
    const Mapping along =
        row_of(longest).empty() ? Mapping{} : AlongRow(longest, row_of(longest), shared, 16);
    const Mapping across = AcrossRows(longest.Extent(shared), along);
    Grid(shared, CeilDiv(longest.Extent(shared), across.size()));
    AddFactor(launch_.loops, shared, Role::kWarp, across.warps);
    AddFactor(launch_.loops, shared, Role::kLane, across.lanes);
    const int64_t most_steps = CeilDiv(longest.Extent(row_of(longest)), along.size());
    const bool in_registers =
        most_steps * along.vector <= kMostKeptElements && knobs_.Flag("row_in_registers", true);
    const int64_t unroll = in_registers ? 1 : PickShare("unroll", most_steps, 8, 4);
    for (const NestShape& shape : fusion_.nests) {
      Begin(shape);
      const Dim row = RowOf(shape);
      if (row.empty()) continue;
      Mapping mapping = along;
      mapping.unroll = unroll;
      Loop(row, in_registers ? Role::kRepeat : Role::kLoop,
           CeilDiv(shape.Extent(row), mapping.size()));
      Map(row, mapping);
      nest().splits_edges = !in_registers;
    }
  }

  // Contractions and the passes between them, with what they hand on in shared memory.
  void Chain() {
    const NestShape& first = fusion_.nests[0];
    const Dim rows = {fusion_.shared.back()};
    const int64_t tile =
        knobs_.Pick("tile", UpTo({4, 8, 16, 32, 64}, NextPowerOfTwo(first.Extent(rows))), 16);
    for (const int axis : fusion_.shared)
      Grid({axis}, CeilDiv(first.Extent({axis}), axis == rows[0] ? tile : 1));
    for (const NestShape& shape : fusion_.nests) {
      Begin(shape);
      if (shape.IsContraction()) {
        Contraction(shape, tile);
        continue;
      }
      const int64_t warps = PickShare("warps", tile, 8, 4);
      Loop(rows, Role::kLoop, tile / warps);
      Loop(rows, Role::kWarp, warps);
      if (const Dim row = RowOf(shape); !row.empty()) {
        Loop(row, Role::kLoop, CeilDiv(shape.Extent(row), target_.warp));
        Loop(row, Role::kLane, target_.warp);
      }
    }
  }

  const Fusion& fusion_;
  const Target& target_;
  Knobs& knobs_;
  Launch launch_;
  int64_t parts_ = 1;
};

}  // namespace

std::vector<Launch> ScheduleForGpu(const Fusion& fusion, const Target& target, Knobs& knobs) {
  return GpuScheduler(fusion, target, knobs).Run();
}

}  // namespace ugtune
