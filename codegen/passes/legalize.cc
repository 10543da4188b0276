#include <bit>
#include <cmath>

#include "codegen/passes/passes.h"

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
    if (node->op == Op::kCast) return Converted(node->type, args[0]);
    if (node->op == Op::kSplat) return gpu_ ? nullptr : SplatOfHalf(args[0], node->lanes);
    if (node->op == Op::kPack) return gpu_ ? ConvertedTogether(args) : nullptr;
    if (IsInteger(node->type)) return Integer(node->op, args[0], args.back());
    if (!IsFloat(node->type)) return nullptr;
    if (node->op == Op::kFromZero) return FromZero(args[0]);
    if (node->op == Op::kDivisorScale) return DivisorScale(args[0]);
    if (node->op == Op::kPow) {
      if (const Expr power = Power(args[0], args[1])) return power;
    }
    return gpu_ ? nullptr : Float(node->op, args);
  }

 private:
  Expr IsNan(Expr x) { return b_.Apply(Op::kNe, {x, x}); }

  Expr Floor(Expr x) { return b_.Apply(Op::kFloor, {x}); }
  Expr Magnitude(Expr x) { return b_.Apply(Op::kAbs, {x}); }

  Expr Converted(DType type, Expr x) {
    if (IsInteger(type)) return IsFloat(x->type) ? Saturated(type, x) : OfBytes(type, x);
    if (SizeOf(type) == 2 && x->type != DType::kF32) return b_.Cast(type, RoundedToOdd(x));
    // A GPU converts at an eighth of the rate at which it adds. Floats near this one step by 1.
    constexpr double kUnitSteps = 0x1.8p23;
    if (!gpu_ || type != DType::kF32 || x->type != DType::kI32 ||
        !x->range.Within({-(1 << 22), 1 << 22}))
      return nullptr;
    const Expr bits = b_.Add(x, std::bit_cast<int32_t>(static_cast<float>(kUnitSteps)));
    return b_.Sub(b_.Bitcast(type, bits), b_.Real(kUnitSteps, type));
  }

  // A CPU is slow to narrow a vector to bytes, so one that was bytes, or is widened again, is not.
  Expr OfBytes(DType type, Expr x) {
    if (gpu_ || x->lanes == 1 || x->op != Op::kCast || !IsInteger(x->args[0]->type)) return nullptr;
    const Expr source = x->args[0];
    if (SizeOf(type) == 1 && SizeOf(source->type) == 1) return b_.Bitcast(type, source);
    if (type != DType::kI32 || source->type != type || SizeOf(x->type) != 1) return nullptr;
    if (x->type == DType::kU8) return b_.And(source, b_.Int(0xff, type));
    const Expr above = b_.Int(24, type);
    return b_.Apply(Op::kShr, {b_.Apply(Op::kShl, {source, above}), above});
  }

  // The load then fills the lanes, and one instruction converts them.
  Expr SplatOfHalf(Expr x, int lanes) {
    const bool widens = x->op == Op::kCast && x->args[0]->type == DType::kF16;
    return widens && lanes >= 8 ? b_.Cast(x->type, b_.Splat(x->args[0], lanes)) : nullptr;
  }

  // A GPU converts to 16 bits two at a time.
  Expr ConvertedTogether(std::vector<Expr> values) {
    const DType type = values[0]->type;
    for (Expr& value : values) {
      if (!IsNarrowFloat(type) || value->op != Op::kCast) return nullptr;
      value = value->args[0];
    }
    return b_.Cast(type, b_.Pack(values));
  }

  // Of the two f32 around `x`, the one whose last bit is set: it rounds on to 16 bits as `x` would.
  Expr RoundedToOdd(Expr x) {
    if (x->type == DType::kI64) {
      // Likewise into the 53 bits of an f64.
      constexpr int64_t kLostBits = 0x7ff;
      const Expr carried = b_.Add(b_.And(x, b_.Int(kLostBits)), kLostBits);
      const Expr odd = b_.And(b_.Or(x, carried), b_.Int(~kLostBits));
      x = b_.Select(b_.Less(Magnitude(b_.Cast(DType::kF64, x)), b_.Real(0x1p53, DType::kF64)), x,
                    odd);
    }
    x = b_.Cast(DType::kF64, x);
    const Expr nearest = b_.Cast(DType::kF32, x);
    const Expr back = b_.Cast(DType::kF64, nearest);
    const Expr too_far = b_.Cast(DType::kI32, b_.Less(Magnitude(x), Magnitude(back)));
    const Expr too_near = b_.Cast(DType::kI32, b_.Less(Magnitude(back), Magnitude(x)));
    const Expr truncated = b_.Sub(b_.Bitcast(DType::kI32, nearest), too_far);
    return b_.Bitcast(DType::kF32, b_.Or(truncated, b_.Add(too_far, too_near)));
  }

  Expr FromZero(Expr x) {
    if (x->op != Op::kFma) return b_.Sub(b_.Number(0, x->type), x);
    return b_.Apply(Op::kFma, {b_.Neg(x->args[0]), x->args[1], b_.Neg(x->args[2])});
  }

  // The reciprocal of a subnormal overflows, and that of a huge number is subnormal.
  Expr DivisorScale(Expr x) {
    const auto real = [&](double value) { return b_.Real(value, x->type); };
    const double smallest = SmallestNormal(x->type);
    return b_.Select(b_.Less(Magnitude(x), real(smallest)), real(0x1p54),
                     b_.Select(b_.Less(real(1 / smallest), Magnitude(x)), real(0.25), real(1)));
  }

  // Whole powers of whole numbers must be exact, which CUDA's library does not promise. Null if the
  // target's own will do.
  Expr Power(Expr x, Expr y) {
    const Expr exponent = y->op == Op::kSplat ? y->args[0] : y;
    if (exponent->IsConst(2)) return b_.Mul(x, x);
    if (exponent->IsConst(3)) return b_.Mul(b_.Mul(x, x), x);
    if (!gpu_) return nullptr;
    const Expr power = b_.Apply(Op::kPow, {b_.Cast(DType::kF64, x), b_.Cast(DType::kF64, y)});
    if (x->type == DType::kF32) return b_.Cast(DType::kF32, power);
    const auto is_whole = [&](Expr value) { return b_.Apply(Op::kEq, {Floor(value), value}); };
    const Expr whole = b_.And(b_.And(is_whole(x), is_whole(y)), b_.Less(b_.Number(0, y->type), y));
    return b_.Select(b_.And(whole, b_.Less(Magnitude(power), b_.Real(0x1p50, x->type))),
                     Floor(b_.Add(power, b_.Real(0.5, x->type))), power);
  }

  Expr Saturated(DType type, Expr x) {
    const Interval limits = LimitsOf(type);
    if (x->range.min > limits.min && x->range.max < limits.max) return nullptr;
    const Expr above = b_.AtMost(b_.Real(static_cast<double>(limits.max), x->type), x);
    const Expr below = b_.AtMost(x, b_.Real(static_cast<double>(limits.min), x->type));
    const Expr outside = b_.Or(b_.Or(above, below), IsNan(x));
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
        const Expr safe =
            b_.Apply(op, {a, b_.Select(b_.Or(by_zero, negates), b_.Int(1, a->type), b)});
        if (op == Op::kMod) return safe;
        return b_.Select(by_zero, zero, b_.Select(negates, b_.Neg(a), safe));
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

Block Legalize(Routine& routine, const Target& target) {
  Legalizer legalizer(*routine.builder, target.gpu);
  Rewriter rewriter(*routine.builder, [&](Expr node, Rewriter& self) {
    return IsPointwise(node->op) ? legalizer.Expand(node, self(node->args)) : nullptr;
  });
  // A CPU's entry works this out for itself.
  if (!target.gpu && routine.live_blocks != nullptr)
    routine.live_blocks = rewriter(routine.live_blocks);
  return RewriteValues(routine.body, rewriter);
}

}  // namespace ugtune
