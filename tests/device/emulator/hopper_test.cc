// Kernels written by hand for Hopper's instructions. Each is right as it stands, and each planted
// fault changes one place in it.
#include <fmt/format.h>

#include <bit>

#include "base/util.h"
#include "tests/device/emulator/emulated_kernel.h"
#include "tests/support/support.h"

namespace ugtune::test {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;

struct Planted {
  std::string name;
  std::string right;
  std::string wrong;
  std::string fault;
};

void PrintTo(const Planted& planted, std::ostream* out) { *out << planted.name; }
std::string NameOfPlanted(const ::testing::TestParamInfo<Planted>& info) { return info.param.name; }

// One producer and two consumers, whose two blocks share three tiles of 128 by 8. The last tile and
// the last step overhang.
constexpr const char* kPipelineSource = R"(
extern "C" __global__ void k(const __grid_constant__ ug_tensor_map a, const __grid_constant__ ug_tensor_map b, float* c) {
  char* const as = ug_shared<char>(0, 2 * 16384);
  char* const bs = ug_shared<char>(32768, 2 * 1024);
  long long* const full = ug_shared<long long>(34816, 16);
  long long* const empty = ug_shared<long long>(34832, 16);
  const int t = threadIdx.x;
  if (t == 0) {
    for (int s = 0; s < 2; ++s) ug_mbarrier_init(full + s, 1), ug_mbarrier_init(empty + s, 8);
    ug_mbarrier_init_fence();
  }
  __syncthreads();
  const int role = __shfl_sync(~0u, t / 128, 0);
  int n = 0;
  if (role == 0) {
    ug_shrink_registers<40>();
    if (t > 0) return;
    for (int tile = blockIdx.x; tile < 3; tile += 2) {
      for (int step = 0; step < 3; ++step, ++n) {
        ug_mbarrier_wait(empty + n % 2, n / 2 % 2 ^ 1);
        ug_mbarrier_expect(full + n % 2, 17408);
        ug_tensor_copy(as + n % 2 * 16384, a, full + n % 2, 64 * step, 128 * tile);
        ug_tensor_copy(bs + n % 2 * 1024, b, full + n % 2, 64 * step, 0);
      }
    }
    return;
  }
  ug_grow_registers<232>();
  const auto release = [=](int stage) { __syncwarp(); if (t % 32 == 0) ug_mbarrier_arrive(empty + stage); };
  for (int tile = blockIdx.x; tile < 3; tile += 2) {
    float d0 = 0, d1 = 0, d2 = 0, d3 = 0;
    for (int step = 0; step < 3; ++step, ++n) {
      ug_mbarrier_wait(full + n % 2, n / 2 % 2);
      const unsigned long long form = 0x4000004000010000;
      const unsigned left = ug_shared_address(as) + n % 2 * 16384 + (role - 1) * 8192;
      const unsigned right = ug_shared_address(bs) + n % 2 * 1024;
      ug_wgmma_fence();
      for (int j = 0; j < 4; ++j) ug_wgmma_f16<0, 0>(form | left / 16 + 2 * j, form | right / 16 + 2 * j, d0, d1, d2, d3);
      ug_wgmma_commit();
      ug_wgmma_wait<1>();
      if (step > 0) release((n - 1) % 2);
    }
    ug_wgmma_wait<0>();
    ug_hold(d0, d1, d2, d3);
    release((n - 1) % 2);
    const int row = 128 * tile + (t - 128) / 32 * 16 + t % 32 / 4, at = 8 * row + t % 4 * 2;
    if (row < 300) c[at] = d0, c[at + 1] = d1;
    if (row + 8 < 300) c[at + 64] = d2, c[at + 65] = d3;
  }
})";

IntegerMatrix PipelineLeft() { return {300, 136}; }
IntegerMatrix PipelineRight() { return {136, 8}; }

EmulatedKernel Pipeline() {
  const auto map = [](int buffer, int rows, int box) {
    return ArgumentOf(fmt::format(
        "tensor_map {{ base {{ buffer: {} }} element_bytes: 2 extents: [136, {}] strides: 272 "
        "box: [64, {}] swizzle_bytes: 128 }}",
        buffer, rows, box));
  };
  return {.source = kPipelineSource,
          .blocks = 2,
          .threads = 384,
          .shared_bytes = 34848,
          .arguments = {map(0, 300, 128), map(1, 8, 8), ArgumentOf("buffer: 2")},
          .buffers = {PipelineLeft().As(DType::kF16), PipelineRight().Transposed().As(DType::kF16),
                      std::string(size_t{300} * 8 * 4, 0)}};
}

TEST(HopperEmulatorTest, RunsAndCountsAPersistentSpecialisedPipeline) {
  EmulatedKernel kernel = Pipeline();
  ASSERT_EQ(kernel.Run(), "");
  EXPECT_TRUE(kernel.buffers[2] == PipelineLeft().Times(PipelineRight()).As(DType::kF32));
  EXPECT_EQ(kernel.counts.flops(), 2 * 384 * 8 * 192);
  const int bytes = (300 + 3 * 8) * 136 * 2 + 300 * 8 * 4;
  EXPECT_EQ(kernel.counts.global_bytes(), bytes);
  EXPECT_EQ(kernel.counts.requested_sector_bytes_used(), bytes);
  // Each step's tiles are written once. Both consumers read all of B.
  EXPECT_EQ(kernel.counts.shared_passes(), 9 * (2 * 16384 + 3 * 1024) / 128);
}

TEST(HopperEmulatorTest, ADeadlockShowsTheStateOfEachBarrier) {
  EXPECT_THAT(
      Pipeline().RunWith("17408", "17424"),
      AllOf(
          HasSubstr("deadlock: the mbarrier at 34816 is in phase 0, with 1 of 1 arrivals and 17408 "
                    "of 17424 bytes, and holds up 256 threads from 128 on;"),
          HasSubstr("the mbarrier at 34832 is in phase 0, with 0 of 8 arrivals and 0 of 0 bytes, "
                    "and holds up 1 threads from 0 on;")));
}

TEST(HopperEmulatorTest, RefusesAMapThatTheDriverWould) {
  EmulatedKernel kernel = Pipeline();
  kernel.arguments[1].mutable_tensor_map()->set_strides(0, 264);
  EXPECT_THAT(kernel.Run(), HasSubstr("argument 1 of k is no sound tensor map: a stride is 264"));
  kernel.arguments[1] = ArgumentOf("buffer: 1");
  EXPECT_THAT(kernel.Run(), HasSubstr("whether argument 1 is a tensor map"));
}

class PipelineFaultTest : public ::testing::TestWithParam<Planted> {};

TEST_P(PipelineFaultTest, IsCaught) {
  EXPECT_THAT(Pipeline().RunWith(GetParam().right, GetParam().wrong), HasSubstr(GetParam().fault));
}

std::vector<Planted> PipelineFaults() {
  const std::string wait_full = "ug_mbarrier_wait(full + n % 2, n / 2 % 2);";
  const std::string wait_empty = "ug_mbarrier_wait(empty + n % 2, n / 2 % 2 ^ 1);";
  const std::string early_read = "before the wait for its tensor copy";
  return {
      {"NoFenceAfterInit", "ug_mbarrier_init_fence();", "", "no fence after its initialisation"},
      {"NoBarrierAfterInit", "__syncthreads();", "", "before it is known to be initialised"},
      {"BlockBarrierAfterRolesPart", "ug_hold(d0, d1, d2, d3);", "__syncthreads();",
       "left before a barrier"},
      {"NoWaitForTheCopy", wait_full, "", early_read},
      {"OnlyOneWarpWaits", wait_full, "if (t % 128 < 32)" + wait_full, early_read},
      {"ThreadReadsBeforeItsWait", wait_full, "c[0] = bs[n % 2 * 1024];" + wait_full, early_read},
      {"ConsumerKeepsItsParity", wait_full, "ug_mbarrier_wait(full + n % 2, 0);", "deadlock"},
      {"ConsumerRestartsEachTile", "float d0 = 0,", "n = 0; float d0 = 0,", "deadlock"},
      {"ProducerDoesNotWait", wait_empty, "", "skipped phase"},
      {"ProducerHasTheWrongParity", "n / 2 % 2 ^ 1", "n / 2 % 2", "deadlock"},
      {"TooFewArrivals", "empty + s, 8", "empty + s, 4", "skipped phase"},
      {"TooManyArrivals", "empty + s, 8", "empty + s, 9", "8 of 9 arrivals"},
      {"BytesOfOneCopyOnly", "17408", "16384", "wrong byte count: phase 0"},
      {"TooFewBytes", "17408", "17392", "expects 17392 bytes, and gets 17408"},
      {"ReleasesTheStageInUse", "if (step > 0) release((n - 1) % 2);",
       "if (step < 2) release(n % 2);", "wgmma may read it"},
      {"LeavesTwoGroupsPending", "ug_wgmma_wait<1>", "ug_wgmma_wait<2>", "wgmma may read it"},
      {"NoCommit", "ug_wgmma_commit();", "", "wgmma may read it"},
      {"ReadsPendingSums", "ug_wgmma_wait<1>();", "ug_wgmma_wait<1>(); c[0] = d3;",
       "a sum of wgmma is read before the wait"},
      {"WritesPendingSums", "ug_wgmma_wait<1>();", "ug_wgmma_wait<1>(); d1 = 0;",
       "a sum of wgmma is written before the wait"},
      {"NoWgmmaFence", "ug_wgmma_fence();", "", "no wgmma fence"},
      {"FencesOnlyTheFirstTile", "ug_wgmma_fence();", "if (n == 0) ug_wgmma_fence();",
       "no wgmma fence"},
      {"PartOfAWarpgroup", "ug_wgmma_fence();", "if (t % 128 < 96) ug_wgmma_fence();",
       "only part of a warpgroup"},
      {"AWarpLeaves", "ug_grow_registers<232>();",
       "ug_grow_registers<232>(); if (t >= 352) return;", "96 threads from 256 on"},
      {"DescriptorsDiffer", "(role - 1) * 8192", "(t - 128) / 32 * 2048",
       "differ in an instruction's descriptors"},
      {"MisalignedTile", "(role - 1) * 8192", "(role - 1) * 8064",
       "misaligned for its swizzle of 128 bytes"},
      {"StepsPastItsRow", "j < 4", "j < 5", "misaligned for its swizzle"},
      {"TileOverrunsItsArray", "0x4000004000010000", "0x4000080000010000",
       "a tile is out of bounds"},
      {"OffsetForAnAddress", "ug_shared_address(as)", "0", "which is in no array"},
      {"ReservedBits", "0x4000004000010000", "0x4002004000010000", "base offset or reserved bits"},
      {"MisalignedDestination", "bs + n % 2 * 1024, b", "bs + 64, b", "misaligned destination"},
      {"MisalignedCorner", "64 * step, 0)", "64 * step + 4, 0)", "from byte 8 of a row"},
      {"BoxOverrunsItsArray", "bs + n % 2 * 1024, b", "bs + 1152, b", "a tile is out of bounds"},
      {"WrongRank", "64 * step, 0)", "64 * step)", "1 coordinates for a map of rank 2"},
      {"ForgedMap", "1024, b,", "1024, ug_tensor_map{},", "not one of the arguments"},
      {"OverdrawnPool", "<232>", "<240>",
       "overdrawn: warpgroup 2 wants 240 for each thread, and can have 224"},
      {"ProducerKeepsItsRegisters", "ug_shrink_registers<40>();", "", "overdrawn"},
      {"OddRegisterCount", "<40>", "<36>", "a multiple of 8"},
      {"GrowsToFewer", "<232>", "<160>", "cannot raise 168 registers to 160"},
      {"EndsWithACopyPending", "    return;\n  }",
       wait_empty + "ug_mbarrier_expect(full + n % 2, 1024); ug_tensor_copy(bs + n % 2 * 1024, b, "
                    "full + n % 2, 0, 0); return; }",
       "ends with a tensor copy pending"},
      {"EndsWithAProductPending", "ug_wgmma_wait<0>();", "return;", "ends with a wgmma pending"},
  };
}

INSTANTIATE_TEST_SUITE_P(Hopper, PipelineFaultTest, ::testing::ValuesIn(PipelineFaults()),
                         NameOfPlanted);

// Threads stage B, 8 columns by 32 bytes, with no swizzle, and load A into registers. A tensor copy
// then overwrites the tile.
constexpr const char* kStagedSource = R"(
extern "C" __global__ void k(const unsigned* a, const unsigned* b, {sum}* c, const __grid_constant__ ug_tensor_map map) {{
  unsigned* const tile = ug_shared<unsigned>(0, 256);
  long long* const bar = ug_shared<long long>(256, 8);
  const int t = threadIdx.x, row = t / 32 * 16 + t % 32 / 4;
  if (t == 0) ug_mbarrier_init(bar, 1);
  if (t < 32) tile[t] = b[t / 4 * 8 + t % 4];
  if (t < 8) ug_copy<16>(tile + 32 + 4 * t, b + 8 * t + 4, true);
  ug_commit(); ug_wait<0>(); ug_proxy_fence(); __syncthreads();
  const unsigned* const from = a + 8 * row + t % 4;
  unsigned a0 = from[0], a1 = from[64];
  int a2 = from[4], a3 = from[68];
  {sum} d0 = 0, d1 = 0, d2 = 0, d3 = 0;
  const unsigned long long right = 0x80000 | ug_shared_address(tile) / 16;
  ug_wgmma_fence();
  ug_wgmma_from_registers_{format}<0>(a0, a1, a2, a3, right, d0, d1, d2, d3);
  ug_wgmma_commit();
  ug_wgmma_wait<0>();
  c += 8 * row + t % 4 * 2;
  c[0] = d0, c[1] = d1, c[64] = d2, c[65] = d3;
  __syncthreads(); // Lets go of the tile.
  if (t == 0) ug_mbarrier_expect(bar, 256), ug_tensor_copy(tile, map, bar, 0);
  ug_mbarrier_wait(bar, 0);
}})";

EmulatedKernel Staged(const std::string& format, DType type) {
  const int depth = 32 / SizeOf(type);
  return {
      .source = fmt::format(kStagedSource, fmt::arg("format", format),
                            fmt::arg("sum", IsFloat(type) ? "float" : "int")),
      .shared_bytes = 264,
      .arguments =
          {ArgumentOf("buffer: 0"), ArgumentOf("buffer: 1"), ArgumentOf("buffer: 2"),
           ArgumentOf("tensor_map { base { buffer: 1 } element_bytes: 1 extents: 256 box: 256 }")},
      .buffers = {IntegerMatrix(64, depth).As(type), IntegerMatrix(depth, 8).Transposed().As(type),
                  std::string(size_t{64} * 8 * 4, 0)}};
}

TEST(HopperEmulatorTest, MultipliesRegistersByAStagedTileInEveryFormat) {
  using enum DType;
  for (const auto& [format, type] :
       {std::pair{"f16", kF16}, {"bf16", kBF16}, {"tf32", kF32}, {"s8", kI8}}) {
    EmulatedKernel kernel = Staged(format, type);
    ASSERT_EQ(kernel.Run(), "") << format;
    const int depth = 32 / SizeOf(type);
    EXPECT_TRUE(kernel.buffers[2] ==
                IntegerMatrix(64, depth).Times({depth, 8}).As(ComputeType(type)))
        << format;
  }
}

TEST(HopperEmulatorTest, WgmmaCutsOffWhatTf32CannotHold) {
  EmulatedKernel kernel = Staged("tf32", DType::kF32);
  const std::vector<float> almost_two(size_t{64} * 8, std::bit_cast<float>(0x3fffffff));
  kernel.buffers[0] = kernel.buffers[1] = Bytes(almost_two);
  ASSERT_EQ(kernel.Run(), "");
  EXPECT_FLOAT_EQ(Values<float>(kernel.buffers[2])[0], 8 * (2 - 0x1p-10F) * (2 - 0x1p-10F));
}

class StagedFaultTest : public ::testing::TestWithParam<Planted> {};

TEST_P(StagedFaultTest, IsCaught) {
  EXPECT_THAT(Staged("tf32", DType::kF32).RunWith(GetParam().right, GetParam().wrong),
              HasSubstr(GetParam().fault));
}

std::vector<Planted> StagedFaults() {
  const std::string commit = "ug_wgmma_commit();";
  const std::string unfenced = "made no proxy fence";
  return {
      {"NoProxyFence", "ug_proxy_fence();", "", unfenced},
      {"OneWriterDoesNotFence", "ug_proxy_fence();", "if (t != 20) ug_proxy_fence();",
       "thread 20 " + unfenced},
      {"FenceBeforeTheCopyLands", "ug_wait<0>(); ug_proxy_fence();",
       "ug_proxy_fence(); ug_wait<0>();", unfenced},
      {"FenceAfterTheBarrier", "ug_proxy_fence(); __syncthreads();",
       "__syncthreads(); ug_proxy_fence();", unfenced},
      {"NoWaitForTheCopy", "ug_wait<0>();", "", "before the wait for its asynchronous copy"},
      {"OnlyAWarpsBarrier", "ug_proxy_fence(); __syncthreads();", "ug_proxy_fence(); __syncwarp();",
       "read by wgmma after another thread wrote it"},
      {"StoreUnderAProduct", commit, commit + "__syncthreads(); if (t == 0) tile[63] = 0;",
       "wgmma may read it"},
      {"StoreAfterItsOwnWarpsWait", "c += 8", "if (t == 0) tile[0] = 0; c += 8",
       "warp 1's wgmma may read it"},
      {"WritesAPendingFactor", commit, commit + "a2 = 0;", "a factor of wgmma is written"},
      {"FactorAfterTheFence", "ug_wgmma_fence();", "ug_wgmma_fence(); a3 = 0;", "no wgmma fence"},
      {"QueuesOnOtherSums", commit,
       "ug_wgmma_from_registers_tf32<0>(a0, a1, a2, a3, right, d1, d0, d2, d3);",
       "another shape or place"},
      {"SumInMemory", "right, d0,", "right, c[0],", "is not a register"},
      {"NoSuchShape", "d2, d3);", "d2);", "no wgmma of f32 has 6 columns"},
      {"TransposesWords", "tf32<0>", "tf32<1>", "only 16-bit operands"},
      {"TensorCopyOverAStore", "// Lets go", "if (t == 0) tile[0] = 0; //",
       "a tensor copy takes byte 0"},
      {"TensorCopyUnderARead", "// Lets go", "c[0] = tile[0]; __shfl_sync(~0u, 0, 0); //",
       "written after another thread read it"},
  };
}

INSTANTIATE_TEST_SUITE_P(Hopper, StagedFaultTest, ::testing::ValuesIn(StagedFaults()),
                         NameOfPlanted);

// Gives the box as it lies in shared memory.
std::vector<uint32_t> BoxOf(const std::vector<uint32_t>& tensor, const std::string& map,
                            const std::string& corner, int words) {
  EmulatedKernel kernel = {
      .source = fmt::format(R"(
        extern "C" __global__ void k(const __grid_constant__ ug_tensor_map map, unsigned* out) {{
          unsigned* const tile = ug_shared<unsigned>(0, 1024);
          long long* const bar = ug_shared<long long>(1024, 8);
          ug_mbarrier_init(bar, 1), ug_mbarrier_init_fence();
          ug_tensor_copy(tile, map, bar, {1}), ug_mbarrier_expect(bar, 4 * {0}), ug_mbarrier_wait(bar, 0);
          for (int i = 0; i < {0}; ++i) out[i] = tile[i];
        }})",
                            words, corner),
      .threads = 1,
      .shared_bytes = 1032,
      .arguments = {ArgumentOf("tensor_map { base { buffer: 0 } element_bytes: 4 " + map + "}"),
                    ArgumentOf("buffer: 1")},
      .buffers = {Bytes(tensor), Bytes(std::vector<uint32_t>(words))}};
  EXPECT_EQ(kernel.Run(), "");
  return Values<uint32_t>(kernel.buffers[1]);
}

TEST(HopperEmulatorTest, ATensorCopyGivesZerosOutsideOnEverySide) {
  std::vector<uint32_t> tensor(512);
  for (int i = 0; i < Count(tensor); ++i) tensor[i] = 1000 + i;
  std::vector<uint32_t> expected;
  for (int i = 0; i < 12 * 3 * 2 * 2; ++i) {
    const int x = i % 12 - 4, y = i / 12 % 3 - 1, z = i / 36 % 2 + 2, v = i / 72;
    const bool inside = x >= 0 && x < 7 && y >= 0 && z < 3;
    expected.push_back(inside ? tensor[4 + x + 8 * y + 64 * z + 32 + 256 * v] : 0);
  }
  EXPECT_EQ(
      BoxOf(
          tensor,
          "offset: 16 extents: [7, 4, 3, 2, 2] strides: [32, 256, 128, 1024] box: [12, 3, 2, 1, 2]",
          "-4, -1, 2, 1, 0", Count(expected)),
      expected);
}

TEST(HopperEmulatorTest, ATensorCopyRoundsToTf32WithTiesAway) {
  EXPECT_EQ(BoxOf({0x3f800fff, 0x3f801000, 0xbf801000, 0x7fffffff}, "extents: 4 box: 4 tf32: true",
                  "0", 4),
            (std::vector<uint32_t>{0x3f800000, 0x3f802000, 0xbf802000, 0x7fffffff}));
}

TEST(HopperEmulatorTest, MultipliesBytesWithinAWarp) {
  const IntegerMatrix left(16, 32);
  const IntegerMatrix right(32, 8);
  EmulatedKernel kernel = {
      .source = R"(extern "C" __global__ void k(const int* a, const int* b, int* c) {
        const int at = threadIdx.x / 4 * 8 + threadIdx.x % 4;
        const ug_pack<int, 4> d = ug_mma_m16n8k32_s8(a[at], a[at + 64], a[at + 4], a[at + 68], b[at], b[at + 4], 0, 0, 0, 0);
        for (int i = 0; i < 4; ++i) c[2 * threadIdx.x + i / 2 * 64 + i % 2] = d.v[i];
      })",
      .threads = 32,
      .arguments = {ArgumentOf("buffer: 0"), ArgumentOf("buffer: 1"), ArgumentOf("buffer: 2")},
      .buffers = {left.As(DType::kI8), right.Transposed().As(DType::kI8), std::string(512, 0)}};
  ASSERT_EQ(kernel.Run(), "");
  EXPECT_EQ(Values<int>(kernel.buffers[2]), left.Times(right).values);
}

}  // namespace
}  // namespace ugtune::test
