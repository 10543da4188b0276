#include "codegen/passes/passes.h"

namespace ugtune {

Block Persist(Routine& routine, const Target& target) {
  const int64_t tiles = routine.blocks;
  if (!target.gpu || routine.started == tiles) return routine.body;
  Builder& b = *routine.builder;
  const Expr block = routine.NewVar("block", routine.started);
  const Expr turn = routine.NewVar("turn", CeilDiv(tiles, routine.started));
  // The loop's end keeps to that limit already, but the ranges of indices do not know it.
  const Expr tile = b.Min(b.Add(b.Mul(turn, routine.started), block), b.Int(tiles - 1));
  Rewriter at_tile = Substitution(b, {{routine.block->var(), tile}});
  const Expr live = routine.LiveBlocks();
  if (routine.live_blocks != nullptr) routine.live_blocks = b.Min(live, b.Int(routine.started));
  routine.block = block;
  routine.blocks = routine.started;
  const Expr turns = b.Div(b.Sub(b.Add(live, routine.started - 1), block), routine.started);
  return {For{turn, b.Int(0), turns, false, RewriteValues(routine.body, at_tile)}};
}

}  // namespace ugtune
