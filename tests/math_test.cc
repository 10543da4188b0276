#include <bit>
#include <cfloat>
#include <cmath>

#include "device/device.h"
#include "search/space.h"
#include "tests/support.h"

namespace ugtune::test {
namespace {

constexpr uint64_t kChunk = 1 << 18;

double UlpsOff(float got, double exact) {
  if (std::isnan(exact) || std::isnan(got))
    return std::isnan(exact) && std::isnan(got) ? 0 : INFINITY;
  if (got == static_cast<float>(exact) && std::isinf(got)) return 0;
  // The notation leaves subnormal results open.
  if (std::fabs(exact) < FLT_MIN) return std::fabs(got) <= FLT_MIN ? 0 : INFINITY;
  return std::fabs(got - exact) / std::ldexp(1, std::ilogb(exact) - 23);
}

class MathTest : public ::testing::TestWithParam<std::string> {};
INSTANTIATE_TEST_SUITE_P(All, MathTest,
                         ::testing::Values("exp", "exp2", "log", "log2", "tanh", "erf"),
                         [](const auto& info) { return info.param; });

// Every 4099th float, and the special ones. With UG_TUNE_EXHAUSTIVE set, every float.
TEST_P(MathTest, IsWithinFourUlp) {
  const Program program = Canonicalize(Parse(
      fmt::format("kernel k(x: f32[{0}]) -> (y: f32[{0}]) {{\naxis i: {0}\ny[i] = {1}(x[i])\n}}",
                  kChunk, GetParam())));
  Target target = RunnableCpuTargets()[0];
  target.cores = 1;
  const std::unique_ptr<Device> device = OpenDevice("cpu");
  const std::unique_ptr<Module> module =
      device->Load(Build(program, DefaultCandidate(program, target).schedule, target));
  const Op op = FunctionNamed(GetParam()).value_or(Op::kConst);
  const uint64_t step = std::getenv("UG_TUNE_EXHAUSTIVE") != nullptr ? 1 : 4099;
  std::vector<float> x(kChunk);
  std::vector<float> y(kChunk);
  double worst = 0;
  const auto check = [&] {
    module->Run(
        {.params = {{reinterpret_cast<char*>(x.data())}, {reinterpret_cast<char*>(y.data())}}});
    for (uint64_t i = 0; i < kChunk; ++i) {
      worst = std::max(worst, UlpsOff(y[i], EvaluateReal(op, x[i], 0)));
      ASSERT_LE(worst, 4) << "at " << x[i];
    }
  };
  std::ranges::copy(std::array{INFINITY, -INFINITY, NAN, -0.0F, 1.0F, FLT_MAX, FLT_MIN,
                               FLT_TRUE_MIN, 88.72283F, 88.72284F, -87.33654F, 128.0F},
                    x.begin());
  check();
  for (uint64_t bits = 0; bits < uint64_t{1} << 32 && worst <= 4; bits += kChunk * step) {
    for (uint64_t i = 0; i < kChunk; ++i)
      x[i] = std::bit_cast<float>(static_cast<uint32_t>(bits + i * step));
    check();
  }
  fmt::print("{}: at most {:.2f} ulp\n", GetParam(), worst);
}

}  // namespace
}  // namespace ugtune::test
