#include <numeric>

#include "codegen/print/atomics.h"
#include "tests/device/emulator/emulated_kernel.h"
#include "tests/support/support.h"

namespace ugtune::test {
namespace {

using ::testing::HasSubstr;

constexpr int kThreads = 64;

class EmulatorTest : public ::testing::Test {
 protected:
  // Runs two blocks over `x`, which starts as 0, 1, 2, ... Gives the fault, if any.
  std::string FaultOf(const std::string& body) {
    std::vector<float> x(size_t{2} * kThreads);
    std::iota(x.begin(), x.end(), 0);
    EmulatedKernel kernel = {.source = R"(extern "C" __global__ void k(float* x) {
          const int t = threadIdx.x;
          float* tile = ug_shared<float>(0, 256);
          float* next = ug_shared<float>(256, 256);
          long long* bar = ug_shared<long long>(512, 16);)" +
                                       body + "}",
                             .blocks = 2,
                             .threads = kThreads,
                             .shared_bytes = 528,
                             .arguments = {ArgumentOf("buffer: 0")},
                             .buffers = {Bytes(x)}};
    std::string fault = kernel.Run();
    x_ = Values<float>(kernel.buffers[0]);
    counts_ = kernel.counts;
    return fault;
  }

  // With two mbarriers, for so many arrivals each.
  std::string FaultWithMbarriers(int arrivals, const std::string& body) {
    return FaultOf("if (t < 2) ug_mbarrier_init(bar + t, " + std::to_string(arrivals) +
                   "); __syncthreads();" + body);
  }

  std::vector<float> x_;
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

TEST_F(EmulatorTest, AtomicAddsRaceWithAllButEachOther) {
  const std::string clear = "tile[t] = 0; __syncthreads();";
  const std::string add = "ug_atomic_add_f32(tile + t % 2, 1);";
  ASSERT_EQ(FaultOf(clear + add + "__syncthreads(); ug_atomic_add_f32(x + t, tile[t]);"), "");
  EXPECT_EQ(x_[1], 1 + 2 * 32);
  EXPECT_THAT(FaultOf("tile[t] = 0;" + add), HasSubstr("is added to after another thread wrote"));
  EXPECT_THAT(FaultOf(clear + add + "if (t == 63) x[t] = tile[0];"),
              HasSubstr("is read after another thread added to it"));
  EXPECT_THAT(FaultOf(clear + "if (t == 0) x[t] = tile[1];" + add),
              HasSubstr("is added to after another thread read it"));
  EXPECT_THAT(FaultOf(clear + add + "if (t == 63) tile[0] = 0;"),
              HasSubstr("is written after another thread added to it"));
  EXPECT_THAT(FaultOf("ug_atomic_add_f32(x + 128, 1);"), HasSubstr("out of bounds"));
}

// The shim's twins stand in for these definitions everywhere else.
TEST(AtomicsTest, NarrowElementsAreSwappedWithinTheirWord) {
  std::string source = R"(namespace real {
      // Another thread comes between, and adds to the word's first byte.
      unsigned atomicCAS(unsigned* word, unsigned old, unsigned updated) {
        if (*word % 256 == 0) ++*word;
        const unsigned seen = *word;
        if (seen == old) *word = updated;
        return seen;
      })";
  source += AtomicAddDefinitions(DType::kI8)[0];
  for (const DType type : {DType::kI8, DType::kI16, DType::kBF16})
    source += "\n" + AtomicAddDefinitions(type)[1];
  source += R"(}
      extern "C" __global__ void k(unsigned* x) {
        if (threadIdx.x > 0) return;
        real::ug_atomic_add_i8((signed char*)x + 2, -3);
        real::ug_atomic_add_i16((short*)x + 3, 2);
        real::ug_atomic_add_bf16((unsigned short*)x + 5, ug_to_bf16(2.0F));
      })";
  EmulatedKernel kernel = {
      .source = source,
      .threads = 32,
      .arguments = {ArgumentOf("buffer: 0")},
      .buffers = {Bytes(std::vector<uint32_t>{0x11013300, 0xffff2200, 0x3f802200})}};
  ASSERT_EQ(kernel.Run(), "");
  EXPECT_THAT(Values<uint32_t>(kernel.buffers[0]),
              ::testing::ElementsAre(0x11fe3301, 0x00012201, 0x40402201));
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

TEST_F(EmulatorTest, ShufflesFromOneLane) {
  ASSERT_EQ(FaultOf("x += blockIdx.x * 64; x[t] = __shfl_sync(~0u, x[t], 5);"), "");
  for (int i = 0; i < 2 * kThreads; ++i) EXPECT_EQ(x_[i], i / 32 * 32 + 5);
}

TEST_F(EmulatorTest, RunsWarpsForwardsInEvenBlocksAndBackwardsInOddOnes) {
  ASSERT_EQ(FaultOf("x[blockIdx.x] = t / 32;"), "");
  EXPECT_EQ(x_[0], 1);
  EXPECT_EQ(x_[1], 0);
}

TEST_F(EmulatorTest, ABarrierOrdersOnlyItsOwnThreads) {
  const auto race = HasSubstr("race in shared memory");
  for (const std::string barrier : {"__syncwarp();", "ug_named_barrier(1 + t / 32, 32);"}) {
    EXPECT_EQ(FaultOf("tile[t] = 1;" + barrier + "x[t] = tile[t ^ 1];"), "");
    EXPECT_THAT(FaultOf("tile[t] = 1;" + barrier + "x[t] = tile[t % 32];"), race);
  }
  EXPECT_EQ(FaultOf("tile[t] = 1; ug_named_barrier(1, 64); x[t] = tile[t % 32];"), "");
  // The writer follows the last of the readers, and not the first.
  EXPECT_THAT(FaultOf("x[t] = tile[0]; __syncwarp(); if (t == 32) tile[0] = 1;"), race);
}

TEST_F(EmulatorTest, ReportsNamedBarriersThatAreMisused) {
  EXPECT_THAT(FaultOf("ug_named_barrier(1 + t / 32, 64);"),
              HasSubstr("deadlock: barrier 1 has 32 of 64 threads; barrier 2 has 32 of 64"));
  EXPECT_THAT(FaultOf("ug_named_barrier(1, t < 32 ? 64 : 32);"), HasSubstr("both 64 and 32"));
  EXPECT_THAT(FaultOf("if (t % 2) ug_named_barrier(1, 32);"), HasSubstr("only part of a warp"));
  EXPECT_THAT(FaultOf("ug_named_barrier(16, 64);"), HasSubstr("there is no barrier 16"));
}

TEST_F(EmulatorTest, AnArrivalOrdersWhatItsThreadKnows) {
  const auto handed_over = [&](int arrivals, const std::string& arrive) {
    return FaultWithMbarriers(arrivals,
                              "if (t >= 32) { tile[t] = t;" + arrive +
                                  "} else { ug_mbarrier_wait(bar, 0); x[t] = tile[t + 32]; }");
  };
  ASSERT_EQ(handed_over(32, "ug_mbarrier_arrive(bar);"), "");
  EXPECT_EQ(x_[3], 35);
  EXPECT_EQ(handed_over(1, "__syncwarp(); if (t == 63) ug_mbarrier_arrive(bar);"), "");
  const auto race = HasSubstr("race in shared memory");
  EXPECT_THAT(handed_over(1, "if (t == 63) ug_mbarrier_arrive(bar);"), race);
  EXPECT_THAT(handed_over(32, "ug_mbarrier_arrive(bar); tile[t] = 0;"), race);
}

TEST_F(EmulatorTest, ReportsPhasesThatAParityCannotTellApart) {
  const std::string once = "if (t == 0) ug_mbarrier_arrive(bar), ug_mbarrier_wait(bar, 0);";
  const std::string again = "if (t == 0) ug_mbarrier_arrive(bar);";
  EXPECT_THAT(FaultWithMbarriers(1, again + again), HasSubstr("follows no wait for its phase 0"));
  EXPECT_EQ(FaultWithMbarriers(1, once + again + "__syncthreads(); ug_mbarrier_wait(bar, 1);"), "");
  // Thread 1 could come before either phase has ended.
  EXPECT_THAT(FaultWithMbarriers(1, once + again + "if (t == 1) ug_mbarrier_wait(bar, 1);"),
              HasSubstr("thread 1 waits for phase 1 of the mbarrier at 512, but not for the one"));
  // Thread 0 could come after both.
  EXPECT_THAT(FaultWithMbarriers(
                  1, once + "if (t == 1) ug_mbarrier_wait(bar, 0), ug_mbarrier_arrive(bar);"),
              HasSubstr("phase 1 of the mbarrier at 512 can end before thread 0 has seen it"));
}

TEST_F(EmulatorTest, ReportsMbarriersThatAreMisused) {
  const auto uninitialised = HasSubstr("before it is known to be initialised");
  EXPECT_THAT(FaultOf("ug_mbarrier_arrive(bar);"), uninitialised);
  EXPECT_THAT(FaultOf("if (t == 0) ug_mbarrier_init(bar, 64); ug_mbarrier_arrive(bar);"),
              uninitialised);
  EXPECT_THAT(FaultOf("ug_mbarrier_init((long long*)(tile + 1), 1);"),
              HasSubstr("misaligned mbarrier"));
  EXPECT_THAT(FaultOf("ug_mbarrier_init((long long*)x, 1);"), HasSubstr("another address"));
  EXPECT_THAT(FaultWithMbarriers(0, ""), HasSubstr("cannot count 0 arrivals"));
  EXPECT_THAT(FaultWithMbarriers(1, "bar[0] = 0;"), HasSubstr("part of an mbarrier"));
  EXPECT_THAT(FaultWithMbarriers(1, "ug_mbarrier_wait(bar, 2);"), HasSubstr("parity is 0 or 1"));
  EXPECT_THAT(FaultWithMbarriers(1, "ug_mbarrier_expect(bar, 1 << 20);"),
              HasSubstr("cannot expect"));
  EXPECT_THAT(FaultWithMbarriers(1, "ug_mbarrier_expect(bar, 16);"),
              HasSubstr("an arrival too many"));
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
