// The schedules that Hopper adds, through the emulator and the CUDA compiler.
#include "device/compile/compiler.h"
#include "tests/support/support.h"

namespace ugtune::test {
namespace {

using ::testing::AllOf;
using ::testing::Gt;
using ::testing::HasSubstr;
using ::testing::Not;
using ::testing::SizeIs;

// With so few multiprocessors, small kernels get large tiles, and persistent blocks.
Target SmallHopper() {
  Target target = Target::Named("sm_90a");
  target.cores = 2;
  target.tf32 = true;
  return target;
}

KnobValues WithWarpgroups() {
  return {{"tiled", 1}, {"fuse", 1}, {"on_chip", 1}, {"carry", 1}, {"atom", 1}, {"wgmma", 1}};
}

struct SizedWorkload {
  std::string name;
  std::map<std::string, int64_t> real;
  std::map<std::string, int64_t> small;  // No tile divides these, but their rows are aligned.
};

void PrintTo(const SizedWorkload& workload, std::ostream* out) { *out << workload.name; }

class WarpgroupWorkloadTest : public ::testing::TestWithParam<SizedWorkload> {};

TEST_P(WarpgroupWorkloadTest, TheDefaultUsesWgmmaAndTmaWithNothingSpilledOrSerialized) {
  const Kernel kernel = Workload(GetParam().name, GetParam().real);
  v1::Artifact artifact = CodeOf(kernel, Target::Named("sm_90a"));
  EXPECT_EQ(artifact.launches_size(), 1);
  EXPECT_THAT(artifact.source(), AllOf(HasSubstr("wgmma.mma_async"), HasSubstr("cp.async.bulk"),
                                       HasSubstr("setmaxnreg"), Not(HasSubstr("ug_copy"))));
  EXPECT_THAT(CodeOf(kernel, Target::Named("sm_90")).source(),
              AllOf(HasSubstr("mma.sync"), Not(HasSubstr("wgmma")), Not(HasSubstr("bulk"))));
  if (!UG_TUNE_HAS_CUDA) GTEST_SKIP() << "no CUDA toolkit";
  Compile(artifact);
  EXPECT_EQ(artifact.spill_bytes(), 0);
  EXPECT_FALSE(artifact.serialized());
}

TEST_P(WarpgroupWorkloadTest, RandomSchedulesAreRight) {
  const Kernel kernel = Workload(GetParam().name, GetParam().small);
  ASSERT_THAT(ScheduleText(kernel, SmallHopper()), HasSubstr("bulk"));
  const Program program = Canonicalize(kernel);
  std::set<std::string> schedules;
  for (int seed = 0; seed < 8; ++seed) {
    const Schedule schedule =
        RandomCandidate(program, SmallHopper(), seed, WithWarpgroups()).schedule;
    schedules.insert(PrintSchedule(program, schedule));
  }
  EXPECT_THAT(schedules, AllOf(SizeIs(Gt(4)), ::testing::Each(HasSubstr(":atom:64 "))));
  ExpectSchedulesRight(kernel, SmallHopper(), PropertyRuns(8), WithWarpgroups());
}

INSTANTIATE_TEST_SUITE_P(, WarpgroupWorkloadTest,
                         ::testing::Values(SizedWorkload{"matmul_bf16",
                                                         {{"M", 4096}, {"N", 4096}, {"K", 4096}},
                                                         {{"M", 200}, {"N", 264}, {"K", 328}}},
                                           SizedWorkload{"gated_f16",
                                                         {{"T", 4096}, {"O", 14336}, {"K", 4096}},
                                                         {{"T", 197}, {"O", 139}, {"K", 200}}},
                                           SizedWorkload{"linear_i8",
                                                         {{"T", 4096}, {"O", 4096}, {"K", 4096}},
                                                         {{"T", 197}, {"O", 267}, {"K", 400}}},
                                           SizedWorkload{"attention_bf16",
                                                         {{"H", 64}, {"T", 4096}, {"D", 128}},
                                                         {{"H", 2}, {"T", 275}, {"D", 40}}}),
                         [](const auto& info) { return info.param.name; });

TEST(WarpgroupTest, SumsInSixteenBitsAreStoredAsWholeSectors) {
  const Kernel kernel = Workload("matmul_bf16", {{"M", 128}, {"N", 128}, {"K", 64}});
  const v1::EmulatorCounts counts = ExpectScheduleRight(kernel, SmallHopper());
  EXPECT_GE(counts.requested_sectors(), 128 * 128 * 2 / 32);
  EXPECT_EQ(counts.requested_sector_bytes_used(), counts.requested_sectors() * 32);
}

TEST(WarpgroupTest, CausalHeadsThatFitInL2GoThroughTheirTilesTogether) {
  const Kernel kernel = Workload("attention_bf16", {{"H", 64}, {"T", 4096}, {"D", 128}});
  EXPECT_THAT(ScheduleText(kernel, Target::Named("sm_90a")),
              HasSubstr("launch h:grid:8 i:grid:32 h:grid:8\n"));
}

TEST(WarpgroupTest, PackedWeightsAndScaledRowsAreCopiedAlongTheirMainRead) {
  for (const char* text :
       {R"(kernel k(x: f16[128, 512], w: u8[128, 256], s: f16[128, 4]) -> (y: f16[128, 128]) {
             axis t: 128, o: 128, k: 512
             q[o, k] = f16(f32(i32(w[o, k / 2] >> u8(k % 2 * 4) & 15) - 8) * f32(s[o, k / 128]))
             y[t, o] = f16(sum[k](f32(x[t, k]) * f32(q[o, k])))
           })",
        R"(kernel k(x: f16[128, 512], r: f32[128], w: f16[128, 512]) -> (y: f16[128, 128]) {
             axis t: 128, o: 128, k: 512
             y[t, o] = f16(sum[k](f32(f16(f32(x[t, k]) * r[t])) * f32(w[o, k])))
           })"}) {
    const Kernel kernel = Parse(text);
    EXPECT_THAT(ScheduleText(kernel, SmallHopper()), AllOf(HasSubstr("bulk"), HasSubstr("width")));
    const v1::EmulatorCounts counts = ExpectScheduleRight(kernel, SmallHopper());
    EXPECT_GT(counts.requested_sector_bytes_used(), counts.requested_sectors() * 16) << text;
  }
}

// `a` and `b` are the operands' indices, which pick their layouts.
Kernel BatchOfProducts(const std::string& type, const std::string& a, const std::string& b) {
  const auto shape = [](const std::string& index) {
    return std::map<std::string, std::string>{
        {"i, k", "80, 272"}, {"k, i", "272, 80"}, {"j, k", "96, 272"}, {"k, j", "272, 96"}}[index];
  };
  return Parse(
      fmt::format("kernel k(a: {0}[4, {1}], b: {0}[2, {2}]) -> (c: {5}[4, 80, 96]) {{\n"
                  "axis n: 4, i: 80, j: 96, k: 272\n"
                  "c[n, i, j] = max(sum[k]({5}(a[3 - n, {3}]) * {5}(b[n / 2, {4}])), 0)\n}}",
                  type, shape(a), shape(b), a, b, type == "i8" ? "i32" : "f32"));
}

TEST(WarpgroupTest, EveryFormatAndLayoutIsRightWithEitherCopy) {
  for (const std::string type : {"f16", "bf16", "f32", "i8"}) {
    for (const auto& [a, b] : {std::pair{"i, k", "j, k"}, {"k, i", "k, j"}}) {
      for (const int bulk : {0, 1}) {
        const Kernel kernel = BatchOfProducts(type, a, b);
        const KnobValues knobs = {{"wgmma", 1}, {"bulk0", bulk}, {"bulk1", bulk}};
        const std::string schedule = ScheduleText(kernel, SmallHopper(), knobs);
        v1::Artifact artifact = CodeOf(kernel, SmallHopper(), knobs);
        const bool as_it_lies = type.ends_with("f16") || std::string(a) == "i, k";
        EXPECT_THAT(artifact.source(), HasSubstr("wgmma.mma_async")) << schedule;
        EXPECT_EQ(schedule.find("bulk") != std::string::npos, bulk && as_it_lies) << schedule;
        if (UG_TUNE_HAS_CUDA) Compile(artifact);
        EXPECT_FALSE(artifact.serialized()) << schedule;
        ExpectScheduleRight(kernel, SmallHopper(), schedule);
      }
    }
  }
}

TEST(WarpgroupTest, KernelsThatNoLibraryHasGetThemToo) {
  for (
      const char* text :
      {// Weights that are unpacked on their way into a panel.
       R"(kernel k(x: f16[70, 256], w: u8[72, 128], s: f16[72, 8]) -> (y: f16[70, 72]) {
              axis t: 70, o: 72, k: 256
              q[o, k] = f16(f32(i32(w[o, k / 2] >> u8(k % 2 * 4) & 15) - 8) * f32(s[o, k / 32]))
              y[t, o] = f16(sum[k](f32(x[t, k]) * f32(q[o, k])))
              })",
       // A ReLU and a mask from data, which lose no bits.
       R"(kernel k(a: bf16[72, 96], keep: bool[40, 96], b: bf16[40, 96]) -> (c: f32[72, 40]) {
              axis i: 72, j: 40, k: 96
              c[i, j] = sum[k](max(f32(a[i, k]), 0) * select(keep[j, k], f32(b[j, k]), 0))
              })",
       // A triangle, updated in place.
       R"(kernel k(a: bf16[200, 200], b: bf16[200, 48], c: f32[200, 48]) -> (c: f32[200, 48]) {
              axis i: 200, j: 48, k: 200
              c[i, j] = c[i, j] + sum[k](select(k <= i, f32(a[i, k]), 0) * f32(b[k, j]))
              })",
       // Rows that the copy engine cannot take.
       R"(kernel k(a: bf16[70, 131], b: bf16[50, 131]) -> (c: f32[70, 50]) {
              axis i: 70, j: 50, k: 131
              c[i, j] = sum[k](f32(a[i, k]) * f32(b[j, k]))
              })",
       // Attention over a window, with shared heads that lie inside each token.
       R"(kernel k(q: f16[210, 4, 32], key: f16[210, 2, 32], v: f16[210, 2, 48]) -> (y: f32[210, 4, 48]) {
              axis h: 4, i: 210, j: 210, d: 32, e: 48
              s[h, i, j] = select(j <= i & i - j < 150, sum[d](f32(q[i, h, d]) * f32(key[j, h / 2, d])), -inf)
              m[h, i] = max[j](s[h, i, j])
              p[h, i, j] = exp(s[h, i, j] - m[h, i])
              y[i, h, e] = sum[j](f32(f16(p[h, i, j])) * f32(v[j, h / 2, e])) / sum[j](p[h, i, j])
              })"}) {
    const Kernel kernel = Parse(text);
    EXPECT_THAT(CodeOf(kernel, SmallHopper(), WithWarpgroups()).source(), HasSubstr("wgmma"))
        << text;
    ExpectSchedulesRight(kernel, SmallHopper(), PropertyRuns(3), WithWarpgroups());
  }
  for (const char* name : {"conv3x3", "attention"})
    ExpectSchedulesRight(SmallWorkload(name), SmallHopper(), PropertyRuns(2), WithWarpgroups());
}

}  // namespace
}  // namespace ugtune::test
