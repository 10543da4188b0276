
#include "codegen/passes/passes.h"

namespace ugtune {
namespace {

// A loop around `loop` keeps a test out of its tight body.
For InBlocks(Routine& routine, For loop, Every every) {
  Builder& b = *routine.builder;
  const bool follows_data = loop.end->reads_memory;
  const Expr block = routine.NewVar("sum", CeilDiv(loop.var->extent(), every.period));
  const Expr steps = b.Max(b.Sub(loop.end, loop.begin), b.Int(1));
  loop.begin = b.Add(loop.begin, b.Mul(block, every.period));
  loop.end = b.Min(b.Add(loop.begin, every.period), loop.end);
  // Most rows of a sparse matrix have one block, which can stay in the accumulators.
  if (follows_data) every.body = {If{b.Less(b.Int(0), block), std::move(every.body), {}}};
  every.body.insert(follows_data ? every.body.end() : every.body.begin(), std::move(loop));
  return {block, b.Int(0), b.Div(b.Add(steps, every.period - 1), every.period), false,
          std::move(every.body)};
}

}  // namespace

Block LowerCascades(Routine& routine, const Target& /*target*/) {
  Builder& b = *routine.builder;
  return RewriteBottomUp(routine.body, [&](Stmt stmt) -> Block {
    For* loop = std::get_if<For>(&stmt);
    if (loop == nullptr) return {std::move(stmt)};
    for (Stmt& part : loop->body) {
      if (part.As<Every>() == nullptr) continue;
      Every every = std::move(std::get<Every>(part));
      if (&part == &loop->body.back() && !loop->repeats && every.period > 1) {
        loop->body.pop_back();
        return {InBlocks(routine, std::move(*loop), std::move(every))};
      }
      part =
          If{b.Equals(b.Mod(loop->var, every.period), every.period - 1), std::move(every.body), {}};
    }
    return {std::move(stmt)};
  });
}

}  // namespace ugtune
