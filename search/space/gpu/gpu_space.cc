// GPU schedules for the patterns that memory bounds: pointwise work, reductions and transposes.
#include <algorithm>

#include "base/util.h"
#include "search/space/gpu/gpu_scheduler.h"

namespace ugtune {
namespace {

// A thread can keep about this much of a row in registers.
constexpr int64_t kMostKeptElements = 64;
// In shorter rows, the ragged ends would outweigh the wide accesses between them.
constexpr int64_t kShortestAlignedRow = 500;
// Half of a matrix instruction's. Plain multiply-adds on so many still keep up with memory.
constexpr int64_t kFewRows = 8;
// One thread can take a reduction this short, such as that of a block of quantised weights.
constexpr int64_t kMostTermsInAThread = 64;

class StreamScheduler : public GpuScheduler {
 public:
  using GpuScheduler::GpuScheduler;

  void Run() {
    const NestShape& first = fusion_.nests[0];
    if (fusion_.nests.size() > 1) return Rows();
    Begin(first);
    if (!Transposition(first)) Flat(first);
  }

 private:
  int64_t PickVector(const NestShape& shape, const Dim& dim) {
    if (dim.empty()) return 1;
    return knobs_.Pick("vector", PowersOfTwo(WidestVector(shape, dim, shape.narrowest)),
                       WidestVector(shape, dim, shape.StreamStep(dim)));
  }

  // Rows of an odd length get wide accesses too, if each one's tiles start where it is aligned.
  bool AlignRows(const NestShape& shape, const Dim& row) {
    const int alignment =
        std::min(kChunkBytes, target_.alignment) / static_cast<int>(shape.StreamStep(row));
    std::vector<Expr> roots;
    for (const NestShape& nest : fusion_.nests) Append(roots, nest.operands);
    if (row.size() > 1 || alignment < 2 || shape.ReadStride(row) != 1 ||
        shape.Extent(row) < 2 * alignment)
      return false;
    const Expr start = MisalignedRowStart(*shape.program, roots, row[0], alignment);
    const auto picks_row = [&](const NestShape& nest) {
      return Without(start->vars, nest.parallel).empty();
    };
    if (start == nullptr || !std::ranges::all_of(fusion_.nests, picks_row) ||
        !knobs_.Flag("align", shape.Extent(row) >= kShortestAlignedRow))
      return false;
    launch_.aligned_axis = row[0];
    launch_.alignment = alignment;
    return true;
  }

  // What the factors of `row` must cover.
  int64_t Reach(const NestShape& shape, const Dim& row) const {
    return shape.Extent(row) + (row == Dim{launch_.aligned_axis} ? launch_.alignment - 1 : 0);
  }

  // How many lanes and warps work along a row, given that the others take other rows.
  Mapping AlongRow(const NestShape& shape, const Dim& row, const Dim& others, int64_t usual_warps) {
    const int64_t stride = shape.ReadStride(row);
    const bool contiguous = others.empty() || (stride != 0 && stride <= shape.ReadStride(others));
    Mapping mapping;
    if (contiguous && (shape.folds == 0 || Contains(shape.reduced, row[0])))
      mapping.vector = AlignRows(shape, row) ? launch_.alignment : PickVector(shape, row);
    const int64_t chunks = CeilDiv(Reach(shape, row), mapping.vector);
    mapping.lanes = PickShare("row_lanes", chunks, target_.warp, contiguous ? target_.warp : 1);
    mapping.warps = PickShare("row_warps", CeilDiv(chunks, mapping.lanes), 32, usual_warps);
    return mapping;
  }

  int64_t WarpsFor(int64_t elements, int64_t each) const {
    return NextPowerOfTwo(CeilDiv(elements, target_.warp * each));
  }

  Mapping AcrossRows(int64_t rows, const Mapping& along) {
    Mapping mapping = {.lanes = std::min(target_.warp / along.lanes, NextPowerOfTwo(rows))};
    mapping.warps = PickShare("warps", CeilDiv(rows, mapping.lanes), 32 / along.warps,
                              (along.size() == 1 ? 8 : 4) / along.warps);
    return mapping;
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
    const bool by_columns =
        !serial && !parallel.empty() && shape.ReadStride(reduced) > shape.ReadStride(parallel);
    Mapping along =
        serial ? Mapping{}
               : AlongRow(shape, reduced, parallel,
                          std::min<int64_t>(by_columns ? terms / 32 : WarpsFor(terms, 32), 8));
    const int64_t vector = along.vector == 1 && along.lanes == 1 ? PickVector(shape, parallel) : 1;
    Mapping across = AcrossRows(CeilDiv(rows, vector), along);
    across.vector = vector;
    // Rows in one thread share the loads of an operand that they have in common.
    const bool shares = !serial && std::ranges::any_of(shape.operands, [&](Expr operand) {
      return DependsOn(operand, reduced) && !DependsOn(operand, parallel);
    });
    const bool plenty = rows / across.size() >= int64_t{16} * target_.cores;
    across.unroll = PickShare("unroll", CeilDiv(rows, across.size()), shape.cost > 100 ? 1 : 8,
                              plenty && reduced.empty() ? 2 : (plenty && shares ? 4 : 1));
    Grid(parallel, CeilDiv(rows, across.size()));
    if (serial) {
      SerialReduction(shape);
    } else {
      const int64_t reach = Reach(shape, reduced);
      along.unroll = PickShare("accumulators", CeilDiv(reach, along.size()), 8,
                               std::min<int64_t>(32 / along.vector / vector / across.unroll, 4));
      Loop(reduced, Role::kLoop, SplitReduction(reduced, CeilDiv(reach, along.size()), 4));
    }
    Map(parallel, across);
    Map(reduced, along);
    nest().splits_edges = knobs_.Flag("split_edges", !serial);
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

    // With wide accesses on both sides, each thread transposes a small square in its registers.
    const int64_t width = WidestVector(shape, read, shape.narrowest);
    const int64_t vector = WidestVector(shape, written, shape.narrowest);
    const bool wide = width > 1 && vector > 1 && knobs_.Flag("wide", true);
    Mapping columns = {.lanes = target_.warp};
    Mapping rows;
    if (wide) {
      columns = {
          .warps = knobs_.Pick("columns", {1, 2, 4}, 8 / vector), .lanes = 8, .vector = vector};
      rows = {.lanes = 4, .vector = kChunkBytes / SizeOf(shape.operands[operands[0]]->type)};
      rows.warps = knobs_.Pick("rows", {32, 64, 128}, 64) / rows.size();
      rows.warps = std::max<int64_t>(rows.warps, 2);
    } else {
      columns.unroll = knobs_.Pick("columns", {1, 2}, 2);
      rows.warps = knobs_.Pick("warps", {4, 8, 16}, 8);
      rows.unroll = knobs_.Pick("rows", {16, 32, 64}, 32) / rows.warps;
    }
    for (const int axis : Without(Without(shape.parallel, read), written))
      Grid({axis}, shape.Extent({axis}));
    Grid(read, CeilDiv(shape.Extent(read), rows.size()));
    Grid(written, CeilDiv(shape.Extent(written), columns.size()));
    Map(read, rows);
    Map(written, columns);
    for (const int operand : operands) {
      nest().staged.push_back({.operand = operand,
                               .rows = read,
                               .pad = wide ? 0 : 1,
                               .width = static_cast<int>(width),
                               .swizzle = wide ? static_cast<int>(vector) : 0});
    }
    return true;
  }

  // True if it reduces many short blocks of each row.
  bool HasBlocks(const NestShape& shape) const {
    return shape.folds > 0 && shape.Extent(shape.reduced) <= kMostTermsInAThread &&
           shape.Extent(Without(shape.parallel, fusion_.shared)) >= target_.warp;
  }

  // Several passes over each row, alike in their threads, so that the row can stay in registers.
  // Where it cannot, the passes may still share one loop.
  void Rows() {
    const auto row_of = [&](const NestShape& shape) {
      return shape.folds > 0 && !HasBlocks(shape) ? shape.reduced
                                                  : Without(shape.parallel, fusion_.shared);
    };
    const NestShape& longest = *std::ranges::max_element(
        fusion_.nests, {}, [&](const NestShape& shape) { return shape.Extent(row_of(shape)); });
    const Dim row = row_of(longest);
    const Dim shared = longest.InReadOrder(fusion_.shared);
    const Carried carried = FindCarried(fusion_);
    // A block of more than 8 warps is worth having only where it keeps the row, or rows are few.
    int64_t warps = WarpsFor(longest.Extent(row), HasBlocks(longest) ? 4 : 16);
    const bool keeps = warps <= (carried.nests > 0 ? 32 : 64);
    if (warps > 8)
      warps = keeps || longest.Extent(shared) < int64_t{4} * target_.cores
                  ? std::max<int64_t>(warps / 2, 8)
                  : 8;
    const Mapping along = row.empty() ? Mapping{} : AlongRow(longest, row, shared, warps);
    const Mapping across = AcrossRows(longest.Extent(shared), along);
    Grid(shared, CeilDiv(longest.Extent(shared), across.size()));
    AddFactor(launch_.loops, shared, Role::kWarp, across.warps);
    AddFactor(launch_.loops, shared, Role::kLane, across.lanes);

    const int64_t most_steps = CeilDiv(Reach(longest, row), along.size());
    const bool in_registers =
        most_steps * along.vector <= kMostKeptElements && knobs_.Flag("row_in_registers", keeps);
    const int64_t unroll = in_registers ? 1 : PickShare("unroll", most_steps, 8, 16 / along.vector);
    const int online =
        !in_registers && carried.nests > 0 && knobs_.Flag("online", true) ? carried.nests : 0;
    for (const NestShape& shape : fusion_.nests) {
      Begin(shape);
      const Dim own = HasBlocks(shape) ? row_of(shape) : RowOf(shape);
      if (own.empty()) continue;
      Mapping mapping = along;
      const int64_t steps = CeilDiv(Reach(shape, own), along.size() * unroll);
      if (Count(launch_.nests) <= online) {
        Loop(own, Role::kCarry, steps);
        Loop(own, Role::kRepeat, unroll);
      } else {
        mapping.unroll = unroll;
        Loop(own, in_registers ? Role::kRepeat : Role::kLoop, steps);
        nest().splits_edges = !in_registers;
      }
      Map(own, mapping);
      for (const int axis : HasBlocks(shape) ? shape.InReadOrder(shape.reduced) : Dim{})
        Loop({axis}, Role::kRepeat, shape.Extent({axis}));
    }
  }
};

}  // namespace

std::vector<Launch> ScheduleForGpu(const Fusion& fusion, const Target& target, Knobs& knobs) {
  const NestShape& first = fusion.nests[0];
  EnterNest(knobs, first);
  if (IsNarrowChain(fusion)) {
    const bool reuses = first.IsContraction() && !fusion.shared.empty();
    if ((!reuses || first.Extent({fusion.shared.back()}) <= kFewRows) &&
        knobs.Flag("few_rows", true))
      return ScheduleFewRows(fusion, target, knobs);
  }
  if (std::ranges::any_of(fusion.nests, &NestShape::IsContraction) &&
      (fusion.nests.size() > 1 ? !fusion.shared.empty() : knobs.Flag("tiled", true)))
    return ScheduleContractions(fusion, target, knobs);
  StreamScheduler scheduler(fusion, target, knobs);
  scheduler.Run();
  return scheduler.Finish();
}

}  // namespace ugtune
