
#include "codegen/passes/passes.h"

namespace ugtune {
namespace {

// A loop around `loop` keeps a test out of its tight body.
For InBlocks(Routine& routine, For loop, Every every) {
  Builder& b = *routine.builder;
  const Expr block = routine.NewVar("sum", CeilDiv(loop.var->extent(), every.period));
  const Expr steps = b.Max(b.Sub(loop.end, loop.begin), b.Int(1));
  loop.begin = b.Add(loop.begin, b.Mul(block, every.period));
  loop.end = b.Min(b.Add(loop.begin, every.period), loop.end);
  every.body.insert(every.body.begin(), std::move(loop));
  return {block, b.Int(0), b.Div(b.Add(steps, every.period - 1), every.period), false,
          std::move(every.body)};
}

// Most rows of a sparse matrix fit in one block, and a CPU would spend a fifth of its time on the
// loop around that.
If ShortOrInBlocks(Routine& routine, const For& loop, Every every) {
  Builder& b = *routine.builder;
  const Expr is_short = b.Less(b.Sub(loop.end, loop.begin), every.period + 1);
  return {is_short, {loop}, {InBlocks(routine, loop, std::move(every))}, /*usual=*/true};
}

}  // namespace

Block LowerCascades(Routine& routine, const Target& target) {
  Builder& b = *routine.builder;
  return RewriteBottomUp(routine.body, [&](Stmt stmt) -> Block {
    For* loop = std::get_if<For>(&stmt);
    if (loop == nullptr) return {std::move(stmt)};
    for (Stmt& part : loop->body) {
      if (part.As<Every>() == nullptr) continue;
      Every every = std::move(std::get<Every>(part));
      if (&part == &loop->body.back() && !loop->repeats && every.period > 1) {
        loop->body.pop_back();
        if (!target.gpu && loop->end->reads_memory)
          return {ShortOrInBlocks(routine, *loop, std::move(every))};
        return {InBlocks(routine, std::move(*loop), std::move(every))};
      }
      part =
          If{b.Equals(b.Mod(loop->var, every.period), every.period - 1), std::move(every.body), {}};
    }
    return {std::move(stmt)};
  });
}

}  // namespace ugtune
