// How a nest's operands reach its arithmetic: staged tiles, pipelines and matrix instructions.
#include <algorithm>

#include "base/util.h"
#include "codegen/plan/operand_numbers.h"
#include "codegen/plan/plan_steps.h"

namespace ugtune {
namespace {

StagingPlan PlanTile(const Plan& plan, const NestPlan& nest, const Staging& staging, Expr value) {
  const bool gpu = plan.target.gpu;
  StagingPlan result = {staging, value, value->type};
  if (nest.atom.instruction != nullptr)
    result.type = gpu ? nest.atom.instruction->type : DType::kU32;
  Require(staging.level <= std::ranges::count_if(nest.factors, &PlacedFactor::IsSerial),
          "operand {} is staged inside more loops than there are", staging.operand);
  Require(staging.width == 1 || IsVectorWidth(staging.width) || (gpu && staging.width == 2),
          "{} is not a copy width", staging.width);
  std::vector<TilePiece> reduced;
  std::vector<TilePiece> innermost;
  for (const Domain& dim : nest.domains) {
    if (!DependsOn(value, dim.axes)) continue;
    int64_t local = 1;
    int64_t in_registers = 1;
    for (const PlacedFactor& factor : nest.factors) {
      if (factor.dim != dim.axes) continue;
      Require(factor.IsInside(staging.level) || local == 1,
              "a staged tile of `{}` must be one range", DimName(plan.program, dim.axes));
      if (factor.IsInside(staging.level)) local *= factor.size;
      in_registers = factor.InRegisters() ? in_registers * factor.size : 1;
    }
    const int64_t step = dim.axes == nest.atom.depth ? nest.atom.Group() : 1;
    local /= step;
    if (local == 1) continue;
    if (dim.axes == staging.rows) {
      innermost.push_back({dim.axes, step, local, RoundUp(local, staging.width) + staging.pad});
    } else if (dim.reduced || !staging.rows.empty() || in_registers == 1) {
      // A CPU transposes whole squares, so it needs room for the last one.
      const bool transposed =
          !gpu && StrideAlong(plan.program, value, dim.axes) == 1 && local >= staging.width;
      (dim.reduced ? reduced : result.pieces)
          .push_back({dim.axes, step, local, RoundUp(local, transposed ? staging.width : 1)});
    } else {
      if (local > in_registers)
        result.pieces.push_back(
            {dim.axes, in_registers, local / in_registers, local / in_registers});
      innermost.push_back({dim.axes, 1, in_registers, in_registers});
    }
  }
  Append(result.pieces, reduced);
  Append(result.pieces, innermost);
  return result;
}

void CheckSwizzle(const StagingPlan& tile) {
  const bool has_rows = !tile.pieces.empty() && tile.pieces.back().dim == tile.rows;
  const int64_t row_bytes = has_rows ? tile.pieces.back().room * SizeOf(tile.type) : 1;
  Require(
      row_bytes % kChunkBytes == 0 && Product({row_bytes, tile.swizzle}) % kBankRowBytes == 0,
      "a swizzle needs rows of whole {}-byte chunks, and must change after a multiple of {} bytes",
      kChunkBytes, kBankRowBytes);
}

void CheckPipeline(const Plan& plan, const NestPlan& nest, const StagingPlan& tile) {
  const auto loop = std::ranges::find(nest.factors, tile.level - 1, &PlacedFactor::level);
  Require(plan.target.gpu && tile.depth > 1 && tile.depth <= kDeepestPipeline && tile.level > 0 &&
              loop->role != Role::kRepeat,
          "a pipeline is 1 to {} deep, on a GPU, and right inside a `loop` or `carry`",
          kDeepestPipeline);
  for (const StagingPlan& other : nest.staged) {
    Require(other.level != tile.level || other.depth == 1 || other.depth == tile.depth,
            "the pipelines of one loop must have one depth");
  }
  for (const Expr read : NodesOf(Op::kRead, {tile.value})) {
    Require(loop->role != Role::kCarry ||
                plan.temporaries[read->temporary()].launch < Count(plan.launches),
            "`{}` is not there yet when a pipeline would fetch it",
            plan.program.stages[read->temporary()].name);
  }
}

}  // namespace

int64_t StagingPlan::Elements() const {
  const int64_t elements = std::min(ElementsOf(pieces), kMostElements);
  return depth > 1 || swizzle > 0 ? RoundUp(elements, kBankRowBytes / SizeOf(type)) : elements;
}

AtomPlan PlanAtom(const Plan& plan, const Nest& nest) {
  std::vector<Factor> parallel;
  std::vector<Factor> reduced;
  for (const Factor& factor : nest.loops) {
    if (factor.role != Role::kAtom) continue;
    (Contains(plan.program.stages[nest.stages[0]].axes, factor.dim[0]) ? parallel : reduced)
        .push_back(factor);
  }
  if (parallel.empty() && reduced.empty()) return {};
  if (!plan.target.gpu) return PlanCpuAtom(plan, nest, parallel, reduced);
  Require(parallel.size() == 2 && reduced.size() == 1 && !nest.combines,
          "an atom takes two parallel factors and a reduced one");
  AtomPlan atom = {nullptr, parallel[0].dim, parallel[1].dim, reduced[0].dim};
  for (const Atom* row : AtomsFor(plan.program, nest.stages, plan.target)) {
    if (atom.instruction == nullptr && row->rows() == parallel[0].size &&
        row->columns() == parallel[1].size && row->depth() == reduced[0].size)
      atom.instruction = row;
  }
  Require(atom.instruction != nullptr,
          "{} has no {} x {} x {} matrix instruction for `{}`; it must sum products of f16, of "
          "bf16, of i8, or of f32 with --tf32",
          plan.target.name, parallel[0].size, parallel[1].size, reduced[0].size,
          plan.program.stages[nest.stages[0]].name);
  for (const int id : nest.stages) {
    const Stage& stage = plan.program.stages[id];
    if (stage.reduced.empty()) continue;
    Require(RowFactorOf(stage, atom.rows, atom.columns).has_value(),
            "one factor of `{}` must leave out the atom's rows, the other its columns, and its "
            "mask one of those",
            stage.name);
  }
  return atom;
}

void PlanStaging(const Plan& plan, NestPlan& nest) {
  std::vector<Expr> operands;
  std::vector<Expr> copyable;
  if (!nest.nest.staged.empty() && !nest.nest.combines) {
    operands = NumberedOperandsOf(plan.program, nest.nest.stages);
    copyable = OperandsOf(plan.program, nest.nest.stages);
  }
  for (const Staging& staging : nest.nest.staged) {
    Require(staging.operand < Count(operands), "there is no operand {} to stage", staging.operand);
    if (staging.level == kOnce || !Contains(copyable, operands[staging.operand])) continue;
    nest.staged.push_back(PlanTile(plan, nest, staging, operands[staging.operand]));
    Require(!staging.bulk || staging.panels != 0, "a bulk copy needs panels");
    if (staging.panels != 0) PlanPanels(plan, nest, nest.staged.back());
    if (staging.swizzle > 0) CheckSwizzle(nest.staged.back());
    if (staging.depth != 1) CheckPipeline(plan, nest, nest.staged.back());
  }
  for (const Staging& staging : nest.nest.staged) {
    if (staging.level == kOnce && Contains(copyable, operands[staging.operand]))
      PlanPacking(plan, nest, staging, operands[staging.operand]);
  }

  const auto gets_zeros = [&](Expr factor) {
    if (std::ranges::count(nest.staged, factor, &StagingPlan::value) == 0)
      return nest.atom.instruction != nullptr;
    return std::ranges::all_of(nest.domains, [&](const Domain& dim) {
      return !dim.reduced || DependsOn(factor, dim.axes);
    });
  };
  nest.pads_with_zeros =
      (plan.target.gpu || nest.atom.TakesWords()) && !nest.nest.combines && !nest.folds.empty() &&
      std::ranges::all_of(nest.folds, [&](int id) {
        const Stage& stage = plan.program.stages[id];
        return SumsProducts(stage) && std::ranges::all_of(TermOf(stage).value->args, gets_zeros);
      });
  if (nest.atom.instruction == nullptr) return;
  Require(nest.pads_with_zeros, "an atom's staged operands must depend on its reduced axes");
  std::vector<Expr> factors;
  for (const int id : nest.folds) Append(factors, TermOf(plan.program.stages[id]).value->args);
  for (const StagingPlan& tile : nest.staged) {
    Require(Contains(factors, tile.value), "operand {} is not a factor of the atom's products",
            tile.operand);
  }
  if (nest.atom.TakesWords()) PlanDotTerms(plan, nest);
  if (nest.atom.IsTiles()) PlanTileTerms(plan, nest);
}

}  // namespace ugtune
