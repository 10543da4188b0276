#include <cmath>

#include "base/files.h"
#include "base/util.h"
#include "device/samples.h"
#include "search/estimate.h"
#include "search/recorded_space.h"
#include "search/tuner.h"
#include "tests/support.h"

namespace ugtune::test {
namespace {

using ::testing::HasSubstr;

v1::Timing TimingOf(double time_us) {
  v1::Timing timing;
  timing.set_median_us(time_us);
  return timing;
}

// Gives each source a made-up time, with no compiler and no device.
class ScriptedMeasurer : public Measurer {
 public:
  int Parallelism() const override { return 2; }
  std::vector<std::string> Compile(const std::vector<v1::Artifact*>& artifacts) override {
    compiled += Count(artifacts);
    return std::vector<std::string>(artifacts.size());
  }
  Measurement Measure(const v1::Artifact& artifact, const Rival& rival) override {
    rival_size =
        rival.artifact == nullptr ? 0 : static_cast<double>(rival.artifact->source().size());
    measured.push_back(artifact.source());
    return script(artifact);
  }
  std::vector<v1::Timing> Compare(const std::vector<const v1::Artifact*>& artifacts,
                                  double /*seconds*/) override {
    std::vector<v1::Timing> timings;
    timings.reserve(artifacts.size());
    for (const v1::Artifact* artifact : artifacts)
      timings.push_back(TimingOf(script(*artifact).timing.median_us() + 1));
    return timings;
  }

  std::function<Measurement(const v1::Artifact&)> script = [](const v1::Artifact& artifact) {
    return Measurement{.timing = TimingOf(static_cast<double>(artifact.source().size()))};
  };
  int compiled = 0;
  double rival_size = 0;
  std::vector<std::string> measured;
};

class SearchTest : public ::testing::Test {
 protected:
  SearchTest() { target_.cores = 2; }
  SearchResult Tune() { return Search(program_, target_, measurer_, options_); }

  static v1::Ceilings Ceilings() {
    v1::Ceilings ceilings;
    ceilings.set_gflops(100);
    ceilings.add_bandwidths()->set_gigabytes_per_second(50);
    return ceilings;
  }

  Program program_ = Canonicalize(Parse(ReadFile(SourcePath("bench/workloads/matmul.ug"))));
  Target target_ = Target::Named("avx2");
  ScriptedMeasurer measurer_;
  SearchOptions options_ = {.budget_s = 1000, .max_trials = 30};
};

TEST_F(SearchTest, PublishesTheFreshTimeOfTheFastest) {
  const SearchResult result = Tune();
  const size_t shortest = std::ranges::min(measurer_.measured, {}, &std::string::size).size();
  EXPECT_EQ(result.counts.measured(), 30);
  EXPECT_EQ(result.artifact.source().size(), shortest);
  EXPECT_EQ(result.timing.median_us(), shortest + 1);
  EXPECT_EQ(result.default_timing.median_us(), measurer_.measured[0].size() + 1);
  EXPECT_LT(result.timing.median_us(), result.default_timing.median_us());
  EXPECT_EQ(std::set(measurer_.measured.begin(), measurer_.measured.end()).size(), 30);
}

TEST_F(SearchTest, NeverPublishesAWrongCandidateHoweverFast) {
  measurer_.script = [&](const v1::Artifact& artifact) {
    return artifact.source() == measurer_.measured[0]
               ? Measurement{.timing = TimingOf(100)}
               : Measurement{v1::OUTCOME_WRONG, "planted", TimingOf(1)};
  };
  const SearchResult result = Tune();
  EXPECT_EQ(result.schedule, DefaultCandidate(program_, target_).schedule);
  EXPECT_EQ(result.counts.wrong(), 29);
}

TEST_F(SearchTest, FailsIfNothingIsRight) {
  measurer_.script = [](const v1::Artifact&) {
    return Measurement{v1::OUTCOME_CRASHED, "planted"};
  };
  EXPECT_THAT(ErrorOf([&] { Tune(); }, ErrorCode::kInternal),
              HasSubstr("the first failure was: planted"));
}

TEST_F(SearchTest, PrunesByTheEstimateBeforeCompiling) {
  options_.ceilings = Ceilings();
  options_.max_trials = 80;
  const double floor_us = FloorMicroseconds(program_, target_, options_.ceilings);
  measurer_.script = [&](const v1::Artifact&) {
    return Measurement{.timing = TimingOf(1.1 * floor_us)};
  };
  const SearchResult result = Tune();
  EXPECT_GT(result.counts.pruned_by().at("estimate"), 0);
  EXPECT_EQ(measurer_.compiled, result.counts.generated() - result.counts.pruned());
}

TEST_F(SearchTest, TriesTheDefaultEvenWithNoBudget) {
  options_.budget_s = 0;
  EXPECT_EQ(Tune().counts.measured(), 1);
}

TEST_F(SearchTest, KeepsTheBestSoFarWhenCancelled) {
  options_.cancelled = [&] { return measurer_.measured.size() >= 5; };
  const SearchResult result = Tune();
  EXPECT_TRUE(result.interrupted);
  EXPECT_EQ(result.counts.measured(), 5);
}

TEST_F(SearchTest, ResumesWithoutRepeatingTrials) {
  std::vector<Trial> history;
  options_.on_trial = [&](const Trial& trial) { history.push_back(trial); };
  const SearchResult first = Tune();
  options_.history = history;
  EXPECT_LE(Tune().timing.median_us(), first.timing.median_us());
  // Only the default and the earlier best run twice.
  std::set<std::string> schedules;
  for (const Trial& trial : history) schedules.insert(PrintSchedule(program_, trial.schedule));
  EXPECT_EQ(schedules.size(), 58);
}

TEST_F(SearchTest, TriesHintsFirst) {
  const KnobValues hint = {{"0.rows", 2}, {"0.vectors", 1}, {"0.depth", 64}};
  std::vector<Trial> trials;
  options_.on_trial = [&](const Trial& trial) { trials.push_back(trial); };
  options_.hints = {hint};
  options_.max_trials = 2;
  Tune();
  EXPECT_EQ(trials.at(1).knobs, hint);
}

// A bowl with its bottom at (8, 3, 1), and a corner where runs fail.
std::string BowlCsv(const char* line_end) {
  std::string csv = fmt::format("tile,depth,flag,constant,time_ms{}", line_end);
  for (int row = 0; row < 2000; ++row) {
    const int tile = 1 + row / 40;
    const int depth = row / 2 % 20;
    const double time =
        2 - row % 2 * 0.5 + std::pow(std::log2(tile / 8.0), 2) + std::pow((depth - 3) / 4.0, 2);
    csv += fmt::format("{},{},{},7,{}{}", tile, depth, row % 2,
                       tile * depth > 600 ? "" : std::to_string(time), line_end);
  }
  return csv;
}

TEST(StrategyTest, FindsTheBottomOfABowlInAFewDozenTrials) {
  constexpr int kBottom = 7 * 40 + 3 * 2 + 1;
  RecordedSpace space(BowlCsv("\n"), "bowl.csv");
  for (int seed = 0; seed < 5; ++seed)
    EXPECT_THAT(space.Replay(48, seed), ::testing::Contains(kBottom));
  EXPECT_EQ(RecordedSpace("\xef\xbb\xbf" + BowlCsv("\r\n"), "bowl.csv").Replay(20, 1),
            space.Replay(20, 1));
}

TEST(StrategyTest, TriesEachRowOnceEvenIfAllFail) {
  for (const char* csv : {"a,time_ms\n1,\n2,\n3,", "a,time_ms\n1,1\n2,1\n2,1"})
    EXPECT_THAT(RecordedSpace(csv, "s.csv").Replay(9, 0), ::testing::UnorderedElementsAre(0, 1, 2));
  EXPECT_THAT(ErrorOf([] { RecordedSpace("a,time_ms\n1,1\nx,2", "s.csv"); }),
              HasSubstr("s.csv:3: `a` must be an integer"));
}

TEST_F(SearchTest, EndsWhenTheSpaceIsSpent) {
  program_ = Canonicalize(SmallWorkload("add"));
  options_.max_trials = 0;
  EXPECT_LT(Tune().counts.measured(), 30);
}

TEST_F(SearchTest, TheBoundSeesIdleCoresScalarCodeAndPadding) {
  const auto estimate = [&](const std::string& text) {
    return EstimateCost(MakePlan(program_, ParseSchedule(program_, text), target_), Ceilings());
  };
  const std::string tile =
      "\nnest c_sum c\nloops i:loop:128 j:loop:32 k:loop:1024 i:unroll:4 j:unroll:4 j:vector:8";
  const double floor_us = 2.0 * 1024 * 1024 * 1024 / 100e3;
  EXPECT_DOUBLE_EQ(estimate("launch i:grid:2\nthreads 2" + tile).lower_bound_us, floor_us);
  EXPECT_DOUBLE_EQ(estimate("launch i:grid:2" + tile).lower_bound_us, 2 * floor_us);
  EXPECT_GE(estimate("launch i:grid:1024\nthreads 2\nnest c_sum c\nloops j:loop:1024 k:loop:1024")
                .lower_bound_us,
            8 * floor_us);
  EXPECT_DOUBLE_EQ(
      estimate(
          "launch i:grid:171\nnest c_sum c\nloops j:loop:128 k:loop:1024 i:unroll:6 j:vector:8")
          .flops,
      2.0 * 1026 * 1024 * 1024);
}

TEST_F(SearchTest, RanksByTheRatioToTheRivalWhenTheMachineDrifts) {
  // Each later trial finds the machine 10% slower, and the rival with it.
  measurer_.script = [&](const v1::Artifact& artifact) {
    const double drift = std::pow(1.1, measurer_.measured.size());
    return Measurement{.timing = TimingOf(drift * static_cast<double>(artifact.source().size())),
                       .rival_us = drift * measurer_.rival_size};
  };
  const SearchResult result = Tune();
  EXPECT_EQ(result.artifact.source().size(),
            std::ranges::min(measurer_.measured, {}, &std::string::size).size());
}

TEST(SamplesTest, LosersStopEarlyAndContendersGoOn) {
  EXPECT_TRUE(ScreenedEnough(2, 1, 0.001));
  EXPECT_FALSE(ScreenedEnough(1.1, 1, 0.001));
  EXPECT_TRUE(ScreenedEnough(1.1, 2, 0.002));
  EXPECT_FALSE(ScreenedEnough(0.9, 3, 0.05));
  Samples samples;
  for (const double time_us : {400, 380, 9000, 390, 410}) samples.Add(time_us);
  EXPECT_EQ(samples.Summary("clock").median_us(), 400);
  EXPECT_EQ(samples.Summary("clock").spread_us(), 10);
}

}  // namespace
}  // namespace ugtune::test
