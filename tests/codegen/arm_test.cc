// Exports for ARM: their results in an emulator, and their assembly.
#include "base/files.h"
#include "search/space/space.h"
#include "tests/support/assembly.h"
#include "tests/support/support.h"

namespace ugtune::test {
namespace {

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

}  // namespace
}  // namespace ugtune::test
