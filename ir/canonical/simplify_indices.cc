
#include "ir/canonical/canonical_steps.h"
#include "ir/expr/assumptions.h"

namespace ugtune {
namespace {

// A branch up to this size is simplified under its test. It is copied if others share it.
constexpr int kLargestBranch = 128;

bool IsSmallBranch(Expr branch) {
  int entered = 0;
  Reachable({branch}, [&](Expr) { return ++entered <= kLargestBranch; });
  return entered <= kLargestBranch;
}

// `access`, which matters only where `test` holds. If that helps, it becomes part of the mask.
Expr AccessUnder(Builder& b, Expr access, Expr test, Assumptions assumed) {
  std::vector<Expr> args = access->args;
  args.back() = assumed.Add(access->mask());
  for (size_t i = 0; i + 1 < args.size(); ++i) args[i] = assumed.Simplify(args[i]);
  if (args == access->args) return access;
  args.back() = b.And(test, args.back());
  return args.back()->IsConst(0) ? b.Number(0, access->type) : b.Rebuild(access, args);
}

Expr SimplifyOne(Builder& b, Expr node) {
  Assumptions assumed(b);
  if (node->IsAccess() && !node->mask()->IsConst())
    return AccessUnder(b, node, b.Bool(true), assumed);
  if (node->op == Op::kSelect && !node->args[0]->reads_memory) {
    const Expr test = assumed.Add(node->args[0]);
    const auto under_test = [&](Expr access) { return AccessUnder(b, access, test, assumed); };
    const Expr branch = node->args[1];
    const bool worthwhile = !branch->vars.empty() && IsSmallBranch(branch);
    return b.Select(test, worthwhile ? assumed.Simplify(branch, under_test) : branch,
                    node->args[2]);
  }
  const Expr simpler = IsDivision(node) ? assumed.SimplifyNode(node) : nullptr;
  return simpler != nullptr ? simpler : node;
}

}  // namespace

bool SimplifyIndices(Program& program) {
  Builder& b = *program.builder;
  const std::vector<Expr> before = program.Roots();
  Rewriter rewriter(b, [&](Expr node, Rewriter& self) {
    return SimplifyOne(b, b.Rebuild(node, self(node->args)));
  });
  program.Rewrite(rewriter);
  return program.Roots() != before;
}

}  // namespace ugtune
