// Attention and quantised weights on a GPU: the structure of their defaults, and their results.
#include "base/files.h"
#include "base/util.h"
#include "search/space/space.h"
#include "tests/support/support.h"

namespace ugtune::test {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;

using Sizes = std::map<std::string, int64_t>;

Kernel KernelOf(const std::string& file, const std::string& name, const Sizes& sizes) {
  return ParseNotation(ReadFile(SourcePath(file)), {.only = name, .sizes = sizes})[0];
}

Plan DefaultPlan(const Kernel& kernel) {
  const Program program = Canonicalize(kernel);
  const Target target = Target::Named("sm_90");
  return MakePlan(program, DefaultCandidate(program, target).schedule, target);
}

class AttentionTest : public ::testing::TestWithParam<std::string> {
 protected:
  static Kernel At(const Sizes& sizes) { return KernelOf("tests/attention.ug", GetParam(), sizes); }
};
INSTANTIATE_TEST_SUITE_P(All, AttentionTest,
                         ::testing::Values("causal", "unmasked_f16", "grouped_heads",
                                           "tokens_first", "sliding_window", "padded_keys"),
                         [](const auto& info) { return info.param; });

TEST_P(AttentionTest, IsOneLaunchWithBothProductsOnTensorCoresAndScoresInRegisters) {
  for (const int head : {64, 80, 96, 128}) {
    const Plan plan = DefaultPlan(At({{"H", 32}, {"T", 4096}, {"D", head}, {"W", 1024}}));
    ASSERT_EQ(plan.launches.size(), 1) << head;
    const int keys = plan.launches[0].nests[0].Carry()->dim[0];
    for (int id = 0; id < Count(plan.temporaries); ++id) {
      const bool scores = Contains(plan.program.stages[id].axes, keys);
      EXPECT_TRUE(!scores || plan.temporaries[id].place == Place::kRegisters) << head;
    }
    const auto has_atom = [](const NestPlan& nest) { return nest.atom.instruction != nullptr; };
    EXPECT_EQ(std::ranges::count_if(plan.launches[0].nests, has_atom), 2) << head;
  }
}

TEST_P(AttentionTest, MatchesTheReferenceWithNoBankConflicts) {
  const Target target = Target::Named("sm_90");
  const Kernel kernel = At({{"T", 100}, {"D", 80}, {"W", 40}});
  const v1::EmulatorCounts counts =
      ExpectScheduleRight(kernel, target, ScheduleText(kernel, target, {{"row_each", 2}}));
  EXPECT_EQ(counts.shared_load_conflicts() + counts.shared_store_conflicts(), 0);
  ExpectSchedulesRight(At({{"T", 70}, {"D", 32}, {"W", 20}}), target, PropertyRuns(3));
}

TEST(SlidingWindowTest, SkipsTheTilesOnBothSidesOfIt) {
  const auto flops = [](int64_t tokens) {
    const Sizes sizes = {{"H", 1}, {"T", tokens}, {"D", 16}, {"W", 64}};
    const Kernel kernel = KernelOf("tests/attention.ug", "sliding_window", sizes);
    const Target target = Target::Named("sm_90");
    return ExpectScheduleRight(kernel, target, ScheduleText(kernel, target, {{"parts", 1}}))
        .flops();
  };
  EXPECT_LT(flops(1024), 2.3 * flops(512));
}

TEST(DecodeTest, OneQuerySplitsItsKeysOverTheGrid) {
  const Kernel one_head = Parse(R"(
    kernel k(q: f16[64], k: f16[2000, 64], v: f16[2000, 64]) -> (y: f32[64]) {
      axis j: 2000, d: 64
      s[j] = sum[d](f32(q[d]) * f32(k[j, d]))
      e[j] = exp(s[j] - max[j](s[j]))
      y[d] = sum[j](e[j] * f32(v[j, d])) / sum[j](e[j])
    })");
  const Kernel grouped = KernelOf("bench/workloads/decode_attention.ug", "decode_attention",
                                  {{"B", 1}, {"G", 2}, {"T", 1000}});
  for (const Kernel& kernel : {one_head, grouped}) {
    const Plan plan = DefaultPlan(kernel);
    ASSERT_EQ(plan.launches.size(), 2);
    EXPECT_GE(plan.launches[0].nests.back().parts, 4);
    for (const TemporaryPlan& temporary : plan.temporaries)
      EXPECT_NE(temporary.place, Place::kWorkspace) << "the scores stay on the chip";
    ExpectSchedulesRight(kernel, Target::Named("sm_90"), PropertyRuns(3));
  }
}

TEST(DecodeTest, WritesEachTileOnce) {
  const Plan plan = DefaultPlan(SmallWorkload("decode_attention"));
  std::map<std::string, int> writers;
  GenerateCode(plan, false, [&](std::string_view pass, int /*launch*/, const Routine& routine) {
    if (pass != "build") return;
    for (const Assign* assign : All<Assign>(routine.body)) {
      const Buffer& buffer = routine.buffers[assign->writes[0].buffer];
      if (buffer.space == Space::kLocal) ++writers[buffer.name];
    }
  });
  EXPECT_THAT(writers, ::testing::AllOf(::testing::SizeIs(5),
                                        ::testing::Each(::testing::Pair(::testing::_, 1))));
}

TEST(QuantisedTest, WeightsAreNotConvertedOrScaledOneByOne) {
  const Kernel kernel =
      KernelOf("bench/workloads/matvec_q8.ug", "matvec_q8", {{"O", 64}, {"K", 4096}});
  const std::string source = GenerateCode(DefaultPlan(kernel)).source();
  EXPECT_THAT(source, HasSubstr("ug_bits<float>"));
  EXPECT_THAT(source, Not(HasSubstr("(float)")));
  // A subtraction and a multiply-add for each weight. Its scale would make that four.
  EXPECT_LT(ExpectScheduleRight(kernel, Target::Named("sm_90")).flops(), 3.5 * 64 * 4096);
}

}  // namespace
}  // namespace ugtune::test
