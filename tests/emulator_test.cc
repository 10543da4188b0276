#include <numeric>

#include "device/compiler.h"
#include "device/device.h"
#include "tests/support.h"

namespace ugtune::test {
namespace {

using ::testing::HasSubstr;

constexpr int kThreads = 64;

class EmulatorTest : public ::testing::Test {
 protected:
  // Runs two blocks over `x`, which starts as 0, 1, 2, ... Gives the fault, if any.
  std::string FaultOf(const std::string& body) {
    v1::Artifact artifact;
    artifact.set_backend(v1::BACKEND_EMULATOR);
    artifact.set_source(
        "extern \"C\" __global__ void k(float* x) { const int t = threadIdx.x; float* tile = "
        "ug_shared<float>(0, 256);"
        "float* next = ug_shared<float>(256, 256);\n" +
        body + "}");
    v1::Launch& launch = *artifact.add_launches();
    launch.set_entry("k");
    launch.mutable_grid()->set_x(2);
    launch.mutable_block()->set_x(kThreads);
    launch.set_shared_bytes(512);
    launch.add_arguments()->set_buffer(0);
    Compile(artifact);
    std::iota(x_.begin(), x_.end(), 0);
    try {
      OpenDevice("emu")->Load(artifact)->Run(
          {.params = {{reinterpret_cast<char*>(x_.data()), sizeof(x_)}}});
    } catch (const Fault& fault) {
      return fault.what();
    }
    return "";
  }

  alignas(16) std::array<float, size_t{2} * kThreads> x_{};
};

TEST_F(EmulatorTest, RunsBarriersAndShuffles) {
  ASSERT_EQ(FaultOf("x += blockIdx.x * 64; tile[t] = x[t]; __syncthreads(); x[t] = "
                    "__shfl_xor_sync(~0u, tile[63 - t], 1);"),
            "");
  for (int i = 0; i < 2 * kThreads; ++i) EXPECT_EQ(x_.at(i), i / 64 * 64 + 63 - (i % 64 ^ 1));
}

TEST_F(EmulatorTest, ReportsAccessesOutOfBounds) {
  EXPECT_THAT(FaultOf("x[blockIdx.x * 64 + t + 1] = 0;"),
              HasSubstr("write of 4 bytes out of bounds, at byte 512 of argument 0, which has 512 "
                        "(in k, block 1, thread 63)"));
  EXPECT_THAT(FaultOf("tile[t] = x[t - 1];"),
              HasSubstr("read of 4 bytes out of bounds, at byte -4"));
  EXPECT_THAT(FaultOf("next[t] = 1; tile[t + 1] = 0;"),
              HasSubstr("at byte 256 of the shared array at 0"));
}

TEST_F(EmulatorTest, ReportsMisalignedAccesses) {
  EXPECT_EQ(FaultOf("if (t < 8) ug_store(tile + 4 * t, ug_load<4>(x + 4));"), "");
  EXPECT_THAT(FaultOf("tile[t] = ug_load<4>(x + 2).v[0];"),
              HasSubstr("misaligned read of 16 bytes"));
  EXPECT_THAT(FaultOf("*(float*)((char*)x + 1) = 0;"), HasSubstr("misaligned write of 4 bytes"));
}

TEST_F(EmulatorTest, ReportsSharedMemoryRaces) {
  EXPECT_THAT(FaultOf("tile[t] = 1; x[t] = tile[t / 2];"),
              HasSubstr("is read after another thread wrote it"));
  EXPECT_THAT(FaultOf("tile[t] = 1; __syncthreads(); x[t] = tile[63 - t]; tile[t] = 2;"),
              HasSubstr("race in shared memory"));
  EXPECT_THAT(FaultOf("tile[0] = t;"), HasSubstr("is written after another thread wrote it"));
}

TEST_F(EmulatorTest, ReportsThreadsThatLeaveEarly) {
  EXPECT_THAT(FaultOf("if (t > 40) return; __syncthreads();"), HasSubstr("left before a barrier"));
  EXPECT_THAT(FaultOf("if (t < 16) x[t] = __shfl_xor_sync(~0u, x[t], 1);"),
              HasSubstr("only part of a warp"));
}

}  // namespace
}  // namespace ugtune::test
