// AMX: through twins of its instructions everywhere, and the real ones on a host that has them.
#include <fmt/format.h>

#include <cmath>
#include <regex>

#include "base/compiler_flags.h"
#include "base/files.h"
#include "base/host_cpu.h"
#include "base/process.h"
#include "codegen/export.h"
#include "codegen/print/c_tiles.h"
#include "search/space/space.h"
#include "tests/support/assembly.h"
#include "tests/support/support.h"

namespace ugtune::test {
namespace {

using ::testing::HasSubstr;

// A compiler that builds for another target by name gets the twins.
std::vector<Target> AmxTargets() {
  std::vector<Target> targets(HostHas(Target::Named("amx").features) ? 2 : 1, Target::Named("amx"));
  targets[0].name = HostTargets()[targets.size() - 1];
  for (Target& target : targets) target.cores = 2;
  return targets;
}

std::vector<Kernel> AmxKernels() { return ParseNotation(ReadFile(SourcePath("tests/amx.ug"))); }

Kernel AmxKernel(const std::string& name) {
  return ParseNotation(ReadFile(SourcePath("tests/amx.ug")), {.only = name})[0];
}

class AmxKernelTest : public ::testing::TestWithParam<std::string> {};
INSTANTIATE_TEST_SUITE_P(All, AmxKernelTest, ::testing::ValuesIn(Map(AmxKernels(), &Kernel::name)),
                         [](const auto& info) { return info.param; });

TEST_P(AmxKernelTest, MatchesTheReferenceInTileRegisters) {
  const Kernel kernel = AmxKernel(GetParam());
  const Program program = Canonicalize(kernel);
  for (const Target& target : AmxTargets()) {
    std::vector<std::string> schedules = {ScheduleText(kernel, target)};
    ASSERT_THAT(schedules[0], HasSubstr(":atom:16"));
    const int wanted = 1 + PropertyRuns(2);
    for (int seed = 0; Count(schedules) < wanted && seed < 50 * wanted; ++seed) {
      const std::string text =
          PrintSchedule(program, RandomCandidate(program, target, seed).schedule);
      if (text.find(":atom:16") != std::string::npos) AddUnique(schedules, text);
    }
    EXPECT_GE(Count(schedules), 3);
    for (const std::string& schedule : schedules) ExpectScheduleRight(kernel, target, schedule);
  }
}

// For `rows_times_rows`.
std::string TileSchedule(const std::string& loops, int level = 0) {
  return fmt::format(
      "launch\nnest c_sum c\nloops {0} i:atom:16 j:atom:16 k:atom:32\n"
      "stage 0 level {1} rows k width 16\nstage 1 level {1} packed width 16",
      loops, level);
}

TEST(AmxTest, TakesSchedulesThatNoGeneratorWrites) {
  for (const Target& target : AmxTargets()) {
    for (const std::string& schedule :
         {TileSchedule("j:loop:3 k:loop:3 i:unroll:3 j:unroll:2", 2),
          TileSchedule("i:loop:3 j:loop:2 k:repeat:2 j:unroll:3 k:unroll:2"),
          TileSchedule("k:loop:3 j:loop:5 i:repeat:3", 1)})
      ExpectScheduleRight(AmxKernel("rows_times_rows"), target, schedule);
  }
}

TEST(AmxTest, ALongSumCascades) {
  const Kernel kernel =
      Parse(R"(kernel k(a: bf16[17, 35000], b: bf16[16, 35000]) -> (c: f32[17, 16]) {
    axis i: 17, j: 16, k: 35000
    c[i, j] = sum[k](f32(a[i, k]) * f32(b[j, k]))
  })");
  const std::string schedule = TileSchedule("k:loop:1094 i:unroll:2", 1);
  const Program program = Canonicalize(kernel);
  for (const Target& target : AmxTargets()) {
    ASSERT_THAT(ShowLoops(MakePlan(program, ParseSchedule(program, schedule), target), ""),
                HasSubstr("every 256 steps"));
    ExpectScheduleRight(kernel, target, schedule);
  }
}

TEST(AmxTest, AVoidTermAddsNothingBesideANan) {
  constexpr uint16_t kOne = 0x3f80;
  constexpr uint16_t kNan = 0x7fc0;
  std::vector<uint16_t> b(size_t{100} * 32, kOne);
  std::fill_n(b.begin() + ptrdiff_t{40} * 32, 32, kNan);
  const std::vector<std::string> inputs = {Bytes(std::vector(size_t{100} * 100, kOne)), Bytes(b)};
  for (const Target& target : AmxTargets()) {
    // On the dot instruction too, where the terms of an odd row begin in the middle of a word.
    for (const KnobValues& knobs : {KnobValues{}, {{"tile_registers", 0}, {"rows", 3}}}) {
      const auto c = Values<float>(Execute(AmxKernel("upper_triangle"), target, inputs, knobs)[2]);
      for (int i = 0; i < 100; ++i) {
        EXPECT_THAT(c[i * 32 + 5],
                    ::testing::NanSensitiveFloatEq(i <= 40 ? NAN : static_cast<float>(100 - i)))
            << "row " << i;
      }
    }
  }
}

TEST(AmxTest, CausalAttentionCopiesOnlyLiveKeysAndWholeVectors) {
  const Program program =
      Canonicalize(Parse(ReadFile(SourcePath("bench/workloads/attention_bf16.ug"))));
  const Target target = Target::Named("amx");
  const Plan plan = MakePlan(program, DefaultCandidate(program, target).schedule, target);
  // Of the keys, the values and the probabilities.
  const std::string loops = ShowLoops(plan, "copies");
  const std::regex bounded(R"(for copy\w* in 0\.\.[^\n]*block)");
  EXPECT_EQ(std::distance(std::sregex_iterator(loops.begin(), loops.end(), bounded), {}), 3);
  EXPECT_THAT(ShowLoops(plan, "vectorize"),
              ::testing::Not(::testing::ContainsRegex("pack.x16.kept")));
}

TEST(AmxTest, RefusesIllegalSchedulesWithTheReason) {
  const Program program = Canonicalize(AmxKernel("rows_times_rows"));
  const std::string legal = TileSchedule("i:loop:3 j:loop:5 k:loop:3");
  const auto refusal = [&](const std::string& from, const std::string& to, const char* target) {
    const Schedule schedule =
        ParseSchedule(program, std::regex_replace(legal, std::regex(from), to));
    return ErrorOf([&] { MakePlan(program, schedule, Target::Named(target)); });
  };
  EXPECT_THAT(refusal("launch", "launch", "avx512bf16"), HasSubstr("no 16 x 16 x 32 matrix"));
  EXPECT_THAT(refusal("atom:32", "atom:64", "amx"), HasSubstr("no 16 x 16 x 64 matrix"));
  EXPECT_THAT(refusal("i:loop:3 j:loop", "i:unroll:3 j:unroll", "amx"),
              HasSubstr("need 15 tile registers"));
  EXPECT_THAT(refusal("rows k", "rows i", "amx"), HasSubstr("staged with `rows k`"));
  EXPECT_THAT(refusal("stage 1.*", "", "amx"), HasSubstr("the other with `rows j`"));
  EXPECT_THAT(refusal("stage 0", "prefetch k 64\nstage 0", "amx"), HasSubstr("no `prefetch`"));
}

std::string WithTileInstructions(const std::string& code) {
  return "#define UG_INLINE static inline\n" + TileInstructions() + "\n" + code;
}

// Builds the files with the host's compiler, and runs them.
CommandResult RunC(const std::map<std::string, std::string>& files, Features features) {
  const TempFolder folder;
  const std::string program = (folder.path() / "program").string();
  std::vector<std::string> command = {"cc", "-O1", "-fopenmp", "-o", program};
  Append(command, CompilerFlags(features));
  for (const auto& [name, text] : files) {
    WriteFile(folder.path() / name, text);
    if (name.ends_with(".c")) command.push_back((folder.path() / name).string());
  }
  command.emplace_back("-lm");
  RunTool(command);
  return RunCommand({program}).value_or(CommandResult{.failure = "it is missing"});
}

TEST(AmxTest, TheTwinsFaultWhereTheInstructionsDo) {
  const std::string use = "ug_tile_configure(s); ug_tile_bf16(0, 1, 2);";
  const std::vector<std::string> bodies = {use,
                                           "ug_tile_release(); ug_tile_load(0, memory, 64);",
                                           use + "ug_tile_store(3, memory, 64);",
                                           use + "ug_tile_zero(3);",
                                           "s.palette = 200;" + use,
                                           "s.reserved[3] = 1;" + use,
                                           "s.row_bytes[4] = 4;" + use,
                                           "s.rows[0] = s.rows[1] = 17;" + use,
                                           "s.rows[2] = 8;" + use,
                                           "s.row_bytes[0] = 32;" + use};
  // Each runs in a child, and prints whether it ended well.
  std::string code = R"(#include <stdio.h>
    #include <sys/wait.h>
    #include <unistd.h>
    static char memory[1024];
    int main(void) {
      ug_tile_shapes s = {1, 0, {0}, {64, 64, 64}, {16, 16, 16}};
      int status;)";
  for (const std::string& body : bodies) {
    code += "if (fork() == 0) { ug_tile_begin(); " + body +
            " _exit(0); }\nwait(&status); putchar(status == 0 ? '+' : '-');\n";
  }
  for (const Features features : {Features{0}, Features{kAmx}}) {
    if (!HostHas(features)) continue;
    EXPECT_EQ(RunC({{"main.c", WithTileInstructions(code + "}")}}, features).output, "+---------");
  }
}

#if defined(__x86_64__)

// Each line that names a tile register, without spaces.
std::vector<std::string> TileLines(const std::string& assembly) {
  std::vector<std::string> lines;
  const std::regex line(R"(\t(t[a-z0-9]+\s.*%tmm.*))");
  for (std::sregex_iterator match(assembly.begin(), assembly.end(), line), end; match != end;
       ++match)
    lines.push_back(std::regex_replace((*match)[1].str(), std::regex(R"(\s|,1(?=\)))"), ""));
  return lines;
}

TEST(AmxTest, TheInstructionsAreThoseOfTheCompilersOwnIntrinsics) {
  const std::string ours = WithTileInstructions(R"(void f(char* p, long stride) {
    const int ug_real_tiles = 1;
    ug_twins ug_twin;
    ug_tile_load_once(3, p, stride);
    ug_tile_zero(1); ug_tile_load(2, p, stride); ug_tile_bf16(1, 2, 3); ug_tile_s8s8(1, 2, 3);
    ug_tile_s8u8(1, 2, 3); ug_tile_u8s8(1, 2, 3); ug_tile_u8u8(1, 2, 3); ug_tile_store(1, p, stride);
  })");
  const std::string theirs = R"(#include <immintrin.h>
  void f(char* p, long stride) {
    _tile_stream_loadd(3, p, stride);
    _tile_zero(1); _tile_loadd(2, p, stride); _tile_dpbf16ps(1, 2, 3); _tile_dpbssd(1, 2, 3);
    _tile_dpbsud(1, 2, 3); _tile_dpbusd(1, 2, 3); _tile_dpbuud(1, 2, 3); _tile_stored(1, p, stride);
  })";
  for (const std::vector<std::string>& compiler : CompilersFor(kAmx)) {
    const std::vector<std::string> lines = TileLines(AssemblyOf(compiler, ours));
    EXPECT_EQ(lines.size(), 9);
    EXPECT_EQ(lines, TileLines(AssemblyOf(compiler, theirs)));
  }
}

TEST(AmxTest, DefaultsKeepTwoByTwoTilesOfSumsInRegistersAcrossTheDepth) {
  const Target target = Target::Named("amx");
  for (const auto& [workload, product] :
       {std::pair{"matmul_bf16", "tdpbf16ps"}, {"linear_i8", "tdpbssd"}}) {
    const Program program =
        Canonicalize(Parse(ReadFile(SourcePath(fmt::format("bench/workloads/{}.ug", workload)))));
    v1::Artifact artifact =
        GenerateCode(MakePlan(program, DefaultCandidate(program, target).schedule, target));
    for (const std::vector<std::string>& compiler : CompilersFor(target.features)) {
      const auto loops = InnerLoopsWith(AssemblyOf(compiler, artifact.source()), product);
      ASSERT_FALSE(loops.empty()) << workload;
      for (const std::string& loop : loops) {
        const auto count = [lines = TileLines(loop)](const std::string& pattern) {
          return std::ranges::count_if(lines, [&](const std::string& line) {
            return std::regex_match(line, std::regex(pattern));
          });
        };
        // clang may write out several steps.
        const int64_t products = count(std::string(product) + ".*%tmm[0-3]");
        EXPECT_GE(products, 4) << loop;
        EXPECT_EQ(count("tileloaddt1.*%tmm[45]"), products / 2) << loop;
        EXPECT_EQ(count("tileloadd[^t].*%tmm[67]"), products / 2) << loop;
        EXPECT_EQ(count(".*"), 2 * products) << loop;
      }
    }
  }
}

TEST(AmxTest, AnExportIsRightWhetherOrNotLinuxLendsItTheTiles) {
  const Kernel kernel = AmxKernel("unsigned_bytes");
  const Program program = Canonicalize(kernel);
  const Target target = Target::Named("amx");
  const ExportedCode code =
      ExportCode(kernel, MakePlan(program, DefaultCandidate(program, target).schedule, target), "");
  const std::map<std::string, std::string> files = {{"unsigned_bytes.h", code.header},
                                                    {"unsigned_bytes.c", code.source},
                                                    {"main.c", R"(#include <stdio.h>
    #include <string.h>
    #include "unsigned_bytes.h"
    int main(void) {
      static unsigned char factor[40 * 64], y[40 * 32];
      memset(factor, 200, sizeof factor);
      unsigned_bytes(factor, factor, y);
      printf("%d", y[sizeof y - 1]);
    })"}};
  const std::string sum = std::to_string(200 * 200 * 64 >> 14);
  EXPECT_EQ(RunC(files, 0).output, sum);
  EXPECT_EQ(RunC(files, kAmx).output, sum);
}

#endif

}  // namespace
}  // namespace ugtune::test
