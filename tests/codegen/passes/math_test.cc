#include <bit>
#include <cfloat>
#include <cmath>

#include "base/util.h"
#include "device/runtime/device.h"
#include "search/space/space.h"
#include "tests/support/support.h"

namespace ugtune::test {
namespace {

constexpr uint64_t kChunk = 1 << 18;
constexpr std::array kSpecial = {
    INFINITY,     -INFINITY, NAN,       0.0F,       -0.0F,  1.0F,       -1.0F,     2.0F,
    -2.0F,        3.0F,      -3.0F,     0.5F,       -0.5F,  FLT_MAX,    -FLT_MAX,  FLT_MIN,
    FLT_TRUE_MIN, 88.72283F, 88.72284F, -87.33654F, 128.0F, 127.99999F, 8388609.0F};

bool Exhaustive() { return std::getenv("UG_TUNE_EXHAUSTIVE") != nullptr; }

double UlpsOff(float got, double exact) {
  if (std::isnan(exact) || std::isnan(got))
    return std::isnan(exact) && std::isnan(got) ? 0 : INFINITY;
  if (got == static_cast<float>(exact) && std::isinf(got)) return 0;
  // The notation leaves subnormal results open.
  if (std::fabs(exact) < FLT_MIN) return std::fabs(got) <= FLT_MIN ? 0 : INFINITY;
  return std::fabs(got - exact) / std::ldexp(1, std::ilogb(exact) - 23);
}

// Runs a function on chunks of inputs, and keeps the largest error.
class Trier {
 public:
  Trier(const std::string& function, const std::string& arguments)
      : op_(FunctionNamed(function).value_or(Op::kConst)) {
    const Program program = Canonicalize(Parse(fmt::format(
        "kernel k(x: f32[{0}], y: f32[{0}]) -> (z: f32[{0}]) {{\naxis i: {0}\nz[i] = {1}({2})\n}}",
        kChunk, function, arguments)));
    Target target = RunnableCpuTargets()[0];
    target.cores = 1;
    module_ = device_->Load(Build(program, DefaultCandidate(program, target).schedule, target));
  }

  void Try() {
    const auto span = [](std::vector<float>& values) {
      return Span{reinterpret_cast<char*>(values.data())};
    };
    module_->Run({.params = {span(x), span(y), span(z_)}});
    for (uint64_t i = 0; i < kChunk; ++i) {
      worst = std::max(worst, UlpsOff(z_[i], EvaluateReal(op_, x[i], y[i])));
      if (worst > 4) FAIL() << worst << " ulp off at " << x[i] << ", " << y[i] << ": " << z_[i];
    }
  }

  void TrySpecialPairs() {
    for (size_t i = 0; i < kSpecial.size() * kSpecial.size(); ++i) {
      x[i] = kSpecial.at(i / kSpecial.size());
      y[i] = kSpecial.at(i % kSpecial.size());
    }
    Try();
  }

  std::vector<float> x = std::vector<float>(kChunk);
  std::vector<float> y = x;
  double worst = 0;

 private:
  Op op_;
  std::vector<float> z_ = x;
  std::unique_ptr<Device> device_ = OpenDevice("cpu");
  std::unique_ptr<Module> module_;
};

class MathTest : public ::testing::TestWithParam<std::string> {};
INSTANTIATE_TEST_SUITE_P(All, MathTest,
                         ::testing::Values("exp", "exp2", "log", "log2", "sqrt", "rsqrt", "sin",
                                           "cos", "tanh", "erf", "log1p", "expm1", "sigmoid",
                                           "round", "ceil", "trunc"),
                         [](const auto& info) { return info.param; });

// Every 4099th float, and the special ones. With UG_TUNE_EXHAUSTIVE set, every float.
TEST_P(MathTest, IsWithinFourUlp) {
  Trier trier(GetParam(), "x[i]");
  std::ranges::copy(kSpecial, trier.x.begin());
  trier.Try();
  const uint64_t step = Exhaustive() ? 1 : 4099;
  for (uint64_t bits = 0; bits < uint64_t{1} << 32 && !HasFailure(); bits += kChunk * step) {
    for (uint64_t i = 0; i < kChunk; ++i)
      trier.x[i] = std::bit_cast<float>(static_cast<uint32_t>(bits + i * step));
    trier.Try();
  }
  fmt::print("{}: at most {:.2f} ulp\n", GetParam(), trier.worst);
}

// Random bases, each with a power that takes it somewhere within the range of f32, or just past it.
TEST(PowMathTest, IsWithinFourUlp) {
  Trier trier("pow", "x[i], y[i]");
  trier.TrySpecialPairs();
  for (int chunk = 0; chunk < (Exhaustive() ? 2000 : 4) && !HasFailure(); ++chunk) {
    for (uint64_t i = 0; i < kChunk; ++i) {
      const uint64_t random = Mix(chunk, i);
      const auto bits = static_cast<uint32_t>(random);
      trier.x[i] = std::bit_cast<float>(i % 2 == 0 ? bits : 0x3f000000 + (bits >> 8));
      const double power = (static_cast<double>(random >> 32) * 0x1p-32 - 0.5) * 260 /
                           std::log2(std::fabs(trier.x[i]));
      trier.y[i] = static_cast<float>(i % 8 == 0 ? std::round(power) : power);
    }
    trier.Try();
  }
  fmt::print("pow: at most {:.2f} ulp\n", trier.worst);
}

// Random points, half of them with coordinates of about one size.
TEST(Atan2MathTest, IsWithinFourUlp) {
  Trier trier("atan2", "x[i], y[i]");
  trier.TrySpecialPairs();
  for (int chunk = 0; chunk < (Exhaustive() ? 2000 : 4) && !HasFailure(); ++chunk) {
    for (uint64_t i = 0; i < kChunk; ++i) {
      const uint64_t random = Mix(chunk, i);
      const auto bits = static_cast<uint32_t>(random);
      const auto other = static_cast<uint32_t>(random >> 32);
      trier.x[i] = std::bit_cast<float>(bits);
      trier.y[i] = std::bit_cast<float>(i % 2 == 0 ? other : bits ^ (other & 0x81ffffff));
    }
    trier.Try();
  }
  fmt::print("atan2: at most {:.2f} ulp\n", trier.worst);
}

}  // namespace
}  // namespace ugtune::test
