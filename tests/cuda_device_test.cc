// The whole CUDA path, from the CLI down, on the stand-in libraries.
#include "tests/cli.h"
#include "tests/stand_ins/stand_in.h"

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
  EXPECT_EQ(result["device"], "cuda: Stand-in GPU, sm_90");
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

TEST_F(CudaDeviceTest, FallsBackOnEventsWheneverCuptiFails) {
  AssumeCeilings("cuda");
  for (const char* fault : {"cuptiActivityEnable:1:39", "cuptiActivityFlushAll:6:1",
                            "cuptiActivityGetNumDroppedRecords:4:2"}) {
    const ScopedVariable injected("UG_STAND_IN_FAIL", fault);
    const nlohmann::json result = Json({"tune", file_, "--trials", "1", "--force"}).at(0);
    EXPECT_EQ(result["timer"], "events") << fault;
    EXPECT_NEAR(result["time_us"], (stand_in::kColdKernelNs + stand_in::kLaunchNs) / 1e3, 0.01)
        << fault;
    Succeeds({"stop"});
  }
}

TEST_F(CudaDeviceTest, AStickyErrorCostsOneTrial) {
  // Each schedule runs twice, so the second one faults, and the third gets a new process.
  const ScopedVariable injected("UG_STAND_IN_FAIL", "cuStreamSynchronize:3:700");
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
           {"nvrtcCompileProgram:1:6", "compile_error: NVRTC failed"}}) {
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
