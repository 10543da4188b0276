// The kinds of schedule that only a GPU has, through the emulator.
#include <cmath>
#include <set>

#include "base/util.h"
#include "device/compile/compiler.h"
#include "search/model/estimate.h"
#include "search/space/space.h"
#include "tests/support/support.h"

namespace ugtune::test {
namespace {

using ::testing::AllOf;
using ::testing::FloatNear;
using ::testing::HasSubstr;
using ::testing::IsNan;
using ::testing::Not;

Target WithTf32(const std::string& name) {
  Target target = Target::Named(name);
  target.tf32 = true;
  return target;
}

// `a` and `b` are the operands' indices, which pick their layouts.
Kernel Product(const std::string& type, const std::string& a, const std::string& b) {
  const auto shape = [](const std::string& index) {
    return index == "i, k" ? "40, 80"
                           : (index == "k, i" ? "80, 40" : (index == "k, j" ? "80, 72" : "72, 80"));
  };
  return Parse(fmt::format(
      "kernel k(a: {0}[{1}], b: {0}[{2}]) -> (c: {5}[40, 72]) {{\naxis i: 40, j: 72, k: 80\n"
      "c[i, j] = max(sum[k]({5}(a[{3}]) * {5}(b[{4}])), 0)\n}}",
      type, shape(a), shape(b), a, b, type == "i8" ? "i32" : "f32"));
}

TEST(AtomTest, EachFragmentCoversItsTileOnce) {
  Builder b;
  for (const Atom& atom : Atoms()) {
    const int lanes = atom.threads;
    for (const Fragment& fragment : {atom.a, atom.b, atom.c}) {
      if (fragment.outer.empty() && lanes > 1) continue;  // It stays in memory.
      std::set<int64_t> covered;
      for (int element = 0; element < lanes * fragment.Slots(); ++element) {
        const auto along = [&](const Layout& layout) {
          return PositionIn(b, layout, b.Int(element % lanes), b.Int(element / lanes))->integer;
        };
        covered.insert(along(fragment.outer) * ExtentOf(fragment.inner) + along(fragment.inner));
      }
      EXPECT_EQ(Count(covered), lanes * fragment.Slots()) << atom.shape << atom.format;
      EXPECT_EQ(Count(covered), ExtentOf(fragment.outer) * ExtentOf(fragment.inner));
    }
  }
}

TEST(AtomTest, EveryFormatAndLayoutIsRightAndFreeOfBankConflicts) {
  for (const auto& [type, target, instruction] :
       std::vector<std::array<std::string, 3>>{{"f16", "sm_75", "m16n8k8_f16"},
                                               {"f16", "sm_90", "m16n8k16_f16"},
                                               {"bf16", "sm_80", "m16n8k16_bf16"},
                                               {"f32", "sm_90", "m16n8k8_tf32"}}) {
    for (const auto& [a, b] : {std::pair{"i, k", "j, k"}, {"k, i", "k, j"}}) {
      SCOPED_TRACE(instruction + " " + a);
      const Kernel kernel = Product(type, a, b);
      v1::Artifact artifact = CodeOf(kernel, WithTf32(target));
      EXPECT_THAT(artifact.source(), HasSubstr("ug_mma_" + instruction));
      if (UG_TUNE_HAS_CUDA) Compile(artifact);
      const v1::EmulatorCounts counts = ExpectScheduleRight(kernel, WithTf32(target));
      EXPECT_GT(counts.shared_passes(), 0);
      EXPECT_EQ(counts.shared_load_conflicts() + counts.shared_store_conflicts(), 0);
    }
  }
}

TEST(AtomTest, BytesAreMultipliedExactlyInEitherLayout) {
  for (const auto& [a, b] : {std::pair{"i, k", "j, k"}, {"k, i", "k, j"}}) {
    const Kernel kernel = Product("i8", a, b);
    v1::Artifact artifact = CodeOf(kernel, Target::Named("sm_80"));
    EXPECT_THAT(artifact.source(), HasSubstr("m16n8k32.row.col.s32.s8.s8.s32"));
    if (UG_TUNE_HAS_CUDA) Compile(artifact);
    ExpectSchedulesRight(kernel, Target::Named("sm_80"), 2, {{"tiled", 1}, {"atom", 1}});
  }
  EXPECT_THAT(CodeOf(Workload("linear_i8", {}), Target::Named("sm_75")).source(),
              Not(HasSubstr("mma")));
}

TEST(AtomTest, Tf32NeedsTheRequestsConsent) {
  const Kernel kernel = SmallWorkload("matmul");
  EXPECT_THAT(CodeOf(kernel, Target::Named("sm_90")).source(), Not(HasSubstr("mma")));
  const Program program = Canonicalize(kernel);
  const Schedule schedule = DefaultCandidate(program, WithTf32("sm_90")).schedule;
  EXPECT_THAT(ErrorOf([&] { MakePlan(program, schedule, Target::Named("sm_90")); }),
              HasSubstr("of f32 with --tf32"));
  for (const char* name : {"matmul", "conv3x3", "attention"})
    ExpectSchedulesRight(SmallWorkload(name), WithTf32("sm_90"), 3);
}

TEST(PipelineTest, EveryDepthIsRightForEveryStepCount) {
  for (const char* name : {"sm_75", "sm_90"}) {
    const Target target = Target::Named(name);
    for (const int depth : {2, 3, 4}) {
      for (const int steps : {2, 3, 5}) {
        const Kernel kernel = Workload("matmul", {{"M", 30}, {"N", 32}, {"K", 8 * steps - 1}});
        ExpectScheduleRight(
            kernel, target,
            fmt::format(
                "launch\nnest c_sum c\nloops k:loop:{0} k:repeat:8 i:warp:2 i:unroll:4 i:lane:4 "
                "j:lane:8 j:vector:4\n"
                "stage 0 level 1 rows i pad 4 depth {1}\nstage 1 level 1 rows j width 4 depth {1}",
                steps, depth));
      }
    }
  }
}

TEST(PipelineTest, CopiesAreAsynchronousOnlyWhereTheTargetHasThat) {
  const Kernel kernel = Workload("matmul", {});
  EXPECT_THAT(CodeOf(kernel, Target::Named("sm_80")).source(), HasSubstr("ug_copy<16>"));
  EXPECT_THAT(CodeOf(kernel, Target::Named("sm_75")).source(), Not(HasSubstr("cp.async")));
}

TEST(CarryTest, AttentionRunsInOneLaunchWithNoWorkspace) {
  const KnobValues on_chip = {{"on_chip", 1}};
  const Kernel kernel = Workload("attention", {{"H", 2}, {"T", 150}, {"D", 24}});
  for (const Target& target : {Target::Named("sm_75"), WithTf32("sm_90")}) {
    const v1::Artifact artifact = CodeOf(kernel, target, on_chip);
    EXPECT_EQ(artifact.launches_size(), 1);
    EXPECT_EQ(artifact.workspace_bytes(), 0);
    EXPECT_THAT(ScheduleText(kernel, target, on_chip), HasSubstr("j:carry:3"));
    ExpectScheduleRight(kernel, target, ScheduleText(kernel, target, on_chip));
  }
}

TEST(CarryTest, OnlineSoftmaxKeepsInfinitiesAndNan) {
  constexpr int kRow = 1024;
  const Kernel kernel = Parse(R"(kernel k(x: f32[4, 1024]) -> (y: f32[4]) {
    axis r: 4, c: 1024
    m[r] = max[c](x[r, c])
    y[r] = sum[c](exp(x[r, c] - m[r]))
  })");
  const Target target = Target::Named("sm_90");
  const KnobValues online = {{"fuse", 1}, {"row_in_registers", 0}, {"row_warps", 1}, {"unroll", 1}};
  ASSERT_THAT(ScheduleText(kernel, target, online), HasSubstr("c:carry:8"));
  std::vector<float> x(size_t{4} * kRow, -INFINITY);
  x[kRow - 2] = x[kRow - 1] = -1e30F;  // Finite values only in the last tile.
  x[kRow] = 0;                         // A maximum that jumps past what exp can hold.
  x[2 * kRow - 1] = 500;
  x[size_t{3} * kRow] = NAN;
  x[3 * kRow + 700] = 1;
  EXPECT_THAT(Values<float>(Execute(kernel, target, {Bytes(x)}, online)[1]),
              ::testing::ElementsAre(FloatNear(2, 1e-6F), FloatNear(1, 1e-6F), IsNan(), IsNan()));
}

TEST(CarryTest, RefusesReductionsThatCannotBeRescaled) {
  const Program program = Canonicalize(Parse(R"(kernel k(x: f32[4, 64]) -> (y: f32[4]) {
    axis r: 4, c: 64
    m[r] = max[c](x[r, c])
    y[r] = sum[c](abs(x[r, c] - m[r]))
  })"));
  const std::string loops = "\nloops c:carry:2 c:lane:32\n";
  EXPECT_THAT(
      ErrorOf([&] {
        MakePlan(program,
                 ParseSchedule(program, "launch r:grid:4\nnest m" + loops + "nest y_sum y" + loops),
                 Target::Named("sm_90"));
      }),
      HasSubstr("cannot take `c` one tile at a time"));
}

TEST(StreamTest, OddRowsGetWideLoadsAndWholeSectors) {
  const Target target = Target::Named("sm_90");
  const Kernel kernel = Workload("softmax", {{"R", 140}, {"C", 1001}});
  EXPECT_THAT(CodeOf(kernel, target).source(),
              AllOf(HasSubstr("ug_load<4>"), HasSubstr("ug_store(")));
  const v1::EmulatorCounts counts = ExpectScheduleRight(kernel, target);
  EXPECT_EQ(counts.global_bytes(), 2 * 140 * 1001 * 4) << "each element is read once";
  EXPECT_GT(counts.fetched_sector_bytes_used(), 0.9 * 32 * counts.fetched_sectors());
}

TEST(StreamTest, TransposesUseWholeSectorsWithNoBankConflicts) {
  const v1::EmulatorCounts counts =
      ExpectScheduleRight(Workload("transpose", {{"M", 128}, {"N", 192}}), Target::Named("sm_90"));
  EXPECT_GT(counts.shared_passes(), 0);
  EXPECT_EQ(counts.shared_load_conflicts() + counts.shared_store_conflicts(), 0);
}

TEST(GpuEstimateTest, AgreesWithTheEmulator) {
  const Target target = Target::Named("sm_90");
  for (const Kernel& kernel :
       {Workload("matmul", {{"M", 128}, {"N", 128}, {"K", 256}}),
        Workload("matmul_bf16", {{"M", 128}, {"N", 128}, {"K", 128}}),
        Workload("layernorm", {{"T", 140}}), Workload("column_sum", {{"R", 512}})}) {
    const Program program = Canonicalize(kernel);
    const Estimate estimate =
        EstimateCost(MakePlan(program, DefaultCandidate(program, target).schedule, target), {});
    const v1::EmulatorCounts counts = ExpectScheduleRight(kernel, target);
    EXPECT_NEAR(estimate.flops / counts.flops(), 1, 0.1) << kernel.name;
    EXPECT_NEAR((estimate.operand_bytes + estimate.stored_bytes) / counts.global_bytes(), 1, 0.1)
        << kernel.name;
  }
}

}  // namespace
}  // namespace ugtune::test
