#include <cmath>

#include "codegen/math.h"
#include "codegen/passes.h"

namespace ugtune {
namespace {

bool MayBe(Expr value, int64_t number) { return Interval{number, number}.Within(value->range); }

bool IsNeverNan(Expr value) {
  if (value->op == Op::kSplat) value = value->args[0];
  return value->IsConst() ? !std::isnan(value->real) : !MayBeNan(value);
}

class Legalizer {
 public:
  Legalizer(Builder& builder, bool gpu) : b_(builder), gpu_(gpu) {}

  // `args` are already legal. Null if the operator is too.
  Expr Expand(Expr node, const std::vector<Expr>& args) {
    if (node->op == Op::kCast) {
      return IsFloat(args[0]->type) && IsInteger(node->type) ? Saturated(node->type, args[0])
                                                             : nullptr;
    }
    if (IsInteger(node->type)) return Integer(node->op, args[0], args.back());
    return IsFloat(node->type) && !gpu_ ? Float(node->op, args) : nullptr;
  }

 private:
  Expr Less(Expr a, Expr b) { return b_.Apply(Op::kLt, {a, b}); }
  Expr IsNan(Expr x) { return b_.Apply(Op::kNe, {x, x}); }

  Expr Saturated(DType type, Expr x) {
    const Interval limits = LimitsOf(type);
    if (x->range.min > limits.min && x->range.max < limits.max) return nullptr;
    const Expr above = b_.Apply(Op::kLe, {b_.Real(static_cast<double>(limits.max), x->type), x});
    const Expr below = b_.Apply(Op::kLe, {x, b_.Real(static_cast<double>(limits.min), x->type)});
    const Expr outside = b_.Apply(Op::kOr, {b_.Apply(Op::kOr, {above, below}), IsNan(x)});
    const Expr inside = b_.Cast(type, b_.Select(outside, b_.Number(0, x->type), x));
    return b_.Select(above, b_.Int(limits.max, type),
                     b_.Select(below, b_.Int(limits.min, type), inside));
  }

  Expr Integer(Op op, Expr a, Expr b) {
    const Expr zero = b_.Int(0, a->type);
    switch (op) {
      case Op::kDiv:
      case Op::kMod: {
        // C traps on a divisor of 0, and on the smallest integer over -1. Both divide by 1 instead.
        if (!MayBe(b, 0) && !MayBe(b, -1)) return nullptr;
        const Expr by_zero = b_.Equals(b, 0);
        const Expr negates = IsSigned(a->type) ? b_.Equals(b, -1) : b_.Bool(false);
        const Expr safe = b_.Apply(
            op, {a, b_.Select(b_.Apply(Op::kOr, {by_zero, negates}), b_.Int(1, a->type), b)});
        if (op == Op::kMod) return safe;
        return b_.Select(by_zero, zero, b_.Select(negates, b_.Apply(Op::kNeg, {a}), safe));
      }
      case Op::kShl:
      case Op::kShr: {
        const int64_t largest = 8 * SizeOf(a->type) - 1;
        return b->range.Within({0, largest})
                   ? nullptr
                   : b_.Apply(op, {a, b_.And(b, b_.Int(largest, a->type))});
      }
      default: return nullptr;
    }
  }

  Expr Float(Op op, const std::vector<Expr>& args) {
    const Expr a = args[0];
    const Expr b = args.back();
    if (op == Op::kMin || op == Op::kMax) {
      const Op or_second = op == Op::kMin ? Op::kMinOrSecond : Op::kMaxOrSecond;
      if (IsNeverNan(a)) return b_.Apply(or_second, {b, a});
      const Expr picked = b_.Apply(or_second, {a, b});
      return IsNeverNan(b) ? picked : b_.Select(IsNan(b), a, picked);
    }
    if (op == Op::kRsqrt)
      return b_.Apply(Op::kDiv, {b_.Number(1, a->type), b_.Apply(Op::kSqrt, {a})});
    return a->type == DType::kF32 ? ExpandMath(b_, op, args) : nullptr;
  }

  Builder& b_;
  bool gpu_;
};

}  // namespace

Block Legalize(const Routine& routine, const Target& target) {
  Legalizer legalizer(*routine.builder, target.gpu);
  Rewriter rewriter(*routine.builder, [&](Expr node, Rewriter& self) {
    return node->op >= Op::kCast && node->op <= Op::kMax ? legalizer.Expand(node, self(node->args))
                                                         : nullptr;
  });
  return RewriteValues(routine.body, rewriter);
}

}  // namespace ugtune
