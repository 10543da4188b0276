#include <algorithm>

#include "base/util.h"
#include "ir/canonical/canonical_steps.h"

namespace ugtune {
namespace {

// True if `outer` and `inner` appear only as c * (outer * extent of inner + inner), or as the own
// axes of a temporary that is read along both.
bool AreContiguous(const Program& program, const std::vector<Expr>& nodes, int outer, int inner) {
  const auto is_either = [&](Expr node) {
    return IsScaledVar(node) && (node->Uses(outer) || node->Uses(inner));
  };
  for (const Stage& stage : program.stages) {
    if (Contains(stage.axes, outer) != Contains(stage.axes, inner) ||
        Contains(stage.reduced, outer) != Contains(stage.reduced, inner) ||
        stage.scanned == outer || stage.scanned == inner ||
        std::ranges::any_of(stage.Roots(), is_either)) {
      return false;
    }
  }
  return std::ranges::all_of(nodes, [&](Expr node) {
    const auto direct = std::ranges::count_if(node->args, is_either);
    if (node->op == Op::kRead && Contains(program.stages[node->temporary()].axes, outer))
      return direct == 2 && program.ReadsAlong(node, outer) && program.ReadsAlong(node, inner);
    if (direct == 0 || is_either(node)) return true;
    if (node->op != Op::kAffine) return false;
    const Linear sum = Linear::Of(node).Where([&](Expr term, int64_t) { return is_either(term); });
    const auto stride = [&](int axis) {
      return StrideOf(sum, axis).value_or(Formula()).ToExpr(*program.builder, program.sizes);
    };
    return program.builder->Mul(stride(inner), program.LengthOf(inner)) == stride(outer);
  });
}

// `inner` becomes the merged axis, and `outer` goes out of use.
void Merge(Program& program, int outer, int inner) {
  Builder& b = *program.builder;
  Axis& merged = program.axes[inner];
  const Expr length = b.Mul(program.LengthOf(outer), program.LengthOf(inner));
  merged = {program.axes[outer].name + "_" + merged.name,
            program.axes[outer].extent * merged.extent};
  if (!length->IsConst()) merged.length = Formula::Of(length);
  Rewriter rewriter(b, [&](Expr node, Rewriter& self) -> Expr {
    if (!node->Uses(outer) && !node->Uses(inner)) return node;
    if (node->op == Op::kVar && node->var() == outer) return b.Int(0);
    if (node->op == Op::kVar && node->var() == inner) return b.Var(inner, merged.extent);
    const int position =
        node->op == Op::kRead ? IndexOf(program.stages[node->temporary()].axes, outer) : -1;
    if (position < 0) return nullptr;
    std::vector<Expr> args = self(node->args);
    args.erase(args.begin() + position);
    return b.Rebuild(node, args);
  });
  program.Rewrite(rewriter);
  for (Stage& stage : program.stages) {
    std::erase(stage.axes, outer);
    std::erase(stage.reduced, outer);
  }
}

bool MergeOnePair(Program& program) {
  std::vector<int> axes;
  for (const Stage& stage : program.stages) {
    for (const int axis : stage.axes) AddUnique(axes, axis);
    for (const int axis : stage.reduced) AddUnique(axes, axis);
  }
  if (axes.size() < 2) return false;
  const std::vector<Expr> nodes = Filter(Reachable(program.Roots()), [](Expr node) {
    return node->op == Op::kRead || std::ranges::any_of(node->args, IsScaledVar);
  });
  for (const int outer : axes) {
    for (const int inner : axes) {
      if (outer == inner || !AreContiguous(program, nodes, outer, inner)) continue;
      Merge(program, outer, inner);
      return true;
    }
  }
  return false;
}

}  // namespace

bool MergeAxes(Program& program) {
  bool merged = false;
  while (MergeOnePair(program)) merged = true;
  return merged;
}

}  // namespace ugtune
