#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "ir/expr/dtype.h"

namespace ugtune {

// The numbers are part of every cache key, so they never change. A new operator takes the next.
// clang-format off
enum class Op {
  // Leaves and accesses. See Node for their fields.
  kConst = 0, kVar = 1, kScalar = 2, kLoad = 3, kRead = 4, kReduce = 5,
  kSize = 55, kScan = 56, kArgReduce = 57,
  // The notation's operators and functions. `a > b` is held as `b < a`.
  kCast = 6, kAdd = 7, kSub = 8, kMul = 9, kDiv = 10, kMod = 11, kNeg = 12, kEq = 13, kNe = 14,
  kLt = 15, kLe = 16, kAnd = 17, kOr = 18, kXor = 19, kShl = 20, kShr = 21, kNot = 22, kExp = 23,
  kExp2 = 24, kLog = 25, kLog2 = 26, kSqrt = 27, kRsqrt = 28, kSin = 29, kCos = 30, kTanh = 31,
  kErf = 32, kAbs = 33, kFloor = 34, kPow = 35, kMin = 36, kMax = 37, kSelect = 38,
  kMaximum = 58, kMinimum = 59, kFloorDiv = 60, kFloorMod = 61, kRound = 62, kCeil = 63,
  kTrunc = 64, kLog1p = 65, kExpm1 = 66, kSigmoid = 67, kAtan2 = 68, kIsNan = 69,
  // From the canonical form on.
  kAffine = 39, kFma = 40,
  kFromZero = 53,      // 0 - x. Unlike -x, it turns +0 into +0.
  kDivisorScale = 54,  // A power of two, nearly always 1, that gives x a normal reciprocal.
  // In loop nests only, but for kBitcast. The first two give their second operand if one is NaN.
  kMinOrSecond = 41, kMaxOrSecond = 42, kPatch = 43, kDotPairs = 44, kBitcast = 45, kSplat = 46,
  kPack = 47, kExtract = 48, kShuffle = 49, kLoadMatrix = 50, kMatrixProduct = 51, kLaneXor = 52,
};
// clang-format on

enum class OpKind {
  kLeaf,
  kAccess,
  kReduction,
  kOperator,
  kComparison,
  kLibrary,      // A function of the notation that C's math library has too.
  kChoice,       // One that gives one of its operands.
  kComposition,  // A function of the notation that the Builder writes out in other operators.
  kOpaque,       // An instruction that the Builder has no rules for.
};

// Which types an operator takes.
enum class Operands { kAny, kNumbers, kFloats, kIntegers, kIntegersOrBool, kBool };

struct OpTraits {
  Op op = Op::kConst;
  OpKind kind = OpKind::kOperator;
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
inline bool IsComparison(Op op) { return TraitsOf(op).kind == OpKind::kComparison; }
bool IsRounding(Op op);  // To a whole number: floor, ceil, trunc or round.
// What C's math library calls it, on doubles.
std::string_view LibraryNameOf(Op op);
// True if it works on its operands' values at one point: it is no leaf, access or reduction.
bool IsPointwise(Op op);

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
