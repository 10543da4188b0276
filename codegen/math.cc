// The polynomials are minimax fits, lowest power first.
#include "codegen/math.h"

#include <cfloat>
#include <limits>
#include <numbers>

namespace ugtune {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
// ln 2 in two parts. The first has few bits, so its product with an exponent is exact.
constexpr double kLn2High = 0.693359375;
constexpr double kLn2Low = std::numbers::ln2 - kLn2High;
// Adding this to a small float leaves it, rounded and biased as an exponent, in the low bits.
constexpr double kToExponent = 0x1.8p23 + 127;

class MathExpander {
 public:
  explicit MathExpander(Builder& builder) : b_(builder) {}

  // With the exponent rounded down, 2^n alone decides overflow, and subnormal results become 0.
  Expr Exp(Expr x) {
    x = Clamp(x, -88, 89);
    const Expr n = b_.Apply(Op::kFloor, {b_.Mul(x, Real(std::numbers::log2e))});
    const Expr power = Polynomial(
        MinusLn2Times(n, x), {1, 1.00000596, 0.499870837, 0.1675549, 0.0390626453, 0.0116693694});
    return b_.Mul(power, PowerOfTwo(b_.Add(n, Real(kToExponent))));
  }

  Expr Exp2(Expr x) {
    x = Clamp(x, -127, 128);
    const Expr n = b_.Apply(Op::kFloor, {x});
    const Expr power = Polynomial(
        b_.Sub(x, n), {1, 0.693151295, 0.240164444, 0.0557999127, 0.00901702885, 0.00186713052});
    return b_.Mul(power, PowerOfTwo(b_.Add(n, Real(kToExponent))));
  }

  Expr Log(Expr x, bool base_two) {
    const Expr subnormal = b_.Apply(Op::kLt, {x, Real(FLT_MIN)});
    const Expr bits = b_.Bitcast(DType::kI32, b_.Select(subnormal, b_.Mul(x, Real(0x1p23)), x));
    // x = 2^n * (1 + f), with 1 + f between the roots of 1/2 and 2.
    constexpr int32_t kRootOfHalf = 0x3f3504f3;
    const Expr shifted = b_.Add(bits, -kRootOfHalf);
    const Expr n = b_.Add(b_.Cast(DType::kF32, b_.Apply(Op::kShr, {shifted, Int(23)})),
                          b_.Select(subnormal, Real(-23), Real(0)));
    const Expr f = b_.Add(
        b_.Bitcast(DType::kF32, b_.Add(b_.And(shifted, Int(0x7fffff)), kRootOfHalf)), Real(-1));
    const Expr log = Fma(b_.Mul(f, f),
                         Polynomial(f, {-0.499999911, 0.333339512, -0.250017554, 0.199620724,
                                        -0.16570507, 0.149179757, -0.143075272, 0.0873484462}),
                         f);
    const Expr finite = base_two ? Fma(log, Real(std::numbers::log2e), n)
                                 : Fma(n, Real(kLn2High), Fma(n, Real(kLn2Low), log));
    const Expr not_positive = b_.Select(b_.Apply(Op::kEq, {x, Real(0)}), Real(-kInfinity),
                                        Real(std::numeric_limits<double>::quiet_NaN()));
    return b_.Select(b_.Apply(Op::kLt, {Real(0), x}),
                     b_.Select(b_.Apply(Op::kLt, {x, Real(kInfinity)}), finite, x), not_positive);
  }

  // t / (t + 2), with t = expm1(2 |x|), which keeps its precision near 0.
  Expr Tanh(Expr x) {
    const Expr y = b_.Apply(Op::kMinOrSecond, {Real(20), b_.Mul(Magnitude(x), Real(2))});
    const Expr biased = Fma(y, Real(std::numbers::log2e), Real(kToExponent));
    const Expr r = MinusLn2Times(b_.Sub(biased, Real(kToExponent)), y);
    const Expr small =
        Fma(b_.Mul(r, r),
            Polynomial(r, {0.49999997, 0.166665435, 0.0416672006, 0.008366514, 0.00138825225}), r);
    const Expr scale = PowerOfTwo(biased);
    const Expr t = Fma(small, scale, b_.Add(scale, Real(-1)));
    return WithSignOf(x, b_.Apply(Op::kDiv, {t, b_.Add(t, Real(2))}));
  }

  Expr Erf(Expr x) {
    const Expr size = b_.Apply(Op::kMinOrSecond, {Real(4), Magnitude(x)});
    const Expr near = b_.Mul(
        size, Polynomial(b_.Mul(size, size), {1.12837911, -0.37612626, 0.112835847, -0.0268538017,
                                              0.00518831145, -0.000801006448, 7.85346783e-05}));
    const Expr log2_erfc =
        Polynomial(b_.Add(size, Real(-1)), {-2.66841674, -3.80722427, -1.21636271, -0.0598727502,
                                            0.0142694162, -0.00263451575, 0.000267707539});
    return WithSignOf(
        x, b_.Select(b_.Apply(Op::kLt, {size, Real(1)}), near, b_.Sub(Real(1), Exp2(log2_erfc))));
  }

 private:
  Expr Real(double value) { return b_.Real(value, DType::kF32); }
  Expr Int(int64_t value) { return b_.Int(value, DType::kI32); }
  Expr Fma(Expr a, Expr b, Expr c) { return b_.Apply(Op::kFma, {a, b, c}); }
  Expr MinusLn2Times(Expr n, Expr x) { return Fma(n, Real(-kLn2Low), Fma(n, Real(-kLn2High), x)); }

  // NaN passes through.
  Expr Clamp(Expr x, double low, double high) {
    return b_.Apply(Op::kMinOrSecond, {Real(high), b_.Apply(Op::kMaxOrSecond, {Real(low), x})});
  }

  Expr Polynomial(Expr x, const std::vector<double>& coefficients) {
    Expr sum = Real(coefficients.back());
    for (auto c = coefficients.rbegin() + 1; c != coefficients.rend(); ++c)
      sum = Fma(sum, x, Real(*c));
    return sum;
  }

  Expr PowerOfTwo(Expr biased) {
    return b_.Bitcast(DType::kF32, b_.Apply(Op::kShl, {b_.Bitcast(DType::kI32, biased), Int(23)}));
  }

  Expr Magnitude(Expr x) { return b_.Apply(Op::kAbs, {x}); }

  Expr WithSignOf(Expr x, Expr size) {
    const Expr sign = b_.And(b_.Bitcast(DType::kI32, x), Int(INT32_MIN));
    return b_.Bitcast(DType::kF32, b_.Apply(Op::kOr, {b_.Bitcast(DType::kI32, size), sign}));
  }

  Builder& b_;
};

}  // namespace

Expr ExpandMath(Builder& builder, Op op, Expr x) {
  MathExpander math(builder);
  switch (op) {
    case Op::kExp: return math.Exp(x);
    case Op::kExp2: return math.Exp2(x);
    case Op::kLog: return math.Log(x, false);
    case Op::kLog2: return math.Log(x, true);
    case Op::kTanh: return math.Tanh(x);
    case Op::kErf: return math.Erf(x);
    default: return nullptr;
  }
}

}  // namespace ugtune
