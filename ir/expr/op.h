#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "ir/expr/dtype.h"

namespace ugtune {

// clang-format off
enum class Op {
  // Leaves and accesses. See Node for their fields.
  kConst, kVar, kScalar, kLoad, kRead, kReduce, kCast,
  // The notation's operators and functions. `a > b` is held as `b < a`.
  kAdd, kSub, kMul, kDiv, kMod, kNeg, kEq, kNe, kLt, kLe, kAnd, kOr, kXor, kShl, kShr, kNot,
  kExp, kExp2, kLog, kLog2, kSqrt, kRsqrt, kSin, kCos, kTanh, kErf, kAbs, kFloor, kPow,
  kMin, kMax, kSelect,
  // From the canonical form on.
  kAffine, kFma,
  // In loop nests only.
  kMinOrSecond, kMaxOrSecond,  // The second operand if either is NaN: one x86 instruction.
  kPatch, kDotPairs, kBitcast, kSplat, kPack, kExtract, kShuffle, kLoadMatrix, kMatrixProduct, kLaneXor,
  // From the canonical form on, until Legalize.
  kFromZero,      // 0 - x. Unlike -x, it turns +0 into +0.
  kDivisorScale,  // A power of two, nearly always 1, that gives x a normal reciprocal.
};
// clang-format on

// Which types an operator takes.
enum class Operands { kAny, kNumbers, kFloats, kIntegers, kIntegersOrBool, kBool };

struct OpTraits {
  std::string_view name;  // As the notation spells it.
  int arity = 0;
  Operands operands = Operands::kAny;
  int precedence = 0;  // For an infix operator; higher binds tighter.
  bool commutative = false;
  int flops = 0;
  int cost = 0;  // Roughly, in machine instructions.
};

const OpTraits& TraitsOf(Op op);
std::optional<Op> FunctionNamed(std::string_view name);
std::optional<Op> InfixNamed(std::string_view symbol);
bool Accepts(Op op, DType type);
bool IsComparison(Op op);

// A reduction is known by its combining operator: kAdd, kMul, kMax or kMin.
std::optional<Op> ReductionNamed(std::string_view name);
std::string_view ReductionName(Op op);

// The notation's meaning of an operator, on integers or bools of `type`, and on unrounded reals.
// A comparison gives 0 or 1.
int64_t EvaluateInt(Op op, DType type, int64_t a, int64_t b);
double EvaluateReal(Op op, double a, double b);
int64_t IntIdentity(Op reduction, DType type);
double RealIdentity(Op reduction);

}  // namespace ugtune
