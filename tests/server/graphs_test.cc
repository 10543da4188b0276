// Large kernels in the daemon and the CLI.
#include <filesystem>
#include <set>

#include "search/strategy/shares.h"
#include "server/file_store.h"
#include "tests/ir/graph/random_graph.h"
#include "tests/support/daemon_fixture.h"
#include "tests/support/layers.h"

namespace ugtune::test {
namespace {

using ::testing::DoubleNear;
using ::testing::ElementsAre;
using ::testing::FloatNear;
using ::testing::HasSubstr;
using ::testing::Pointwise;

class GraphJobsTest : public DaemonFixture {
 protected:
  static v1::TuneRequest GraphRequest(const Layers& layers, int trials) {
    v1::TuneRequest request = Request(layers.Text(), trials);
    request.mutable_options()->set_launches_graphs(true);
    request.set_omit_artifact(true);
    return request;
  }
  static v1::Result TuneGraph(const v1::TuneRequest& request) {
    return Connection().Tune(request, [](const v1::Progress&) {}).result();
  }
  static v1::LookupResponse::Answer LookUp(const Layers& layers) {
    v1::LookupRequest request;
    *request.add_kernels() = GraphRequest(layers, 0).kernel();
    *request.mutable_options() = GraphRequest(layers, 0).options();
    request.set_device("cpu");
    request.set_omit_artifact(true);
    return Connection().Lookup(request).answers(0);
  }

  // With `ug-tune run`, on five rows unless the layers have a fixed number.
  void ExpectRunRight(const Layers& layers, Words flags) const {
    const int64_t rows = layers.rows.size() == 1 ? std::stoi(layers.rows) : 5;
    const std::vector<float> x = Layers::Values(rows * Layers::kWidth, 1);
    WriteFloats("in/x.npy", {rows, Layers::kWidth}, x);
    WriteFloats("in/gain.npy", {}, {0.25});
    for (int i = 0; i < layers.count; ++i) {
      WriteFloats(fmt::format("in/up{}.npy", i), {Layers::kHidden, Layers::kWidth},
                  Layers::Weight(2 * i));
      WriteFloats(fmt::format("in/down{}.npy", i), {Layers::kWidth, Layers::kHidden},
                  Layers::Weight(2 * i + 1));
    }
    flags.insert(flags.begin(),
                 {"run", Write("run.ug", layers.Text()), "--in", Path("in"), "--out", Path("out")});
    Succeeds(flags);
    EXPECT_THAT(ReadFloats("out/y.npy"), Pointwise(FloatNear(1e-3), layers.Expected(x, 0.25)));
  }
};

TEST_F(GraphJobsTest, EqualLayersShareAnEntryEvenAcrossModels) {
  EXPECT_EQ(LookUp({}).state(), v1::ENTRY_STATE_MISSING);
  std::set<std::string> reported;
  const v1::Result result =
      Connection()
          .Tune(GraphRequest({}, 1),
                [&](const v1::Progress& news) { reported.insert(news.part()); })
          .result();
  EXPECT_FALSE(result.cached());
  EXPECT_EQ(Sql("SELECT count(*) FROM entries"), std::to_string(result.parts_size()));
  EXPECT_GE(std::ranges::max(Map(result.parts(), &v1::Result::Part::count)), 3);
  double total_us = 0;
  for (const v1::Result::Part& part : result.parts()) {
    EXPECT_EQ(part.state(), v1::ENTRY_STATE_COMPLETE);
    EXPECT_TRUE(reported.contains(part.name())) << part.name();
    total_us += part.count() * part.timing().median_us();
  }
  EXPECT_DOUBLE_EQ(result.timing().median_us(), total_us);

  const std::string deeper = Write("deeper.ug", Layers{.count = 12}.Text());
  const nlohmann::json hit = Json({"tune", deeper, "--device", "cpu"}).at(0);
  EXPECT_EQ(hit["cached"], true);
  EXPECT_EQ(hit["parts"].size(), result.parts_size());
  EXPECT_NE(hit["key"], result.key());
  EXPECT_THAT(Succeeds({"tune", deeper, "--device", "cpu"}),
              HasSubstr(result.parts(0).key().substr(0, 12) + "  " + result.parts(0).name()));
  ExpectRunRight({.count = 12}, {"--device", "cpu"});

  // Another machine gets the parts from the exported cache, and needs no search.
  const std::string exported = Write("cache.jsonl", Succeeds({"cache", "export"}));
  const Words show = {"show", deeper, "--device", "cpu", "--as", "schedule"};
  const std::string schedule = Succeeds(show);
  Succeeds({"cache", "rm", "--all"});
  EXPECT_EQ(LookUp({}).state(), v1::ENTRY_STATE_MISSING);
  EXPECT_EQ(
      Succeeds({"show", deeper, "--device", "cpu", "--as", "schedule", "--schedule", exported}),
      schedule);
  Succeeds({"cache", "import", exported});
  EXPECT_EQ(LookUp({}).state(), v1::ENTRY_STATE_STALE);
  EXPECT_EQ(TuneGraph(GraphRequest({}, 0)).ended_by(), "confirmed");
  EXPECT_EQ(LookUp({}).state(), v1::ENTRY_STATE_COMPLETE);
}

TEST_F(GraphJobsTest, AShortBudgetLeavesPartsTheirDefaultsAndStillEndsTheSearch) {
  v1::TuneRequest request = GraphRequest({}, 0);
  request.mutable_budget()->Clear();
  const v1::Result result = TuneGraph(request);
  EXPECT_EQ(result.ended_by(), "budget");
  EXPECT_EQ(std::ranges::count(result.parts(), v1::ENTRY_STATE_COMPLETE, &v1::Result::Part::state),
            1);
  EXPECT_TRUE(TuneGraph(request).cached());
  request.set_force(true);
  EXPECT_FALSE(TuneGraph(request).cached());
}

TEST_F(GraphJobsTest, CancellingKeepsTheBestSoFar) {
  v1::TuneRequest request = GraphRequest({}, 0);
  request.set_detach(true);
  const v1::Job job = Connection().Tune(request, nullptr).job();
  EXPECT_EQ(job.name(), "net");
  AwaitTrials(2);
  EXPECT_EQ(Connection().CancelJob(job.id()).state(), v1::JOB_STATE_CANCELLED);
  const v1::LookupResponse::Answer answer = LookUp({});
  EXPECT_EQ(answer.state(), v1::ENTRY_STATE_PARTIAL);
  EXPECT_THAT(answer.result().schedule(), HasSubstr("launch"));
}

TEST_F(GraphJobsTest, DefaultsAreKeptOnDiskAndADamagedOneIsBuiltAgain) {
  const Layers layers = {.rows = "3 in 1..9", .constants = true};
  ExpectRunRight(layers, {"--device", "cpu"});
  const auto files = [&] {
    std::map<std::filesystem::path, std::string> texts;
    for (const auto& file : std::filesystem::directory_iterator(Path("home/builds")))
      texts[file] = ReadFile(file);
    return texts;
  };
  const auto built = files();
  ASSERT_GT(built.size(), 1);
  Succeeds({"stop"});
  WriteFile(built.begin()->first, built.begin()->second.substr(0, 500));
  ExpectRunRight(layers, {"--device", "cpu"});
  EXPECT_GT(files().at(built.begin()->first).size(), 500);
  EXPECT_EQ(files().at(built.rbegin()->first), built.rbegin()->second);
  EXPECT_EQ(Sql("SELECT count(*) FROM entries"), "0");
}

TEST_F(GraphJobsTest, ItsScheduleReadsBackAndErrorsHaveTheirLines) {
  const std::string file = Write("net.ug", Layers().Text());
  const auto show = [&](const std::string& schedule) -> Words {
    return {"show", file, "--device", "cpu", "--as", "schedule", "--schedule", schedule};
  };
  const std::string text = Succeeds(show("random:3"));
  EXPECT_EQ(Succeeds(show(Write("good", text))), text);
  const std::string heading = text.substr(0, text.find('\n') + 1);
  EXPECT_EQ(Succeeds(show(Write("bare", heading))), Succeeds(show("default")));
  EXPECT_THAT(Fails(2, show(Write("bad", "# x\n" + heading + "\nnonsense\n"))),
              HasSubstr("bad:4:"));
  EXPECT_THAT(Fails(2, show(Write("twice", heading + heading))), HasSubstr("twice:2: this part"));
  EXPECT_THAT(Fails(2, show(Write("other", "part 0123456789ab\n"))), HasSubstr("no such part"));
  EXPECT_THAT(Succeeds({"show", file, "--as", "graph"}), HasSubstr("Step 1"));
  EXPECT_GE(Json({"show", file, "--device", "cpu", "--as", "estimate"}).at(0)["steps"], 8);
}

TEST_F(GraphJobsTest, CheckTakesEachPartAndThenTheWhole) {
  const std::string file = Write("net.ug", Layers{.rows = "3 in 1..9", .constants = true}.Text());
  for (const char* device : {"cpu", "emu:sm_90"}) {
    const nlohmann::json checked =
        Json({"check", file, "--device", device, "--schedules", "0"}).at(0);
    EXPECT_EQ(checked["checked_whole"], true);
    EXPECT_EQ(checked["checked"], checked["parts"].get<int>() + 1);
  }
}

TEST_F(GraphJobsTest, RandomModelsAreRightAsAWhole) {
  for (int seed = 0, graphs = 0; graphs < PropertyRuns(2); ++seed) {
    const std::string text = RandomGraph(seed).Text();
    // With `after` it is a graph at any size. Where T may be 0, a read may be refused.
    if (text.find("after(") == std::string::npos || text.find("in 0..6") != std::string::npos)
      continue;
    SCOPED_TRACE(text);
    const Words check = {"check", Write("g.ug", text), "--device", "cpu", "--schedules", "0"};
    EXPECT_EQ(Json(check).at(0)["checked_whole"], true);
    ++graphs;
  }
}

TEST_F(GraphJobsTest, WhatAReleasedClientTunedWholeStillServes) {
  const v1::Result whole = TuneText(Layers().Text());
  EXPECT_TRUE(whole.parts().empty() && whole.artifact().parts().empty());
  const v1::Result again = TuneGraph(GraphRequest({}, 1));
  EXPECT_TRUE(again.cached());
  EXPECT_EQ(again.key(), whole.key());
  Succeeds({"cache", "rm", "--all"});
  ExpectRunRight({}, {"--device", "cpu", "--schedule", Write("whole", whole.schedule())});

  EXPECT_THAT(ErrorOf([] {
                TuneText(
                    "kernel k(x: f32[4]) -> (y: f32[4], z: f32[4]) {\naxis i: 4\n"
                    "y[i] = 2 * x[i]\nz[i] = after(y[3 - i])\n}");
              }),
              HasSubstr("is a graph: upgrade it"));
}

TEST_F(GraphJobsTest, AnExportBuildsAloneAndPacksItsConstants) {
  const Layers layers = {.rows = "3 in 1..9", .constants = true};
  const std::string file = Write("net.ug", layers.Text());
  Succeeds({"export", file, "--device", "cpu", "--out", Path("x")});
  std::string program = "#include <stdio.h>\n#include <stdlib.h>\n#include \"net.h\"\n";
  const auto define = [&](const std::string& name, const std::vector<float>& values) {
    program += fmt::format("const float {}[] = {{{}}};\n", name, fmt::join(values, ", "));
  };
  const std::vector<float> x = Layers::Values(5 * Layers::kWidth, 1);
  define("x", x);
  std::string weights;
  for (int i = 0; i < 2 * layers.count; ++i) {
    define(fmt::format("w{}", i), Layers::Weight(i));
    weights += fmt::format(", w{}", i);
  }
  program += fmt::format(R"(int main(int count, char** words) {{
    float y[2][40];
    void* packed = aligned_alloc(256, net_packed_bytes());
    net_setup(packed{0});
    if (net(x, 0.25f{0}, y[0], 5) || net_bound(packed, x, 0.25f{0}, y[1], 5)) return 1;
    if (net(x, 0.25f{0}, y[0], 9) != -1 || net_workspace_bytes(1) > net_workspace_bytes(8)) return 2;
    return fwrite(y, sizeof y, 1, fopen(words[1], "wb")) != 1;
  }})",
                         weights);
  const CommandResult built =
      Run({"cc", "-O1", "-march=native", "-fopenmp", Write("x/main.c", program), Path("x/net.c"),
           "-lm", "-o", Path("x/main")});
  ASSERT_EQ(built.failure, "") << built.output;
  ASSERT_EQ(Run({Path("x/main"), Path("x/y")}).failure, "");
  std::vector<float> twice = layers.Expected(x, 0.25);
  Append(twice, twice);
  EXPECT_THAT(Values<float>(ReadFile(Path("x/y"))), Pointwise(FloatNear(1e-3), twice));

  // Ten times the layers add steps, and no code.
  Succeeds({"export", Write("deep.ug", Layers{40, layers.rows, true}.Text()), "--device", "cpu",
            "--out", Path("deep")});
  const auto last_entry = [&](const std::string& source) {
    const std::string text = ReadFile(Path(source));
    return text.substr(text.rfind("_blocks(long long") - 3, 3);
  };
  EXPECT_EQ(last_entry("deep/net.c"), last_entry("x/net.c"));

  Succeeds({"export", file, "--target", "sm_90", "--out", Path("x")});
  EXPECT_THAT(ReadFile(Path("x/net.h")), HasSubstr("cudaError_t net_setup(void* ug_packed"));
  if (!RunCommand({"nvcc", "--version"})) return;
  const CommandResult cuda =
      Run({"nvcc", "-arch=sm_90", "-c", Path("x/net.cu"), "-o", Path("x/o")});
  EXPECT_EQ(cuda.failure, "") << cuda.output;
}

TEST(ShareSecondsTest, GoesByTheRootOfTheSavingAndSkipsWhatWouldBeTooShort) {
  EXPECT_THAT(ShareSeconds({{900, 1}, {100, 1}, {1, 1}}, 20),
              ElementsAre(DoubleNear(15, 1e-6), DoubleNear(5, 1e-6), 0));
  EXPECT_THAT(ShareSeconds({{4, 9}, {4, 9}}, 2), ElementsAre(DoubleNear(2, 1e-6), 0));
}

TEST(FileStoreTest, DropsWhatWasReadLongestAgo) {
  const TempFolder folder;
  FileStore store(folder.path() / "kept", 4000);
  v1::Artifact message;
  message.set_binary(std::string(1000, 'x'));
  for (const char* key : {"a", "b", "c"}) store.Put(key, message);
  for (const auto& file : std::filesystem::directory_iterator(folder.path() / "kept"))
    last_write_time(file, file.last_write_time() - std::chrono::hours(1));
  ASSERT_TRUE(store.Find("a", message));
  store.Put("d", message);
  const auto has = [&](const char* key) { return store.Find(key, message); };
  EXPECT_THAT(Map(std::array{"a", "b", "c", "d"}, has), ElementsAre(true, false, false, true));
}

}  // namespace
}  // namespace ugtune::test
