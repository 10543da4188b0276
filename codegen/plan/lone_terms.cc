#include "codegen/plan/lone_terms.h"

#include <algorithm>

#include "codegen/plan/plan.h"

namespace ugtune {

bool HasLoneVoidTerm(Program program, const std::vector<int64_t>& sizes) {
  for (int i = 0; i < Count(sizes); ++i) program.sizes[i].typical = sizes[i];
  program = WithInlined(program, {});
  for (Stage& stage : program.stages) {
    const bool lone = !stage.reduced.empty() && program.TypicalPoints(stage.reduced) == 1;
    const Expr counts = lone ? TermOf(stage).counts : nullptr;
    stage = {.value = counts != nullptr ? counts : program.builder->Bool(true)};
  }
  const Program fixed = AtTypicalSizes(program);
  return !std::ranges::all_of(fixed.Roots(), [](Expr counts) { return counts->IsConst(1); });
}

}  // namespace ugtune
