// What AMX's instructions need of a nest.
#include <algorithm>

#include "codegen/plan/plan_steps.h"

namespace ugtune {

AtomPlan PlanTileAtom(const Plan& plan, const Nest& nest, const Factor& rows, const Factor& columns,
                      const Factor& depth) {
  const Atom* atom = TilesFor(plan.program, nest.stages, plan.target, rows.dim, columns.dim);
  Require(
      atom != nullptr && atom->rows() == rows.size && atom->columns() == columns.size &&
          atom->depth() == depth.size,
      "{} has no {} x {} x {} matrix instruction for `{}`; amx has 16 x 16 x 32 for products of "
      "bf16, and 16 x 16 x 64 for those of bytes, where one factor leaves out the rows and the "
      "other the columns",
      plan.target.name, rows.size, columns.size, depth.size,
      plan.program.stages[nest.stages[0]].name);
  return {atom, rows.dim, columns.dim, depth.dim};
}

void PlanTileTerms(const Plan& plan, NestPlan& nest) {
  AtomPlan& atom = nest.atom;
  Require(nest.Carry() == nullptr && nest.nest.prefetch_distance == 0,
          "a nest in tile registers takes no `carry` and no `prefetch`");
  const int64_t tiles =
      Count(nest.folds) * nest.Size([](const PlacedFactor& f) { return f.role == Role::kUnroll; });
  Require(tiles <= kMostTilesOfSums, "its sums need {} tile registers, and can have {}", tiles,
          kMostTilesOfSums);
  const auto require_rows = [&](Expr factor, const Dim& along) {
    const auto tile = std::ranges::find(nest.staged, factor, &StagingPlan::value);
    const auto ends_along = [&](const auto& held) {
      return !held.pieces.empty() && held.pieces.back().dim == along;
    };
    const PackedValue* packed = nest.Packed(factor);
    Require(tile != nest.staged.end() ? ends_along(*tile) && tile->swizzle == 0
                                      : packed != nullptr && packed->words && ends_along(*packed),
            "tile registers need one factor staged with `rows {}` and the other with `rows {}` or "
            "`packed`, and no swizzle",
            DimName(plan.program, atom.depth), DimName(plan.program, atom.columns));
  };
  for (const DotFold& dot : atom.dots) {
    require_rows(dot.factors[0], atom.depth);
    require_rows(dot.factors[1], atom.columns);
  }
  // Sums may share a factor, so all must have one mask.
  const auto mask_of = [&](int id) { return TermOf(plan.program.stages[id]).counts; };
  const Expr mask = mask_of(nest.folds[0]);
  if (mask == nullptr || std::ranges::count(nest.folds, mask, mask_of) < Count(nest.folds)) return;
  for (DotFold& dot : atom.dots) {
    const int side = DependsOn(mask, atom.columns) ? 1 : 0;
    const Expr factor = dot.factors[side];
    if (std::ranges::includes(factor->vars, mask->vars) && nest.Packed(factor) == nullptr)
      dot.masked = side;
  }
}

}  // namespace ugtune
