// Interval arithmetic: it proves reads in range, and decides guards and index widths.
#include <algorithm>
#include <bit>
#include <cmath>
#include <initializer_list>
#include <span>

#include "base/util.h"
#include "ir/expr/expr.h"

namespace ugtune {
namespace {

using Wide = __int128;

// The span of `values`, or everything if `type` would wrap or round one of them.
Interval Span(std::initializer_list<Wide> values, DType type) {
  Interval exact = LimitsOf(type);
  if (IsFloat(type))
    exact = SizeOf(type) == 2 ? Interval{-256, 256} : Interval{-(1 << 24), 1 << 24};
  const auto [low, high] = std::minmax(values);
  if (low < exact.min || high > exact.max) return LimitsOf(type);
  return {static_cast<int64_t>(low), static_cast<int64_t>(high)};
}

Interval Quotient(Op op, const Interval& a, const Interval& b, DType type) {
  Wide low = b.min <= 0 && b.max >= 0 ? 0 : INT64_MAX;
  Wide high = b.min <= 0 && b.max >= 0 ? 0 : INT64_MIN;
  for (const int64_t divisor : {b.min, b.max, int64_t{-1}, int64_t{1}}) {
    if (divisor == 0 || divisor < b.min || divisor > b.max) continue;
    for (const int64_t dividend : {a.min, a.max}) {
      const Wide quotient =
          divisor == -1 ? -Wide{dividend} : EvaluateInt(op, DType::kI64, dividend, divisor);
      low = std::min(low, quotient);
      high = std::max(high, quotient);
    }
  }
  return Span({low, high}, type);
}

Interval Remainder(const Interval& a, const Interval& b, DType type) {
  if (b.min == b.max && b.min > 0 && a.min >= 0 && a.min / b.min == a.max / b.min)
    return {a.min % b.min, a.max % b.min};
  const Wide largest = std::max<Wide>({-Wide{b.min} - 1, Wide{b.max} - 1, 0});
  return Span({std::clamp<Wide>(a.min, -largest, 0), std::clamp<Wide>(a.max, 0, largest)}, type);
}

Interval FlooredRemainder(const Interval& a, const Interval& b, DType type) {
  if (a.min >= 0 && b.min >= 0) return Remainder(a, b, type);
  return Span({std::min<Wide>(Wide{b.min} + 1, 0), std::max<Wide>(Wide{b.max} - 1, 0)}, type);
}

Interval Bitwise(Op op, const Interval& a, const Interval& b, DType type) {
  if (op == Op::kAnd && (a.min >= 0 || b.min >= 0))
    return {0, std::min(a.min >= 0 ? a.max : INT64_MAX, b.min >= 0 ? b.max : INT64_MAX)};
  if (a.min < 0 || b.min < 0) return LimitsOf(type);
  const Wide ones = (Wide{1} << std::bit_width(static_cast<uint64_t>(a.max | b.max))) - 1;
  return Span({0, std::min(ones, Wide{a.max} + b.max)}, type);
}

Interval Shift(Op op, const Interval& a, Interval count, DType type) {
  const Interval counts = {0, 8 * SizeOf(type) - 1};
  if (!count.Within(counts)) count = counts;
  const auto shift = [op](int64_t value, int64_t by) {
    return op == Op::kShl ? Wide{value} * (Wide{1} << by) : Wide{value >> by};
  };
  return Span({shift(a.min, count.min), shift(a.min, count.max), shift(a.max, count.min),
               shift(a.max, count.max)},
              type);
}

Interval Converted(const Node& node) {
  const Interval from = node.args[0]->range;
  const Interval limits = LimitsOf(node.type);
  if (node.type == DType::kBool) return limits;
  if (IsFloat(node.args[0]->type) && IsInteger(node.type)) {
    return {std::clamp(from.min, limits.min, limits.max),
            std::clamp(from.max, limits.min, limits.max)};
  }
  return Span({from.min, from.max}, node.type);
}

int64_t TermCount(const Node& fold) {
  return Product(Map(std::span(fold.args).subspan(1), &Node::extent));
}

// A scan folds fewer terms at first, and so does an axis whose length is known only at run time.
// Such a variable has its least length in `ints`.
Interval Reduced(const Node& node) {
  const Wide most = TermCount(node);
  Wide least = node.op == Op::kScan ? std::min<Wide>(most, 1) : most;
  for (const Expr var : std::span(node.args).subspan(1)) {
    if (!var->ints.empty() && node.op != Op::kScan) least = std::min<Wide>(least, var->ints[0]);
  }
  const Interval term = node.args[0]->range;
  if (node.reduction() == Op::kAdd && most > 0)
    return Span({least * term.min, least * term.max, most * term.min, most * term.max}, node.type);
  const Interval any = term.Within({0, 1}) ? Interval{0, 1} : LimitsOf(node.type);
  if (IsFloat(node.type)) {
    if (node.reduction() == Op::kAdd) return {0, 0};
    return node.reduction() == Op::kMul ? any : (least == 0 ? Interval{} : term);
  }
  const int64_t identity = IntIdentity(node.reduction(), node.type);
  if (most == 0) return {identity, identity};
  if (node.reduction() == Op::kMul) return any;
  return least == 0 ? Hull(term, {identity, identity}) : term;
}

Interval AffineRange(const Node& node) {
  Interval sum = {node.integer, node.integer};
  for (size_t i = 0; i < node.args.size(); ++i) {
    const Interval term = node.args[i]->range;
    const Wide factor = node.ints[i];
    const auto [low, high] = std::minmax({term.min * factor, term.max * factor});
    sum = Span({sum.min + low, sum.max + high}, DType::kI64);
    if (sum == Interval{}) break;
  }
  return sum;
}

Interval Arithmetic(const Node& node) {
  const DType type = node.type;
  const Interval a = node.args[0]->range;
  const Interval b = node.args.back()->range;
  // Unlike `min` and `max`, `minimum` and `maximum` pass NaN on.
  const bool ordered = !IsFloat(type) || std::ranges::none_of(node.args, MayBeNan);
  if (node.op == Op::kMin || (node.op == Op::kMinimum && ordered))
    return {std::min(a.min, b.min), std::min(a.max, b.max)};
  if (node.op == Op::kMax || (node.op == Op::kMaximum && ordered))
    return {std::max(a.min, b.min), std::max(a.max, b.max)};
  const auto bounded = [](const Interval& x) { return x.min > INT64_MIN && x.max < INT64_MAX; };
  if (IsFloat(type) && (!bounded(a) || !bounded(b))) return {};
  const Wide low = a.min;
  const Wide high = a.max;
  switch (node.op) {
    case Op::kAdd: return Span({low + b.min, high + b.max}, type);
    case Op::kSub: return Span({low - b.max, high - b.min}, type);
    case Op::kMul: return Span({low * b.min, low * b.max, high * b.min, high * b.max}, type);
    case Op::kNeg:
    case Op::kFromZero: return Span({-low, -high}, type);
    case Op::kAbs: return Span({std::max<Wide>({low, -high, 0}), std::max(-low, high)}, type);
    case Op::kDiv:
    case Op::kFloorDiv: return IsFloat(type) ? Interval{} : Quotient(node.op, a, b, type);
    case Op::kFloorMod: return IsFloat(type) ? Interval{} : FlooredRemainder(a, b, type);
    case Op::kMod: return IsFloat(type) ? Interval{} : Remainder(a, b, type);
    case Op::kAnd:
    case Op::kOr:
    case Op::kXor: return Bitwise(node.op, a, b, type);
    case Op::kShl:
    case Op::kShr: return Shift(node.op, a, b, type);
    default: return IsRounding(node.op) ? a : LimitsOf(type);
  }
}

}  // namespace

Interval RangeOf(const Node& node) {
  switch (node.op) {
    case Op::kConst:
      if (!IsFloat(node.type)) return {node.integer, node.integer};
      if (!(std::fabs(node.real) <= 0x1p62)) return {};
      return {static_cast<int64_t>(std::floor(node.real)),
              static_cast<int64_t>(std::ceil(node.real))};
    case Op::kVar: return {0, std::max<int64_t>(node.integer - 1, 0)};
    case Op::kSize: return {node.ints[0], node.ints[1]};
    case Op::kScalar:
    case Op::kLoad:
    case Op::kRead:
    case Op::kPatch:
    case Op::kDotPairs:
    case Op::kLoadMatrix:
    case Op::kMatrixProduct:
    case Op::kBitcast: return LimitsOf(node.type);
    case Op::kSplat:
    case Op::kExtract: return node.args[0]->range;
    case Op::kCast: return Converted(node);
    case Op::kReduce:
    case Op::kScan: return Reduced(node);
    case Op::kArgReduce: return {0, std::max<int64_t>(TermCount(node) - 1, 0)};
    case Op::kAffine: return AffineRange(node);
    case Op::kSelect: return Hull(node.args[1]->range, node.args[2]->range);
    default: return node.type == DType::kBool ? LimitsOf(node.type) : Arithmetic(node);
  }
}

}  // namespace ugtune
