// Which of a CPU's instructions a nest's atom factors ask for.
#include "codegen/plan/plan_steps.h"

namespace ugtune {

AtomPlan PlanCpuAtom(const Plan& plan, const Nest& nest, const std::vector<Factor>& parallel,
                     const std::vector<Factor>& reduced) {
  const Atom* dot = AtomFor(plan.program, nest.stages, plan.target);
  Require(
      dot != nullptr && parallel.empty() && reduced.size() == 1 &&
          reduced[0].size == dot->depth() && !nest.combines,
      "on a CPU, an atom is one reduced factor of 2, for sums of products of bf16 on avx512bf16");
  return {.instruction = dot, .depth = reduced[0].dim};
}

}  // namespace ugtune
