#include "ir/gradient/adjoint.h"

#include <algorithm>
#include <utility>

#include "base/util.h"

namespace ugtune::gradient {
namespace {

bool HasGuard(const Adjoint& adjoint, Expr test) {
  return std::ranges::count(adjoint.guards, test, &Guard::test) > 0;
}

// True where any of the parts has all its guards.
Expr AnyGuarded(const Draft& draft, const std::vector<Adjoint>& parts) {
  std::vector<Expr> ways;
  for (const Adjoint& part : parts) {
    const Expr way = draft.All(Map(part.guards, &Guard::test));
    if (way->IsConst(1) || Contains(ways, draft.Not(way))) return draft.Bool(true);
    AddUnique(ways, way);
  }
  Expr any = ways[0];
  for (size_t i = 1; i < ways.size(); ++i) any = draft.Apply(Op::kOr, {any, ways[i]});
  return any;
}

}  // namespace

void Adjoint::Add(const Guard& guard) {
  if (guard.test->op == Op::kAnd) {
    for (const Expr part : guard.test->args) Add({part, guard.cause, guard.pending});
    return;
  }
  if (guard.test->IsConst(1)) return;
  const auto same = std::ranges::find(guards, guard.test, &Guard::test);
  if (same == guards.end()) return guards.push_back(guard);
  *same = {guard.test, std::min(same->cause, guard.cause), same->pending || guard.pending};
}

Expr Adjoint::PendingTest(const Draft& draft) const {
  return draft.All(Map(Filter(guards, &Guard::pending), &Guard::test));
}

Adjoint Summed(Draft& draft, const std::string& name, Adjoint adjoint) {
  if (adjoint.summed.empty()) return adjoint;
  const Axes over = std::exchange(adjoint.summed, {});
  const auto moves = [&](const Guard& guard) { return Intersects(guard.test->vars, over); };
  Adjoint inner = {adjoint.value, Filter(adjoint.guards, moves)};
  std::erase_if(adjoint.guards, moves);
  adjoint.value = draft.Sum(name, inner.Guarded(draft), over);
  std::erase_if(inner.guards, [](const Guard& g) { return g.cause == Guard::Cause::kChoice; });
  const Expr reached = draft.Any(name + "_used", draft.All(Map(inner.guards, &Guard::test)), over);
  adjoint.Add({.test = reached, .pending = false});
  return adjoint;
}

Adjoint Total(Draft& draft, const std::string& name, std::vector<Adjoint> parts) {
  for (Adjoint& part : parts) part = Summed(draft, name, std::move(part));
  if (parts.size() == 1) return parts[0];
  Adjoint total = {draft.Zero(parts[0].value->type)};
  for (const Adjoint& part : parts) {
    for (const Guard& guard : part.guards) {
      if (std::ranges::all_of(parts, [&](const Adjoint& p) { return HasGuard(p, guard.test); }))
        total.Add(guard);
    }
  }
  Guard::Cause cause = Guard::Cause::kChoice;
  for (Adjoint& part : parts) {
    std::erase_if(part.guards, [&](const Guard& guard) { return HasGuard(total, guard.test); });
    total.value = draft.Add(total.value, part.Guarded(draft));
    for (const Guard& guard : part.guards) cause = std::min(cause, guard.cause);
  }
  total.Add({AnyGuarded(draft, parts), cause, false});
  return total;
}

}  // namespace ugtune::gradient
