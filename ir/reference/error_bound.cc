#include "ir/reference/error_bound.h"

#include <algorithm>
#include <cfloat>
#include <limits>

namespace ugtune {
namespace {

constexpr double kUnknown = std::numeric_limits<double>::infinity();
// The notation promises 4 ulp, and an ulp is up to two roundoffs.
constexpr double kFunctionRoundings = 8;
// Those of `exp`, of a sum, and of a GPU's quick quotient.
constexpr double kSigmoidRoundings = kFunctionRoundings + 1 + 4;

// The relative error of one rounding. For f64 it covers this evaluator's own rounding too.
double Roundoff(DType type) { return type == DType::kF64 ? 0x1p-52 : 0x1p-24; }
Bounded Integer(int64_t value, bool known) {
  return {.integer = value, .error = known ? 0 : kUnknown};
}

// Adds the error of `roundings` roundings, and accounts for the type's range.
Bounded Rounded(double value, double error, double roundings, DType type) {
  if (std::isnan(error) || error == kUnknown) return {.real = value, .error = kUnknown};
  if (!std::isfinite(value)) return {.real = value};
  const double size = std::fabs(value);
  error += roundings * Roundoff(type) * (size + error);
  if (size - error < SmallestNormal(type) && size + error > 0) error += SmallestNormal(type);
  const double largest = type == DType::kF64 ? DBL_MAX : FLT_MAX;
  if (size - error > largest) return {.real = std::copysign(kUnknown, value)};
  return {.real = value, .error = size + error > largest ? kUnknown : error};
}

// Bounds an operator that is monotone in each operand by its values at the corners.
double CornerError(Op op, double value, const Bounded& a, const Bounded& b) {
  if (a.error == 0 && b.error == 0) return 0;
  double error = 0;
  for (const double x : {a.real - a.error, a.real + a.error}) {
    for (const double y : {b.real - b.error, b.real + b.error}) {
      const double corner = EvaluateReal(op, x, y);
      if (std::isnan(corner) != std::isnan(value)) return kUnknown;
      if (corner != value && !std::isnan(value)) error = std::max(error, std::fabs(corner - value));
      if (b.error == 0) break;
    }
  }
  return error;
}

bool MayBeZero(const Bounded& x) { return std::fabs(x.real) <= x.error; }

// It is exact until its own two roundings can add up to a half.
Bounded FlooredQuotient(double value, DType type, const Bounded& a, const Bounded& b) {
  if (MayBeZero(b)) return {.real = value, .error = kUnknown};
  const double error = CornerError(Op::kFloorDiv, value, a, b);
  if ((std::fabs(value) + error) * Roundoff(type) < 0.125) return {.real = value, .error = error};
  return Rounded(value, error + 1, 4, type);
}

Bounded ApplyReal(Op op, DType type, const Bounded& a, const Bounded& b) {
  const double value = EvaluateReal(op, a.real, b.real);
  const double both = a.error + b.error;
  if (op == Op::kIsNan) return Integer(value != 0 ? 1 : 0, both != kUnknown);
  if (IsComparison(op)) {
    return Integer(value != 0 ? 1 : 0,
                   both == 0 || (both != kUnknown && !(std::fabs(a.real - b.real) <= both)));
  }
  if (both == kUnknown) return {.real = value, .error = kUnknown};
  // Exact operands with a result that f32 holds leave nothing to round: small integers stay exact.
  const bool exact = both == 0 && type != DType::kF64 && static_cast<float>(value) == value &&
                     (op == Op::kMul || (value - a.real == (op == Op::kAdd ? b.real : -b.real) &&
                                         value - (op == Op::kAdd ? b.real : -b.real) == a.real));
  const bool small_integers = both == 0 && std::fabs(value) < 0x1p24 &&
                              std::trunc(a.real) == a.real && std::trunc(b.real) == b.real;
  const double roundings = exact || small_integers ? 0 : 1;
  switch (op) {
    case Op::kNeg:
    case Op::kAbs: return {.real = value, .error = a.error};
    case Op::kAdd:
    case Op::kSub: return Rounded(value, both, roundings, type);
    case Op::kMul: {
      // A zero may leave a sum as a factor, and a product that is fused does not overflow.
      const Bounded product = Rounded(value, CornerError(op, value, a, b), roundings, type);
      const bool fragile = a.real == 0 || b.real == 0 || (a.IsFinite() && b.IsFinite());
      return {.real = product.real,
              .error = fragile && !product.IsFinite() ? kUnknown : product.error};
    }
    case Op::kMin:
    case Op::kMax:
    case Op::kMinimum:
    case Op::kMaximum:
    case Op::kCeil:
    case Op::kTrunc:
    case Op::kRound:
    case Op::kFloor: return {.real = value, .error = CornerError(op, value, a, b)};
    case Op::kMod:
    case Op::kFloorMod:
      return {.real = RoundTo(value, ComputeType(type)), .error = both == 0 ? 0 : kUnknown};
    case Op::kFloorDiv: return FlooredQuotient(value, type, a, b);
    case Op::kSigmoid: return Rounded(value, CornerError(op, value, a, b), kSigmoidRoundings, type);
    case Op::kAtan2:
      // It jumps from pi to -pi with the sign of a zero.
      if (MayBeZero(a) && b.real - b.error <= 0) return {.real = value, .error = kUnknown};
      return Rounded(value, CornerError(op, value, a, b), kFunctionRoundings, type);
    case Op::kSin:
    case Op::kCos: return Rounded(value, a.error, kFunctionRoundings, type);
    case Op::kDiv:
      // The sign of a zero is unspecified, and so is that of the infinity that it gives.
      if (MayBeZero(b)) return {.real = value, .error = kUnknown};
      return Rounded(value, CornerError(op, value, a, b), 3, type);
    case Op::kRsqrt:
    case Op::kPow:
      if (MayBeZero(a) && (op == Op::kRsqrt || both != 0 || b.real < 0))
        return {.real = value, .error = kUnknown};
      [[fallthrough]];
    default: return Rounded(value, CornerError(op, value, a, b), kFunctionRoundings, type);
  }
}

}  // namespace

Bounded ApplyBounded(Op op, DType type, const Bounded& a, const Bounded& b) {
  if (IsFloat(type)) return ApplyReal(op, type, a, TraitsOf(op).arity == 1 ? Bounded{} : b);
  // `false & unknown` and `true | unknown` are known.
  for (const Bounded& operand : {a, b}) {
    if (type == DType::kBool && operand.error == 0 &&
        op == (operand.integer == 0 ? Op::kAnd : Op::kOr))
      return operand;
  }
  return Integer(EvaluateInt(op, type, a.integer, b.integer), a.error + b.error == 0);
}

Bounded SelectBounded(DType type, const Bounded& test, const Bounded& a, const Bounded& b) {
  Bounded result = test.integer != 0 ? a : b;
  if (test.error == 0) return result;
  const double gap =
      IsFloat(type) ? std::fabs(a.real - b.real) : (a.integer == b.integer ? 0 : kUnknown);
  result.error = std::isfinite(gap) ? gap + a.error + b.error : kUnknown;
  return result;
}

Bounded CastBounded(DType to, DType from, const Bounded& value) {
  if (to == DType::kBool) return ApplyBounded(Op::kNe, from, value, {});
  if (!IsFloat(to)) {
    if (!IsFloat(from)) return Integer(Wrap(value.integer, to), value.error == 0);
    const bool known = value.error != kUnknown && Saturate(value.real - value.error, to) ==
                                                      Saturate(value.real + value.error, to);
    return Integer(Saturate(value.real, to), known);
  }
  const double real = IsFloat(from) ? value.real : static_cast<double>(value.integer);
  const double rounded = RoundTo(real, to);
  if (value.error == kUnknown) return {.real = rounded, .error = kUnknown};
  if (std::isnan(real)) return {.real = real};
  // Rounding is monotone. An i64 beyond 2^53 was already rounded once on its way to `real`.
  const double error =
      !IsFloat(from) && std::fabs(real) > 0x1p53 ? std::fabs(real) * 0x1p-52 : value.error;
  const double low = RoundTo(real - error, to);
  const double high = RoundTo(real + error, to);
  Bounded result = {.real = rounded,
                    .error = low == high ? 0 : std::max(rounded - low, high - rounded)};
  if (!std::isfinite(result.error)) result.error = kUnknown;
  if (real != 0 && std::fabs(real) < SmallestNormal(to)) result.error += SmallestNormal(to);
  return result;
}

Bounded DecidingQuotient(DType type, const Bounded& a, const Bounded& b) {
  const Bounded loose = ApplyReal(Op::kDiv, type, a, b);
  const bool exact =
      a.error + b.error == 0 && loose.IsFinite() && std::fabs(loose.real) >= SmallestNormal(type);
  return exact ? Bounded{.real = RoundTo(loose.real, ComputeType(type))} : loose;
}

Bounded RoundedAtAnyScale(DType to, Bounded value) {
  const double size = std::fabs(value.real) + value.error;
  if (!value.IsFinite() || size == 0) return value;
  if (size > LargestFinite(to)) return {.real = value.real, .error = kUnknown};
  // Half an ulp, and half the step between subnormals.
  value.error += to == DType::kF16 ? 0x1p-11 * size + 0x1p-25 : 0x1p-8 * size + FLT_MIN;
  return value;
}

Bounded WithBaseTwoError(Bounded power) {
  if (power.IsFinite()) power.error += 2 * Roundoff(DType::kF32) * std::fabs(power.real);
  return power;
}

Bounded WithTf32Error(Bounded term) {
  // The factors of a small, exact integer fit tf32's 11 bits.
  const double size = std::fabs(term.real);
  const bool exact = term.error == 0 && size <= 0x1p11 && std::trunc(size) == size;
  if (!exact && std::isfinite(size)) term.error += (0x1p-10 + 0x1p-22) * (size + term.error);
  return term;
}

BoundedFold::BoundedFold(Op op, DType type, SumDepth depth) : op_(op), type_(type), depth_(depth) {
  if (IsFloat(type)) {
    folded_.real = RealIdentity(op);
  } else {
    folded_.integer = IntIdentity(op, type);
  }
}

void BoundedFold::Add(const Bounded& term) {
  if (!IsFloat(type_) || (op_ != Op::kAdd && op_ != Op::kMul)) {
    folded_ = ApplyBounded(op_, type_, folded_, term);
  } else if (op_ == Op::kMul) {
    // Another order may overflow or underflow where this one does not; track the worst of each.
    const double size = std::fabs(term.real) + term.error;
    if (size > 0) (size > 1 ? doublings_ : halvings_) += std::fabs(std::log2(size));
    folded_ = ApplyBounded(op_, type_, folded_, term);
    folded_ = Rounded(folded_.real, folded_.error, 1, type_);
  } else {
    sum_ += term.real;
    has_nan_ |= std::isnan(term.real);
    magnitude_ += std::fabs(term.real) + term.error;
    folded_.error += term.error;
    nonzero_terms_ += term.real != 0 || term.error != 0 ? 1 : 0;
    all_integers_ &= term.error == 0 && std::trunc(term.real) == term.real;
  }
}

void BoundedFold::Merge(BoundedFold other) {
  if (IsFloat(type_) && op_ == Op::kAdd) {
    folded_.error += other.folded_.error;
  } else {
    folded_ = ApplyBounded(op_, type_, folded_, other.folded_);
  }
  sum_ += other.sum_;
  magnitude_ += other.magnitude_;
  nonzero_terms_ += other.nonzero_terms_;
  all_integers_ &= other.all_integers_;
  has_nan_ |= other.has_nan_;
  skipped_ |= other.skipped_;
  doublings_ += other.doublings_;
  halvings_ += other.halvings_;
}

Bounded BoundedFold::Result() const {
  if (!IsFloat(type_) || (op_ != Op::kAdd && op_ != Op::kMul)) return folded_;
  if (op_ == Op::kMul) {
    const double exponents = -std::log2(SmallestNormal(type_));
    if (doublings_ >= exponents) return {.real = folded_.real, .error = kUnknown};
    const double lost = halvings_ >= exponents ? std::exp2(doublings_ - exponents) : 0;
    return {.real = folded_.real, .error = folded_.error + lost};
  }
  const auto sum = static_cast<double>(sum_);
  // Infinities of both signs may be one factor that left the sum. And a mask that voids every term
  // may be a constant, and so no mask.
  if ((std::isnan(sum) && !has_nan_) || (skipped_ && nonzero_terms_ == 0))
    return {.real = sum, .error = kUnknown};
  // Small integers sum exactly in every order. That is what makes a dropped term show.
  if (all_integers_ && magnitude_ <= 0x1p24) return {.real = sum};
  const double roundings = std::min(nonzero_terms_ * depth_.each, depth_.most);
  const double reordering = std::isfinite(sum) ? roundings * Roundoff(type_) * magnitude_ : 0;
  if (std::isfinite(sum) && magnitude_ > LargestFinite(ComputeType(type_)))
    return {.real = sum, .error = kUnknown};
  return Rounded(sum, folded_.error + reordering, 0, type_);
}

bool Allows(const Bounded& expected, const void* array, int64_t index, DType type) {
  if (expected.error == kUnknown) return true;
  if (type == DType::kBool) return LoadInt(array, index, DType::kU8) == expected.integer;
  if (!IsFloat(type)) return LoadInt(array, index, type) == expected.integer;
  const double got = LoadReal(array, index, type);
  if (std::isnan(expected.real)) return std::isnan(got);
  return got == expected.real || std::fabs(got - expected.real) <= expected.error;
}

}  // namespace ugtune
