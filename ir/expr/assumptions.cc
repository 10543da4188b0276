#include "ir/expr/assumptions.h"

#include <algorithm>

#include "base/util.h"

namespace ugtune {
namespace {

// The variables that stand for bounded sums are numbered from here, past any axis.
constexpr int kFirstStandIn = 1 << 28;
// These keep the work for one test or index within a constant.
constexpr int kMostFacts = 32;
constexpr int kDeepestIndex = 24;

bool IsSmall(Expr index) { return index->range.Within({-(int64_t{1} << 48), int64_t{1} << 48}); }

int64_t CoefficientOf(const Linear& sum, Expr term) {
  const auto found = std::ranges::find(sum.terms, term, &std::pair<Expr, int64_t>::first);
  return found == sum.terms.end() ? 0 : found->second;
}

// How many times `sum` holds all of `part`; 0 if it does not.
int64_t TimesIn(const Linear& sum, const Linear& part) {
  const int64_t times = CoefficientOf(sum, part.terms[0].first) / part.terms[0].second;
  const auto matches = [&](const auto& term) {
    return CoefficientOf(sum, term.first) == __int128{times} * term.second;
  };
  return std::ranges::all_of(part.terms, matches) ? times : 0;
}

// The dividend as whole * divisor + small, where the coefficients of `small` are remainders, or
// lie `nearest` to zero. Null if nothing comes out, or if something could wrap.
std::pair<Expr, Expr> TakeOutMultiples(Builder& b, Expr division, bool nearest) {
  const int64_t divisor = division->args[1]->integer;
  if (!IsSmall(division->args[0]) || !IsSmall(division->args[1])) return {};
  Linear rest = Linear::Of(division->args[0]);
  Linear whole;
  for (const auto& [term, coefficient] : rest.terms) {
    const int64_t times =
        coefficient / divisor + (nearest && coefficient % divisor > divisor / 2 ? 1 : 0);
    if (times != 0) whole.terms.emplace_back(term, times);
  }
  if (whole.terms.empty()) return {};
  const std::pair parts = {b.Sum(whole), b.Sum(rest.Add(whole, -divisor))};
  return IsSmall(parts.first) && IsSmall(parts.second) ? parts : std::pair<Expr, Expr>();
}

bool RangesMayDecide(Expr node) {
  return !node->args.empty() && node->args[0]->type == DType::kI64 &&
         node->depth <= kDeepestIndex &&
         (IsDivision(node) || IsComparison(node->op) || node->op == Op::kMin ||
          node->op == Op::kMax);
}

}  // namespace

bool IsDivision(Expr node) {
  return (node->op == Op::kDiv || node->op == Op::kMod) && node->type == DType::kI64 &&
         node->args[1]->IsConst() && node->args[1]->integer > 0;
}

int CountDivisions(Expr value) {
  return static_cast<int>(std::ranges::count_if(Reachable({value}), IsDivision));
}

bool IsFromData(Expr value) {
  return value->reads_memory || !NodesOf(Op::kScalar, {value}).empty();
}

Expr Assumptions::Add(Expr test) {
  std::vector<Expr> parts = Conjuncts(test);
  std::ranges::stable_sort(parts, {},
                           [](Expr part) { return std::pair(part->vars.size(), part->depth); });
  Expr kept = b_.Bool(true);
  bool changed = false;
  for (const Expr part : parts) {
    const Expr simpler = part->depth <= kDeepestIndex ? Unwrapped(Simplify(part)) : part;
    if (!std::ranges::all_of(Conjuncts(simpler), [&](Expr fact) { return Record(fact); }))
      return b_.Bool(false);
    changed |= simpler != part;
    kept = b_.And(kept, simpler);
  }
  return changed ? kept : test;
}

bool Assumptions::Record(Expr test) {
  const bool negated = test->op == Op::kNot;
  if (negated) test = test->args[0];
  if (test->IsConst()) return test->integer != 0;
  if (!IsComparison(test->op) || test->args[0]->type != DType::kI64 ||
      !std::ranges::all_of(test->args, IsSmall))
    return true;
  const Linear difference = Linear::Of(test->args[0]).Add(Linear::Of(test->args[1]), -1);
  constexpr int64_t kFar = int64_t{1} << 52;
  if (test->op == Op::kLt)
    return Bound(difference, negated ? Interval{0, kFar} : Interval{-kFar, -1});
  return test->op != (negated ? Op::kNe : Op::kEq) || Bound(difference, {0, 0});
}

bool Assumptions::Bound(Linear sum, Interval range) {
  const int64_t constant = std::exchange(sum.constant, 0);
  const Expr whole = b_.Sum(sum);
  if (whole->IsConst() || !IsSmall(whole)) return true;
  range = {std::max(range.min - constant, whole->range.min),
           std::min(range.max - constant, whole->range.max)};
  sum = Linear::Of(whole);
  if (sum.terms[0].second < 0) {
    sum = Linear().Add(sum, -1);
    range = {-range.max, -range.min};
  }
  const auto same = std::ranges::find_if(facts_, [&](const Fact& fact) {
    return fact.sum.terms.size() == sum.terms.size() && TimesIn(sum, fact.sum) == 1;
  });
  if (same != facts_.end()) {
    range = {std::max(range.min, same->range.min), std::min(range.max, same->range.max)};
    if (range.min <= range.max) same->range = range;
  } else if (Count(facts_) < kMostFacts && range.min <= range.max && sum.constant == 0) {
    facts_.push_back({sum, range});
    std::ranges::stable_sort(facts_, std::greater(),
                             [](const Fact& fact) { return fact.sum.terms.size(); });
  }
  return range.min <= range.max;
}

Expr Assumptions::Narrowed(Expr value) {
  if (facts_.empty()) return value;
  return Rewriter(b_, [&](Expr node, Rewriter& self) -> Expr {
    if (node->type != DType::kI64) return node->type == DType::kBool ? nullptr : node;
    Linear rest = Linear::Of(node);
    Linear found;
    bool any = false;
    for (int i = 0; i < Count(facts_); ++i) {
      const auto& [sum, range] = facts_[i];
      const int64_t times = TimesIn(rest, sum);
      if (times == 0 || times == INT64_MIN) continue;
      any = true;
      rest.Add(sum, -times);
      const Expr stand_in = b_.Var(kFirstStandIn + i, range.max - range.min + 1);
      found.Add(Linear::Of(b_.Add(stand_in, range.min)), times);
    }
    if (!any) return node->IsAccess() ? node : nullptr;
    for (const auto& [term, coefficient] : rest.terms)
      found.Add(Linear::Of(self(term)), coefficient);
    return b_.Add(b_.Sum(found), rest.constant);
  })(value);
}

Expr Assumptions::Restored(Expr narrowed) {
  std::map<int, Expr> sums;
  for (const int var : narrowed->vars) {
    if (var < kFirstStandIn) continue;
    const Fact& fact = facts_[var - kFirstStandIn];
    sums[var] = b_.Add(b_.Sum(fact.sum), -fact.range.min);
  }
  return Substitution(b_, sums)(narrowed);
}

// (i + 35 * r) / 34 is r + (i + r) / 34, and the range may decide that.
Expr Assumptions::WithSmallCoefficients(Expr division) {
  for (const bool nearest : {false, true}) {
    const auto [whole, small] = TakeOutMultiples(b_, division, nearest);
    if (small == nullptr || RangeOf(division->args[0]).min < 0 || RangeOf(small).min < 0) continue;
    const int64_t divisor = division->args[1]->integer;
    const Expr other = Narrowed(division->op == Op::kMod ? b_.Mod(small, divisor)
                                                         : b_.Add(whole, b_.Div(small, divisor)));
    if (const Expr restored = Restored(other); CountDivisions(restored) < CountDivisions(division))
      return restored;
  }
  return nullptr;
}

// (i + 34 * r) % 35 < 32 is 0 <= i - r < 32, if i - r cannot wrap around far enough to pass.
Expr Assumptions::Unwrapped(Expr test) {
  if (test->op != Op::kLt || !test->args[1]->IsConst()) return test;
  const Expr remainder = test->args[0];
  if (remainder->op != Op::kMod || !IsDivision(remainder) || RangeOf(remainder->args[0]).min < 0)
    return test;
  const Expr small = TakeOutMultiples(b_, remainder, true).second;
  const int64_t divisor = remainder->args[1]->integer;
  const int64_t bound = test->args[1]->integer;
  if (small == nullptr || bound < 0 || bound > divisor ||
      !RangeOf(small).Within({bound - divisor, divisor - 1}))
    return test;
  return b_.And(b_.AtMost(b_.Int(0), small), b_.Less(small, bound));
}

Expr Assumptions::SimplifyNode(Expr node) {
  if (!RangesMayDecide(node)) return nullptr;
  const Expr narrowed = Narrowed(node);
  if (!IsDivision(node)) {
    if (narrowed->IsConst()) return narrowed;
    const auto is_chosen = [&](Expr arg) {
      return arg->type == node->type && Narrowed(arg) == narrowed;
    };
    const auto chosen = std::ranges::find_if(node->args, is_chosen);
    return chosen == node->args.end() ? nullptr : *chosen;
  }
  const Expr restored = Restored(narrowed);
  if (restored != node && CountDivisions(restored) < CountDivisions(node)) return restored;
  const Expr simpler = WithSmallCoefficients(node);
  if (simpler != nullptr || restored == node || !IsDivision(restored)) return simpler;
  return CountDivisions(restored) == CountDivisions(node) ? WithSmallCoefficients(restored)
                                                          : nullptr;
}

Expr Assumptions::Simplify(Expr value, const std::function<Expr(Expr)>& access) {
  // A comparison of plain sums is the usual test, and with no facts the Builder has done all.
  const auto is_plain = [](Expr arg) { return arg->depth <= (arg->op == Op::kAffine ? 2 : 1); };
  if (facts_.empty() && !access && !IsDivision(value) && std::ranges::all_of(value->args, is_plain))
    return value;
  return Rewriter(b_, [&](Expr node, Rewriter& self) -> Expr {
    if (node->IsAccess()) return access ? access(node) : node;
    if (node->args.empty()) return node;
    const Expr rebuilt = b_.Rebuild(node, self(node->args));
    const Expr simpler = SimplifyNode(rebuilt);
    return simpler != nullptr ? simpler : rebuilt;
  })(value);
}

}  // namespace ugtune
