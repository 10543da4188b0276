#include "ir/ug/folds.h"

#include <algorithm>

namespace ugtune::ug {
namespace {

std::optional<Fold> MatchFold(Builder& b, Expr value, Expr start,
                              const absl::flat_hash_set<Expr>& users) {
  if (value == start) return Fold{};
  const std::vector<Expr>& args = value->args;
  const auto uses = [&](Expr arg) { return users.contains(arg); };
  if (value->op == Op::kSelect && !uses(args[0]) && uses(args[1]) && uses(args[2])) {
    // The branch that runs goes on from the one that is skipped.
    const std::optional<Fold> before = MatchFold(b, args[2], start, users);
    const std::optional<Fold> step = MatchFold(b, args[1], args[2], UsersOf(args[2], {args[1]}));
    if (!before || !step || step->term == nullptr ||
        (before->term != nullptr && before->op != step->op))
      return std::nullopt;
    const Expr term = b.Select(args[0], step->term, b.Identity(step->op, value->type));
    return Fold{step->op, before->term == nullptr ? term : b.Apply(step->op, {before->term, term})};
  }
  const Op op = value->op == Op::kSub ? Op::kAdd : value->op;
  if ((op != Op::kAdd && op != Op::kMul && op != Op::kMin && op != Op::kMax) ||
      uses(args[0]) == uses(args[1]) || (value->op == Op::kSub && uses(args[1])))
    return std::nullopt;
  const Expr other = args[uses(args[0]) ? 1 : 0];
  const std::optional<Fold> inner = MatchFold(b, args[uses(args[0]) ? 0 : 1], start, users);
  if (!inner || (inner->term != nullptr && inner->op != op)) return std::nullopt;
  if (inner->term != nullptr) return Fold{op, b.Apply(value->op, {inner->term, other})};
  return Fold{op, value->op == Op::kSub ? b.Neg(other) : other};
}

}  // namespace

absl::flat_hash_set<Expr> UsersOf(Expr start, const std::vector<Expr>& roots) {
  absl::flat_hash_set<Expr> users;
  for (const Expr node :
       Reachable(roots, [&](Expr node) { return node->serial > start->serial; })) {
    if (node == start || std::ranges::any_of(node->args, [&](Expr a) { return users.contains(a); }))
      users.insert(node);
  }
  return users;
}

std::optional<Fold> AsFold(Builder& b, Expr value, Expr start) {
  const std::optional<Fold> fold = MatchFold(b, value, start, UsersOf(start, {value}));
  return fold && fold->term != nullptr && !UsersOf(start, {fold->term}).empty() ? std::nullopt
                                                                                : fold;
}

std::optional<Fold> FoldInMemory(Trace& trace, int load, int store) {
  const Access& read = trace.accesses[load];
  const Access& write = trace.accesses[store];
  if (read.value != nullptr || write.value == nullptr || read.loops != write.loops ||
      trace.OffsetOf(read) != trace.OffsetOf(write))
    return std::nullopt;
  const Expr old = trace.ReadOf(load);
  if (!UsersOf(old, {write.value}).contains(old)) return std::nullopt;
  const std::optional<Fold> fold = AsFold(trace.builder, write.value, old);
  return fold && fold->term != nullptr ? fold : std::nullopt;
}

}  // namespace ugtune::ug
