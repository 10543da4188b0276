// Loops that end at run-time sizes, or that keep to bounds from data.
#include <cmath>
#include <random>

#include "base/files.h"
#include "base/util.h"
#include "codegen/plan/data_bounds.h"
#include "codegen/plan/lone_terms.h"
#include "device/runtime/sizes.h"
#include "search/model/estimate.h"
#include "search/space/space.h"
#include "tests/support/support.h"

namespace ugtune::test {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

Kernel KernelIn(const std::string& file, const std::string& name, NotationOptions options = {}) {
  options.only = name;
  return ParseNotation(ReadFile(SourcePath("tests/" + file + ".ug")), options)[0];
}
Kernel BoundedByData(const std::string& name, const std::map<std::string, int64_t>& sizes = {}) {
  return KernelIn("data_bounds", name, {.sizes = sizes});
}
Kernel Sized(const std::string& name) { return KernelIn("run_time_sizes", name); }

Target GpuOfTwo(const std::string& name = "sm_90") {
  Target target = Target::Named(name);
  target.cores = 2;
  return target;
}
std::vector<Target> CpuAndGpu() { return {RunnableCpuTargets()[0], GpuOfTwo()}; }

// One change that no generator need make. It may be illegal.
void Scramble(Launch& launch, std::mt19937_64& random) {
  Nest& nest = launch.nests[random() % launch.nests.size()];
  std::vector<Factor>& factors = random() % 4 == 0 ? launch.loops : nest.loops;
  if (factors.empty()) return;
  const auto factor = factors.begin() + static_cast<int64_t>(random() % factors.size());
  constexpr std::array kRoles = {Role::kLoop, Role::kRepeat, Role::kUnroll, Role::kWarp};
  switch (random() % 6) {
    case 0: ++factor->size; break;
    case 1: factor->role = kRoles[random() % kRoles.size()]; break;
    case 2: std::iter_swap(factor, factors.begin()); break;
    case 3: nest.splits_edges = !nest.splits_edges; break;
    case 4: launch.loops.push_back({factor->dim, Role::kGrid, 2}); break;
    default:
      factor->size = CeilDiv(factor->size, 3);
      factors.insert(factor, {factor->dim, factor->role, 3});
  }
}

// A random schedule, some legal changes later.
std::string ScrambledSchedule(const Kernel& kernel, const Target& target, int seed) {
  constexpr int64_t kMostWrittenOut = 64;  // For quick compilation.
  const Program program = Canonicalize(kernel);
  Schedule schedule = RandomCandidate(program, target, seed).schedule;
  std::mt19937_64 random(seed);
  for (int attempt = 0; attempt < 12; ++attempt) {
    Schedule changed = schedule;
    Scramble(changed.launches[random() % changed.launches.size()], random);
    try {
      const auto is_short = [](const NestPlan& nest) {
        return nest.Size([](const PlacedFactor& f) {
          return f.role == Role::kRepeat || f.role == Role::kUnroll;
        }) <= kMostWrittenOut;
      };
      if (std::ranges::all_of(
              MakePlan(program, changed, target).launches,
              [&](const LaunchPlan& l) { return std::ranges::all_of(l.nests, is_short); }))
        schedule = changed;
    } catch (const Error&) {
      continue;
    }
  }
  return PrintSchedule(program, schedule);
}

void ExpectAnyScheduleRight(const Kernel& kernel) {
  for (const Target& target : CpuAndGpu()) {
    for (int seed = 0; seed < PropertyRuns(1); ++seed)
      ExpectScheduleRight(kernel, target, ScrambledSchedule(kernel, target, seed));
  }
}

class DataBoundsTest : public ::testing::TestWithParam<std::string> {};
INSTANTIATE_TEST_SUITE_P(All, DataBoundsTest,
                         ::testing::Values("prefix", "counts", "csr_vector", "csr_matrix",
                                           "segment_pool", "cached", "packed_keys", "packed_causal",
                                           "after_past"),
                         [](const auto& info) { return info.param; });

TEST_P(DataBoundsTest, MatchesTheReferenceUnderAnySchedule) {
  ExpectAnyScheduleRight(BoundedByData(GetParam()));
}

TEST_P(DataBoundsTest, BoundsEveryLongLoopOfItsDefaultAndHasNoFloor) {
  const Program program =
      Canonicalize(BoundedByData(GetParam(), {{"R", 512}, {"P", 1 << 17}, {"T", 8192}, {"H", 8}}));
  v1::Ceilings ceilings;
  ceilings.set_gflops(100);
  for (const Target& target : CpuAndGpu()) {
    const Plan plan = MakePlan(program, DefaultCandidate(program, target).schedule, target);
    for (const LaunchPlan& launch : plan.launches) {
      for (const NestPlan& nest : launch.nests) {
        for (const Domain& domain : nest.domains) {
          const bool skips = domain.FollowsData() && domain.bounded_stride < domain.extent;
          const bool is_queries = DimName(program, domain.axes) == "i";
          EXPECT_TRUE(domain.extent < 8192 || is_queries || skips) << target.name;
        }
      }
    }
    EXPECT_EQ(EstimateCost(plan, ceilings).lower_bound_us, 0);
    EXPECT_EQ(FloorMicroseconds(program, target, ceilings), 0);
  }
}

TEST(DataBoundsTest, OffsetsThatAreGarbageStayInsideTheBuffers) {
  const Kernel kernel = BoundedByData("csr_matrix", {{"R", 6}, {"P", 4}, {"K", 2}, {"C", 1}});
  const std::vector<std::string> arguments = {
      Bytes<int64_t>({INT64_MIN, 2, INT64_MAX, 3, 1, 1, INT64_MAX}), Bytes<int64_t>({0, 1, -1, 1}),
      Bytes<float>({1, 2, 4, 8}), Bytes<float>({1, 10})};
  for (const Target& target : CpuAndGpu()) {
    EXPECT_THAT(Values<float>(Execute(kernel, target, arguments)[4]),
                ElementsAre(21, 80, 0, 0, 0, 100));
  }
}

TEST(DataBoundsTest, ARowOfPaddingHasAWindowInsideTheAxis) {
  const Kernel kernel = Parse(R"(kernel k(x: f32[10], at: i32[10] in 0..5) -> (y: f32[10]) {
    axis i: 10, j: 10
    y[i] = sum[j](select(i64(at[i]) <= j & j <= i, x[j], 0))
  })");
  ExpectScheduleRight(kernel, GpuOfTwo(),
                      "launch i:lane:16\nnest y_sum y\nloops j:loop:4 j:unroll:4");
}

TEST(DataBoundsTest, SlotsPastTheLengthMayHoldAnything) {
  const Kernel kernel = BoundedByData("cached", {{"H", 1}, {"T", 40}, {"D", 2}});
  std::vector<float> keys(80, NAN);
  std::vector<float> values = keys;
  std::fill_n(keys.begin(), 4, 0);
  std::ranges::copy(std::array{1.f, 2.f, 3.f, 6.f}, values.begin());
  for (const Target& target : CpuAndGpu()) {
    const std::vector<std::string> after = Execute(
        kernel, target, {Bytes<float>({1, 1}), Bytes(keys), Bytes(values), Bytes<int32_t>({2})});
    EXPECT_THAT(Values<float>(after[4]), ElementsAre(2, 4));
  }
}

TEST(DataBoundsTest, AGpuReadsLittleMoreThanTheLiveSlots) {
  const Kernel kernel = Parse(R"(
    kernel k(q: f32[64], k: f32[8192, 64], v: f32[8192, 64], n: i32[] in 16..17) -> (y: f32[64]) {
      axis t: 8192, d: 64
      s[t] = select(t < i64(n[]), sum[d](q[d] * k[t, d]), -inf)
      e[t] = exp(s[t] - max[t](s[t]))
      y[d] = sum[t](e[t] * v[t, d]) / sum[t](e[t])
    })");
  const Target target = Target::Named("sm_90");
  EXPECT_LT(ExpectScheduleRight(kernel, target).global_bytes(), 2 * 8192 * 64 * 4 / 20);
}

TEST(DataBoundsTest, GathersSkipTheIndicesThatAreOutOfRange) {
  const Kernel kernel = KernelIn("data_bounds", "csr_vector", {.ranges = {{"K", {0, 30}}}});
  for (const int lanes : {4, 8}) {
    const KnobValues knobs = {{"lanes", lanes}};
    EXPECT_THAT(CodeOf(kernel, Target::Named("avx2"), knobs).source(), HasSubstr("gather_through"));
    ExpectSchedulesRight(kernel, RunnableCpuTargets()[0], 1, knobs);
  }
}

TEST(DataBoundsTest, ALongRowIsSummedInBlocks) {
  const Kernel kernel = BoundedByData("csr_vector", {{"R", 2}, {"P", 1 << 20}, {"K", 1}});
  const std::vector<std::string> arguments = {Bytes<int32_t>({0, 3, 1 << 20}), "",
                                              Bytes(std::vector<float>(1 << 20, 0.1f)),
                                              Bytes<float>({1})};
  const auto sums =
      Values<float>(Execute(kernel, RunnableCpuTargets()[0], arguments, {{"lanes", 1}})[4]);
  EXPECT_FLOAT_EQ(sums[0], 0.3f);
  EXPECT_NEAR(sums[1], 0.1 * ((1 << 20) - 3), 1);
}

TEST(DataBoundsTest, MasksThatAreNoBoundsLeaveTheLoopsWhole) {
  for (const std::string test : {"ids[t] < i32(t)", "ids[t] == ids[0]", "f32(t) < x[0]"}) {
    EXPECT_FALSE(HasBoundsFromData(Canonicalize(
        Parse("kernel k(ids: i32[9], x: f32[9]) -> (y: f32[]) {\naxis t: 9\ny[] = sum[t](select(" +
              test + ", x[t], 0))\n}"))))
        << test;
  }
}

TEST(DataBoundsTest, OnlyACpuIsBalanced) {
  EXPECT_THAT(ErrorOf([] {
                ExpectScheduleRight(BoundedByData("counts"), GpuOfTwo(),
                                    "launch r:grid:13\nbalanced\nnest y_sum y\nloops p:loop:300");
              }),
              HasSubstr("only a CPU's threads are balanced"));
}

class RunTimeSizesTest : public ::testing::TestWithParam<std::string> {};
INSTANTIATE_TEST_SUITE_P(All, RunTimeSizesTest,
                         ::testing::Values("product", "product_f16", "product_i8", "centred",
                                           "reversed", "attention", "exponentials"),
                         [](const auto& info) { return info.param; });

TEST_P(RunTimeSizesTest, MatchesTheReferenceUnderAnySchedule) {
  ExpectAnyScheduleRight(Sized(GetParam()));
}

TEST(RunTimeSizesTest, StridedAndBroadcastArgumentsAreRightUnderAnySchedule) {
  ExpectAnyScheduleRight(KernelIn("run_time_sizes", "product",
                                  {.strides = {{"a", "1, M + 3"}, {"b", "0, 1"}, {"c", "43, 2"}}}));
}

TEST(RunTimeSizesTest, OnlyLiveTilesAreLaunchedAndHaveWorkspace) {
  const Kernel kernel = Sized("product");
  const std::string schedule =
      "launch i:grid:9 k:grid:6\nnest c_sum c\nloops k:loop:15 i:warp:8 j:lane:32\n"
      "launch i:grid:69\ncombine c_sum c\nloops @parts:loop:6 j:lane:32";
  ExpectScheduleRight(kernel, GpuOfTwo(), schedule);
  const Program program = Canonicalize(kernel);
  const v1::Artifact artifact =
      GenerateCode(MakePlan(program, ParseSchedule(program, schedule), GpuOfTwo()));
  const std::vector<int64_t> sizes = {16, 16};
  EXPECT_EQ(Evaluate(artifact.launches(0).blocks(), sizes), 2 * 2);
  EXPECT_EQ(Evaluate(artifact.launches(1).blocks(), sizes), 16);
  EXPECT_EQ(WorkspaceBytes(artifact, sizes), 2 * 16 * 20 * 4);
  EXPECT_GE(artifact.workspace_bytes(), 6 * 69 * 20 * 4);
}

TEST(RunTimeSizesTest, AnEmptyCarryLoopLeavesASumOfZero) {
  ExpectScheduleRight(Sized("exponentials"), GpuOfTwo(),
                      "launch i:grid:69\nnest y_max\nloops k:carry:3 k:lane:32\n"
                      "nest y_sum y\nloops k:carry:3 k:lane:32");
}

TEST(RunTimeSizesTest, PersistentBlocksTakeBulkCopiesOfRowsThatEndAtRunTime) {
  ExpectScheduleRight(Sized("product_f16"), GpuOfTwo("sm_90a"),
                      "launch j:grid:5 i:grid:2\npersistent\nproducer\nnest c_sum c\n"
                      "loops k:loop:2 k:repeat:2 i:atom:64 j:atom:32 k:atom:16\n"
                      "stage 0 level 1 rows k panels 64 bulk depth 2\n"
                      "stage 1 level 1 rows k panels 64 bulk depth 2");
}

TEST(RunTimeSizesTest, AReadThatOnlyAnotherAxisKeepsInRangeIsSkippedWhenThatIsEmpty) {
  for (const Kernel& kernel : ParseNotation(R"(
      size T = 5 in 0..9, W = 3 in 1..9
      kernel last(x: f32[T] in 1..2) -> (y: f32[T]) {
        axis t: T
        s[t] = cumsum[t](x[t])
        y[t] = s[t] / s[T - 1]
      }
      kernel first(y: f32[T]) -> (y: f32[T]) {
        axis t: T
        y[t] = y[t] - y[0]
      }
      kernel before(x: f32[W, 4]) -> (y: f32[W - 1]) {
        axis v: W - 1, c: 4
        y[v] = x[v, 0] - x[W - 2, 1] - sum[c](x[W - 2, c])
      })"))
    ExpectScheduleRight(kernel, GpuOfTwo());
}

TEST(VoidTermsTest, OnlyABoundOnASummedAxisMakesThem) {
  const auto has_void_terms = [](const std::string& test) {
    const Program program = WithInlined(
        Canonicalize(ParseNotation(
            "kernel f(n: i32[4], w: f32[4], x: f32[4]) -> (y: f32[4]) {\n  axis q: 4, t: 4\n"
            "  y[q] = sum[t](select(" +
            test + ", w[t], 0) * x[t])\n}")[0]),
        {});
    return TermOf(program.stages[0]).counts != nullptr;
  };
  EXPECT_TRUE(has_void_terms("i64(n[q]) <= t"));
  EXPECT_FALSE(has_void_terms("i64(n[t]) <= q"));
}

TEST(VoidTermsTest, ALoneOneIsFoundWhereItsSizeIsOne) {
  const auto is_lone = [](const std::string& test, int64_t size) {
    return HasLoneVoidTerm(
        Canonicalize(ParseNotation("size T = 4 in 1..9\nkernel f(n: i32, w: f32[T], x: f32[T]) -> "
                                   "(y: f32[T]) {\n  axis q: T, t: T\n"
                                   "  y[q] = sum[t](select(" +
                                   test + ", w[t], 0) * x[t])\n}")[0]),
        {size});
  };
  EXPECT_TRUE(is_lone("t < i64(n)", 1));
  EXPECT_TRUE(is_lone("t < q", 1));
  EXPECT_FALSE(is_lone("t <= q", 1));
  EXPECT_FALSE(is_lone("t < i64(n)", 2));
}

// The first release wrote such schedules, where operands 0 and 1 are the two offsets.
TEST(OperandNumbersTest, TheReadsOfBoundsKeepTheirNumbers) {
  const Kernel kernel = ParseNotation(
      "kernel rows(p: i32[17] in 0..32, w: f32[32], x: f32[32, 12]) -> (y: f32[16, 12]) {\n"
      "  axis r: 16, j: 12, k: 32\n"
      "  y[r, j] = sum[k](select(i64(p[r]) <= k & k < i64(p[r + 1]), w[k] * x[k, j], 0))\n}")[0];
  ExpectScheduleRight(
      kernel, GpuOfTwo(),
      "launch\nnest y_sum y\nloops k:loop:4 k:repeat:8 r:lane:8 r:vector:2 j:lane:4 j:unroll:3\n"
      "stage 0 level 1 rows r\nstage 1 level 1 rows r\nstage 2 level 1 rows j");
}

}  // namespace
}  // namespace ugtune::test
