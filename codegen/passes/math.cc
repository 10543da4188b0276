// The polynomials are minimax fits, lowest power first.
#include "codegen/passes/passes.h"

#include <array>
#include <cfloat>
#include <limits>
#include <numbers>

#include "base/util.h"

namespace ugtune {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
// ln 2 in two parts. The first has few bits, so its product with an exponent is exact.
constexpr double kLn2High = 0.693359375;
constexpr double kLn2Low = std::numbers::ln2 - kLn2High;
constexpr std::array kPiInParts = {0x1.921fb6p+1, -0x1.777a5cp-24, -0x1.ee59dap-49};
// Past this, those parts hold too few bits of pi.
constexpr double kLargestReducedAngle = 0x1p17;
// Adding these to a small float leaves it in the low bits: rounded, or also biased as an exponent.
constexpr double kToInteger = 0x1.8p23;
constexpr double kToExponent = kToInteger + 127;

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

  // 2 * (2^(n - 1) * expm1(r) + 2^(n - 1) - 1/2), since 2^n itself may overflow.
  Expr Expm1(Expr x) {
    const auto [biased, small] = ReducedExpm1(Clamp(x, -20, 89));
    const Expr half = PowerOfTwo(b_.Add(biased, Real(-1)));
    return b_.Mul(Fma(small, half, b_.Add(half, Real(-0.5))), Real(2));
  }

  Expr Log(Expr x, bool base_two) {
    const auto [n, f] = Decompose(x);
    return LogAtItsEnds(x, LogOfParts(n, f, base_two));
  }

  // What the rounding of 1 + x loses goes back into the fraction.
  Expr Log1p(Expr x) {
    const Expr sum = b_.Add(x, Real(1));
    const Expr lost = b_.Sub(x, b_.Add(sum, Real(-1)));
    const auto [n, f] = Decompose(sum);
    const Expr scale =
        PowerOfTwo(b_.Sub(Real(kToExponent), b_.Apply(Op::kMinOrSecond, {Real(126), n})));
    return LogAtItsEnds(sum, LogOfParts(n, Fma(lost, scale, f), false));
  }

  // The exponent y * log2 |x| needs 31 good bits, so it is found in f64. So is its power, which is
  // then near enough to round to the exact result wherever an f32 holds that.
  Expr Pow(Expr x, Expr y) {
    const auto wide = [&](Expr value) { return b_.Cast(DType::kF64, value); };
    const auto is_whole = [&](Expr value) { return Equal(b_.Apply(Op::kFloor, {value}), value); };
    const Expr size = Magnitude(x);
    const auto [n, f] = Decompose(size);
    const Expr s = b_.Apply(Op::kDiv, {wide(f), b_.Add(wide(f), 2)});
    const Expr series = Polynomial(b_.Mul(s, s), {2.88539008179, 0.961796674397, 0.57708345518,
                                                  0.411678616895, 0.340640845561});
    const Expr exponent = b_.Mul(b_.Add(b_.Mul(series, s), wide(LogAtItsEnds(size, n))), wide(y));
    const Expr rough = b_.Cast(DType::kF32, exponent);
    const Expr whole = b_.Apply(Op::kFloor, {b_.Add(Clamp(rough, -160, 160), Real(0.5))});
    // Taylor's series for 2^x.
    std::vector<double> terms = {1};
    while (terms.size() < 9) terms.push_back(terms.back() * std::numbers::ln2 / Count(terms));
    const Expr near_one =
        b_.Select(b_.Less(Real(160), Magnitude(rough)), Real(1),
                  b_.Cast(DType::kF32, Polynomial(b_.Sub(exponent, wide(whole)), terms)));
    // In two steps, since 2^whole alone may be out of range.
    const Expr half = b_.Apply(Op::kFloor, {b_.Mul(whole, Real(0.5))});
    const Expr magnitude = b_.Mul(b_.Mul(near_one, PowerOfTwo(b_.Add(half, Real(kToExponent)))),
                                  PowerOfTwo(b_.Add(b_.Sub(whole, half), Real(kToExponent))));

    // As in C: these are 1 even with a NaN or an infinity, and a negative base needs a whole power.
    const Expr is_one = b_.Or(Equal(y, Real(0)), b_.And(Equal(size, Real(1)), Equal(y, y)));
    const Expr power = b_.Select(b_.Or(is_one, Equal(x, Real(1))), Real(1), magnitude);
    const Expr negative = b_.And(b_.Less(x, Real(0)), b_.Less(Real(-kInfinity), x));
    return b_.Select(is_whole(y),
                     b_.Select(is_whole(b_.Mul(y, Real(0.5))), power, WithSignOf(x, power)),
                     b_.Select(negative, Real(kNan), power));
  }

  // (-1)^m * sin(x - n * pi), where n is m, or for the cosine m - 1/2.
  Expr Sine(Op op, Expr x) {
    const double shift = op == Op::kCos ? 0.5 : 0;
    const Expr turns = Fma(x, Real(std::numbers::inv_pi), Real(shift));
    const Expr biased = b_.Add(turns, Real(kToInteger));
    const Expr n = b_.Sub(b_.Sub(biased, Real(kToInteger)), Real(shift));
    Expr r = x;
    for (const double part : kPiInParts) r = Fma(n, Real(-part), r);
    const Expr square = b_.Mul(r, r);
    const Expr sine =
        Fma(b_.Mul(r, square),
            Polynomial(square, {-0.166666589, 0.00833304952, -0.000198083053, 2.60277583e-06}), r);
    const Expr sign = b_.Apply(Op::kShl, {b_.Bitcast(DType::kI32, biased), Int(31)});
    const Expr near =
        b_.Bitcast(DType::kF32, b_.Apply(Op::kXor, {b_.Bitcast(DType::kI32, sine), sign}));
    const Expr far = b_.Less(Real(kLargestReducedAngle), Magnitude(x));
    return b_.Intern({.op = Op::kPatch,
                      .type = x->type,
                      .lanes = x->lanes,
                      .id = static_cast<int>(op),
                      .args = {near, far, x}});
  }

  // t / (t + 2), with t = expm1(2 |x|), which keeps its precision near 0.
  Expr Tanh(Expr x) {
    const Expr y = b_.Apply(Op::kMinOrSecond, {Real(20), b_.Mul(Magnitude(x), Real(2))});
    const auto [biased, small] = ReducedExpm1(y);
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
    return WithSignOf(x, b_.Select(b_.Less(size, Real(1)), near, b_.Sub(Real(1), Exp2(log2_erfc))));
  }

  // The angle within its octant, then reflected out of that.
  Expr Atan2(Expr y, Expr x) {
    const Expr steep = b_.Less(Magnitude(x), Magnitude(y));
    const Expr lesser = b_.Select(steep, Magnitude(x), Magnitude(y));
    const Expr greater = b_.Select(steep, Magnitude(y), Magnitude(x));
    // Two zeros, or two infinities, have no quotient.
    const Expr slope =
        b_.Select(Equal(lesser, greater), b_.Select(Equal(lesser, Real(0)), Real(0), Real(1)),
                  b_.Apply(Op::kDiv, {lesser, greater}));
    const Expr square = b_.Mul(slope, slope);
    const Expr octant =
        Fma(b_.Mul(slope, square),
            Polynomial(square, {-0.333331525, 0.199937731, -0.142110556, 0.106660031, -0.0755221024,
                                0.043211814, -0.0163678993, 0.00292068464}),
            slope);
    const Expr quadrant = b_.Select(steep, b_.Sub(Real(std::numbers::pi / 2), octant), octant);
    const Expr leftward = b_.Less(b_.Bitcast(DType::kI32, x), Int(0));
    return WithSignOf(y, b_.Select(leftward, b_.Sub(Real(std::numbers::pi), quadrant), quadrant));
  }

 private:
  Expr Real(double value) { return b_.Real(value, DType::kF32); }
  Expr Int(int64_t value) { return b_.Int(value, DType::kI32); }
  Expr Fma(Expr a, Expr b, Expr c) { return b_.Apply(Op::kFma, {a, b, c}); }
  Expr MinusLn2Times(Expr n, Expr x) { return Fma(n, Real(-kLn2Low), Fma(n, Real(-kLn2High), x)); }

  Expr Equal(Expr a, Expr b) { return b_.Apply(Op::kEq, {a, b}); }

  // With x = n * ln 2 + r for the nearest n: n as a biased exponent, and expm1(r).
  std::pair<Expr, Expr> ReducedExpm1(Expr x) {
    const Expr biased = Fma(x, Real(std::numbers::log2e), Real(kToExponent));
    const Expr r = MinusLn2Times(b_.Sub(biased, Real(kToExponent)), x);
    return {
        biased,
        Fma(b_.Mul(r, r),
            Polynomial(r, {0.49999997, 0.166665435, 0.0416672006, 0.008366514, 0.00138825225}), r)};
  }

  // Of 2^n * (1 + f).
  Expr LogOfParts(Expr n, Expr f, bool base_two) {
    const Expr log = Fma(b_.Mul(f, f),
                         Polynomial(f, {-0.499999911, 0.333339512, -0.250017554, 0.199620724,
                                        -0.16570507, 0.149179757, -0.143075272, 0.0873484462}),
                         f);
    return base_two ? Fma(log, Real(std::numbers::log2e), n)
                    : Fma(n, Real(kLn2High), Fma(n, Real(kLn2Low), log));
  }

  // x = 2^n * (1 + f), with 1 + f between the roots of 1/2 and 2.
  std::pair<Expr, Expr> Decompose(Expr x) {
    constexpr int32_t kRootOfHalf = 0x3f3504f3;
    const Expr subnormal = b_.Less(x, Real(FLT_MIN));
    const Expr bits = b_.Bitcast(DType::kI32, b_.Select(subnormal, b_.Mul(x, Real(0x1p23)), x));
    const Expr shifted = b_.Add(bits, -kRootOfHalf);
    return {b_.Add(b_.Cast(DType::kF32, b_.Apply(Op::kShr, {shifted, Int(23)})),
                   b_.Select(subnormal, Real(-23), Real(0))),
            b_.Add(b_.Bitcast(DType::kF32, b_.Add(b_.And(shifted, Int(0x7fffff)), kRootOfHalf)),
                   Real(-1))};
  }

  // `finite`, where the logarithm of x is.
  Expr LogAtItsEnds(Expr x, Expr finite) {
    return b_.Select(b_.Less(Real(0), x), b_.Select(b_.Less(x, Real(kInfinity)), finite, x),
                     b_.Select(Equal(x, Real(0)), Real(-kInfinity), Real(kNan)));
  }

  // NaN passes through.
  Expr Clamp(Expr x, double low, double high) {
    return b_.Apply(Op::kMinOrSecond, {Real(high), b_.Apply(Op::kMaxOrSecond, {Real(low), x})});
  }

  // Not fused in f64, whose vectors are wider than any instruction.
  Expr Polynomial(Expr x, const std::vector<double>& coefficients) {
    Expr sum = b_.Real(coefficients.back(), x->type);
    for (auto c = coefficients.rbegin() + 1; c != coefficients.rend(); ++c) {
      const Expr term = b_.Real(*c, x->type);
      sum = x->type == DType::kF64 ? b_.Add(b_.Mul(sum, x), term) : Fma(sum, x, term);
    }
    return sum;
  }

  Expr PowerOfTwo(Expr biased) {
    return b_.Bitcast(DType::kF32, b_.Apply(Op::kShl, {b_.Bitcast(DType::kI32, biased), Int(23)}));
  }

  Expr Magnitude(Expr x) { return b_.Apply(Op::kAbs, {x}); }

  Expr WithSignOf(Expr x, Expr size) {
    const Expr sign = b_.And(b_.Bitcast(DType::kI32, x), Int(INT32_MIN));
    return b_.Bitcast(DType::kF32, b_.Or(b_.Bitcast(DType::kI32, size), sign));
  }

  Builder& b_;
};

}  // namespace

Expr ExpandMath(Builder& builder, Op op, const std::vector<Expr>& args) {
  MathExpander math(builder);
  const Expr x = args[0];
  switch (op) {
    case Op::kExp: return math.Exp(x);
    case Op::kExp2: return math.Exp2(x);
    case Op::kLog: return math.Log(x, false);
    case Op::kLog2: return math.Log(x, true);
    case Op::kExpm1: return math.Expm1(x);
    case Op::kLog1p: return math.Log1p(x);
    case Op::kAtan2: return math.Atan2(x, args[1]);
    case Op::kSin:
    case Op::kCos: return math.Sine(op, x);
    case Op::kPow: return math.Pow(x, args[1]);
    case Op::kTanh: return math.Tanh(x);
    case Op::kErf: return math.Erf(x);
    default: return nullptr;
  }
}

}  // namespace ugtune
