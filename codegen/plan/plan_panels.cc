// Tiles in the layout of Hopper's copy engine and warpgroups, and what those ask of a launch.
#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "codegen/plan/plan_steps.h"

namespace ugtune {
namespace {

void PlanBulkCopy(const Plan& plan, NestPlan& nest, StagingPlan& tile) {
  Require(plan.target.Has(kTensorCopies), "{} has no bulk copies", plan.target.name);
  const TilePiece& across = tile.Across();
  const auto source =
      TensorSourceOf(plan.program, plan.target, tile.value, tile.type, tile.rows, across.dim);
  Require(source.has_value(),
          "a bulk copy of operand {} needs a plain read with no conversion or mask, whose rows are "
          "contiguous, a fixed step apart and start at multiples of {} bytes",
          tile.operand, kChunkBytes);
  Require(source->access->op == Op::kLoad ||
              plan.temporaries[source->access->temporary()].launch < Count(plan.launches),
          "a bulk copy cannot read operand {} in the launch that computes it", tile.operand);
  // Past its end, such an axis would reach other elements, where a sum needs zeros.
  for (const Domain& domain : nest.domains) {
    const bool exact = LivePoints(plan.program, domain.axes) == Formula::Constant(domain.padded);
    Require(!domain.reduced || exact || domain.axes == tile.rows || domain.axes == across.dim,
            "a bulk copy cannot pad `{}`, which is reduced and not a side of its tile",
            DimName(plan.program, domain.axes));
  }
  tile.source = *source;
  TensorMap& map = tile.source.map;
  map.dimensions[0].box = tile.pieces.back().size;
  map.dimensions[1].box =
      across.size <= kLongestBoxSide ? across.size : std::gcd(across.size, kLongestBoxSide);
  map.rounds_to_tf32 = nest.RoundsToTf32(tile);
  if (nest.RingOf(tile) != nullptr) return;
  nest.rings.push_back(
      {tile.level, tile.depth, {Place::kTile, "barriers", DType::kI64, int64_t{2} * tile.depth}});
}

}  // namespace

void PlanPanels(const Plan& plan, NestPlan& nest, StagingPlan& tile) {
  Require(
      plan.target.gpu && Contains(kPanelBytes, tile.panels) && tile.pad == 0 && tile.swizzle == 0,
      "panels are {} bytes wide, on a GPU, with no pad or swizzle",
      fmt::join(kPanelBytes, ", or "));
  const int64_t width = tile.panels / SizeOf(tile.type);
  Require(tile.pieces.size() == 2 && tile.pieces[1].dim == tile.rows &&
              tile.pieces[1].size % width == 0 && tile.pieces[0].size % kPanelRows == 0,
          "operand {} needs a tile of two dims for panels: a multiple of {} rows, of a multiple of "
          "{} elements",
          tile.operand, kPanelRows, width);
  const int64_t count = tile.pieces[1].size / width;
  tile.pieces[1] = {tile.rows, 1, width, width};
  if (count > 1) tile.pieces.insert(tile.pieces.begin(), {tile.rows, width, count, count});
  if (tile.bulk) PlanBulkCopy(plan, nest, tile);
}

bool NestPlan::WarpgroupsRead(const StagingPlan& tile) const {
  if (atom.instruction == nullptr || !atom.instruction->IsWarpgroups() || tile.panels == 0)
    return false;
  const bool of_columns = DependsOn(tile.value, atom.columns);
  const Dim& side = of_columns ? atom.columns : atom.rows;
  if (tile.rows == atom.depth) return tile.Across().dim == side;
  const int64_t length = of_columns ? atom.instruction->columns() : atom.instruction->rows();
  return tile.rows == side && tile.Across().dim == atom.depth && SizeOf(tile.type) == 2 &&
         length % tile.pieces.back().size == 0;
}

const RingPlan* NestPlan::RingOf(const StagingPlan& tile) const {
  const auto found = std::ranges::find_if(rings, [&](const RingPlan& ring) {
    return tile.bulk && ring.level == tile.level && ring.depth == tile.depth;
  });
  return found == rings.end() ? nullptr : &*found;
}

void CheckWarpgroups(const Plan& plan, const Launch& launch, const LaunchPlan& planned) {
  for (const NestPlan& nest : planned.nests) {
    if (nest.atom.instruction == nullptr || !nest.atom.instruction->IsWarpgroups()) continue;
    Require(planned.nest_warps * kWarpThreads % kWarpgroupThreads == 0,
            "{} warps are not whole warpgroups", planned.nest_warps);
    for (const int id : nest.folds) {
      const Stage& sum = plan.program.stages[id];
      const Expr b =
          TermOf(sum).value->args[1 - *RowFactorOf(sum, nest.atom.rows, nest.atom.columns)];
      const auto tile = std::ranges::find(nest.staged, b, &StagingPlan::value);
      Require(tile != nest.staged.end() && DependsOn(b, nest.atom.columns) &&
                  nest.WarpgroupsRead(*tile),
              "a warpgroup needs the factor of `{}` that has its columns in panels: along the "
              "depth, or for 16 bits along the columns, with whole panels in an atom",
              sum.name);
    }
  }
  if (!launch.producer) return;
  Require(std::ranges::any_of(planned.nests, [](const NestPlan& n) { return !n.rings.empty(); }),
          "a producer needs a bulk copy to start");
  Require(planned.threads % kWarpgroupThreads == 0,
          "a producer needs whole warpgroups beside it, and there are {} threads", planned.threads);
}

}  // namespace ugtune
