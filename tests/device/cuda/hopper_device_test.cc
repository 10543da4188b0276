// Tensor maps, from the generator to the launch: on the stand-in driver, in the emulator, and in
// exported code.
#include <dlfcn.h>

#include "base/util.h"
#include "tests/support/daemon_fixture.h"
#include "ug_tune/ug_tune.h"

namespace ugtune::test {
namespace {

using ::testing::Each;
using ::testing::HasSubstr;

// The second product reads the first from the workspace, and `a` starts at an offset.
constexpr const char* kTwoProducts = R"(
kernel twice(w: f32[64, 128], b: f32[128, 32], a: f32[64, 36]) -> (y: f32[64, 64]) {
  axis i: 64, j: 128, k: 32, n: 64
  h[i, j] = sum[k](a[i, k + 4] * b[j, k])
  y[i, n] = sum[j](h[i, j] * w[n, j])
})";
constexpr const char* kTwoLaunches = R"(launch
producer
nest h
loops k:loop:2 k:repeat:2 i:atom:64 j:atom:128 k:atom:8
stage 0 level 1 rows k panels 64 bulk depth 2
stage 1 level 1 rows k panels 64 bulk depth 2
launch
nest y_sum y
loops j:loop:4 j:repeat:4 i:atom:64 n:atom:64 j:atom:8
stage 0 level 1 rows j panels 128 bulk depth 2
stage 1 level 1 rows j panels 128 bulk depth 2
)";

class HopperDeviceTest : public DaemonFixture {
 protected:
  HopperDeviceTest() { AssumeCeilings("cuda"); }
  // The stand-in is an emulator, and slow.
  void StartPatiently() { Start({"--trial-timeout", "300"}); }

  Words OnTheKernel(Words command) const {
    Append(command, {file_, "--tf32", "--schedule", schedule_});
    return command;
  }

  ScopedVariable libraries_{"LD_LIBRARY_PATH", UG_TUNE_STAND_INS};
  std::string file_ = Write("twice.ug", kTwoProducts);
  std::string schedule_ = Write("twice.schedule", kTwoLaunches);
};

TEST_F(HopperDeviceTest, MapsOfBuffersAndOfTheWorkspaceReachTheKernel) {
  StartPatiently();
  // Small integers, which tf32 holds.
  const auto input = [&](const std::string& name, int rows, int columns) {
    std::vector<float> values(static_cast<size_t>(rows) * columns);
    for (size_t i = 0; i < values.size(); ++i) values[i] = static_cast<float>(Mix(rows, i) % 4);
    WriteFloats("in/" + name + ".npy", {rows, columns}, values);
  };
  input("w", 64, 128);
  input("b", 128, 32);
  input("a", 64, 36);
  Succeeds({"run", file_, "--device", "cpu", "--in", Path("in"), "--out", Path("cpu")});
  for (const std::string device : {"cuda", "emu:sm_90a"}) {
    Succeeds(OnTheKernel({"run", "--device", device, "--in", Path("in"), "--out", Path(device)}));
    EXPECT_EQ(ReadFloats(device + "/y.npy"), ReadFloats("cpu/y.npy")) << device;
    EXPECT_THAT(Succeeds(OnTheKernel({"check", "--device", device, "--schedules", "0"})),
                HasSubstr("1 of 1"));
  }
  EXPECT_THAT(Fails(2, OnTheKernel({"check", "--target", "sm_90"})), HasSubstr("sm_90 has no"));
}

TEST_F(HopperDeviceTest, ADriverThatRefusesAMapIsReported) {
  const ScopedVariable injected("UG_STAND_IN_FAIL", "cuTensorMapEncodeTiled:3:1");
  StartPatiently();
  EXPECT_THAT(Fails(1, OnTheKernel({"check", "--schedules", "0"})),
              HasSubstr("error 1 while encoding a tensor map"));
}

TEST_F(HopperDeviceTest, EachCallGetsMapsOfItsOwnBuffersAndOnlyAlignedOnes) {
  StartPatiently();
  ASSERT_NE(dlopen(UG_TUNE_STAND_INS "/libcuda.so.1", RTLD_NOW), nullptr) << dlerror();
  const std::unique_ptr<Device> gpu = OpenDevice("cuda:0");
  constexpr int64_t kElements = int64_t{64} * 64;
  const auto filled = [&](float value) {
    const std::vector<float> values(kElements + 1, value);
    const std::shared_ptr<char> memory = gpu->Allocate(4 * std::ssize(values));
    gpu->Upload({memory.get(), 4 * std::ssize(values)}, values.data());
    return memory;
  };
  const std::array buffers = {filled(0), filled(1), filled(2)};
  const auto tune = [](uint32_t alignment) {
    ug_tune::Options options = {.trials = 1};
    options.tf32 = true;
    options.alignment = alignment;
    return ug_tune::Client().Tune(
        ug_tune::Kernel::FromText("kernel p(a: f32[64, 64], b: f32[64, 64]) -> (c: f32[64, 64]) {\n"
                                  "axis i: 64, j: 64, k: 64\n"
                                  "c[i, j] = sum[k](a[i, k] * b[j, k])\n}"),
        options);
  };
  const auto product = [&](const ug_tune::Function& function, char* a) {
    function({a, buffers[1].get(), buffers[0].get()});
    // Its "GPU memory" is the host's.
    return Values<float>({buffers[0].get(), 4 * kElements});
  };

  const ug_tune::Function aligned = tune(0);
  ASSERT_THAT(aligned.info().schedule, HasSubstr("bulk"));
  EXPECT_THAT(product(aligned, buffers[1].get()), Each(64));
  EXPECT_THAT(product(aligned, buffers[2].get()), Each(128));
  // An unaligned slice gets code of its own, unless the caller promised that there are none.
  EXPECT_THAT(product(aligned, buffers[1].get() + 4), Each(64));
  EXPECT_THAT([&] { product(tune(16), buffers[1].get() + 4); },
              ::testing::ThrowsMessage<std::invalid_argument>(
                  HasSubstr("`a` must start at a multiple of 16 bytes")));
  EXPECT_THAT(product(tune(4), buffers[1].get() + 4), Each(64));
}

// Stands in for the runtime, and prints what each launch gets. Buffers are at 1, 2, 3 and 4 MiB,
// and the workspace at 8.
constexpr const char* kExportsCaller = R"(#include <cuda.h>
#include <cuda_runtime.h>
#include <cstdio>
#include <vector>
std::vector<void*> encoded;
CUresult Encode(CUtensorMap* map, CUtensorMapDataType type, cuuint32_t rank, void* start,
                const cuuint64_t* extents, const cuuint64_t* strides, const cuuint32_t* box,
                const cuuint32_t*, CUtensorMapInterleave, CUtensorMapSwizzle swizzle,
                CUtensorMapL2promotion, CUtensorMapFloatOOBfill) {
  if ((size_t)start % 16 != 0 || rank != 2) return CUDA_ERROR_INVALID_VALUE;
  printf("%zu %d %d %d %d %d %d %d\n", (size_t)start, type == CU_TENSOR_MAP_DATA_TYPE_TFLOAT32,
         16 << swizzle, (int)extents[0], (int)extents[1], (int)strides[0], box[0], box[1]);
  encoded.push_back(map);
  return CUDA_SUCCESS;
}
cudaError_t Launch(void** arguments, size_t count) {
  printf("launch:");
  for (void* map : encoded)
    for (size_t i = 0; i < count; ++i) if (arguments[i] == map) printf(" %zu", i);
  puts("");
  encoded.clear();
  return cudaSuccess;
}
#define cudaGetDriverEntryPointByVersion(name, found, ...) *(found) = (void*)Encode
#define cudaGetDriverEntryPoint cudaGetDriverEntryPointByVersion
#define cudaFuncSetAttribute(...) cudaSuccess
#define cudaMallocAsync(memory, ...) (*(memory) = (void*)(8 << 20), cudaSuccess)
#define cudaFreeAsync(...) cudaSuccess
#define cudaLaunchKernel(f, grid, block, all, ...) Launch(all, sizeof(all) / sizeof(void*))
#include "twice.cu"
int main() {
  const auto at = [](size_t mib, size_t more = 0) { return (float*)((mib << 20) + more); };
  if (twice(at(1), at(2), at(3), at(4), 0) != cudaSuccess) return 1;
  return twice(at(1), at(2, 4), at(3, 4), at(4), 0) != cudaErrorInvalidValue;
})";

std::string WhatTheCallerPrints(const v1::Artifact& artifact) {
  std::string text;
  for (const v1::Launch& launch : artifact.launches()) {
    std::string positions;
    for (int i = 0; i < launch.arguments_size(); ++i) {
      if (!launch.arguments(i).has_tensor_map()) continue;
      const v1::Argument::TensorMap& map = launch.arguments(i).tensor_map();
      const uint64_t base = map.base().has_buffer() ? (map.base().buffer() + 1) << 20
                                                    : (8 << 20) + map.base().workspace().offset();
      text += fmt::format("{} {:d} {} {} {} {} {} {}\n", base + map.offset(), map.tf32(),
                          map.swizzle_bytes(), map.extents(0), map.extents(1), map.strides(0),
                          map.box(0), map.box(1));
      positions += fmt::format(" {}", i);
    }
    text += "launch:" + positions + "\n";
  }
  return text;
}

TEST_F(HopperDeviceTest, AnExportEncodesTheArtifactsMapsAndLinksNoDriver) {
  if (!RunCommand({"nvcc", "--version"})) GTEST_SKIP() << "nvcc is not installed";
  Succeeds(OnTheKernel({"export", "--out", Path("x")}));
  const std::string flag = "-gencode=arch=compute_90a,code=sm_90a";
  EXPECT_THAT(ReadFile(Path("x/twice.h")), HasSubstr("nvcc " + flag));
  const CommandResult built =
      Run({"nvcc", flag, Write("x/caller.cu", kExportsCaller), "-o", Path("x/caller")});
  ASSERT_EQ(built.failure, "") << built.output;

  v1::CompileRequest request;
  v1::Build& build = *request.mutable_build();
  build.mutable_kernel()->mutable_notation()->set_text(kTwoProducts);
  build.mutable_schedule()->set_text(kTwoLaunches);
  *build.mutable_options() = ListingNewerTargets<v1::Options>();
  build.mutable_options()->set_tf32(true);
  const CommandResult ran = Run({Path("x/caller")});
  EXPECT_EQ(ran.failure, "");
  EXPECT_EQ(ran.output, WhatTheCallerPrints(Connection().Compile(request).artifact()));
  EXPECT_THAT(ran.output, HasSubstr(fmt::format("{} 1 64 32 64 144 16 64\n", (3 << 20) + 16)));

  EXPECT_THAT(Run({"nvcc", "-arch=sm_90", "-c", Path("x/twice.cu"), "-o", Path("x/o")}).output,
              HasSubstr("build this file with " + flag));
}

}  // namespace
}  // namespace ugtune::test
