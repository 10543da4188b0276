#include <algorithm>

#include "codegen/passes/mma.h"
#include "codegen/passes/passes.h"

namespace ugtune {
namespace {

// Nothing unless `block` holds just products of a warpgroup, perhaps inside `repeat` loops.
Block AsProducts(Routine& routine, const Block& block, std::vector<Expr> repeats = {}) {
  if (const For* loop = block.size() == 1 ? block[0].As<For>() : nullptr) {
    repeats.push_back(loop->var);
    return loop->repeats ? AsProducts(routine, loop->body, repeats) : Block();
  }
  std::vector<Mma> steps;
  for (const Stmt& stmt : block) {
    const Mma* mma = stmt.As<Mma>();
    if (mma == nullptr || !mma->atom->IsWarpgroups()) return {};
    steps.push_back(*mma);
  }
  return steps.empty() ? Block() : OnWarpgroup(routine, steps, repeats);
}

// Where a step does nothing else, its products may run on into the next, if a slot can be spared.
void Overlap(Block& step) {
  if (step.size() != 1) return;
  if (auto* products = std::get_if<Products>(step.data())) products->pending = 1;
  if (auto* ring = std::get_if<Ring>(step.data()); ring != nullptr && ring->depth > 1)
    Overlap(ring->body);
  if (auto* pipeline = std::get_if<Pipeline>(step.data());
      pipeline != nullptr && pipeline->depth > 2)
    Overlap(pipeline->body);
}

// The test for void terms is for all the steps that are `repeated`, so that it can move out of
// them.
Block WithAtoms(Routine& routine, Block block, const std::vector<int>& repeated) {
  if (Block products = AsProducts(routine, block); !products.empty()) return products;
  Block result;
  for (Stmt& stmt : block) {
    if (Block products = AsProducts(routine, {stmt}); !products.empty()) {
      Append(result, std::move(products));
    } else if (const Mma* mma = stmt.As<Mma>()) {
      const Assign plain = OnWarp(routine, *mma);
      result.push_back(mma->counts->IsConst(1)
                           ? Stmt(plain)
                           : If{CountsOver(*routine.builder, *mma, repeated, true),
                                {plain},
                                {OnWarpWithVoidTerms(routine, *mma)}});
    } else {
      for (Block* inner : stmt.Blocks()) *inner = WithAtoms(routine, std::move(*inner), repeated);
      if (For* loop = std::get_if<For>(&stmt); loop != nullptr && !loop->repeats)
        Overlap(loop->body);
      result.push_back(std::move(stmt));
    }
  }
  return result;
}

}  // namespace

Block LowerAtoms(Routine& routine, const Target& /*target*/) {
  std::vector<int> repeated;
  for (const For* loop : All<For>(routine.body)) {
    if (loop->repeats) repeated.push_back(loop->var->var());
  }
  return WithAtoms(routine, routine.body, repeated);
}

}  // namespace ugtune
