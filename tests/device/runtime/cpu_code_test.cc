#include "device/runtime/cpu_code.h"

#include <sys/resource.h>
#include <unistd.h>

#include <functional>
#include <list>
#include <random>

#include "device/compile/compiler.h"
#include "device/runtime/host_device.h"
#include "device/runtime/launcher.h"
#include "device/runtime/team.h"
#include "ir/canonical/program.h"
#include "search/space/space.h"
#include "tests/support/forked.h"
#include "tests/support/support.h"

namespace ugtune::test {
namespace {

// In the form of the first releases: one entry, which takes a buffer of ints.
v1::Artifact ReleasedArtifactThat(const std::string& body) {
  v1::Artifact artifact;
  artifact.set_backend(v1::BACKEND_CPU);
  artifact.set_target("portable");
  artifact.set_source("void ug_launch_0(void* const* arguments) {\nint* y = arguments[0];\n" +
                      body + "\n}\n");
  v1::Launch& launch = *artifact.add_launches();
  launch.set_entry("ug_launch_0");
  launch.add_arguments()->set_buffer(0);
  Compile(artifact);
  return artifact;
}

std::vector<int> TwoIntsFrom(Launcher& launcher) {
  std::vector<int> y(2);
  Bindings bindings = {.params = {{reinterpret_cast<char*>(y.data()), 8}}};
  launcher.Launch(bindings, nullptr, -1);
  return y;
}

TEST(CpuCodeTest, AKernelThatIsLoadedAfterDescriptorsWereClosedRunsItsOwnCode) {
  const v1::Artifact ones = ReleasedArtifactThat("y[0] = 1;");
  const v1::Artifact twos = ReleasedArtifactThat("y[0] = 2;");
  EXPECT_EQ(InAForkedChild([&] {
              closefrom(3);
              const auto first = LoadLauncher(ones);
              closefrom(3);
              const auto second = LoadLauncher(twos);
              EXPECT_EQ(TwoIntsFrom(*first)[0], 1);
              EXPECT_EQ(TwoIntsFrom(*second)[0], 2);
            }),
            "");
}

TEST(CpuCodeTest, ThousandsOfKernelsNeedNoDescriptors) {
  const v1::Artifact counter = ReleasedArtifactThat("static int calls; y[0] = ++calls;");
  EXPECT_EQ(InAForkedChild([&] {
              closefrom(3);
              const rlimit few = {16, 16};
              ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &few), 0);
              std::list<std::unique_ptr<Launcher>> kernels;
              for (int i = 0; i < 2000; ++i)
                ASSERT_EQ(TwoIntsFrom(*kernels.emplace_back(LoadLauncher(counter)))[0], 1);
            }),
            "");
}

TEST(CpuCodeTest, AReleasedArtifactRunsInAForkedChild) {
  const auto launcher = LoadLauncher(ReleasedArtifactThat(
      "#pragma omp parallel for num_threads(2)\nfor (int i = 0; i < 2; ++i) y[i] = i + 1;"));
  const auto check = [&] { EXPECT_THAT(TwoIntsFrom(*launcher), testing::ElementsAre(1, 2)); };
  check();
  EXPECT_EQ(InAForkedChild(check), "");
}

TEST(CpuCodeTest, BothEntriesGiveTheSameBitsHoweverTheBlocksAreShared) {
  Target target = RunnableCpuTargets()[0];
  target.cores = 4;
  for (const char* name : {"matmul", "softmax", "attention", "dot"}) {
    SCOPED_TRACE(name);
    const Kernel kernel = SmallWorkload(name);
    const Program program = Canonicalize(kernel);
    Schedule schedule = RandomCandidate(program, target, 1).schedule;
    for (Launch& launch : schedule.launches) launch.threads = target.cores;
    const v1::Artifact artifact = Build(program, schedule, target);
    std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): tests repeat.
    std::vector<std::vector<float>> inputs;
    for (const Param& param : kernel.params) {
      for (float& value : inputs.emplace_back(param.elements()))
        value = std::uniform_real_distribution<float>(-1, 1)(random);
    }
    const CpuCode code(artifact);
    const auto results = [&](const std::function<void(const CpuCall&)>& run) {
      std::vector<std::vector<float>> buffers = inputs;
      const auto workspace = OpenCpu()->Allocate(static_cast<int64_t>(artifact.workspace_bytes()));
      Bindings bindings = {.workspace = {workspace.get()}};
      for (auto& buffer : buffers)
        bindings.params.push_back({reinterpret_cast<char*>(buffer.data())});
      for (const CpuCall& call : code.Bind(bindings)) run(call);
      return buffers;
    };
    const auto wanted =
        results([](const CpuCall& call) { call.entry.whole(call.arguments.data()); });
    EXPECT_NE(wanted, inputs);
    EXPECT_EQ(wanted,
              results([](const CpuCall& call) { Team().Run(call.entry, call.arguments.data()); }));
    int most_threads = 0;
    EXPECT_EQ(wanted, results([&](const CpuCall& call) {
                CpuWork work;
                call.entry.describe(call.arguments.data(), &work);
                most_threads = std::max(most_threads, work.threads);
                for (int64_t block = work.blocks - 1; block >= 0; --block)
                  work.run(call.arguments.data(), block, block + 1,
                           static_cast<int>(random() % work.threads));
              }));
    EXPECT_GT(most_threads, 1);
  }
}

}  // namespace
}  // namespace ugtune::test
