// Which dim of a CPU nest fills the lanes of its vectors. Costs are rough counts of instructions.
#include "search/space/cpu/cpu_nest.h"

namespace ugtune {
namespace {

// A load and an insert for each lane. Where axes are merged, the offset is not affine or the mask
// differs by lane, each lane also works them out for itself, two instructions at a time.
double CostOfGathering(Expr operand, const Dim& dim, int lanes) {
  double each = dim.size() > 1 ? 2 + TraitsOf(Op::kDiv).cost / 2.0 : 2;
  for (const Expr node : Reachable({operand})) {
    if (!IsFloat(node->type) && !node->reads_memory && node->op != Op::kAffine &&
        DependsOn(node, dim))
      each += TraitsOf(node->op).cost / 2.0;
  }
  return each * lanes;
}

// Of one vector of `operand`: a load and a half for each vector that it spans, or its share of a
// transposed square. That costs twice as much in a copy, which it gets if it may be `packed`.
double CostOfLoading(const CpuNest& nest, Expr operand, const Dim& dim, bool packed) {
  constexpr double kTransposed = 3;
  const int lanes = LanesFor(nest.shape);
  const int64_t stride = nest.Stride(operand, dim);
  if (stride <= kNearStride) return stride <= 1 ? 1 : 1.5 * static_cast<double>(stride);
  const auto has_squares = [&](int axis) {
    return nest.Stride(operand, {axis}) == 1 && nest.Extent({axis}) >= lanes;
  };
  if (packed && std::ranges::any_of(nest.shape.reduced, has_squares)) return 2 * kTransposed;
  if (!nest.TransposableAlong(operand, lanes).empty()) return kTransposed;
  return CostOfGathering(operand, dim, lanes);
}

// The same for a vector of a dot's words. Those that do not lie so in memory are put together.
double CostOfLoadingWords(const CpuNest& nest, const DotChoice& dot, Expr operand, const Dim& dim,
                          bool packed) {
  constexpr double kInQuads = 5;  // Three inserts, and two unpacks.
  const auto group = static_cast<double>(dot.group());
  if (nest.shape.IsPacked(operand) && nest.Stride(operand, dim) == 1) return 1;
  if (nest.Stride(operand, dot.depth) != 1)
    return group * CostOfLoading(nest, operand, dim, packed) + 2 * (group - 1);
  if (dim == dot.depth || nest.Stride(operand, dim) == dot.group()) return 1;
  return HasQuads(nest, dot, operand) ? kInQuads : CostOfLoading(nest, operand, dim, packed);
}

// Of what follows a vector's last term: adding up its lanes, or storing it, whole or lane by lane.
double CostOfFinishing(const CpuNest& nest, const Dim& dim, double group) {
  constexpr double kToAddALane = 8;
  const NestShape& shape = nest.shape;
  const auto terms = static_cast<double>(shape.Typical(shape.reduced));
  if (Contains(shape.reduced, dim[0]))  // An inner product also reuses less than an outer one.
    return kToAddALane * LanesFor(shape) / terms + (shape.IsContraction() ? 0.5 / group : 0);
  // A tile lies however its nest writes it.
  const auto is_temporary = [&](int id) { return shape.program->stages[id].IsTemporary(); };
  const bool fills_tile = nest.fused && std::ranges::all_of(shape.stages, is_temporary);
  const bool whole = shape.WriteStride(dim) <= 2 &&
                     (dim.size() == 1 || shape.WriteStride({dim[0]}) == nest.Extent({dim[1]}));
  return (fills_tile || whole ? 1 : 2.0 * LanesFor(shape)) / terms;
}

// For each point, if `dim` fills the lanes.
double CostOfVectorizing(const CpuNest& nest, const DotChoice& dot, const Dim& dim) {
  constexpr int64_t kRowsOfATile = 5;
  constexpr int64_t kRowsOfAPanel = 512;
  const NestShape& shape = nest.shape;
  const auto vectors =
      static_cast<double>(CeilDiv(nest.Typical(dim), LanesFor(shape) * dot.Along(dim)));
  // A scalar of a product that serves just one vector keeps the load ports busy.
  const double scalar = vectors == 1 && shape.IsContraction() ? 0.7 : 0.2;
  const bool reduces = Contains(shape.reduced, dim[0]);
  constexpr double kToScanLanes = 8;
  double cost = shape.cost + (dim == shape.scanned ? kToScanLanes : 0);
  Dim rows;  // Lanes on a parallel axis can share vectors along one set of rows only.
  for (const Expr operand : shape.operands) {
    const int64_t stride = nest.Stride(operand, dim);
    if (stride == 0) {
      cost += DependsOn(operand, shape.reduced) ? scalar : 0.2;
      continue;
    }
    const Dim reused = nest.Reusing(operand, dim);
    const bool shared = !reused.empty() && (rows.empty() || rows == reused);
    // With the lanes on a reduced axis nothing is packed, so a gather serves one register tile.
    const int64_t most = reduces && stride > kNearStride ? kRowsOfATile : kRowsOfAPanel;
    const int64_t reuse = shared && shape.folds > 0 ? std::min(nest.Typical(reused), most) : 1;
    const double loading = dot.row == nullptr ? CostOfLoading(nest, operand, dim, shared)
                                              : CostOfLoadingWords(nest, dot, operand, dim, shared);
    // Rows that share packed vectors need no copy of them.
    const bool ready = shape.IsPacked(operand) && stride == 1 && reuse > 1 && !reduces;
    cost += ready ? 0 : loading / static_cast<double>(reuse);
    if (reuse > 1 && !reduces) rows = reused;
  }
  const auto group = static_cast<double>(dot.group());
  return (cost / group + CostOfFinishing(nest, dim, group)) * vectors /
         static_cast<double>(nest.Typical(dim)) * static_cast<double>(dot.Along(dim));
}

// Rows that lie end to end, in the output or in a contraction's operand, can share vectors where
// they are short or would leave over a twentieth of the lanes idle.
bool RowsShareVectors(const CpuNest& nest, int outer, int inner) {
  const NestShape& shape = nest.shape;
  const int64_t length = nest.Extent({inner});
  const auto is_run = [&](Expr operand) { return nest.Stride(operand, {outer, inner}) == 1; };
  return outer != inner && !nest.IsExact({inner}) && !nest.IsExact({outer}) &&
         !Intersects(shape.scanned, Dim{outer, inner}) &&
         (length < 4 * LanesFor(shape) || nest.Filled({inner}, LanesFor(shape)) < 0.95) &&
         ((shape.WriteStride({inner}) == 1 && shape.WriteStride({outer}) == length) ||
          (shape.IsContraction() && std::ranges::any_of(shape.operands, is_run)));
}

Dim ChooseVectorDim(const CpuNest& nest, const DotChoice& dot, Knobs& knobs) {
  std::vector<Dim> dims;
  for (const int axis : nest.shape.reduced) dims.push_back({axis});
  for (const int inner : nest.free) {
    if (nest.IsExact({inner}) && nest.Tile({inner}) % kFewestLanes != 0) continue;
    dims.push_back({inner});
    for (const int outer : nest.free) {
      if (RowsShareVectors(nest, outer, inner)) dims.push_back({outer, inner});
    }
  }
  if (dims.empty()) return {};
  const auto cost = [&](const Dim& dim) { return CostOfVectorizing(nest, dot, dim); };
  std::ranges::stable_sort(dims, {}, cost);
  // The costs are rough, so the search may try the best three, within three times the least.
  std::vector<int64_t> ranks = {0};
  for (int i = 1; i < std::min(Count(dims), 3); ++i) {
    if (cost(dims[i]) < 3 * cost(dims[0])) ranks.push_back(i);
  }
  return dims[knobs.Pick("vector_axis", ranks, 0)];
}

// A wide integer that all the lanes share, as a row's mask or index is, does not narrow them.
int LanesAlong(const NestShape& shape, const Dim& dim) {
  std::vector<Expr> roots;
  for (const int id : shape.stages) Append(roots, shape.program->stages[id].Roots());
  const auto is_wide = [&](Expr node) {
    return node->reads_memory &&
           (node->type == DType::kF64 ||
            (node->op == Op::kLoad && SizeOf(node->type) > 4 && DependsOn(node, dim)));
  };
  if (dim.empty() || std::ranges::any_of(Reachable(roots), is_wide)) return LanesFor(shape);
  return std::max(shape.target->vector_bytes / 4, kFewestLanes);
}

}  // namespace

RegisterTile ChooseLanes(const CpuNest& nest, const DotChoice& dot, Knobs& knobs) {
  const Dim dim = ChooseVectorDim(nest, dot, knobs);
  int lanes = LanesAlong(nest.shape, dim);
  if (dim.empty()) return {.lanes = lanes};
  const int64_t extent = nest.Tiles(dim, dot.Along(dim));
  while (lanes > kFewestLanes && (nest.IsExact(dim) ? extent % lanes != 0 : extent <= lanes / 2))
    lanes /= 2;
  // Under eight vectors, a ragged last one may waste more than half-width vectors do.
  if (lanes == 16 && extent % lanes != 0 && extent < 8 * lanes)
    lanes = static_cast<int>(knobs.Pick("lanes", {8, 16}, 16));
  return {.vector = dim, .lanes = lanes, .parallel = Contains(nest.free, dim[0]), .dot = dot};
}

}  // namespace ugtune
