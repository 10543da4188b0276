#include "tests/support/cli.h"

namespace ugtune::test {
namespace {

using ::testing::HasSubstr;

class PiecesCliTest : public CliFixture {
 protected:
  // Runs it on rows of ones, so that each result is the sum of the weights before it.
  void ExpectRightAt(int64_t rows, Words more = {}) const {
    std::vector<float> weights(rows);
    std::vector<float> expected(rows);
    for (int64_t t = 1; t < rows; ++t) expected[t] = weights[t - 1] = static_cast<float>(t);
    WriteFloats("in/w.npy", {rows}, weights);
    WriteFloats("in/x.npy", {rows, 4}, std::vector<float>(4 * rows, 1));
    for (float& value : expected) value += 4;
    more.insert(more.begin(), {"run", file_, "--in", Path("in"), "--out", Path("out")});
    Succeeds(more);
    EXPECT_EQ(ReadFloats("out/y.npy"), expected) << rows;
  }

  // With one row, `w` is not read, so that piece numbers its arguments otherwise.
  std::string file_ =
      Write("shifted.ug",
            "size T = 6 in 1..25\nkernel shifted(w: f32[T], x: f32[T, 4]) -> (y: f32[T]) {\n"
            "  axis t: T, k: 4\n  y[t] = pad(w[t - 1], 0) + sum[k](x[t, k])\n}\n");
  std::string schedule_ =
      Write("cut.schedule",
            "when T in 1..2\nlaunch\n  nest y_sum y\n    loops k:loop:4\n"
            "otherwise\nlaunch t:grid:24\n  nest y_sum y\n    loops k:loop:4\n");
};

TEST_F(PiecesCliTest, AFileOfPiecesRunsOnEachDevice) {
  for (const char* device : {"cpu", "emu"}) {
    const Words choice = {"--schedule", schedule_, "--device", device};
    for (const int64_t rows : {1, 24}) ExpectRightAt(rows, choice);
  }
  Succeeds({"check", file_, "--schedule", schedule_, "--device", "cpu"});
  EXPECT_THAT(Succeeds({"show", file_, "--schedule", schedule_, "--as", "c"}),
              HasSubstr("// when T = 1 in 1..2\n"));
}

TEST_F(PiecesCliTest, OneSearchGivesOneEntryThatSurvivesAnExport) {
  AssumeCeilings();
  const Words tune = {"tune", file_, "--device", "cpu", "--trials", "3"};
  const nlohmann::json first = Json(tune).at(0);
  EXPECT_EQ(Sql("SELECT count(*) FROM best"), "1");
  EXPECT_EQ(Sql("SELECT count(DISTINCT substr(schedule, 1, 20)) FROM trials"), "3");
  EXPECT_EQ(first["pieces"].back()["ranges"]["T"], nlohmann::json({1, 25}));
  EXPECT_EQ(Json(tune).at(0)["cached"], true);

  Succeeds({"cache", "export", "--out", Path("all.jsonl")});
  Succeeds({"cache", "rm", "--all"});
  Succeeds({"cache", "import", Path("all.jsonl")});
  for (const int64_t rows : {1, 2, 9, 24}) ExpectRightAt(rows, {"--device", "cpu"});
  const nlohmann::json again = Json(tune).at(0);
  EXPECT_EQ(again["cached"], true);
  EXPECT_EQ(again["pieces"].size(), first["pieces"].size());
}

}  // namespace
}  // namespace ugtune::test
