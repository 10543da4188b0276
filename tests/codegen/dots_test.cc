// The CPU's dot instructions: each row as its twin on any host, and as itself where the host has
// it.
#include <fmt/format.h>

#include <algorithm>
#include <regex>

#include "base/util.h"
#include "search/space/space.h"
#include "tests/support/assembly.h"
#include "tests/support/support.h"

namespace ugtune::test {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;

// Code for the target `name`, built as portable C: so each helper is its twin.
Target TwinOf(const std::string& name) {
  Target target = Target::Named(name);
  target.name = "portable";
  target.cores = 2;
  return target;
}

// One for each set of rows.
class DotTest : public ::testing::TestWithParam<std::string> {
 protected:
  // The real thing if this host has it.
  static Target Best() {
    const std::vector<Target> real = RunnableCpuTargets();
    const auto found = std::ranges::find(real, GetParam(), &Target::name);
    return found == real.end() ? TwinOf(GetParam()) : *found;
  }
};
INSTANTIATE_TEST_SUITE_P(All, DotTest,
                         ::testing::Values("avx2", "avxvnni", "avx512", "avx512vnni", "neondot"),
                         [](const auto& target) { return target.param; });

std::string RangeOf(const std::string& type) { return type == "u8" ? "0..256" : "-128..128"; }

Kernel Linear(const std::string& x, const std::string& w, int rows, int columns, int depth,
              const std::string& weight = "i32(w[o, k])") {
  return Parse(
      fmt::format("kernel k(x: {0}[T, K] in {1}, w: {2}[O, K] in {3}) -> (y: i32[T, O]) {{\n"
                  "axis t: T, o: O, k: K\ny[t, o] = sum[k](i32(x[t, k]) * ({4}))\n}}",
                  x, RangeOf(x), w, RangeOf(w), weight)
          .insert(0, fmt::format("size T = {}, O = {}, K = {}\n", rows, columns, depth)));
}

std::string SourceOf(const Kernel& kernel, const Target& target) {
  const Program program = Canonicalize(kernel);
  return GenerateCode(MakePlan(program, DefaultCandidate(program, target).schedule, target))
      .source();
}

// A row of x holds one value, and so does a row of w: all 65,536 pairs, each in every position of a
// word, beside its equals. That is where a sum of two products would saturate.
TEST_P(DotTest, IsExactForEveryPairOfBytes) {
  constexpr int kDepth = 8;
  std::string bytes;
  for (int value = 0; value < 256; ++value) bytes.append(kDepth, static_cast<char>(value));
  const auto number = [](const std::string& type, int byte) {
    return type == "i8" && byte > 127 ? byte - 256 : byte;
  };
  for (const auto& [x, w, mask] : std::vector<std::tuple<std::string, std::string, int>>{
           {"i8", "i8", -1}, {"u8", "i8", -1}, {"u8", "u8", -1}, {"i8", "u8", 127}}) {
    const Kernel kernel =
        Linear(x, w, 256, 256, kDepth, mask < 0 ? "i32(w[o, k])" : "i32(w[o, k]) & 127");
    std::vector<int32_t> wanted(size_t{256} * 256);
    for (int i = 0; i < Count(wanted); ++i)
      wanted[i] = kDepth * number(x, i / 256) * (number(w, i % 256) & mask);
    for (const Target& target : {Best(), TwinOf(GetParam())}) {
      // NEON has no row for two unsigned factors.
      if (GetParam() != "neondot" || x != "u8" || w != "u8") {
        EXPECT_THAT(ScheduleText(kernel, target), HasSubstr("k:atom:"));
      }
      EXPECT_TRUE(Values<int32_t>(Execute(kernel, target, {bytes, bytes})[2]) == wanted)
          << x << " by " << w << " as " << target.name;
    }
  }
}

TEST_P(DotTest, IsRightForManyRowsFewRowsAndRaggedDepths) {
  for (const Kernel& kernel : {Linear("i8", "i8", 35, 70, 132), Linear("u8", "i8", 18, 33, 67),
                               Linear("i8", "i8", 1, 9, 323), Linear("i8", "i8", 3, 7, 256)}) {
    EXPECT_THAT(ScheduleText(kernel, Best()), HasSubstr("k:atom:"));
    ExpectSchedulesRight(kernel, Best(), PropertyRuns(2));
  }
}

// Each block has a scale, which is outside its sum.
Kernel InBlocks(const std::string& weight, int bytes, int tokens, int rows, int blocks) {
  return Parse(fmt::format(R"(size T = {}, O = {}, B = {}
    kernel k(w: u8[O, B, {}] in 0..256, x: i8[T, B, 2, 16] in -128..128) -> (y: f32[T, O]) {{
      axis t: T, o: O, b: B, half: 2, k: 16
      scale[o, b] = f32(as_f16(i32(w[o, b, 0]) | i32(w[o, b, 1]) << 8))
      y[t, o] = sum[b](scale[o, b] * f32(sum[half, k](({}) * i32(x[t, b, half, k]))))
    }})",
                           tokens, rows, blocks, bytes, weight));
}
Kernel FourBitBlocks(int tokens, int rows, int blocks) {
  return InBlocks("(i32(w[o, b, 2 + k]) >> 4 * i32(half) & 15) - 8", 18, tokens, rows, blocks);
}
Kernel EightBitBlocks(int tokens, int rows, int blocks) {
  return InBlocks("i32(i8(w[o, b, 2 + 16 * half + k]))", 34, tokens, rows, blocks);
}

TEST_P(DotTest, TakesBlocksWithTheirScalesOutside) {
  for (const Kernel& kernel : {FourBitBlocks(1, 37, 21), EightBitBlocks(2, 19, 18)}) {
    EXPECT_THAT(ScheduleText(kernel, Best()), HasSubstr(":atom:4"));
    ExpectSchedulesRight(kernel, Best(), PropertyRuns(1));
  }
}

TEST_P(DotTest, TakesBlocksOfManyRowsInOneTile) {
  const Kernel kernel = FourBitBlocks(17, 70, 3);
  EXPECT_THAT(ScheduleText(kernel, Best()), HasSubstr("t:unroll"));
  ExpectSchedulesRight(kernel, Best(), 0);
}

// 32 of the largest products just fit in the two halves of a lane, and 36 do not.
TEST(DotHalvesTest, AShortSumStaysInSixteenBitsOnlyWhereItFits) {
  for (const int depth : {32, 36}) {
    const Kernel kernel = Linear("i8", "u8", 4, 16, depth, "i32(w[o, k]) & 15");
    const std::string schedule = fmt::format(
        "launch\nnest y_sum y\nloops k:loop:{} k:atom:4 t:unroll:4 o:unroll:2 o:vector:8",
        depth / 4);
    const Program program = Canonicalize(kernel);
    for (const Target& target : {TwinOf("avx2"), RunnableCpuTargets()[0]}) {
      if (!target.Has(kAvx2)) continue;
      const v1::Artifact artifact = Build(program, ParseSchedule(program, schedule), target);
      if (target.name == "portable") {
        EXPECT_EQ(artifact.source().find("u7s8_halves") != std::string::npos, depth == 32);
      }
      std::vector<std::string> buffers = {std::string(size_t{4} * depth, '\x80'),
                                          std::string(size_t{16} * depth, '\xff'),
                                          Bytes(std::vector<int32_t>(64))};
      RunOnce(*OpenDevice("cpu"), artifact, buffers, std::vector<bool>(3), {});
      EXPECT_THAT(Values<int32_t>(buffers[2]), ::testing::Each(-128 * 15 * depth));
    }
  }
}

// With gcc and with clang. Only gcc keeps every tile's sums and factors in registers.
TEST(DotRowsTest, EachIsItsInstructionInTheAssembly) {
  const Kernel many = Linear("i8", "i8", 96, 192, 512);
  const Kernel few = Linear("i8", "i8", 1, 96, 2048);
  const Kernel nibbles = FourBitBlocks(1, 256, 64);
  const Kernel bf16 = Workload("matmul_bf16", {});
  for (const auto& [name, kernel, instruction] :
       std::vector<std::tuple<std::string, Kernel, std::string>>{
           {"avx512bf16", bf16, "vdpbf16ps"},
           {"avx512vnni", many, "vpdpbusd"},
           {"avx512vnni", few, "vpdpbusd"},
           {"avx512vnni", nibbles, "vpdpbusd"},
           {"avxvnni", many, "{vex}"},
           {"neondot", many, "sdot"},
           {"avx2", many, "vpmaddwd"},
           {"avx2", few, "vpmaddwd"},
           {"avx2", nibbles, "vpmaddubsw"}}) {
    const Target target = Target::Named(name);
    const std::string source = SourceOf(kernel, target);
    for (const std::vector<std::string>& compiler : CompilersFor(target.features)) {
      const std::vector<std::string> loops =
          InnerLoopsWith(AssemblyOf(compiler, source), instruction);
      EXPECT_FALSE(loops.empty()) << instruction << " for " << name << " by " << compiler[0];
      if (!compiler[0].ends_with("gcc")) continue;
      EXPECT_THAT(loops, ::testing::Each(Not(::testing::ContainsRegex(
                             "mm[0-9]+, -?[0-9]*\\(%r[sb]p\\)|st[pr]\tq.*\\[sp"))))
          << name << " by " << compiler[0];
    }
  }
}

TEST(DotRowsTest, AwayFromACausalMaskADotHasNoMaskToApply) {
  const Target target = Target::Named("avx512bf16");
  const std::string assembly = AssemblyOf(CompilersFor(target.features)[0],
                                          SourceOf(Workload("attention_bf16", {}), target));
  const auto is_bare = [](const std::string& loop) {
    return loop.find("vpand") == std::string::npos && loop.find("(%rsp)") == std::string::npos;
  };
  // One for each product.
  EXPECT_GE(std::ranges::count_if(InnerLoopsWith(assembly, "vdpbf16ps"), is_bare), 2);
}

TEST(BlocksTest, RowsShareOneCopyOfTheVectorAndFetchAhead) {
  for (const char* name : {"avx2", "avx512vnni"}) {
    for (const Kernel& kernel : {FourBitBlocks(1, 4096, 128), EightBitBlocks(8, 4096, 128)}) {
      EXPECT_THAT(
          ScheduleText(kernel, Target::Named(name)),
          ::testing::AllOf(::testing::StartsWith("launch o:grid:128"), HasSubstr("k:unroll:4"),
                           HasSubstr("level 0 packed"), HasSubstr("prefetch o 4")));
    }
  }
}

TEST(BlocksTest, AScaleAmongTheFactorsIsMultipliedOnceForItsBlock) {
  const Kernel kernel = Workload("matvec_q8", {{"O", 7}, {"K", 96}});
  const std::string loops =
      "launch\nnest y_sum y\nloops o:loop:7 k_hi:loop:3 k_lo:unroll:4 k_lo:vector:8";
  const Program program = Canonicalize(kernel);
  const Target target = RunnableCpuTargets()[0];
  const std::string source =
      GenerateCode(MakePlan(program, ParseSchedule(program, loops), target)).source();
  // Of the block's five products, only the first has nothing to add to.
  const std::regex product(R"(v\d+ \* v\d+)");
  EXPECT_EQ(std::distance(std::sregex_iterator(source.begin(), source.end(), product), {}), 1);
  ExpectScheduleRight(kernel, target, loops + "\nprefetch o 1");
  // With padding in the block, and then around it.
  ExpectScheduleRight(
      kernel, target,
      "launch\nnest y_sum y\nloops o:loop:7 k_hi:loop:3 k_lo:unroll:5 k_lo:vector:8");
  ExpectScheduleRight(
      kernel, target,
      "launch\nnest y_sum y\nloops o:loop:7 k_hi:loop:2 k_hi:unroll:2 k_lo:unroll:4 k_lo:vector:8");
}

// No byte is loaded alone, and no arithmetic on one spills into its neighbour.
TEST(DotWordsTest, ArithmeticOnBytesIsDoneOnWholeWords) {
  for (const auto& [type, weight] : std::vector<std::pair<std::string, std::string>>{
           {"u8", "i32(w[o, k]) - 128"},
           {"u8", "i32(i8(w[o, k]))"},
           {"u8", "(i32(w[o, k]) >> 2) - 37"},
           {"u8", "(i32(w[o, k]) + 77) & 127"},
           {"u8", "((i32(w[o, k]) & 15) | (i32(w[o, k]) >> 7 << 4)) - 16"},
           {"u8", "((i32(w[o, k]) & 15) ^ 8) - 8"},
           {"i8", "i32(w[o, k]) >> 4"},
           {"i8", "i32(w[o, k] << 4) >> 4"}}) {
    SCOPED_TRACE(weight);
    const Kernel kernel = Linear("i8", type, 1, 3, 128, weight);
    for (const char* name : {"avx512vnni", "neondot"}) {
      const std::string source = SourceOf(kernel, TwinOf(name));
      EXPECT_THAT(source, HasSubstr("ug_dot_"));
      EXPECT_FALSE(std::regex_search(source, std::regex("ug_[iu]8x"))) << name;
      ExpectScheduleRight(kernel, TwinOf(name));
    }
  }
}

TEST(DotFusionTest, AnyKernelThatHasSuchASumGetsADot) {
  for (
      const char* text :
      {// Two sums that share a factor, which is quantised on the way.
       R"(kernel k(x: f32[20, 36], g: i8[40, 36] in -128..128, u: i8[40, 36] in -128..128) -> (y: f32[20, 40]) {
             axis t: 20, o: 40, k: 36
             q[t, k] = i32(i8(x[t, k] * 128))
             y[t, o] = max(f32(sum[k](q[t, k] * i32(g[o, k]))), 0) * f32(sum[k](q[t, k] * i32(u[o, k])))
           })",
       // A convolution with a zero point, whose padding is not zero.
       R"(kernel k(x: u8[9, 12] in 0..256, f: i8[20, 3, 12] in -128..128) -> (y: i32[9, 20]) {
             axis w: 9, o: 20, s: 3, c: 12
             y[w, o] = sum[s, c]((i32(pad(x[w + s - 1, c], 100)) - 100) * i32(f[o, s, c]))
           })",
       // The depth is not contiguous.
       R"(kernel k(a: i8[22, 19] in -128..128, b: i8[22, 35] in -128..128) -> (y: i32[19, 35]) {
             axis i: 19, j: 35, k: 22
             y[i, j] = sum[k](i32(a[k, i]) * i32(b[k, j]))
           })",
       // Both factors are one value.
       R"(kernel k(x: i8[3, 200] in -128..128) -> (y: i32[3]) {
             axis r: 3, k: 200
             y[r] = sum[k](i32(x[r, k]) * i32(x[r, k]))
           })",
       // Causal scores, most of which are skipped.
       R"(kernel k(q: i8[70, 16] in -128..128, k: i8[70, 16] in -128..128) -> (y: f32[70]) {
             axis i: 70, j: 70, d: 16
             s[i, j] = select(j <= i, f32(sum[d](i32(q[i, d]) * i32(k[j, d]))) * 0.0001, -inf)
             y[i] = sum[j](exp(s[i, j] - max[j](s[i, j])))
           })"}) {
    const Kernel kernel = Parse(text);
    EXPECT_THAT(ScheduleText(kernel, TwinOf("avx512vnni")), HasSubstr(":atom:4")) << text;
    ExpectSchedulesRight(kernel, TwinOf("avx512vnni"), 0);
    ExpectSchedulesRight(kernel, RunnableCpuTargets()[0], PropertyRuns(3));
  }
}

TEST(DotScheduleTest, TheExcessIsRightWhereverItsFactorIsStaged) {
  const Kernel kernel = Linear("i8", "i8", 5, 24, 44);
  const std::string loops =
      "launch\nnest y_sum y\nloops k:loop:2 t:loop:3 o:loop:3 k:loop:3 k:unroll:2 k:atom:4 "
      "t:unroll:2 o:vector:8\n";
  for (const char* staging : {"", "stage 1 level 0 packed", "stage 1 level 1 packed width 8",
                              "stage 1 level 4 packed\nstage 0 level 2 rows k"})
    ExpectScheduleRight(kernel, TwinOf("avxvnni"), loops + staging);
  ExpectScheduleRight(kernel, TwinOf("avxvnni"),
                      "launch k:grid:2\nnest y_sum y\nloops t:loop:5 o:loop:24 k:loop:6 k:atom:4\n"
                      "launch\ncombine y_sum y\nloops t:loop:5 o:loop:24 @parts:loop:2");
}

TEST(DotScheduleTest, AnExcessThatNoLaneVariesIsRight) {
  for (const Target& target : RunnableCpuTargets()) {
    if (!target.Has(kAvx2)) continue;
    ExpectScheduleRight(FourBitBlocks(1, 11, 3), target,
                        "launch o:grid:2 b:grid:3\nnest y_sum\n"
                        "loops half:loop:2 k:unroll:4 k:atom:4 o:vector:8\nedges split\n"
                        "launch o:grid:11\nnest y_sum2 y\nloops b:loop:3");
  }
}

TEST(DotScheduleTest, IsRefusedForFactorsThatNoRowHolds) {
  const Program program = Canonicalize(Linear("i8", "i8", 4, 4, 8, "i32(w[o, k]) * 3"));
  const Schedule schedule =
      ParseSchedule(program, "launch\nnest y_sum y\nloops t:loop:4 o:loop:4 k:loop:2 k:atom:4");
  EXPECT_THAT(ErrorOf([&] { MakePlan(program, schedule, Target::Named("avx512vnni")); }),
              HasSubstr("avx512vnni has no dot instruction of depth 4 for `y_sum`"));
}

TEST(DotScheduleTest, PairsOfBf16FillTheLanesOfAMatrixTimesAVector) {
  const Kernel kernel = Parse(R"(kernel k(w: bf16[9, 101], x: bf16[101]) -> (y: f32[9]) {
    axis o: 9, k: 101
    y[o] = sum[k](f32(w[o, k]) * f32(x[k]))
  })");
  EXPECT_THAT(ScheduleText(kernel, TwinOf("avx512bf16")), HasSubstr("k:vector:16 k:atom:2"));
  ExpectSchedulesRight(kernel, TwinOf("avx512bf16"), 2);
}

}  // namespace
}  // namespace ugtune::test
