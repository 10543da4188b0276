#include <numeric>

#include "device/compile/compiler.h"
#include "device/runtime/device.h"
#include "tests/support/support.h"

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
      const std::unique_ptr<Device> device = OpenDevice("emu");
      const std::unique_ptr<Module> module = device->Load(artifact);
      module->Run({.params = {{reinterpret_cast<char*>(x_.data()), sizeof(x_)}}});
      counts_ = module->counts();
    } catch (const Fault& fault) {
      return fault.what();
    }
    return "";
  }

  alignas(16) std::array<float, size_t{2} * kThreads> x_{};
  v1::EmulatorCounts counts_;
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
  EXPECT_THAT(FaultOf("if (t % 32 < 16) x[t] = ug_ldmatrix_x1_plain(tile);"),
              HasSubstr("only part of a warp"));
}

TEST_F(EmulatorTest, AsynchronousCopiesArriveOnlyAtTheirWait) {
  const std::string copies =
      "x += blockIdx.x * 64; ug_copy<4>(tile + t, x + 63 - t, t > 0); ug_commit();"
      "ug_copy<4>(next + t, x + t, true); ug_commit();";
  ASSERT_EQ(FaultOf(copies + "ug_wait<1>(); __syncthreads(); x[t] = tile[t ^ 1];"), "");
  EXPECT_EQ(x_[0], 62);
  EXPECT_EQ(x_[1], 0) << "a copy that is masked off gives zeros";
  const auto unawaited = HasSubstr("is read before the wait for its asynchronous copy");
  EXPECT_THAT(FaultOf(copies + "__syncthreads(); x[t] = tile[t];"), unawaited);
  EXPECT_THAT(FaultOf(copies + "ug_wait<1>(); __syncthreads(); x[t] = next[t];"), unawaited);
  EXPECT_THAT(FaultOf("ug_copy<4>(tile + t, x + t, true); ug_wait<0>(); x[t] = tile[t];"),
              unawaited);
  // A wait covers only its own thread's copies.
  EXPECT_THAT(FaultOf(copies + "__syncthreads(); ug_wait<0>(); x[t] = tile[t / 2];"),
              HasSubstr("race in shared memory"));
  EXPECT_THAT(FaultOf("if (t == 0) ug_copy<16>(tile, x + 1, true);"),
              HasSubstr("misaligned read of 16 bytes"));
}

TEST_F(EmulatorTest, CountsSectors) {
  // Two blocks of two warps each.
  ASSERT_EQ(FaultOf("next[t] = x[t];"), "");
  EXPECT_EQ(counts_.requested_sectors(), 4 * 4);
  EXPECT_EQ(counts_.requested_sector_bytes_used(), 4 * 4 * 32);
  EXPECT_EQ(counts_.global_bytes(), 2 * 64 * 4);
  ASSERT_EQ(FaultOf("next[t] = x[2 * t];"), "");
  EXPECT_EQ(counts_.fetched_sectors(), 4 * 8);
  EXPECT_EQ(counts_.fetched_sector_bytes_used(), 4 * 8 * 16);
  ASSERT_EQ(FaultOf("next[t] = x[2 * t] + x[2 * t + 1];"), "");
  EXPECT_EQ(counts_.requested_sectors(), 4 * 16);
  EXPECT_EQ(counts_.fetched_sectors(), 4 * 8);
}

TEST_F(EmulatorTest, CountsBankConflicts) {
  ASSERT_EQ(FaultOf("tile[t] = 1; __syncthreads(); x[t] = tile[t / 8];"), "");
  EXPECT_EQ(counts_.shared_passes(), 4 * 2);
  EXPECT_EQ(counts_.shared_load_conflicts() + counts_.shared_store_conflicts(), 0);
  ASSERT_EQ(FaultOf("if (t < 32) tile[2 * t] = 1; __syncthreads(); x[t] = tile[t % 2 * 32];"), "");
  EXPECT_EQ(counts_.shared_store_conflicts(), 2);
  EXPECT_EQ(counts_.shared_load_conflicts(), 4);
  // The 8 rows of a matrix, 32 bytes apart, cover half of the banks twice.
  ASSERT_EQ(FaultOf("x[t] = ug_ldmatrix_x1_plain(tile + t % 8 * 8);"), "");
  EXPECT_EQ(counts_.shared_load_conflicts(), 4);
}

}  // namespace
}  // namespace ugtune::test
