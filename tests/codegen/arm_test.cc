// Exports for ARM: their results in an emulator, and their assembly.
#include "base/files.h"
#include "search/space/space.h"
#include "tests/support/assembly.h"
#include "tests/support/support.h"

namespace ugtune::test {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;

Target TwoCoresOf(const std::string& name) {
  Target target = Target::Named(name);
  target.cores = 2;
  return target;
}

class ArmWorkloadTest : public ::testing::TestWithParam<std::string> {};
INSTANTIATE_TEST_SUITE_P(All, ArmWorkloadTest, ::testing::ValuesIn(WorkloadNames()),
                         [](const auto& info) { return info.param; });

TEST_P(ArmWorkloadTest, MatchesTheReference) {
  ExpectSchedulesRight(SmallWorkload(GetParam()), TwoCoresOf("neondot"), PropertyRuns(1));
}

TEST(ArmTest, CornersMatchTheReference) {
  for (const Kernel& kernel : ParseNotation(ReadFile(SourcePath("tests/kernels.ug"))))
    ExpectSchedulesRight(kernel, TwoCoresOf("neon"), 0);
}

// At full size, with gcc and with clang.
void ExpectInnerLoops(const std::string& workload, std::string_view instruction,
                      const ::testing::Matcher<std::string>& matcher) {
  const Target target = TwoCoresOf("neondot");
  const Program program =
      Canonicalize(Parse(ReadFile(SourcePath("bench/workloads/" + workload + ".ug"))));
  const std::string source =
      GenerateCode(MakePlan(program, DefaultCandidate(program, target).schedule, target)).source();
  for (const std::vector<std::string>& compiler : CompilersFor(target.features)) {
    EXPECT_THAT(InnerLoopsWith(AssemblyOf(compiler, source), instruction),
                ::testing::AllOf(Not(::testing::IsEmpty()), ::testing::Each(matcher)))
        << workload << " by " << compiler[0];
  }
}

TEST(ArmTest, ProductsKeepTheirSumsInRegisters) {
  ExpectInnerLoops("matmul", "fmla", Not(HasSubstr("[sp")));
  ExpectInnerLoops("gated_f16", "fmla", Not(HasSubstr("[sp")));
  ExpectInnerLoops("linear_i8", "sdot", Not(HasSubstr("[sp")));
}

TEST(ArmTest, ConversionsTakeWholeVectors) {
  const auto moves_lanes = ::testing::ContainsRegex("\\.[bhs]\\[[0-9]+\\]");
  ExpectInnerLoops("gated_f16", "fcvtl", Not(moves_lanes));
  ExpectInnerLoops("swiglu_bf16", "frintm", Not(moves_lanes));
}

}  // namespace
}  // namespace ugtune::test
