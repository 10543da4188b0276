// Panels, bulk copies and roles in schedules that no generator gives.
#include "tests/support/support.h"

namespace ugtune::test {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

Target HopperOfTwo() {
  Target target = Target::Named("sm_90a");
  target.cores = 2;
  return target;
}

TEST(PanelsTest, EveryDepthIsRightForEveryStepCountAndRole) {
  for (const auto& [roles, copy] : {std::pair{"", ""}, {"", "bulk"}, {"producer\n", "bulk"}}) {
    for (const auto& [depth, steps] : {std::pair{1, 2}, {2, 3}, {3, 2}, {3, 4}, {5, 7}}) {
      const Kernel kernel = Workload("matmul_bf16", {{"M", 300}, {"N", 20}, {"K", 32 * steps - 8}});
      ExpectScheduleRight(kernel, HopperOfTwo(),
                          fmt::format("launch i:grid:5\npersistent\n{0}nest c_sum c\n"
                                      "loops k:loop:{1} k:repeat:2 i:atom:64 j:atom:24 k:atom:16\n"
                                      "stage 0 level 1 rows k panels 64 {2} width 8 depth {3}\n"
                                      "stage 1 level 1 rows k panels 32 {2} width 8 depth {3}",
                                      roles, steps, copy, depth));
    }
  }
}

TEST(PanelsTest, BulkCopiesAlsoFeedWarpsAndPlainMultiplyAdds) {
  ExpectScheduleRight(Workload("matmul_bf16", {{"M", 30}, {"N", 500}, {"K", 136}}), HopperOfTwo(),
                      "launch\nproducer\nnest c_sum c\n"
                      "loops k:loop:3 k:repeat:4 i:unroll:2 i:atom:16 j:warp:8 j:unroll:8 j:atom:8 "
                      "k:atom:16\n"
                      "stage 0 level 0 rows k panels 128 bulk\n"
                      "stage 1 level 1 rows k panels 128 bulk depth 2");
  ExpectScheduleRight(Workload("matmul", {{"M", 30}, {"N", 28}, {"K", 44}}), HopperOfTwo(),
                      "launch\nnest c_sum c\n"
                      "loops k:loop:6 k:repeat:8 i:warp:2 i:unroll:4 i:lane:4 j:lane:8 j:vector:4\n"
                      "stage 0 level 1 rows k panels 32 bulk depth 3\n"
                      "stage 1 level 1 rows j width 4 depth 3");
}

TEST(PanelsTest, WarpgroupsMayLieSideBySideAndTakeAFromRegisters) {
  const Kernel kernel = Parse(R"(kernel k(a: f16[60, 64], b: f32[32, 64]) -> (c: f32[60, 32]) {
    axis i: 60, j: 32, k: 64
    c[i, j] = sum[k](f32(a[i, k]) * f32(f16(b[j, k] / 3)))
  })");
  ExpectScheduleRight(kernel, HopperOfTwo(),
                      "launch\nnest c_sum c\n"
                      "loops k:loop:4 i:atom:64 j:warp:2 j:unroll:2 j:atom:8 k:atom:16\n"
                      "stage 1 level 0 rows k panels 128 width 4");
}

TEST(PanelsTest, ATensorMapTellsWhereItsOperandLies) {
  const Kernel kernel =
      Parse(R"(kernel k(a: f16[64, 3, 72], b: f16[2, 32, 64]) -> (c: f32[2, 64, 32]) {
    axis n: 2, i: 64, j: 32, k: 64
    c[n, i, j] = sum[k](f32(a[i, 2 - n, k + 8]) * f32(b[n, j, k]))
  })");
  const v1::Artifact artifact = CodeOf(kernel, HopperOfTwo());
  const auto& arguments = artifact.launches(0).arguments();
  const auto of_a = std::ranges::find_if(
      arguments, [](const v1::Argument& argument) { return argument.tensor_map().offset() > 0; });
  ASSERT_NE(of_a, arguments.end());
  const v1::Argument::TensorMap& map = of_a->tensor_map();
  EXPECT_EQ(map.offset(), (72 + 8) * 2);
  EXPECT_THAT(map.extents(), ElementsAre(64, 64, 2));
  EXPECT_THAT(map.strides(), ElementsAre(3 * 72 * 2, 72 * 2));
  EXPECT_THAT(map.box(), ElementsAre(64, 64, 1));
  EXPECT_EQ(map.swizzle_bytes(), 128);
  ExpectScheduleRight(kernel, HopperOfTwo());
}

TEST(PanelsTest, ABulkCopyPadsNoReducedAxisOutsideItsTile) {
  const Kernel kernel =
      Parse(R"(kernel k(a: bf16[2, 64, 3, 64], b: bf16[2, 3, 16, 64]) -> (c: f32[2, 64, 16]) {
    axis h: 2, i: 64, j: 16, r: 3, k: 64
    c[h, i, j] = sum[r, k](f32(a[h, i, r, k]) * f32(b[h, r, j, k]))
  })");
  const auto check = [&](const std::string& taps, const std::string& copy) {
    ExpectScheduleRight(
        kernel, HopperOfTwo(),
        fmt::format("launch h:grid:2\nnest c_sum c\n"
                    "loops {0} k:repeat:2 k:repeat:2 i:atom:64 j:atom:16 k:atom:16\n"
                    "stage 0 level 2 rows k panels 32 {1}\n"
                    "stage 1 level 2 rows k panels 32 {1}",
                    taps, copy));
  };
  check("r:repeat:3", "bulk");
  check("r:repeat:4", "");
  EXPECT_THAT(ErrorOf([&] { check("r:repeat:4", "bulk"); }), HasSubstr("cannot pad `r`"));
}

TEST(PanelsTest, RefusesWhatTheHardwareCannotDo) {
  const auto error = [](const std::string& target, int depth, const std::string& roles,
                        const std::string& staging) {
    const Program program =
        Canonicalize(Workload("matmul_bf16", {{"M", 64}, {"N", 16}, {"K", depth}}));
    const std::string text = fmt::format(
        "launch\n{}\nnest c_sum c\nloops k:repeat:2 i:atom:64 j:atom:16 k:atom:16\n"
        "stage 1 level 0 {}",
        roles, staging);
    return ErrorOf([&] { MakePlan(program, ParseSchedule(program, text), Target::Named(target)); });
  };
  EXPECT_THAT(error("sm_90", 32, "", "rows k panels 64"), HasSubstr("sm_90 has no 64 x 16 x 16"));
  EXPECT_THAT(error("sm_90a", 32, "", "rows k"), HasSubstr("has its columns in panels"));
  EXPECT_THAT(error("sm_90a", 32, "", "rows k bulk"), HasSubstr("a bulk copy needs panels"));
  EXPECT_THAT(error("sm_90a", 32, "", "rows k panels 48"), HasSubstr("panels are 32, or 64"));
  EXPECT_THAT(error("sm_90a", 32, "", "rows k panels 128"), HasSubstr("a multiple of 64 elements"));
  EXPECT_THAT(error("sm_90a", 31, "", "rows k panels 64 bulk"), HasSubstr("multiples of 16 bytes"));
  EXPECT_THAT(error("sm_90a", 32, "", "rows j panels 32 bulk"), HasSubstr("rows are contiguous"));
  EXPECT_THAT(error("sm_90a", 32, "producer", "rows k panels 64"), HasSubstr("needs a bulk copy"));
}

}  // namespace
}  // namespace ugtune::test
