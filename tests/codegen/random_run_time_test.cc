// Random sizes, strides and indices under random schedules. The harness picks the sizes to try.
#include "base/files.h"
#include "ir/kernel/sizes.h"
#include "search/space/space.h"
#include "tests/support/random_run_time_kernel.h"
#include "tests/support/support.h"
#include "tests/support/verify.h"

namespace ugtune::test {
namespace {

// Some are a piece of their range, as the search would cut one.
Kernel DrawnOrNarrowed(const RandomRunTimeKernel& drawn, int seed) {
  Kernel kernel = drawn.Read();
  if (kernel.sizes.empty() || seed % 5 != 4) return kernel;
  const Size& size = kernel.sizes[0];
  return Narrowed(kernel, 0,
                  {.least = seed % 2 == 0 ? size.least : size.typical,
                   .most = size.typical,
                   .typical = size.typical});
}

class RandomRunTimeTest : public ::testing::TestWithParam<int> {};

TEST_P(RandomRunTimeTest, IsRightOnTheCpu) {
  const RandomRunTimeKernel drawn(GetParam());
  SCOPED_TRACE(drawn.text);
  const std::vector<Target> targets = RunnableCpuTargets();
  ExpectSchedulesRight(DrawnOrNarrowed(drawn, GetParam()), targets[GetParam() % targets.size()], 2);
}

TEST_P(RandomRunTimeTest, IsRightInTheEmulator) {
  const RandomRunTimeKernel drawn(GetParam());
  SCOPED_TRACE(drawn.text);
  ExpectSchedulesRight(DrawnOrNarrowed(drawn, GetParam()),
                       Target::Named(GetParam() % 2 == 0 ? "sm_90a" : "sm_80"), 1);
}

INSTANTIATE_TEST_SUITE_P(Seeds, RandomRunTimeTest, ::testing::Range(0, PropertyRuns(5)));

std::vector<Kernel> RunTimeCorners(const std::string& only = "") {
  return ParseNotation(ReadFile(SourcePath("tests/run_time_kernels.ug")), {.only = only});
}

class RunTimeCornerTest : public ::testing::TestWithParam<std::string> {};

TEST_P(RunTimeCornerTest, IsRightOnTheCpuAndInTheEmulator) {
  const Kernel kernel = RunTimeCorners(GetParam())[0];
  EXPECT_EQ(Canonicalize(Parse(PrintKernel(kernel))).key, Canonicalize(kernel).key);
  for (const Target& target : {RunnableCpuTargets()[0], Target::Named("sm_90")})
    ExpectSchedulesRight(kernel, target, PropertyRuns(1) - 1);
}

INSTANTIATE_TEST_SUITE_P(Kernels, RunTimeCornerTest,
                         ::testing::ValuesIn(Map(RunTimeCorners(), &Kernel::name)),
                         [](const auto& test) { return test.param; });

// With no compiler in the way, many more can be tried.
class RandomRunTimeLoweringTest : public ::testing::TestWithParam<int> {};

TEST_P(RandomRunTimeLoweringTest, PrintsBackAndLowersOnEachKindOfTarget) {
  for (int seed = 10 * GetParam(); seed < 10 * GetParam() + 10; ++seed) {
    const RandomRunTimeKernel drawn(seed);
    SCOPED_TRACE(fmt::format("seed {}\n{}", seed, drawn.text));
    EXPECT_NO_THROW({
      const Kernel dense = Parse(drawn.text);
      EXPECT_EQ(Canonicalize(Parse(PrintKernel(dense))).key, Canonicalize(dense).key);
      const Program program = Canonicalize(DrawnOrNarrowed(drawn, seed));
      for (const char* name : {"avx512", "sm_90a"}) {
        Target target = Target::Named(name);
        if (!target.gpu) target.cores = 4;
        const Schedule schedule = RandomCandidate(program, target, seed).schedule;
        const std::string text = PrintSchedule(program, schedule);
        SCOPED_TRACE(fmt::format("on {} with\n{}", name, text));
        EXPECT_EQ(PrintSchedule(program, ParseSchedule(program, text)), text);
        GenerateVerified(MakePlan(program, schedule, target));
      }
    });
  }
}

INSTANTIATE_TEST_SUITE_P(Seeds, RandomRunTimeLoweringTest, ::testing::Range(0, PropertyRuns(5)));

}  // namespace
}  // namespace ugtune::test
