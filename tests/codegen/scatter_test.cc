// Stores at indices from data: their values under every way of sharing them out, and their races.
#include "codegen/plan/scatter.h"

#include <fmt/format.h>

#include <cmath>
#include <limits>
#include <random>

#include "device/compile/compiler.h"
#include "search/model/estimate.h"
#include "search/space/space.h"
#include "tests/support/support.h"
#include "tests/support/verify.h"

namespace ugtune::test {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

// Each range of indices reaches past both ends of its dimension.
std::string Histogram(std::string_view type = "f32", int terms = 999, int bins = 37) {
  return fmt::format(
      "kernel k(ids: i32[{1}] in -3..{3}, w: {0}[{1}], h: {0}[{2}]) -> (h: {0}[{2}]) {{\n"
      "axis t: {1}\nh[ids[t]] += w[t]\n}}",
      type, terms, bins, bins + 3);
}

std::string Rows(std::string_view assigns, std::string_view type = "f32") {
  return fmt::format(
      "kernel k(ids: i64[50] in -2..22, d: {0}[50, 44], g: {0}[20, 44]) -> (g: {0}[20, 44]) {{\n"
      "axis t: 50, c: 44\ng[ids[t], c] {1} d[t, c]\n}}",
      type, assigns);
}

constexpr const char* kAppend = R"(
kernel k(x: f32[3, 5, 2, 24], pos: i32[3] in -4..70, cache: f16[3, 2, 64, 24])
    -> (cache: f16[3, 2, 64, 24]) {
  axis b: 3, t: 5, h: 2, d: 24
  cache[b, h, pos[b] + t, d] = f16(x[b, t, h, d])
})";

constexpr const char* kBatch = R"(
kernel k(ids: u8[5, 300] in 0..20, h: i64[6, 18]) -> (h: i64[6, 18]) {
  axis b: 5, t: 300
  h[b, ids[b, t]] += 1
})";

constexpr const char* kWindows = R"(
kernel k(at: i32[40] in -12..60, x: f32[40, 12], y: f32[57]) -> (y: f32[57]) {
  axis t: 40, c: 12
  y[at[t] + c] += x[t, c]
})";

std::vector<Target> ScatterTargets() { return {RunnableCpuTargets()[0], Target::Named("sm_90")}; }

struct ScatterCase {
  std::string name;
  std::string text;
};
void PrintTo(const ScatterCase& scatter, std::ostream* out) { *out << scatter.name; }

class ScatterSchedulesTest : public ::testing::TestWithParam<ScatterCase> {};

// Any factors in any roles, which no generator would choose. Most are illegal.
Launch WildLaunch(const Program& program, int stage, const Target& target, std::mt19937& random) {
  const auto one_in = [&](unsigned n) { return random() % n == 0; };
  Launch launch = {.threads = target.gpu ? 1 : 2};
  Nest nest = {.stages = {stage}, .splits_edges = one_in(2), .atomic = target.gpu && one_in(2)};
  if (one_in(2)) nest.copies = 1 << random() % 4;
  std::vector<Dim> dims;
  for (const int axis : program.stages[stage].axes) {
    if (dims.empty() || !one_in(5)) dims.emplace_back();
    dims.back().push_back(axis);
  }
  std::ranges::shuffle(dims, random);
  std::vector<Factor> inner;
  for (const Dim& dim : dims) {
    int64_t left = program.Points(dim);
    for (const Role role :
         {Role::kRepeat, Role::kWarp, Role::kUnroll, Role::kLane, Role::kVector}) {
      const bool is_thread = role == Role::kWarp || role == Role::kLane;
      if (!one_in(3) || (is_thread && !target.gpu)) continue;
      inner.push_back({dim, role, role == Role::kLane || role == Role::kVector ? 4 : 2});
      left = CeilDiv(left, inner.back().size);
    }
    const int64_t tiles = one_in(2) ? 1 : std::min<int64_t>(left, 2 + random() % 5);
    if (tiles > 1) launch.loops.push_back({dim, Role::kGrid, tiles});
    if (left > tiles) nest.loops.push_back({dim, Role::kLoop, CeilDiv(left, tiles)});
  }
  for (const int axis : {kPartsAxis, kOwnersAxis}) {
    if (one_in(3)) launch.loops.push_back({{axis}, Role::kGrid, 3});
  }
  if (target.gpu && one_in(3)) nest.loops.push_back({{kOwnersAxis}, Role::kLane, 2});
  std::ranges::stable_partition(inner, [](const Factor& f) { return f.role != Role::kVector; });
  Append(nest.loops, inner);
  launch.nests = {nest};
  return launch;
}

std::string WildSchedule(const Program& program, const Target& target, int seed) {
  std::mt19937 random(seed);
  Schedule schedule = DefaultCandidate(program, target).schedule;
  for (Launch& launch : schedule.launches) {
    const int stage = launch.nests[0].stages[0];
    for (bool is_legal = !program.stages[stage].Scatters(); !is_legal;) {
      launch = WildLaunch(program, stage, target, random);
      is_legal = !ErrorOf([&] { MakePlan(program, schedule, target); }).starts_with("illegal");
    }
  }
  return PrintSchedule(program, schedule);
}

TEST_P(ScatterSchedulesTest, MatchTheReference) {
  const Kernel kernel = Parse(GetParam().text);
  for (const Target& target : ScatterTargets()) {
    ExpectSchedulesRight(kernel, target, PropertyRuns(1));
    for (int run = 0; run < PropertyRuns(1); ++run) {
      const int seed = run + Count(GetParam().text);
      ExpectScheduleRight(kernel, target, WildSchedule(Canonicalize(kernel), target, seed));
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Scatter, ScatterSchedulesTest,
                         ::testing::ValuesIn(std::vector<ScatterCase>{
                             {"Histogram", Histogram()},
                             {"AddedRows", Rows("+=")},
                             {"StoredRows", Rows("=", "i16")},
                             {"Append", kAppend},
                             {"Batch", kBatch},
                             {"Windows", kWindows},
                             {"ComputedBins", R"(
kernel k(x: f32[777] in -9..9, y: f32[777] in -1..5, h: i32[4, 16]) -> (h: i32[4, 16]) {
  axis t: 777
  h[i32(floor(y[t])), i32(floor(x[t])) + 8] += 1
})"},
                             {"MissingAxis", R"(
kernel k(x: f64[9, 70], y: f64[5], s: f64[]) -> (y: f64[5], s: f64[]) {
  axis i: 9, j: 70
  y[i / 2] += x[i, j]
  s[] += x[i, j] * x[i, j]
})"},
                             {"RunTimeSizes", R"(
size T = 300 in 0..2000, V = 9 in 0..40, C = 12 in 1..30
kernel k(ids: i32[T] in -1..12, d: f32[T, C], g: f32[V, C], h: i32[V]) -> (g: f32[V, C], h: i32[V]) {
  axis t: T, c: C
  g[ids[t], c] += d[t, c]
  h[ids[t]] += 1
})"},
                             {"RunTimeBatch", R"(
size B = 3 in 1..7, T = 400 in 1..900
kernel k(ids: i32[B, T] in -1..11, w: f32[B, T], h: f32[B, 10]) -> (h: f32[B, 10]) {
  axis b: B, t: T
  h[b, ids[b, t]] += w[b, t]
})"},
                             {"RunTimeAppend", R"(
size B = 2 in 1..5, T = 1 in 1..40, S = 50 in 1..70
kernel k(x: f32[B, T, 20], pos: i64[B] in -2..50, cache: f32[B, S, 20]) -> (cache: f32[B, S, 20]) {
  axis b: B, t: T, d: 20
  cache[b, pos[b] + t, d] = x[b, t, d]
})"},
                             {"IntoANewOutput", R"(
size T = 50 in 0..90, V = 20 in 1..40
kernel k(ids: i32[T] in -2..22, d: f32[T, 12], like: f32[V]) -> (g: f32[V, 12], h: i32[7]) {
  axis t: T, c: 12
  g[ids[t], c] += d[t, c]
  h[ids[t]] += 1
})"},
                             {"OverPlainStatements", R"(
kernel k(ids: i32[9] in -1..31, x: f32[9, 30]) -> (all: bf16[9, 30], some: f32[61]) {
  axis t: 9, c: 30
  all[t, ids[t]] += 1
  all[t, c] = bf16(x[t, c] / sum[c](abs(x[t, c])))
  some[2 * c] = x[0, c]
  some[ids[t]] += x[t, 1]
})"},
                             {"OfOldContentsAndSums", R"(
kernel k(ids: i32[30] in 0..33, x: f32[30, 20], y: f32[30]) -> (y: f32[30]) {
  axis t: 30, c: 20
  y[ids[t]] += y[t] + sum[c](x[t, c])
})"},
                         }),
                         [](const auto& info) { return info.param.name; });

TEST(ScatterTest, AddsEveryNumberType) {
  for (const char* type : {"f16", "bf16", "f64", "i8", "u8", "i16", "i32", "u32", "i64"}) {
    SCOPED_TRACE(type);
    const Kernel kernel = Parse(Histogram(type, 200, 19));
    ExpectScheduleRight(kernel, RunnableCpuTargets()[0], R"(launch @parts:grid:2
        threads 2
        nest h
          loops t:loop:25 t:vector:8
          private 2)");
    ExpectScheduleRight(kernel, Target::Named("sm_90"), R"(launch t:grid:4
        nest h
          loops t:lane:32 t:vector:2
          stores atomic)");
  }
}

TEST(ScatterTest, EveryAtomicCompilesWithNvrtc) {
  if (!UG_TUNE_HAS_CUDA) GTEST_SKIP() << "there is no CUDA toolkit";
  std::string parameters;
  std::string statements;
  for (const char* type : {"f16", "bf16", "f32", "f64", "i8", "u8", "i16", "i32", "u32", "i64"}) {
    parameters += fmt::format("{0}h_{1}: {1}[9]", parameters.empty() ? "" : ", ", type);
    statements += fmt::format("h_{}[ids[t]] += 1\n", type);
  }
  const Kernel kernel = Parse(fmt::format(
      "kernel k(ids: i32[4096], {0}) -> ({0}) {{\naxis t: 4096\n{1}}}", parameters, statements));
  for (const char* target : {"sm_75", "sm_90"}) {
    v1::Artifact artifact = CodeOf(kernel, Target::Named(target));
    EXPECT_THAT(artifact.source(), HasSubstr("ug_atomic_add_bf16(h_bf16"));
    Compile(artifact);
    EXPECT_FALSE(artifact.binary().empty());
  }
}

TEST(ScatterTest, OwnersCopiesAndPrefetchesAreRight) {
  const Target cpu = RunnableCpuTargets()[0];
  for (const char* assigns : {"+=", "="}) {
    const Kernel rows = Parse(Rows(assigns));
    ExpectScheduleRight(rows, cpu, R"(launch @owners:grid:3
        threads 2
        nest g
          loops t:loop:50 c:loop:3 c:unroll:2 c:vector:8
          edges split
          prefetch t 4)");
    ExpectScheduleRight(rows, Target::Named("sm_90"), R"(launch c:grid:3 @owners:grid:3
        nest g
          loops t:loop:25 @owners:warp:2 @owners:lane:8 t:unroll:2 c:lane:4 c:vector:4)");
  }
  ExpectScheduleRight(Parse(Rows("+=", "bf16")), cpu, R"(launch @parts:grid:60
      threads 2
      nest g
        loops t:loop:25 t:repeat:2 c:loop:6 c:vector:8
        private 3)");
}

TEST(ScatterTest, StridedTargetsAreRight) {
  const auto strided = [](const std::string& text, const std::string& name, const char* strides) {
    return ParseNotation(text, {.strides = {{name, strides}}})[0];
  };
  for (const Target& target : ScatterTargets()) {
    ExpectSchedulesRight(strided(Rows("+="), "g", "1, 23"), target, 1,
                         {{"private", 1}, {"copies", 1}});
    ExpectSchedulesRight(strided(kBatch, "h", "40, -2"), target, 1,
                         {{"private", 1}, {"copies", 2}});
    ExpectScheduleRight(strided(kAppend, "cache", "4096, 24, 50, 1"), target);
  }
}

TEST(ScatterTest, SkipsWildIndicesAndLeavesOtherElementsAlone) {
  constexpr int64_t kMost = std::numeric_limits<int64_t>::max();
  const Kernel kernel = Parse(R"(
kernel k(ids: i64[8], h: f32[3, 2]) -> (h: f32[3, 2]) {
  axis t: 8, c: 2
  h[ids[t], c] += f32(t + c)
})");
  const std::vector<int64_t> ids = {kMost, 2, -1, int64_t{1} << 32, 2, -kMost - 1, 0, 3};
  for (const Target& target : ScatterTargets()) {
    for (const int is_private : {0, 1}) {
      const std::vector<float> h = Values<float>(Execute(
          kernel, target, {Bytes(ids), Bytes(std::vector{1.0F, 1.0F, -0.0F, 7.0F, 1.0F, 1.0F})},
          {{"private", is_private}, {"copies", is_private}})[1]);
      EXPECT_THAT(h, ElementsAre(7, 8, 0, 7, 6, 8));
      EXPECT_TRUE(std::signbit(h[2]));
    }
  }
}

TEST(ScatterTest, ANewOutputStartsFromItsPlainStatementsOrZero) {
  const Kernel kernel = Parse(R"(
kernel k(ids: i64[3]) -> (h: f32[5]) {
  axis t: 3, i: 2
  h[ids[t]] += 1
  h[i + 1] = 10
})");
  EXPECT_EQ(Canonicalize(Parse(PrintKernel(kernel))).key, Canonicalize(kernel).key);
  for (const Target& target : ScatterTargets()) {
    const std::vector<std::string> arguments = {Bytes<int64_t>({2, 4, 2}),
                                                Bytes(std::vector(5, NAN))};
    EXPECT_THAT(Values<float>(Execute(kernel, target, arguments)[1]), ElementsAre(0, 10, 12, 0, 1));
  }
}

TEST(ScatterTest, AnAppendTouchesOnlyItsOwnRows) {
  const Kernel kernel = Parse(R"(
kernel k(x: f32[2, 4, 64], pos: i32 in 0..4000, cache: f32[4, 4096, 64]) -> (cache: f32[4, 4096, 64]) {
  axis t: 2, h: 4, d: 64
  cache[h, pos + t, d] = x[t, h, d]
})");
  constexpr int kBytes = 2 * 2 * 4 * 64 * 4;
  EXPECT_EQ(WorkOf(Canonicalize(kernel)).bytes, kBytes);
  EXPECT_EQ(ExpectScheduleRight(kernel, Target::Named("sm_90")).global_bytes(), kBytes);
  EXPECT_EQ(CodeOf(kernel, RunnableCpuTargets()[0]).workspace_bytes(), 0);
}

std::string DistinctIn(const std::string& text) {
  const Program program = Canonicalize(Parse(text));
  const Stage& stage = program.stages.back();
  std::vector<std::string> names =
      Map(DistinctAxes(stage, stage.axes), [&](int axis) { return program.axes[axis].name; });
  std::ranges::sort(names);
  return fmt::format("{}", fmt::join(names, " "));
}

TEST(ScatterTest, KnowsWhichAxesCannotCollide) {
  EXPECT_EQ(DistinctIn(Histogram()), "");
  EXPECT_EQ(DistinctIn(Rows("+=")), "c");
  EXPECT_EQ(DistinctIn(kAppend), "b d h t");
  EXPECT_EQ(DistinctIn(kBatch), "b");
  EXPECT_EQ(DistinctIn(kWindows), "");
  const auto at_step = [](int step) {
    return DistinctIn(fmt::format(
        "kernel k(p: i32, x: f32[4, 3], y: f32[99]) -> (y: f32[99]) {{\naxis i: 3, j: 4\n"
        "y[p + {} * i + j] += x[j, i]\n}}",
        step));
  };
  EXPECT_EQ(at_step(5), "i j");
  EXPECT_EQ(at_step(3), "");
}

std::string RefusalOf(const Kernel& kernel, const char* target, const std::string& schedule) {
  const Program program = Canonicalize(kernel);
  Target device = Target::Named(target);
  device.cores = 2;
  return ErrorOf([&] { MakePlan(program, ParseSchedule(program, schedule), device); });
}

TEST(ScatterTest, RefusesSchedulesThatWouldRace) {
  const Kernel histogram = Parse(Histogram("f32", 64));
  const auto collide = HasSubstr("may go to one element, so its threads would race");
  EXPECT_THAT(RefusalOf(histogram, "avx2", "launch t:grid:2\nnest h\nloops t:loop:32"), collide);
  EXPECT_THAT(RefusalOf(histogram, "avx2", "launch @parts:grid:2\nnest h\nloops t:loop:64"),
              collide);
  EXPECT_THAT(RefusalOf(histogram, "sm_90", "launch\nnest h\nloops t:loop:2 t:lane:32"), collide);
  EXPECT_THAT(RefusalOf(Parse(kWindows), "avx2", "launch c:grid:12\nnest y\nloops t:loop:40"),
              collide);
  EXPECT_THAT(RefusalOf(Parse(Rows("=")), "avx2", "launch t:grid:50\nnest g\nloops c:loop:44"),
              collide);
  EXPECT_THAT(RefusalOf(histogram, "avx2", "launch t:grid:2\nnest h\nloops t:loop:32\nprivate 1"),
              HasSubstr("would race to add their private copies"));
  EXPECT_THAT(RefusalOf(histogram, "sm_90", "launch\nnest h\nloops t:loop:2 t:lane:32\nprivate 16"),
              HasSubstr("32 threads would race in 16 private copies"));
  EXPECT_THAT(RefusalOf(histogram, "avx2", "launch t:grid:64\nnest h\nstores atomic"),
              HasSubstr("a CPU has no atomic stores"));
  EXPECT_THAT(
      RefusalOf(Parse(Rows("=")), "avx2", "launch\nnest g\nloops t:loop:50 c:loop:44\nprivate 1"),
      HasSubstr("does not add"));
  EXPECT_THAT(RefusalOf(histogram, "avx2", "launch\nnest h\nloops @owners:loop:2 t:loop:64"),
              HasSubstr("`@parts` takes grid factors"));
}

TEST(ScatterTest, ADeterministicKernelHasNoOrderThatVaries) {
  const Target gpu = Target::Named("sm_90");
  for (const std::string& text : {Histogram("f32", 4000, 20), Rows("+="), Rows("=")}) {
    Kernel kernel = Parse(text);
    kernel.deterministic = true;
    const Program program = Canonicalize(kernel);
    for (int seed = 0; seed < 20; ++seed)
      EXPECT_FALSE(RandomCandidate(program, gpu, seed).schedule.launches[0].nests[0].atomic);
    ExpectSchedulesRight(kernel, gpu, PropertyRuns(2));
  }
  Kernel kernel = Parse(Histogram("f32", 64));
  kernel.deterministic = true;
  EXPECT_THAT(RefusalOf(kernel, "sm_90", "launch t:grid:2\nnest h\nloops t:lane:32\nstores atomic"),
              HasSubstr("the kernel is deterministic"));
  // Integers give the same sum in any order.
  kernel = Parse(Histogram("i32"));
  kernel.deterministic = true;
  EXPECT_THAT(ScheduleText(kernel, gpu), HasSubstr("stores atomic"));
}

// RandomCandidate would hide an illegal one, by drawing again.
TEST(ScatterTest, EveryGeneratedScheduleIsLegalAndSurvivesItsText) {
  for (const std::string& text :
       std::vector<std::string>{Histogram("f32", 1 << 22, 4096), Histogram("i64", 3, 1 << 24),
                                Rows("+="), Rows("="), kAppend, kBatch, kWindows}) {
    Kernel kernel = Parse(text);
    for (int seed = 0; seed < PropertyRuns(12); ++seed) {
      kernel.deterministic = seed % 2 == 0;
      const Program program = Canonicalize(kernel);
      for (const Target& target :
           {RunnableCpuTargets()[0], Target::Named("sm_90"), Target::Named("gfx90a")}) {
        const Schedule schedule = Generate(program, target, Knobs({}, seed)).schedule;
        const std::string printed = PrintSchedule(program, schedule);
        SCOPED_TRACE(printed);
        EXPECT_EQ(ParseSchedule(program, printed), schedule);
        EXPECT_NO_THROW(GenerateVerified(MakePlan(program, schedule, target)));
      }
    }
  }
}

TEST(ScatterTest, TheEstimateCountsEachTermOnce) {
  const Program program = Canonicalize(Parse(Histogram("f32", 4096)));
  for (const char* grid : {"", "@parts:grid:2"}) {
    const Schedule schedule = ParseSchedule(
        program, fmt::format("launch {}\nnest h\nloops t:loop:4096\nprivate 1", grid));
    EXPECT_EQ(EstimateCost(MakePlan(program, schedule, RunnableCpuTargets()[0]), {}).flops, 4096);
  }
  EXPECT_EQ(WorkOf(program).flops, 4096);
}

}  // namespace
}  // namespace ugtune::test
