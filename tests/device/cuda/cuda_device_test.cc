// The whole CUDA path, from the CLI down, on the stand-in libraries.
#include <dlfcn.h>

#include "base/util.h"
#include "device/check/test_inputs.h"
#include "device/compile/compiler.h"
#include "device/compile/toolkit.h"
#include "device/cuda/cuda_utilities.h"
#include "device/runtime/launcher.h"
#include "search/space/space.h"
#include "server/worker_measurer.h"
#include "tests/stand_ins/stand_in.h"
#include "tests/support/cli.h"

namespace ugtune::test {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

class CudaDeviceTest : public CliFixture {
 protected:
  nlohmann::json Tune(const std::string& trials = "3") {
    return Json({"tune", file_, "--trials", trials, "--budget", "10m"}).at(0);
  }

  ScopedVariable libraries_{"LD_LIBRARY_PATH", UG_TUNE_STAND_INS};
  std::string file_ = Write(
      "k.ug", "kernel scale(x: f32[3], k: f32) -> (x: f32[3]) {\naxis i: 3\nx[i] = k * x[i]\n}");
  std::string workload_ = SourcePath("bench/workloads/softmax.ug");
};

TEST_F(CudaDeviceTest, AutoPicksTheGpuAndCuptiTimesItCold) {
  EXPECT_EQ(Json({"devices"}).at(0)["id"], "cuda:0");
  const nlohmann::json result = Tune();
  EXPECT_EQ(result["device"], "cuda: Stand-in GPU, sm_90a");
  EXPECT_EQ(result["timer"], "cupti");
  EXPECT_EQ(result["time_us"], stand_in::kColdKernelNs / 1e3);
  EXPECT_EQ(result["trials"]["wrong"].get<int>() + result["trials"]["failed"].get<int>(), 0);

  WriteFloats("in/x.npy", {3}, {1, 2, 3});
  WriteFloats("in/k.npy", {}, {10});
  EXPECT_THAT(Succeeds({"run", file_, "--in", Path("in"), "--out", Path("out")}),
              HasSubstr("on cuda:0"));
  EXPECT_THAT(ReadFloats("out/x.npy"), ElementsAre(10, 20, 30));
  EXPECT_THAT(Fails(1, {"tune", file_, "--device", "cuda:1"}), HasSubstr("there is no cuda:1"));
}

TEST_F(CudaDeviceTest, ATimeFromAGpuThatAnotherProgramSharesIsNoisy) {
  const ScopedVariable limit("UG_TUNE_NOISE_LIMIT", "0.15");
  AssumeCeilings("cuda");
  {
    const ScopedVariable shared("UG_STAND_IN_SHARED", "1");
    EXPECT_EQ(Tune("1")["noisy"], true);
    Succeeds({"stop"});
  }
  const nlohmann::json again = Tune("1");
  EXPECT_EQ(again["cached"], false);
  EXPECT_EQ(again["noisy"], false);
}

TEST_F(CudaDeviceTest, AFilesKernelsAreSpreadOverTheGpus) {
  const ScopedVariable gpus("UG_STAND_IN_GPUS", "2");
  AssumeCeilings("cuda");
  const std::string other =
      Write("n.ug", "kernel n(x: f32[5]) -> (y: f32[5]) {\naxis i: 5\ny[i] = -x[i]\n}");
  const std::vector<nlohmann::json> results = Json({"tune", file_, other, "--trials", "1"});
  EXPECT_EQ(results.at(1)["name"], "n");
  const std::vector<nlohmann::json> jobs = Json({"jobs", "--all"});
  EXPECT_NE(jobs.at(0)["device"], jobs.at(1)["device"]);
  EXPECT_EQ(Json({"tune", file_, "--device", "cuda:1"}).at(0)["cached"], true);
}

TEST_F(CudaDeviceTest, FallsBackOnEventsIfCuptiKeepsFailingAndLogsWhy) {
  AssumeCeilings("cuda");
  for (const auto& [fault, reason] : std::vector<std::pair<std::string, std::string>>{
           {"cuptiActivityEnable:1:39",
            "SUBSCRIBERS_NOT_SUPPORTED) while starting to trace kernels"},
           {"cuptiActivityFlushAll:6+:1", "CUPTI's record of a kernel has no time"},
           {"cuptiActivityGetNumDroppedRecords:4+:2", "CUPTI dropped 2 of its records"}}) {
    const ScopedVariable injected("UG_STAND_IN_FAIL", fault);
    const nlohmann::json result = Json({"tune", file_, "--trials", "1", "--force"}).at(0);
    EXPECT_EQ(result["timer"], "events") << fault;
    EXPECT_NEAR(result["time_us"], (stand_in::kColdKernelNs + stand_in::kLaunchNs) / 1e3, 0.01)
        << fault;
    Succeeds({"stop"});
    EXPECT_THAT(ReadFile(Path("home/ug-tuned.log")), HasSubstr(reason + "; timing with events"));
  }
}

TEST_F(CudaDeviceTest, OneLostRecordCostsOneSample) {
  AssumeCeilings("cuda");
  const ScopedVariable injected("UG_STAND_IN_FAIL", "cuptiActivityFlushAll:2:1");
  const nlohmann::json result = Tune("1");
  EXPECT_EQ(result["timer"], "cupti");
  EXPECT_EQ(result["time_us"], stand_in::kColdKernelNs / 1e3);
  Succeeds({"stop"});
  EXPECT_THAT(ReadFile(Path("home/ug-tuned.log")), HasSubstr("such samples are taken again"));
}

TEST_F(CudaDeviceTest, AFaultInTheFinalComparisonIsThatFinalistsAlone) {
  AssumeCeilings("cuda");
  // The default is loaded to be timed and to be checked, and the utilities once, before that.
  const ScopedVariable injected("UG_STAND_IN_FAIL", "cuModuleLoadData:4:700");
  EXPECT_THAT(Fails(1, {"tune", file_, "--trials", "1"}),
              HasSubstr("ran correctly; the first failure was: CUDA_ERROR_ILLEGAL_ADDRESS"));
  EXPECT_EQ(Json({"jobs", "--all"}).at(0)["state"], "failed");
  EXPECT_EQ(Sql("SELECT group_concat(outcome) FROM trials"), "ok,wrong");
  EXPECT_EQ(Sql("SELECT count(*) FROM best"), "0");
}

TEST_F(CudaDeviceTest, AHungFirstCandidateGetsSeconds) {
  const ScopedVariable injected("UG_STAND_IN_FAIL", "ug_launch_0:1:-1");
  const std::string text =
      "kernel k(a: f32[2048, 2048]) -> (c: f32[2048, 2048]) {\naxis i: 2048, j: 2048, k: 2048\n"
      "c[i, j] = sum[k](a[i, k] * a[k, j])\n}";
  Machine machine;
  const Placement place = machine.Place("cuda", {});
  WorkerMeasurer measurer(machine, place, {.checks = false, .least_deadline_s = 8});
  v1::Kernel kernel;
  kernel.mutable_notation()->set_text(text);
  const Program program = Canonicalize(Parse(text));
  measurer.SetKernel(kernel, program);
  v1::Artifact artifact = GenerateCode(
      MakePlan(program, DefaultCandidate(program, place.target).schedule, place.target));
  measurer.CompileOrThrow(artifact);
  EXPECT_THAT(measurer.Time(artifact, {}).detail,
              ::testing::ContainsRegex("did not finish within 3[.][0-9]+ s"));
  // With an estimate, the kernel's size adds next to nothing. Each try has a new worker.
  EXPECT_THAT(measurer.Time(artifact, {.expected_us = 100}).detail,
              HasSubstr("did not finish within 2.5 s"));
}

TEST_F(CudaDeviceTest, PlantedFaultsAreFoundWithoutCopyingTheBuffersBack) {
  // The largest answer is a sample of the output, which these slow terms keep small.
  const ScopedVariable limit("UG_STAND_IN_LARGEST_DOWNLOAD", "40000");
  const std::string text =
      "kernel k(x: u8[100000] in 0..256) -> (y: u8[100001]) {\naxis i: 100000, j: 200\n"
      "y[i] = max[j](select(j == i % 200, x[i], 0))\n}";
  Machine machine;
  WorkerMeasurer measurer(machine, machine.Place("cuda", {}), {.least_deadline_s = 120});
  v1::Kernel kernel;
  kernel.mutable_notation()->set_text(text);
  const Program program = Canonicalize(Parse(text));
  measurer.SetKernel(kernel, program);
  const auto complaint = [&](const std::string& skipped, const std::string& extra) {
    v1::Artifact artifact;
    artifact.set_target(stand_in::kTarget);
    artifact.set_source(
        fmt::format("extern \"C\" __global__ void k(unsigned char* x, unsigned char* y) {{\n"
                    "for (int i = 0; i < 100000; ++i) if (i != {}) y[i] = x[i]; {} }}",
                    skipped, extra));
    v1::Launch& launch = *artifact.add_launches();
    launch.set_entry("k");
    for (v1::Dim3* size : {launch.mutable_grid(), launch.mutable_block()}) {
      size->set_x(1);
      size->set_y(1);
      size->set_z(1);
    }
    for (const int position : {0, 1})
      launch.add_arguments()->set_buffer(IndexOf(program.positions, position));
    measurer.CompileOrThrow(artifact);
    return measurer.Check(artifact).detail;
  };
  EXPECT_EQ(complaint("-1", ""), "");
  EXPECT_THAT(complaint("61234", ""), HasSubstr("y[61234]"));
  EXPECT_THAT(complaint("-1", "++y[99999];"), HasSubstr("y[99999] is"));
  EXPECT_THAT(complaint("-1", "y[100000] = 0;"), HasSubstr("y[100000], which must keep"));
  EXPECT_THAT(complaint("-1", "y[100009] = 0;"), HasSubstr("out of bounds of `y`"));
  EXPECT_THAT(complaint("-1", "++x[54321];"), HasSubstr("the input `x`"));
}

TEST_F(CudaDeviceTest, AKernelThatAGraphHoldsStaysLoaded) {
  ASSERT_NE(dlopen(UG_TUNE_STAND_INS "/libcuda.so.1", RTLD_NOW), nullptr) << dlerror();
  v1::Artifact artifact;
  artifact.set_backend(v1::BACKEND_CUDA);
  artifact.set_binary("sm_90\nextern \"C\" __global__ void k() {}");
  v1::Launch& launch = *artifact.add_launches();
  launch.set_entry("k");
  launch.mutable_grid()->set_x(1);
  launch.mutable_grid()->set_y(1);
  launch.mutable_grid()->set_z(1);
  *launch.mutable_block() = launch.grid();
  const auto launch_and_drop = [&] {
    const ScopedVariable capturing("UG_STAND_IN_CAPTURING", "1");
    Bindings bindings;
    LoadLauncher(artifact)->Launch(bindings, nullptr, 0);
    std::_Exit(0);
  };
  // The stand-in aborts if such a module is unloaded.
  EXPECT_EXIT(launch_and_drop(), ::testing::ExitedWithCode(0), "");
}

TEST(CudaToolkitTest, TheRealNvrtcBuildsTheUtilities) {
  for (const char* target : {"sm_75", "sm_90"}) {
    v1::Artifact artifact = UtilityKernels(target);
    Compile(artifact);
    EXPECT_EQ(artifact.spill_bytes(), 0);
    // The flush's loads must survive the optimizer.
    const std::string ptx = CompileToPtx(artifact);
    EXPECT_THAT(ptx.substr(ptx.find(".entry ug_read_through")), HasSubstr("ld.global.v2"));
  }
}

TEST(CudaToolkitTest, TheRealNvrtcTellsOfASerializedProduct) {
  const auto is_serialized = [](const std::string& while_pending) {
    const std::string product = R"(
        asm volatile("wgmma.mma_async.sync.aligned.m64n8k16.f32.bf16.bf16 {%0, %1, %2, %3}, "
                     "%4, %4, 1, 1, 1, 0, 0;"
                     : "+f"(a), "+f"(b), "+f"(c), "+f"(d) : "l"(tile) : "memory");)";
    v1::Artifact artifact;
    artifact.set_backend(v1::BACKEND_CUDA);
    artifact.set_target("sm_90a");
    artifact.set_source(R"(extern "C" __global__ void k(float* y, unsigned long long tile) {
        float a = y[0], b = y[1], c = y[2], d = y[3];
        asm volatile("wgmma.fence.sync.aligned;" ::: "memory");)" +
                        product + while_pending + product + R"(
        asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;"
                     : "+f"(a), "+f"(b), "+f"(c), "+f"(d) :: "memory");
        y[threadIdx.x] = a + b + c + d; })");
    v1::Artifact shown = artifact;
    Compile(artifact);
    CompileToPtx(shown);
    EXPECT_EQ(shown.serialized(), artifact.serialized());
    return artifact.serialized();
  };
  EXPECT_FALSE(is_serialized(""));
  EXPECT_TRUE(is_serialized("y[9] = a;"));
}

TEST(CudaToolkitTest, LibrariesAreFoundInPipsWheels) {
  const TempFolder site;
  const auto install = [&](const std::string& file) {
    std::filesystem::create_directories((site.path() / file).parent_path());
    std::filesystem::create_symlink(FileOf(reinterpret_cast<void*>(&dlopen)), site.path() / file);
  };
  install("packages/nvidia/cu13/lib/libnew.so.13");
  install("packages/nvidia/cuda_old/lib/libold.so.12");
  EXPECT_THAT(ErrorOf([] { OpenToolkitLibrary("new", 13); }, ErrorCode::kMissingTool),
              HasSubstr("pip install nvidia-cuda-new"));
  const std::string packages = site.path() / "packages";
  {
    const ScopedVariable path("PYTHONPATH", packages);
    EXPECT_NE(OpenToolkitLibrary("new", 13), nullptr);
  }
  const std::filesystem::path python = site.path() / "python";
  WriteFile(python, "#!/bin/sh\nPYTHONPATH=" + packages + " exec python3 \"$@\"");
  std::filesystem::permissions(python, std::filesystem::perms::owner_all);
  const ScopedVariable starter("UG_TUNE_PYTHON", python);
  EXPECT_NE(OpenToolkitLibrary("old", 13), nullptr);
}

TEST_F(CudaDeviceTest, AStickyErrorCostsOneTrial) {
  // Each schedule runs once for each flavor of input. The second faults, and the third gets a new
  // process.
  const size_t runs = FlavorsFor(SmallWorkload("softmax")).size();
  const ScopedVariable injected("UG_STAND_IN_FAIL", fmt::format("ug_launch_0:{}:700", runs + 1));
  const std::string output =
      Fails(1, {"check", workload_, "-D", "R=3", "-D", "C=50", "--schedules", "2"});
  EXPECT_THAT(output,
              HasSubstr("random:0: wrong: CUDA_ERROR_ILLEGAL_ADDRESS while running the kernel"));
  EXPECT_THAT(output, HasSubstr("2 of 3 schedules match"));
}

TEST_F(CudaDeviceTest, OtherErrorsSayWhatWasBeingDone) {
  for (const auto& [fault, message] : std::vector<std::pair<std::string, std::string>>{
           {"cuInit:1:100", "no GPU: the driver answered error 100; use --device cpu"},
           {"cuMemAlloc:1:2", "error 2 while allocating"},
           {"cuModuleLoadData:1:209", "error 209 while loading the cubin for sm_90"},
           {"cuLaunchKernel:1:701", "error 701 while launching ug_launch_0"},
           {"nvrtcCompileProgram:1+:6", "fails even on an empty function: NVRTC failed"}}) {
    const ScopedVariable injected("UG_STAND_IN_FAIL", fault);
    EXPECT_THAT(Fails(1, {"check", file_, "--device", "cuda", "--schedules", "0"}),
                HasSubstr(message));
    Succeeds({"stop"});
  }
}

TEST_F(CudaDeviceTest, OptsInToLargeSharedMemory) {
  const std::string schedule = Write(
      "s",
      "launch r:grid:2\nnest m\nloops c:loop:500 c:lane:32\nnest kept\nloops c:loop:500 c:lane:32\n"
      "nest y_sum\nloops c:loop:500 c:lane:32\nnest y\nloops c:loop:500 c:lane:32");
  const Words kernel = {workload_, "-D", "R=2", "-D", "C=16000", "--schedule", schedule};
  Words show = {"show", "--as", "estimate"};
  Words check = {"check", "--schedules", "0"};
  for (Words* command : {&show, &check})
    command->insert(command->end(), kernel.begin(), kernel.end());
  EXPECT_GT(Json(show).at(0)["local_bytes"], 48 << 10);
  EXPECT_THAT(Succeeds(check), HasSubstr("on cuda:0: 1 of 1"));
}

}  // namespace
}  // namespace ugtune::test
