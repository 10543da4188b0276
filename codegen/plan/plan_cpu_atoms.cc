// Which of a CPU's instructions a nest's atom factors ask for, and how its sums go into a dot.
#include <algorithm>

#include "codegen/plan/plan_steps.h"

namespace ugtune {

AtomPlan PlanCpuAtom(const Plan& plan, const Nest& nest, const std::vector<Factor>& parallel,
                     const std::vector<Factor>& reduced) {
  Require((parallel.empty() || parallel.size() == 2) && reduced.size() == 1 && !nest.combines,
          "on a CPU, an atom is one reduced factor, and for AMX two parallel ones");
  if (!parallel.empty()) return PlanTileAtom(plan, nest, parallel[0], parallel[1], reduced[0]);
  const std::vector<const Atom*> rows = AtomsFor(plan.program, nest.stages, plan.target);
  const auto dot = std::ranges::find_if(
      rows, [&](const Atom* row) { return row->IsDot() && row->depth() == reduced[0].size; });
  Require(dot != rows.end(),
          "{} has no dot instruction of depth {} for `{}`; a target that has dots sums products in "
          "fours if they are of bytes, and in pairs if of bf16 or of 16 bits",
          plan.target.name, reduced[0].size, plan.program.stages[nest.stages[0]].name);
  return {.instruction = *dot, .depth = reduced[0].dim};
}

void PlanDotTerms(const Plan& plan, NestPlan& nest) {
  const PlacedFactor& last = nest.factors.back();
  const auto terms = DotTermsOf(*nest.atom.instruction, plan.program, nest.folds,
                                last.role == Role::kVector ? last.dim : Dim{}, nest.atom.rows);
  if (!terms) Broken("a dot was chosen for factors that it cannot take");
  for (const DotTerm& term : *terms) {
    DotFold& fold = nest.atom.dots.emplace_back(DotFold{term, nest.register_level});
    if (term.Summed() == nullptr) continue;
    Require(nest.Carry() == nullptr,
            "in a carry loop, a dot takes only factors that fit as they are");
    const auto tile = std::ranges::find(nest.staged, term.Summed(), &StagingPlan::value);
    fold.from_tile = tile != nest.staged.end() && tile->level <= nest.register_level;
    if (fold.from_tile) fold.level = tile->level;
    const PackedValue* packed = nest.Packed(term.Summed());
    if (packed == nullptr || !packed->words || tile != nest.staged.end()) continue;
    // It is summed outside the first loop that reuses it.
    fold.from_tile = true;
    for (const PlacedFactor& f : nest.factors) {
      if (f.IsSerial() && !DependsOn(packed->value, f.dim))
        fold.level = std::min(fold.level, f.level);
    }
  }
}

int64_t AtomPlan::OffsetOf(Expr factor) const {
  for (const DotFold& fold : dots) {
    if (const int i = IndexOf(fold.factors, factor); i >= 0) return fold.offsets[i];
  }
  return 0;
}

bool NestPlan::NumbersExcess(const DotFold& fold, const PlacedFactor& f) const {
  return f.IsInside(fold.level) && (f.reduced ? IsBlockLoop(f) : DependsOn(fold.Summed(), f.dim));
}

}  // namespace ugtune
