#include "codegen/passes/passes.h"

namespace ugtune {
namespace {

// Of the loops whose length depends on nothing but the block.
int64_t StepsOfBlock(const Routine& routine, int64_t block) {
  Builder& b = *routine.builder;
  Rewriter in_block = Substitution(b, {{routine.block->var(), b.Int(block)}});
  int64_t steps = 0;
  for (const For* loop : All<For>(routine.body)) {
    const Expr length = in_block(b.Sub(loop->end, loop->begin));
    if (length->vars.empty()) steps += length->range.max;
  }
  return steps;
}

}  // namespace

Block OrderBlocks(Routine& routine, const Target& target) {
  const int64_t last = routine.blocks - 1;
  if (!target.gpu || last < target.cores || StepsOfBlock(routine, last) <= StepsOfBlock(routine, 0))
    return routine.body;
  Builder& b = *routine.builder;
  const Expr mirrored = b.Max(b.Sub(b.Add(routine.LiveBlocks(), -1), routine.block), b.Int(0));
  Rewriter reversed = Substitution(b, {{routine.block->var(), mirrored}});
  return RewriteValues(routine.body, reversed);
}

}  // namespace ugtune
