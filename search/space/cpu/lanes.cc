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

// Of one vector of `operand`. If it may be `packed`, a copy can transpose it.
double CostOfLoading(const CpuNest& nest, Expr operand, const Dim& dim, bool packed) {
  constexpr double kLoadAndShuffle = 1.5;
  constexpr double kTransposed = 3;
  constexpr double kCopiedInSquares = 6;
  const int lanes = LanesFor(nest.shape);
  const int64_t stride = nest.Stride(operand, dim);
  if (stride <= kNearStride) return stride <= 1 ? 1 : kLoadAndShuffle * static_cast<double>(stride);
  const auto has_squares = [&](int axis) {
    return nest.Stride(operand, {axis}) == 1 && nest.Extent({axis}) >= lanes;
  };
  if (packed && std::ranges::any_of(nest.shape.reduced, has_squares)) return kCopiedInSquares;
  if (!nest.TransposableAlong(operand, lanes).empty()) return kTransposed;
  return CostOfGathering(operand, dim, lanes);
}

// Of what follows a vector's last term: adding up its lanes, or storing it, whole or lane by lane.
double CostOfFinishing(const CpuNest& nest, const Dim& dim) {
  constexpr double kToAddALane = 8;
  constexpr double kInnerProductPenalty = 0.5;  // It reuses less than an outer product.
  const NestShape& shape = nest.shape;
  const auto terms = static_cast<double>(shape.Extent(shape.reduced));
  if (Contains(shape.reduced, dim[0]))
    return kToAddALane * LanesFor(shape) / terms +
           (shape.IsContraction() ? kInnerProductPenalty : 0);
  // A tile lies however its nest writes it.
  const bool fills_tile = nest.fused && std::ranges::all_of(shape.stages, [&](int id) {
                            return shape.program->stages[id].IsTemporary();
                          });
  const bool whole = shape.WriteStride(dim) <= 2 &&
                     (dim.size() == 1 || shape.WriteStride({dim[0]}) == nest.Extent({dim[1]}));
  return (fills_tile || whole ? 1 : 2.0 * LanesFor(shape)) / terms;
}

// For each point, if `dim` fills the lanes.
double CostOfVectorizing(const CpuNest& nest, const Dim& dim) {
  constexpr int64_t kRowsOfATile = 5;
  constexpr int64_t kRowsOfAPanel = 512;
  const NestShape& shape = nest.shape;
  const auto vectors = static_cast<double>(nest.Tiles(dim, LanesFor(shape)));
  const bool reduces = Contains(shape.reduced, dim[0]);
  double cost = shape.cost;
  Dim rows;  // Lanes on a parallel axis can share vectors along one set of rows only.
  for (const Expr operand : shape.operands) {
    const int64_t stride = nest.Stride(operand, dim);
    if (stride == 0) {
      // A scalar that serves just one vector keeps the load ports busy.
      cost +=
          vectors == 1 && shape.IsContraction() && DependsOn(operand, shape.reduced) ? 0.7 : 0.2;
      continue;
    }
    const Dim reused = nest.ReusedBeside(operand, dim);
    const bool fits_rows = rows.empty() || rows == reused;
    int64_t reuse = 1;
    for (const int axis : shape.folds > 0 && fits_rows ? reused : Dim{})
      reuse *= nest.Extent({axis});
    // With the lanes on a reduced axis nothing is packed, so a gather serves one register tile.
    reuse = std::min(reuse, reduces && stride > kNearStride ? kRowsOfATile : kRowsOfAPanel);
    cost += CostOfLoading(nest, operand, dim, fits_rows && !reused.empty()) /
            static_cast<double>(reuse);
    if (reuse > 1 && !reduces) rows = reused;
  }
  return (cost + CostOfFinishing(nest, dim)) * vectors / static_cast<double>(nest.Extent(dim));
}

// Rows that lie end to end, in the output or in a contraction's operand, can share vectors where
// they are short or would leave over a twentieth of the lanes idle.
bool RowsShareVectors(const CpuNest& nest, int outer, int inner) {
  const NestShape& shape = nest.shape;
  const int64_t length = nest.Extent({inner});
  const auto is_run = [&](Expr operand) { return nest.Stride(operand, {outer, inner}) == 1; };
  return !nest.IsExact({inner}) && !nest.IsExact({outer}) &&
         (length < 4 * LanesFor(shape) || nest.Filled({inner}, LanesFor(shape)) < 0.95) &&
         ((shape.WriteStride({inner}) == 1 && shape.WriteStride({outer}) == length) ||
          (shape.IsContraction() && std::ranges::any_of(shape.operands, is_run)));
}

Dim ChooseVectorDim(const CpuNest& nest, Knobs& knobs) {
  std::vector<Dim> dims;
  for (const int axis : nest.shape.reduced) dims.push_back({axis});
  for (const int inner : nest.free) {
    if (nest.IsExact({inner}) && nest.tile % kFewestLanes != 0) continue;
    dims.push_back({inner});
    for (const int outer : nest.free) {
      if (RowsShareVectors(nest, outer, inner)) dims.push_back({outer, inner});
    }
  }
  if (dims.empty()) return {};
  const auto cost = [&](const Dim& dim) { return CostOfVectorizing(nest, dim); };
  std::ranges::stable_sort(dims, {}, cost);
  // The costs are rough, so the search may try the best three, within three times the least.
  std::vector<int64_t> ranks = {0};
  for (int i = 1; i < std::min(Count(dims), 3); ++i) {
    if (cost(dims[i]) < 3 * cost(dims[0])) ranks.push_back(i);
  }
  return dims[knobs.Pick("vector_axis", ranks, 0)];
}

}  // namespace

int64_t CpuNest::Stride(Expr operand, const Dim& dim) const {
  const auto along = [&](size_t i) { return shape.Stride(operand, {dim[i]}); };
  for (size_t i = 1; i < dim.size(); ++i) {
    if (along(i) == kScattered || along(i - 1) != along(i) * shape.Extent({dim[i]}))
      return kScattered;
  }
  return shape.Stride(operand, dim.empty() ? dim : Dim{dim.back()});
}

Dim CpuNest::TransposableAlong(Expr operand, int lanes) const {
  for (const int axis : free) {
    const bool whole = IsExact({axis}) ? tile % lanes == 0 : Extent({axis}) >= lanes;
    if (whole && shape.folds == 0 && Stride(operand, {axis}) == 1) return {axis};
  }
  return {};
}

RegisterTile ChooseLanes(const CpuNest& nest, Knobs& knobs) {
  const Dim dim = ChooseVectorDim(nest, knobs);
  int lanes = LanesFor(nest.shape);
  if (dim.empty()) return {.lanes = lanes};
  const int64_t extent = nest.Extent(dim);
  while (lanes > kFewestLanes && (nest.IsExact(dim) ? extent % lanes != 0 : extent <= lanes / 2))
    lanes /= 2;
  // Under eight vectors, a ragged last one may waste more than half-width vectors do.
  if (lanes == 16 && extent % lanes != 0 && extent < 8 * lanes)
    lanes = static_cast<int>(knobs.Pick("lanes", {8, 16}, 16));
  return {.vector = dim, .lanes = lanes, .parallel = Contains(nest.free, dim[0])};
}

}  // namespace ugtune
