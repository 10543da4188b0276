#include <algorithm>

#include "codegen/passes/passes.h"
#include "ir/expr/assumptions.h"

namespace ugtune {
namespace {

// A statement and the `repeat` loops right around it: what becomes straight-line code.
struct Tile {
  const Assign* assign = nullptr;
  std::vector<Expr> vars;
};

Tile TileOf(const Stmt& stmt) {
  if (const Assign* assign = stmt.As<Assign>()) {
    Tile tile = {assign, assign->unrolled};
    if (assign->lane != nullptr) tile.vars.push_back(assign->lane);
    return tile;
  }
  const For* loop = stmt.As<For>();
  if (loop == nullptr || !loop->repeats || loop->body.size() != 1) return {};
  Tile tile = TileOf(loop->body[0]);
  tile.vars.push_back(loop->var);
  return tile;
}

class EdgeSplitter {
 public:
  EdgeSplitter(const Routine& routine, bool gpu)
      : routine_(routine), b_(*routine.builder), gpu_(gpu) {}

  Block Split(const Block& block) {
    Block result;
    for (Stmt stmt : block) {
      if (const Tile tile = TileOf(stmt); tile.assign != nullptr) {
        result.push_back(tile.assign->splits_edges ? WithCleanTwin(stmt, tile) : stmt);
      } else if (For* loop = std::get_if<For>(&stmt)) {
        loop->body = Split(loop->body);
        Append(result, HoistChoice(*loop));
      } else if (const If* branch = stmt.As<If>()) {
        result.emplace_back(
            If{branch->test, Split(branch->then), Split(branch->otherwise), branch->usual});
      } else {
        result.push_back(stmt);
      }
    }
    return result;
  }

 private:
  bool IsSolvable(Expr test) const {
    return IsIndexTest(test) && std::ranges::includes(routine_.bounds, test->buffers);
  }

  // A guard holds throughout if it holds where the tile's own terms are largest. False in doubt.
  Expr HoldsInTile(Expr guard, const Tile& tile) const {
    if (!IsSolvable(guard)) return b_.Bool(false);
    const std::vector<int> vars = Map(tile.vars, &Node::var);
    const auto is_regular = [&](const auto& entry) {
      const Expr term = entry.first;
      return !Intersects(term->vars, vars) || term->op == Op::kVar || IsFromData(term);
    };
    return std::ranges::all_of(Linear::Of(guard->args[0]).terms, is_regular)
               ? HoldsOver(b_, guard, vars, true)
               : b_.Bool(false);
  }

  Stmt WithCleanTwin(const Stmt& stmt, Tile tile) {
    std::vector<Expr> guards;
    for (const Write& write : tile.assign->writes) Append(guards, Conjuncts(write.mask));
    const bool has_dots = !NodesOf(Op::kDotPairs, ValuesOf(*tile.assign)).empty();
    for (const Expr node : Reachable(ValuesOf(*tile.assign))) {
      if (node->op == Op::kLoad) Append(guards, Conjuncts(node->mask()));
      // A CPU's edges are too slow for a test that may fail in many tiles. But a dot's void terms
      // cost it as much as its work.
      if (node->op == Op::kSelect && (gpu_ || has_dots)) Append(guards, Conjuncts(node->args[0]));
      if (node->op == Op::kReduce) tile.vars.push_back(node->args[1]);
    }
    Expr whole = b_.Bool(true);
    std::vector<Expr> implied;
    for (const Expr guard : guards) {
      const Expr holds = HoldsInTile(guard, tile);
      if (holds->IsConst(0)) continue;
      whole = b_.And(whole, holds);
      implied.push_back(guard);
    }
    if (implied.empty()) return stmt;
    Rewriter assume(b_, [&](Expr node, Rewriter&) {
      return Contains(implied, node) ? b_.Bool(true) : nullptr;
    });
    return If{whole, RewriteValues({stmt}, assume), Rolled(stmt, tile, guards)};
  }

  // Edges are rare and their code is long, so their loops stay rolled, which halves compile times.
  // A loop is still written out where that decides a guard, or names a register.
  Block Rolled(const Stmt& stmt, const Tile& tile, const std::vector<Expr>& guards) const {
    const std::vector<int> vars = Map(tile.vars, &Node::var);
    std::vector<Expr> needing_constants = Filter(guards, [&](Expr guard) {
      return std::ranges::all_of(guard->vars, [&](int var) { return Contains(vars, var); });
    });

    for (const Write& write : tile.assign->writes) {
      if (routine_.InRegisters(write.buffer)) needing_constants.push_back(write.index);
    }
    for (const Expr load : NodesOf(Op::kLoad, ValuesOf(*tile.assign))) {
      if (routine_.InRegisters(load->buffer())) needing_constants.push_back(load->index());
    }
    return RewriteBottomUp({stmt}, [&](Stmt part) -> Block {
      if (For* loop = std::get_if<For>(&part)) {
        loop->repeats = std::ranges::any_of(needing_constants,
                                            [&](Expr value) { return value->Uses(loop->var); });
      }
      return {std::move(part)};
    });
  }

  // A loop around a choice becomes a choice of loops, or a clean loop and then a guarded one.
  Block HoistChoice(const For& loop) {
    const If* choice = loop.body.size() == 1 ? loop.body[0].As<If>() : nullptr;
    if (choice == nullptr) return {loop};
    const auto over = [&](Expr begin, Expr end, const Block& body) -> Block {
      if (!b_.Sub(end, begin)->IsConst(1)) return {For{loop.var, begin, end, loop.repeats, body}};
      // A lone step's guards become constants.
      Rewriter at_begin = Substitution(b_, {{loop.var->var(), begin}});
      return RewriteValues(body, at_begin);
    };
    if (!choice->test->Uses(loop.var)) {
      return {If{choice->test, over(loop.begin, loop.end, choice->then),
                 over(loop.begin, loop.end, choice->otherwise)}};
    }
    Expr clean_end = loop.end;
    Expr applies = b_.Bool(true);
    Expr last_step = nullptr;  // If the loop ends where its one guard does, no other has an edge.
    for (const Expr test : Conjuncts(choice->test)) {
      if (!test->Uses(loop.var)) {
        applies = b_.And(applies, test);
        continue;
      }
      const int64_t step =
          IsSolvable(test) ? Linear::Of(test->args[0]).Stride(loop.var->var()).value_or(0) : 0;
      if (step <= 0 || loop.repeats) return {loop};
      const Expr room = b_.Sub(test->args[1], b_.Sub(test->args[0], b_.Mul(loop.var, step)));
      const Expr reach = b_.Max(b_.Add(room, step - 1), b_.Int(0));
      const Expr steps = b_.Div(reach, step);
      clean_end = b_.Min(clean_end, steps);
      if (test == choice->test && loop.begin->IsConst(0) && loop.end->reads_memory &&
          loop.end == b_.Div(b_.Add(reach, step - 1), step))
        last_step = steps;
    }
    if (last_step != nullptr) {
      return {If{b_.Less(loop.begin, last_step), over(loop.begin, last_step, choice->then), {}},
              If{b_.Less(last_step, loop.end),
                 over(last_step, b_.Add(last_step, 1), choice->otherwise),
                 {}}};
    }
    clean_end = b_.Max(b_.Select(applies, clean_end, b_.Int(0)), loop.begin);
    // Unguarded loads must not be hoisted out of a loop that does not run.
    return {If{b_.Less(loop.begin, clean_end), over(loop.begin, clean_end, choice->then), {}},
            If{b_.Less(clean_end, loop.end), over(clean_end, loop.end, choice->otherwise), {}}};
  }

  const Routine& routine_;
  Builder& b_;
  bool gpu_;
};

}  // namespace

Block SplitEdges(Routine& routine, const Target& target) {
  return EdgeSplitter(routine, target.gpu).Split(routine.body);
}

}  // namespace ugtune
