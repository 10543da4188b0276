// Scans and argmax, on the CPU and in the emulator.
#include <fmt/format.h>

#include <cmath>

#include "base/files.h"
#include "base/util.h"
#include "search/space/space.h"
#include "tests/support/support.h"

namespace ugtune::test {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

std::vector<Kernel> ScanKernels() {
  return ParseNotation(ReadFile(SourcePath("tests/scans.ug")), {});
}

std::vector<Target> ScanTargets() { return {RunnableCpuTargets()[0], Target::Named("sm_90")}; }

Kernel ScanOfRows(int64_t rows, int64_t length, const std::string& scan = "cumsum") {
  return Parse(fmt::format(R"(
    kernel k(x: f32[{0}, {1}]) -> (y: f32[{0}, {1}]) {{
      axis r: {0}, k: {1}
      y[r, k] = {2}[k](x[r, k])
    }})",
                           rows, length, scan));
}

std::string ScanSchedule(const std::string& launch, const std::string& loops) {
  return fmt::format("launch {}\n nest @0 @1\n  loops {}\n  edges split\n", launch, loops);
}

class ScanKernelTest : public ::testing::TestWithParam<std::string> {};

TEST_P(ScanKernelTest, MatchesTheReference) {
  const std::vector<Kernel> kernels = ScanKernels();
  for (const Target& target : ScanTargets())
    ExpectSchedulesRight(*std::ranges::find(kernels, GetParam(), &Kernel::name), target,
                         PropertyRuns(1));
}

INSTANTIATE_TEST_SUITE_P(All, ScanKernelTest,
                         ::testing::ValuesIn(Map(ScanKernels(), &Kernel::name)),
                         [](const auto& info) { return info.param; });

TEST(ScanTest, TheDigitsOfATileMayComeInAnyOrder) {
  const Kernel kernel = ScanOfRows(7, 1500);
  for (const auto& [launch, loops] :
       {std::pair{"k:grid:3", "k:loop:22 r:repeat:4 k:unroll:3 r:unroll:2 k:vector:8"},
        {"k:grid:19 r:grid:2", "k:loop:10 k:repeat:4 k:unroll:2 r:vector:4"}})
    ExpectScheduleRight(kernel, RunnableCpuTargets()[0], ScanSchedule(launch, loops));
  for (const auto& [launch, loops] :
       {std::pair{"r:grid:2 r:warp:2", "k:loop:16 k:lane:4 k:unroll:2 k:warp:3 r:lane:2 k:lane:4"},
        {"k:grid:94", "r:loop:2 k:loop:2 k:vector:2 k:lane:4 r:unroll:2 r:warp:2"}})
    ExpectScheduleRight(kernel, Target::Named("sm_90"), ScanSchedule(launch, loops));
}

TEST(ScanTest, RefusesFactorsThatBreakItsOrder) {
  const Program program = Canonicalize(ScanOfRows(8, 64));
  const auto refusal = [&](const std::string& launch, const std::string& loops) {
    return ErrorOf([&] {
      MakePlan(program, ParseSchedule(program, ScanSchedule(launch, loops)),
               Target::Named("sm_90"));
    });
  };
  EXPECT_THAT(refusal("", "r*k:loop:512"), HasSubstr("`k` cannot be merged"));
  EXPECT_THAT(refusal("r:grid:8", "k:lane:32 k:loop:2"), HasSubstr("must come first"));
  EXPECT_THAT(refusal("r:grid:8 k:lane:32", "k:loop:2"), HasSubstr("only over its grid"));
  EXPECT_THAT(refusal("r:grid:8", "k:warp:2 k:warp:2 k:lane:16"), HasSubstr("one warp factor"));
  EXPECT_THAT(refusal("", "k:loop:64 r:loop:8"), HasSubstr("outside scanned ones"));
  EXPECT_THAT(refusal("r:grid:8", "k:carry:64"), HasSubstr("carry loop"));
  EXPECT_THAT(refusal("r:grid:8", "k:unroll:512"), HasSubstr("over the limit of 256"));
}

TEST(ScanTest, OnlyTheTotalsOfPartsPassThroughTheWorkspace) {
  for (const Target& target : ScanTargets()) {
    const auto plan_of = [&](const Kernel& kernel) {
      const Program program = Canonicalize(kernel);
      return MakePlan(program, DefaultCandidate(program, target).schedule, target);
    };
    EXPECT_EQ(plan_of(ScanOfRows(4096, 1024)).workspace.At({}), 0);
    const Plan split = plan_of(ScanOfRows(1, 1 << 24));
    EXPECT_EQ(split.launches.size(), 2);
    EXPECT_LE(split.workspace.At({}), 4096);
  }
}

TEST(ScanTest, ALongSumOfEqualTermsStaysAccurate) {
  constexpr int kLength = 1 << 21;
  const std::vector<float> sums = Values<float>(Execute(
      ScanOfRows(1, kLength), RunnableCpuTargets()[0], {Bytes(std::vector(kLength, 0.1F))})[1]);
  double worst = 0;
  for (int k = 0; k < kLength; ++k)
    worst = std::max(worst, std::fabs(sums[k] / (double{0.1F} * (k + 1)) - 1));
  EXPECT_LT(worst, 1e-5);
}

TEST(ScanTest, ALongSumStaysInfinite) {
  std::vector<float> x(20000, 1);
  x[5] = INFINITY;
  for (const Target& target : ScanTargets()) {
    const KnobValues one_chain = {
        {"threads", 1}, {"parts", 1}, {"row_warps", 1}, {"vector", 1}, {"accumulators", 1}};
    EXPECT_EQ(Values<float>(Execute(ScanOfRows(1, 20000), target, {Bytes(x)}, one_chain)[1]).back(),
              INFINITY);
  }
}

TEST(ScanTest, TakesStridedArguments) {
  const std::string text = R"(
    size T = 40 in 1..1500
    kernel k(x: f32[11, T]) -> (y: f32[11, T], z: i64[11]) {
      axis r: 11, t: T
      y[r, t] = cumsum[t](x[r, t])
      z[r] = argmin[t](x[r, t])
    })";
  const Kernel kernel = ParseNotation(text, {.strides = {{"x", "1, 13"}, {"y", "2 * T, 2"}}})[0];
  for (const Target& target : ScanTargets())
    ExpectSchedulesRight(kernel, target, PropertyRuns(1) - 1);
}

TEST(ScanTest, ANanReachesOnlyLaterSumsAndNoMaximum) {
  const std::string x = Bytes(std::vector<float>{1, 2, NAN, 4, 3, NAN, 2, NAN, 1, 5});
  const auto nan = ::testing::IsNan();
  for (const Target& target : ScanTargets()) {
    EXPECT_THAT(Values<float>(Execute(ScanOfRows(1, 10), target, {x})[1]),
                ElementsAre(1, 3, nan, nan, nan, nan, nan, nan, nan, nan));
    EXPECT_THAT(Values<float>(Execute(ScanOfRows(2, 5, "cummax"), target, {x})[1]),
                ElementsAre(1, 2, 2, 4, 4, -INFINITY, 2, 2, 2, 5));
  }
}

TEST(ArgmaxTest, GivesTheFirstAmongEqualsAndIgnoresNan) {
  for (const int length : {9, 2500}) {
    const Kernel kernel = Parse(fmt::format(R"(
      kernel k(x: f32[4, {0}]) -> (y: i64[4]) {{
        axis r: 4, k: {0}
        y[r] = argmax[k](x[r, k])
      }})",
                                            length));
    std::vector<float> x(size_t{4} * length, NAN);
    const auto at = [&](int row, int k) -> float& { return x[row * length + k]; };
    at(0, 1) = -3;
    at(0, length / 2) = at(0, length / 2 + 1) = at(0, length - 1) = 7;
    at(1, length - 1) = -1e30F;
    at(2, 2) = -INFINITY;
    for (const Target& target : ScanTargets()) {
      EXPECT_THAT(Values<int64_t>(Execute(kernel, target, {Bytes(x)})[1]),
                  ElementsAre(length / 2, length - 1, 0, 0));
    }
  }
}

}  // namespace
}  // namespace ugtune::test
