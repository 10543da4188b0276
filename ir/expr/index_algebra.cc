// The Builder's rules for i64 values: sums, and the divisions and comparisons that ranges resolve.
#include <algorithm>
#include <numeric>

#include "base/util.h"
#include "ir/expr/builder.h"

namespace ugtune {
namespace {

int64_t MulAdd(int64_t a, int64_t b, int64_t c) {
  return static_cast<int64_t>(static_cast<uint64_t>(a) * static_cast<uint64_t>(b) +
                              static_cast<uint64_t>(c));
}

// True if no sum of its terms, or of these and another such value's, can wrap.
bool IsModest(Expr value) {
  constexpr Interval kModest = {-(int64_t{1} << 56), int64_t{1} << 56};
  return value->range.Within(kModest) &&
         std::ranges::all_of(Linear::Of(value).terms, [&](const auto& term) {
           const Interval range = term.first->range;
           const __int128 largest = std::max(-__int128{range.min}, __int128{range.max});
           return largest * term.second <= kModest.max && largest * term.second >= kModest.min;
         });
}

Linear DividedExactly(Linear sum, int64_t divisor) {
  for (auto& term : sum.terms) term.second /= divisor;
  sum.constant /= divisor;
  return sum;
}

}  // namespace

Linear Linear::Of(Expr value) {
  if (value->IsConst()) return {.constant = value->integer};
  if (value->op != Op::kAffine) return {.terms = {{value, 1}}};
  Linear sum = {.constant = value->integer};
  for (size_t i = 0; i < value->args.size(); ++i)
    sum.terms.emplace_back(value->args[i], value->ints[i]);
  return sum;
}

Linear& Linear::Add(const Linear& other, int64_t scale) {
  constant = MulAdd(other.constant, scale, constant);
  for (const auto& [term, coefficient] : other.terms) {
    auto same = std::ranges::find(terms, term, &std::pair<Expr, int64_t>::first);
    if (same == terms.end()) same = terms.insert(same, {term, 0});
    same->second = MulAdd(coefficient, scale, same->second);
  }
  std::erase_if(terms, [](const auto& term) { return term.second == 0; });
  return *this;
}

Linear Linear::Where(const std::function<bool(Expr, int64_t)>& keep) const {
  return {Filter(terms, [&](const auto& term) { return keep(term.first, term.second); })};
}

std::optional<int64_t> Linear::Stride(int var) const {
  int64_t stride = 0;
  for (const auto& [term, coefficient] : terms) {
    if (!term->Uses(var)) continue;
    if (term->op != Op::kVar) return std::nullopt;
    stride = coefficient;
  }
  return stride;
}

// x / n * n + x % n is x. This undoes a merge of axes wherever an access is contiguous over them.
bool Builder::JoinQuotientAndRemainder(Linear& sum) {
  for (const auto& [remainder, coefficient] : sum.terms) {
    if (remainder->op != Op::kMod || !remainder->args[1]->IsConst()) continue;
    const Expr whole = remainder->args[0];
    const int64_t divisor = remainder->args[1]->integer;
    if (divisor <= 0 || whole->range.min < 0) continue;
    const Linear quotient = Linear::Of(Div(whole, divisor));
    const int64_t scale = MulAdd(coefficient, divisor, 0);
    const auto present = [&](const auto& term) {
      return Contains(sum.terms, std::pair(term.first, MulAdd(term.second, scale, 0)));
    };
    if (quotient.terms.empty() || !std::ranges::all_of(quotient.terms, present)) continue;
    const Linear change = Linear::Of(whole).Add(quotient, -divisor).Add(Linear::Of(remainder), -1);
    sum.Add(change, coefficient);
    return true;
  }
  return false;
}

Expr Builder::Sum(Linear sum) {
  while (JoinQuotientAndRemainder(sum)) {
  }
  if (sum.terms.empty()) return Int(sum.constant);
  if (sum.terms.size() == 1 && sum.terms[0].second == 1 && sum.constant == 0)
    return sum.terms[0].first;
  // Outer variables first, so that a compiler can hoist the leading part of the sum.
  std::ranges::sort(sum.terms, {}, [](const auto& term) {
    return std::pair(term.first->vars.empty() ? -1 : term.first->vars.back(), term.first->serial);
  });
  Node node = {.op = Op::kAffine, .integer = sum.constant};
  for (const auto& [term, coefficient] : sum.terms) {
    node.args.push_back(term);
    node.ints.push_back(coefficient);
  }
  return Intern(std::move(node));
}

Expr Builder::SimplifyIndex(Op op, const std::vector<Expr>& args) {
  const Expr a = args[0];
  const Expr b = args.back();
  if (a->type != DType::kI64) return nullptr;
  switch (op) {
    case Op::kAdd: return Sum(Linear::Of(a).Add(Linear::Of(b)));
    case Op::kSub: return Sum(Linear::Of(a).Add(Linear::Of(b), -1));
    case Op::kNeg: return Sum(Linear().Add(Linear::Of(a), -1));
    case Op::kMul:
      if (b->IsConst()) return Sum(Linear().Add(Linear::Of(a), b->integer));
      return IsFormula(a) || IsFormula(b) ? Distribute(a, b) : nullptr;
    case Op::kDiv:
    case Op::kMod:
      if (!b->IsConst() || b->integer <= 0 || a->range.min < 0) return nullptr;
      return IsModest(a) && IsModest(b) ? DivideIndex(op, a, b->integer) : nullptr;
    case Op::kLt:
    case Op::kLe: return IsModest(a) && IsModest(b) ? CompareIndex(a, b, op == Op::kLe) : nullptr;
    default: return nullptr;
  }
}

// A run-time stride multiplies each term, as a constant one does, so offsets stay sums.
Expr Builder::Distribute(Expr a, Expr b) {
  if (a->op != Op::kAffine) std::swap(a, b);
  if (a->op != Op::kAffine) {
    // (i * S) * T is i * (S * T).
    if (IsFormula(a)) std::swap(a, b);
    const auto scale = std::ranges::find_if(a->args, IsFormula);
    if (a->op != Op::kMul || IsFormula(a) || scale == a->args.end()) return nullptr;
    const Expr both = Mul(*scale, b);
    return Mul(a->args[scale == a->args.begin() ? 1 : 0], both);
  }
  Linear product = Linear().Add(Linear::Of(b), a->integer);
  for (size_t i = 0; i < a->args.size(); ++i)
    product.Add(Linear::Of(Mul(a->args[i], b)), a->ints[i]);
  return Sum(std::move(product));
}

// `value` is not negative and `divisor` is positive.
Expr Builder::DivideIndex(Op op, Expr value, int64_t divisor) {
  const bool quotient = op == Op::kDiv;
  if (divisor == 1) return quotient ? value : Int(0);
  if (const int64_t only = value->range.min / divisor; only == value->range.max / divisor)
    return quotient ? Int(only) : Add(value, -only * divisor);
  const Linear sum = Linear::Of(value);
  // Splits the value into unit * high + low.
  const auto split = [&](int64_t unit) {
    Linear high = sum.Where([&](Expr, int64_t coefficient) { return coefficient % unit == 0; });
    high.constant = FloorDiv(sum.constant, unit) * unit;
    return std::pair(Sum(DividedExactly(high, unit)), Sum(Linear(sum).Add(high, -1)));
  };

  // (n * high + low) / n is high + low / n.
  if (const auto [high, low] = split(divisor); !high->IsConst(0) && low->range.min >= 0)
    return quotient ? Add(high, Div(low, divisor)) : Mod(low, divisor);
  // (u * high + low) / (u * n) is high / n, if low < u. This keeps vectors whole in merged axes.
  for (const auto& term : sum.terms) {
    const int64_t unit = std::gcd(term.second, divisor);
    if (unit == 1 || unit == divisor) continue;
    const auto [high, low] = split(unit);
    if (!low->range.Within({0, unit - 1}) || high->range.min < 0) continue;
    return quotient ? Div(high, divisor / unit) : Add(Mul(Mod(high, divisor / unit), unit), low);
  }
  if (value->args.size() == 2 && value->args[1]->IsConst() && value->args[0]->range.min >= 0) {
    const int64_t inner = value->args[1]->integer;
    if (quotient && value->op == Op::kDiv && inner > 0 && inner <= INT64_MAX / divisor)
      return Div(value->args[0], inner * divisor);
    if (!quotient && value->op == Op::kMod && inner > 0 && inner % divisor == 0)
      return Mod(value->args[0], divisor);
  }
  return nullptr;
}

// Gives `terms < constant` in lowest terms, so that the lanes of an aligned vector share one test.
Expr Builder::CompareIndex(Expr a, Expr b, bool or_equal) {
  Linear difference = Linear::Of(a).Add(Linear::Of(b), -1);
  const int64_t bound = (or_equal ? 1 : 0) - std::exchange(difference.constant, 0);
  const Interval range = Sum(difference)->range;
  if (range.max < bound || range.min >= bound) return Bool(range.max < bound);

  // Low-order terms that cannot tip the test drop out.
  int64_t best_unit = 1;
  for (const auto& term : difference.terms) {
    const int64_t unit = std::abs(term.second);
    if (unit <= best_unit) continue;
    const Interval low =
        Sum(difference.Where([&](Expr, int64_t c) { return c % unit != 0; }))->range;
    if (CeilDiv(bound - low.min, unit) == CeilDiv(bound - low.max, unit)) best_unit = unit;
  }
  const Linear high = difference.Where([&](Expr, int64_t c) { return c % best_unit == 0; });
  const int64_t low = Sum(difference.Add(high, -1))->range.min;
  return Intern(
      {.op = Op::kLt,
       .type = DType::kBool,
       .args = {Sum(DividedExactly(high, best_unit)), Int(CeilDiv(bound - low, best_unit))}});
}

}  // namespace ugtune
