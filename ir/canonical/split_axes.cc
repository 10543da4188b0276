#include <algorithm>
#include <numeric>

#include "base/util.h"
#include "ir/canonical/canonical_steps.h"
#include "ir/expr/assumptions.h"

namespace ugtune {
namespace {

// Each split adds an axis, and the schedule generators weigh every pair of those.
constexpr int kMostSplits = 12;

// `axis` as its quotient by `factor`, under its own id, and its remainder, under `inner`.
Expr SplitValue(const Program& program, int axis, int inner, int64_t factor) {
  Builder& b = *program.builder;
  return b.Add(b.Mul(b.Var(axis, program.axes[axis].extent / factor), factor),
               b.Var(inner, factor));
}

void Split(Program& program, int axis, int64_t factor) {
  Builder& b = *program.builder;
  const int inner = Count(program.axes);
  const Expr value = SplitValue(program, axis, inner, factor);
  Rewriter rewriter(b, [&](Expr node, Rewriter& self) -> Expr {
    if (!node->Uses(axis)) return node;
    if (node->op == Op::kVar) return value;
    const int position =
        node->op == Op::kRead ? IndexOf(program.stages[node->temporary()].axes, axis) : -1;
    if (position < 0) return nullptr;
    std::vector<Expr> args = self(node->args);
    args[position] = b.Div(value, factor);
    args.insert(args.end() - 1, b.Mod(value, factor));
    return b.Rebuild(node, args);
  });
  program.Rewrite(rewriter);
  const Axis whole = program.axes[axis];
  program.axes[axis] = {whole.name + "_hi", whole.extent / factor};
  program.axes.push_back({whole.name + "_lo", factor});
  for (Stage& stage : program.stages) {
    if (Contains(stage.axes, axis)) stage.axes.push_back(inner);
    if (Contains(stage.reduced, axis)) stage.reduced.push_back(inner);
  }
}

bool IsScanned(const Program& program, int axis) {
  return std::ranges::count(program.stages, axis, &Stage::scanned) > 0;
}

bool SplitOneAxis(Program& program) {
  const std::vector<Expr> nodes = Reachable(program.Roots());
  // Any other read would need a division of its own.
  const auto is_read_along = [&](int axis) {
    return std::ranges::all_of(nodes, [&](Expr node) {
      return node->op != Op::kRead || !Contains(program.stages[node->temporary()].axes, axis) ||
             program.ReadsAlong(node, axis);
    });
  };
  for (const Expr node : nodes) {
    if (!IsDivision(node) || node->reads_memory) continue;
    const int64_t divisor = node->args[1]->integer;
    for (const auto& [term, coefficient] : Linear::Of(node->args[0]).terms) {
      const int64_t factor = divisor / std::gcd(coefficient % divisor, divisor);
      if (term->op != Op::kVar || factor == 1 || factor >= term->integer ||
          term->integer % factor != 0)
        continue;
      if (program.axes[term->var()].length || IsScanned(program, term->var())) continue;
      const Expr value = SplitValue(program, term->var(), Count(program.axes), factor);
      const Expr split = Substitution(*program.builder, {{term->var(), value}})(node);
      if (CountDivisions(split) >= CountDivisions(node) || !is_read_along(term->var())) continue;
      Split(program, term->var(), factor);
      return true;
    }
  }
  return false;
}

}  // namespace

bool SplitAxes(Program& program) {
  int splits = 0;
  while (splits < kMostSplits && SplitOneAxis(program)) ++splits;
  return splits > 0;
}

}  // namespace ugtune
