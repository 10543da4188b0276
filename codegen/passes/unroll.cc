#include <numeric>
#include <set>
#include <tuple>

#include "codegen/passes/passes.h"

namespace ugtune {
namespace {

constexpr int64_t kCacheLineBytes = 64;

// Folds over a register tile become balanced trees, or chains of multiply-adds. Those over CPU
// lanes wait for Vectorize.
Rewriter FoldExpander(const Routine& routine) {
  Builder& b = *routine.builder;
  return {b, [&b, &routine](Expr node, Rewriter& self) -> Expr {
            if (node->op != Op::kReduce || Contains(routine.vector_vars, node->args[1]))
              return nullptr;
            const Expr term = self(node->args[0]);
            std::vector<Expr> terms;
            for (int64_t i = 0; i < node->args[1]->integer; ++i)
              terms.push_back(Substitution(b, {{node->args[1]->var(), b.Int(i)}})(term));
            if (node->reduction() == Op::kAdd && term->op == Op::kMul && IsFloat(term->type)) {
              return std::accumulate(
                  terms.begin() + 1, terms.end(), terms[0], [&](Expr sum, Expr next) {
                    return next->op == Op::kMul
                               ? b.Apply(Op::kFma, {next->args[0], next->args[1], sum})
                               : b.Add(next, sum);
                  });
            }
            for (size_t i = 0; i + 1 < terms.size(); i += 2)
              terms.push_back(b.Apply(node->reduction(), {terms[i], terms[i + 1]}));
            return terms.back();
          }};
}

Assign Expanded(const Routine& routine, const Assign& assign) {
  Builder& b = *routine.builder;
  Assign result = {.lane = assign.lane, .splits_edges = assign.splits_edges};
  std::set<std::tuple<int, Expr, int64_t>> prefetched;
  for (const Digits& digits : EachValueOf(b, assign.unrolled)) {
    Rewriter at = Substitution(b, digits);
    for (const Write& write : assign.writes) {
      Write one = write.Rewritten(at);
      if (one.mask->IsConst(0)) continue;
      if (one.kind == Write::Kind::kPrefetch) {
        const auto [base, offset] = SplitOffset(b, one.index);
        const int64_t line =
            FloorDiv(offset * SizeOf(routine.buffers[one.buffer].type), kCacheLineBytes);
        if (!prefetched.emplace(one.buffer, base, line).second) continue;
      }
      if (routine.InRegisters(one.buffer)) {
        one.value = b.Select(one.mask, one.value, b.Load(one.buffer, one.value->type, one.index));
        one.mask = b.Bool(true);
      }
      result.writes.push_back(one);
    }
  }
  return result;
}

}  // namespace

Block Unroll(Routine& routine, const Target& /*target*/) {
  Builder& b = *routine.builder;
  Rewriter folds = FoldExpander(routine);
  return RewriteBottomUp(RewriteValues(routine.body, folds), [&](Stmt stmt) -> Block {
    if (const Assign* assign = stmt.As<Assign>()) return {Expanded(routine, *assign)};
    const For* loop = stmt.As<For>();
    if (loop == nullptr || !loop->repeats) return {std::move(stmt)};
    Block steps;
    for (int64_t i = 0; i < loop->var->extent(); ++i) {
      Rewriter at = Substitution(b, {{loop->var->var(), b.Int(i)}});
      Append(steps, RewriteValues(loop->body, at));
    }
    return steps;
  });
}

}  // namespace ugtune
