#include "ir/expr/compositions.h"

#include <algorithm>
#include <bit>
#include <cstdint>
#include <limits>
#include <optional>

namespace ugtune {
namespace {

struct FlooredDivision {
  Expr quotient = nullptr;
  Expr remainder = nullptr;
};

// How many divisors lift the dividend to 0 or more, if that sum cannot wrap.
std::optional<int64_t> DivisorsToAdd(Expr dividend, Expr divisor) {
  const Interval a = dividend->range;
  const Interval b = divisor->range;
  if (a.min >= 0 && b.min >= 0) return 0;
  if (b.min <= 0) return std::nullopt;
  const __int128 count = (b.min - __int128{a.min} - 1) / b.min;
  const bool fits = count * b.max + std::max<int64_t>(a.max, 0) <= LimitsOf(dividend->type).max;
  return fits ? std::optional(static_cast<int64_t>(count)) : std::nullopt;
}

// True where truncation rounded the quotient up.
Expr HasOtherSign(Builder& b, Expr remainder, Expr divisor) {
  const Expr zero = b.Number(0, divisor->type);
  return b.Select(b.Less(divisor, zero), b.Less(zero, remainder), b.Less(remainder, zero));
}

FlooredDivision DivideIntegers(Builder& b, Expr x, Expr y) {
  // In this form, the algebra of indices knows both.
  if (const std::optional<int64_t> count = DivisorsToAdd(x, y)) {
    const Expr lifted = *count == 0 ? x : b.Add(x, b.Mul(y, *count));
    return {b.Add(b.Apply(Op::kDiv, {lifted, y}), -*count), b.Apply(Op::kMod, {lifted, y})};
  }
  if (const auto bits = static_cast<uint64_t>(y->integer);
      y->IsConst() && y->integer > 0 && std::has_single_bit(bits)) {
    return {b.Apply(Op::kShr, {x, b.Int(std::countr_zero(bits), x->type)}), b.And(x, b.Add(y, -1))};
  }
  const Expr quotient = b.Apply(Op::kDiv, {x, y});
  const Expr rest = b.Apply(Op::kMod, {x, y});
  const Expr too_high = HasOtherSign(b, rest, y);
  Expr remainder = b.Select(too_high, b.Add(rest, y), rest);
  // This changes no value, but keeps the range that proved a read safe.
  if (x->type == DType::kI64 && y->range.min > 0)
    remainder = b.Min(b.Max(remainder, b.Int(0)), b.Int(y->range.max - 1));
  return {b.Select(too_high, b.Add(quotient, -1), quotient), remainder};
}

// floor(x / y) would be wrong where the quotient rounds up to a whole number, as 1 / 0.1 does.
FlooredDivision DivideFloats(Builder& b, Expr x, Expr y) {
  const Expr rest = b.Apply(Op::kMod, {x, y});
  const Expr too_high = HasOtherSign(b, rest, y);
  const Expr by_zero = b.Equals(y, 0);
  const Expr truncated = b.Apply(Op::kDiv, {b.Select(by_zero, x, b.Sub(x, rest)), y});
  const Expr nearly_whole = b.Select(too_high, b.Add(truncated, -1), truncated);
  const Expr below = b.Apply(Op::kFloor, {nearly_whole});
  const Expr is_nearer_above = b.Less(b.Real(0.5, x->type), b.Sub(nearly_whole, below));
  return {b.Select(is_nearer_above, b.Add(below, 1), below),
          b.Select(too_high, b.Add(rest, y), rest)};
}

Expr PassingNan(Builder& b, Op choice, Expr x, Expr y) {
  const Expr chosen = b.Apply(choice, {x, y});
  if (!IsFloat(x->type)) return chosen;
  return b.Select(b.Or(b.Apply(Op::kIsNan, {x}), b.Apply(Op::kIsNan, {y})),
                  b.Real(std::numeric_limits<double>::quiet_NaN(), x->type), chosen);
}

}  // namespace

Expr Composed(Builder& builder, Op op, Expr a, Expr b) {
  const auto divide = IsFloat(a->type) ? DivideFloats : DivideIntegers;
  switch (op) {
    case Op::kMaximum: return PassingNan(builder, Op::kMax, a, b);
    case Op::kMinimum: return PassingNan(builder, Op::kMin, a, b);
    case Op::kFloorDiv: return divide(builder, a, b).quotient;
    case Op::kFloorMod: return divide(builder, a, b).remainder;
    case Op::kIsNan: return builder.Apply(Op::kNe, {a, a});
    case Op::kSigmoid: {
      const Expr divisor = builder.Add(builder.Apply(Op::kExp, {builder.Neg(a)}), 1);
      return builder.Apply(Op::kDiv, {builder.Number(1, a->type), divisor});
    }
    default: return nullptr;
  }
}

}  // namespace ugtune
