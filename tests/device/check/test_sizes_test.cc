#include "device/check/test_sizes.h"

#include <algorithm>

#include "tests/support/support.h"

namespace ugtune::test {
namespace {

std::vector<SizePoint> SizesOfAProduct(const std::string& sizes) {
  const Kernel kernel = Parse("size " + sizes +
                              "\nkernel k(a: f32[M, 64], b: f32[64, N]) -> (y: f32[M, N]) {\n"
                              "axis m: M, n: N, k: 64\ny[m, n] = sum[k](a[m, k] * b[k, n])\n}");
  return TestSizes(kernel, false, 0).AcrossTheRanges();
}

TEST(TestSizesTest, EachSizeReachesBothEndsByItself) {
  const std::vector<SizePoint> points = SizesOfAProduct("M = 64 in 1..2049, N = 64 in 0..513");
  EXPECT_THAT(points, ::testing::IsSupersetOf({SizePoint{1, 0}, SizePoint{2048, 512}}));
  const auto any = [&](const auto& holds) { return std::ranges::any_of(points, holds); };
  EXPECT_TRUE(any([](const SizePoint& at) { return at[0] == 2048 && at[1] % 2 == 1; }));
  EXPECT_TRUE(any([](const SizePoint& at) { return at[0] % 2 == 1 && at[1] == 512; }));
  EXPECT_TRUE(any([](const SizePoint& at) { return at[0] > 1 && at[0] * at[1] % 2 == 1; }));
}

TEST(TestSizesTest, AHugeUpperEndIsLoweredToWhatIsAffordable) {
  int64_t largest = 0;
  for (const SizePoint& at : SizesOfAProduct("M = 64 in 1..1000000, N = 64 in 1..1000000"))
    largest = std::max(largest, 4 * at[0] * at[1]);
  EXPECT_LE(largest, 256 << 20);
  EXPECT_GT(largest, 100 << 20);
}

TEST(TestSizesTest, AKernelOfFixedSizesHasNoOthers) {
  EXPECT_TRUE(SizesOfAProduct("M = 64, N = 64").empty());
}

}  // namespace
}  // namespace ugtune::test
