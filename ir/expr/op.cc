#include "ir/expr/op.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "base/error.h"

namespace ugtune {
namespace {

using enum Operands;

// In the order of Op: name, arity, operands, precedence, commutative, flops, cost.
constexpr std::array<OpTraits, static_cast<int>(Op::kDivisorScale) + 1> kTraits = {{
    {"const"},
    {"var"},
    {"scalar"},
    {"load"},
    {"read"},
    {"reduce"},
    {"cast", 1, kAny, 0, false, 0, 1},
    {"+", 2, kNumbers, 7, true, 1, 1},
    {"-", 2, kNumbers, 7, false, 1, 1},
    {"*", 2, kNumbers, 8, true, 1, 1},
    {"/", 2, kNumbers, 8, false, 1, 8},
    {"%", 2, kNumbers, 8, false, 1, 8},
    {"-", 1, kNumbers, 0, false, 0, 1},
    {"==", 2, kAny, 4, true, 1, 1},
    {"!=", 2, kAny, 4, true, 1, 1},
    {"<", 2, kAny, 5, false, 1, 1},
    {"<=", 2, kAny, 5, false, 1, 1},
    {"&", 2, kIntegersOrBool, 3, true, 1, 1},
    {"|", 2, kIntegersOrBool, 1, true, 1, 1},
    {"^", 2, kIntegersOrBool, 2, true, 1, 1},
    {"<<", 2, kIntegers, 6, false, 1, 1},
    {">>", 2, kIntegers, 6, false, 1, 1},
    {"!", 1, kBool, 0, false, 0, 1},
    {"exp", 1, kFloats, 0, false, 1, 12},
    {"exp2", 1, kFloats, 0, false, 1, 12},
    {"log", 1, kFloats, 0, false, 1, 16},
    {"log2", 1, kFloats, 0, false, 1, 16},
    {"sqrt", 1, kFloats, 0, false, 1, 8},
    {"rsqrt", 1, kFloats, 0, false, 1, 12},
    {"sin", 1, kFloats, 0, false, 1, 20},
    {"cos", 1, kFloats, 0, false, 1, 20},
    {"tanh", 1, kFloats, 0, false, 1, 16},
    {"erf", 1, kFloats, 0, false, 1, 20},
    {"abs", 1, kNumbers, 0, false, 1, 1},
    {"floor", 1, kFloats, 0, false, 1, 1},
    {"pow", 2, kFloats, 0, false, 1, 40},
    {"min", 2, kAny, 0, true, 1, 1},
    {"max", 2, kAny, 0, true, 1, 1},
    {"select", 3, kAny, 0, false, 0, 1},
    {"affine"},
    {"fma", 3, kFloats, 0, false, 2, 1},
    {"min_or_second", 2, kFloats, 0, false, 1, 1},
    {"max_or_second", 2, kFloats, 0, false, 1, 1},
    {"patch", 3},
    {"dot_pairs", 3},
    {"bitcast", 1},
    {"splat", 1},
    {"pack"},
    {"extract", 1},
    {"shuffle", 2},
    {"load_matrix", 1},
    {"matrix_product"},
    {"lane_xor", 1},
    {"from_zero", 1, kFloats, 0, false, 0, 1},
    {"divisor_scale", 1, kFloats, 0, false, 0, 4},
}};

constexpr std::array kReductions = {Op::kAdd, Op::kMul, Op::kMax, Op::kMin};

}  // namespace

const OpTraits& TraitsOf(Op op) { return kTraits[static_cast<int>(op)]; }

std::optional<Op> FunctionNamed(std::string_view name) {
  for (int op = static_cast<int>(Op::kExp); op <= static_cast<int>(Op::kSelect); ++op) {
    if (kTraits[op].name == name) return static_cast<Op>(op);
  }
  return std::nullopt;
}

std::optional<Op> InfixNamed(std::string_view symbol) {
  for (int op = static_cast<int>(Op::kAdd); op <= static_cast<int>(Op::kShr); ++op) {
    if (kTraits[op].precedence > 0 && symbol.starts_with(kTraits[op].name[0]) &&
        kTraits[op].name == symbol)
      return static_cast<Op>(op);
  }
  return std::nullopt;
}

bool Accepts(Op op, DType type) {
  switch (TraitsOf(op).operands) {
    case kAny: return true;
    case kNumbers: return type != DType::kBool;
    case kFloats: return IsFloat(type);
    case kIntegers: return IsInteger(type);
    case kIntegersOrBool: return !IsFloat(type);
    case kBool: return type == DType::kBool;
  }
  return false;
}

bool IsComparison(Op op) { return op >= Op::kEq && op <= Op::kLe; }

std::optional<Op> ReductionNamed(std::string_view name) {
  for (const Op op : kReductions) {
    if (ReductionName(op) == name) return op;
  }
  return std::nullopt;
}

std::string_view ReductionName(Op op) {
  if (op == Op::kAdd) return "sum";
  return op == Op::kMul ? "prod" : TraitsOf(op).name;
}

int64_t EvaluateInt(Op op, DType type, int64_t a, int64_t b) {
  const auto x = static_cast<uint64_t>(a);
  const auto y = static_cast<uint64_t>(b);
  const auto wrap = [type](uint64_t bits) { return Wrap(static_cast<int64_t>(bits), type); };
  switch (op) {
    case Op::kAdd: return wrap(x + y);
    case Op::kSub: return wrap(x - y);
    case Op::kMul: return wrap(x * y);
    case Op::kDiv: return b == 0 ? 0 : wrap(b == -1 ? -x : a / b);
    case Op::kMod: return b == 0 || b == -1 ? 0 : a % b;
    case Op::kNeg: return wrap(-x);
    case Op::kAbs: return a < 0 ? wrap(-x) : a;
    case Op::kEq: return a == b;
    case Op::kNe: return a != b;
    case Op::kLt: return a < b;
    case Op::kLe: return a <= b;
    case Op::kAnd: return a & b;
    case Op::kOr: return a | b;
    case Op::kXor: return a ^ b;
    case Op::kShl: return wrap(x << (b & (8 * SizeOf(type) - 1)));
    case Op::kShr: return a >> (b & (8 * SizeOf(type) - 1));
    case Op::kNot: return a == 0;
    case Op::kMin: return std::min(a, b);
    case Op::kMax: return std::max(a, b);
    default: Broken("`{}` has no meaning on integers", TraitsOf(op).name);
  }
}

double EvaluateReal(Op op, double a, double b) {
  switch (op) {
    case Op::kAdd: return a + b;
    case Op::kSub: return a - b;
    case Op::kMul: return a * b;
    case Op::kDiv: return a / b;
    case Op::kMod: return std::fmod(a, b);
    case Op::kNeg: return -a;
    case Op::kEq: return a == b;
    case Op::kNe: return a != b;
    case Op::kLt: return a < b;
    case Op::kLe: return a <= b;
    case Op::kExp: return std::exp(a);
    case Op::kExp2: return std::exp2(a);
    case Op::kLog: return std::log(a);
    case Op::kLog2: return std::log2(a);
    case Op::kSqrt: return std::sqrt(a);
    case Op::kRsqrt: return 1 / std::sqrt(a);
    case Op::kSin: return std::sin(a);
    case Op::kCos: return std::cos(a);
    case Op::kTanh: return std::tanh(a);
    case Op::kErf: return std::erf(a);
    case Op::kAbs: return std::fabs(a);
    case Op::kFloor: return std::floor(a);
    case Op::kPow: return std::pow(a, b);
    case Op::kMin: return std::fmin(a, b);
    case Op::kMax: return std::fmax(a, b);
    default: Broken("`{}` has no meaning on floats", TraitsOf(op).name);
  }
}

int64_t IntIdentity(Op reduction, DType type) {
  if (reduction == Op::kMax) return LimitsOf(type).min;
  if (reduction == Op::kMin) return LimitsOf(type).max;
  return reduction == Op::kMul ? 1 : 0;
}

double RealIdentity(Op reduction) {
  if (reduction == Op::kMax) return -std::numeric_limits<double>::infinity();
  if (reduction == Op::kMin) return std::numeric_limits<double>::infinity();
  return reduction == Op::kMul ? 1 : 0;
}

}  // namespace ugtune
