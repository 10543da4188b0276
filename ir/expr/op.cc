#include "ir/expr/op.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "base/error.h"
#include "base/util.h"

namespace ugtune {
namespace {

using enum Operands;
using enum OpKind;

// After the name: arity, operands, precedence, commutative, flops, cost.
constexpr auto kTraits = std::to_array<OpTraits>({
    {Op::kConst, kLeaf, "const"},
    {Op::kVar, kLeaf, "var"},
    {Op::kScalar, kLeaf, "scalar"},
    {Op::kLoad, kAccess, "load"},
    {Op::kRead, kAccess, "read"},
    {Op::kReduce, kReduction, "reduce"},
    {Op::kCast, kOperator, "cast", 1, kAny, 0, false, 0, 1},
    {Op::kAdd, kOperator, "+", 2, kNumbers, 7, true, 1, 1},
    {Op::kSub, kOperator, "-", 2, kNumbers, 7, false, 1, 1},
    {Op::kMul, kOperator, "*", 2, kNumbers, 8, true, 1, 1},
    {Op::kDiv, kOperator, "/", 2, kNumbers, 8, false, 1, 8},
    {Op::kMod, kOperator, "%", 2, kNumbers, 8, false, 1, 8},
    {Op::kNeg, kOperator, "-", 1, kNumbers, 0, false, 0, 1},
    {Op::kEq, kComparison, "==", 2, kAny, 4, true, 1, 1},
    {Op::kNe, kComparison, "!=", 2, kAny, 4, true, 1, 1},
    {Op::kLt, kComparison, "<", 2, kAny, 5, false, 1, 1},
    {Op::kLe, kComparison, "<=", 2, kAny, 5, false, 1, 1},
    {Op::kAnd, kOperator, "&", 2, kIntegersOrBool, 3, true, 1, 1},
    {Op::kOr, kOperator, "|", 2, kIntegersOrBool, 1, true, 1, 1},
    {Op::kXor, kOperator, "^", 2, kIntegersOrBool, 2, true, 1, 1},
    {Op::kShl, kOperator, "<<", 2, kIntegers, 6, false, 1, 1},
    {Op::kShr, kOperator, ">>", 2, kIntegers, 6, false, 1, 1},
    {Op::kNot, kOperator, "!", 1, kBool, 0, false, 0, 1},
    {Op::kExp, kLibrary, "exp", 1, kFloats, 0, false, 1, 12},
    {Op::kExp2, kLibrary, "exp2", 1, kFloats, 0, false, 1, 12},
    {Op::kLog, kLibrary, "log", 1, kFloats, 0, false, 1, 16},
    {Op::kLog2, kLibrary, "log2", 1, kFloats, 0, false, 1, 16},
    {Op::kSqrt, kLibrary, "sqrt", 1, kFloats, 0, false, 1, 8},
    {Op::kRsqrt, kLibrary, "rsqrt", 1, kFloats, 0, false, 1, 12},
    {Op::kSin, kLibrary, "sin", 1, kFloats, 0, false, 1, 20},
    {Op::kCos, kLibrary, "cos", 1, kFloats, 0, false, 1, 20},
    {Op::kTanh, kLibrary, "tanh", 1, kFloats, 0, false, 1, 16},
    {Op::kErf, kLibrary, "erf", 1, kFloats, 0, false, 1, 20},
    {Op::kAbs, kLibrary, "abs", 1, kNumbers, 0, false, 1, 1},
    {Op::kFloor, kLibrary, "floor", 1, kFloats, 0, false, 1, 1},
    {Op::kPow, kLibrary, "pow", 2, kFloats, 0, false, 1, 40},
    {Op::kMin, kChoice, "min", 2, kAny, 0, true, 1, 1},
    {Op::kMax, kChoice, "max", 2, kAny, 0, true, 1, 1},
    {Op::kSelect, kChoice, "select", 3, kAny, 0, false, 0, 1},
    {Op::kAffine, kOperator, "affine"},
    {Op::kFma, kOperator, "fma", 3, kFloats, 0, false, 2, 1},
    {Op::kMinOrSecond, kOperator, "min_or_second", 2, kFloats, 0, false, 1, 1},
    {Op::kMaxOrSecond, kOperator, "max_or_second", 2, kFloats, 0, false, 1, 1},
    {Op::kPatch, kOpaque, "patch", 3},
    {Op::kDotPairs, kOpaque, "dot", 3},
    {Op::kBitcast, kOperator, "bitcast", 1},
    {Op::kSplat, kOperator, "splat", 1},
    {Op::kPack, kOperator, "pack"},
    {Op::kExtract, kOperator, "extract", 1},
    {Op::kShuffle, kOpaque, "shuffle", 2},
    {Op::kLoadMatrix, kOpaque, "load_matrix", 1},
    {Op::kMatrixProduct, kOpaque, "matrix_product"},
    {Op::kLaneXor, kOpaque, "lane_xor", 1},
    {Op::kFromZero, kOperator, "from_zero", 1, kFloats, 0, false, 0, 1},
    {Op::kDivisorScale, kOperator, "divisor_scale", 1, kFloats, 0, false, 0, 4},
    {Op::kSize, kLeaf, "size"},
    {Op::kScan, kReduction, "scan"},
    {Op::kArgReduce, kReduction, "arg_reduce"},
    {Op::kMaximum, kComposition, "maximum", 2, kAny, 0, true},
    {Op::kMinimum, kComposition, "minimum", 2, kAny, 0, true},
    {Op::kFloorDiv, kComposition, "floordiv", 2, kNumbers},
    {Op::kFloorMod, kComposition, "mod", 2, kNumbers},
    {Op::kRound, kLibrary, "round", 1, kFloats, 0, false, 1, 1},
    {Op::kCeil, kLibrary, "ceil", 1, kFloats, 0, false, 1, 1},
    {Op::kTrunc, kLibrary, "trunc", 1, kFloats, 0, false, 1, 1},
    {Op::kLog1p, kLibrary, "log1p", 1, kFloats, 0, false, 1, 20},
    {Op::kExpm1, kLibrary, "expm1", 1, kFloats, 0, false, 1, 16},
    {Op::kSigmoid, kComposition, "sigmoid", 1, kFloats},
    {Op::kAtan2, kLibrary, "atan2", 2, kFloats, 0, false, 1, 32},
    {Op::kIsNan, kComparison, "isnan", 1, kFloats},
});
constexpr auto kTraitsByCode = [] {
  auto table = kTraits;
  std::ranges::sort(table, {}, &OpTraits::op);
  return table;
}();
static_assert(static_cast<size_t>(kTraitsByCode.back().op) + 1 == kTraits.size(),
              "a row is missing");

constexpr std::array kReductions = {Op::kAdd, Op::kMul, Op::kMax, Op::kMin};

// True where a quotient that was truncated, and left this remainder, was rounded up.
template <typename Number>
bool WasRoundedUp(Number remainder, Number divisor) {
  return divisor < 0 ? remainder > 0 : remainder < 0;
}

double FlooredQuotient(double a, double b) {
  if (b == 0) return a / b;
  const double rest = std::fmod(a, b);
  return std::nearbyint((a - rest) / b) - (WasRoundedUp(rest, b) ? 1 : 0);
}

}  // namespace

const OpTraits& TraitsOf(Op op) { return kTraitsByCode[static_cast<int>(op)]; }

std::optional<Op> FunctionNamed(std::string_view name) {
  constexpr std::array kCalled = {kLibrary, kChoice, kComposition, kComparison};
  for (const OpTraits& row : kTraits) {
    if (Contains(kCalled, row.kind) && row.precedence == 0 && row.name == name) return row.op;
  }
  return std::nullopt;
}

std::optional<Op> InfixNamed(std::string_view symbol) {
  for (const OpTraits& row : kTraits) {
    if (row.precedence > 0 && symbol.starts_with(row.name[0]) && row.name == symbol) return row.op;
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

bool IsRounding(Op op) {
  return Contains(std::array{Op::kFloor, Op::kCeil, Op::kTrunc, Op::kRound}, op);
}

std::string_view LibraryNameOf(Op op) {
  switch (op) {
    case Op::kMod: return "fmod";
    case Op::kAbs: return "fabs";
    case Op::kRound: return "rint";  // C's `round` takes a tie away from zero.
    default: return TraitsOf(op).name;
  }
}

bool IsPointwise(Op op) {
  const OpKind kind = TraitsOf(op).kind;
  return kind != kLeaf && kind != kAccess && kind != kReduction;
}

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
    case Op::kFloorDiv:
      return EvaluateInt(Op::kDiv, type, a, b) -
             (WasRoundedUp(EvaluateInt(Op::kMod, type, a, b), b) ? 1 : 0);
    case Op::kFloorMod: {
      const int64_t rest = EvaluateInt(Op::kMod, type, a, b);
      return WasRoundedUp(rest, b) ? rest + b : rest;
    }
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
    case Op::kMinimum:
    case Op::kMin: return std::min(a, b);
    case Op::kMaximum:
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
    case Op::kMinimum: return std::isunordered(a, b) ? a + b : std::min(a, b);
    case Op::kMaximum: return std::isunordered(a, b) ? a + b : std::max(a, b);
    case Op::kFloorDiv: return FlooredQuotient(a, b);
    case Op::kFloorMod: {
      const double rest = std::fmod(a, b);
      return WasRoundedUp(rest, b) ? rest + b : rest;
    }
    case Op::kRound: return std::nearbyint(a);
    case Op::kCeil: return std::ceil(a);
    case Op::kTrunc: return std::trunc(a);
    case Op::kLog1p: return std::log1p(a);
    case Op::kExpm1: return std::expm1(a);
    case Op::kSigmoid: return 1 / (1 + std::exp(-a));
    case Op::kAtan2: return std::atan2(a, b);
    case Op::kIsNan: return std::isnan(a);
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
