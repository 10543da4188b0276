// Faults, injected into a real daemon.
#include <sys/resource.h>

#include <fstream>

#include "tests/support/daemon_fixture.h"

namespace ugtune::test {
namespace {

using ::testing::HasSubstr;

class FaultsTest : public DaemonFixture {
 protected:
  // A compiler that makes the Nth candidate, counted from 0, run the Nth of these when it is
  // loaded.
  std::string Saboteur(const std::vector<std::string>& deeds) const {
    for (int n = 0; n < Count(deeds); ++n) {
      Write(fmt::format("deed{}.h", n),
            "int raise(int); int pause(void);\n"
            "__attribute__((constructor)) static void deed(void) {" +
                deeds[n] + "}");
    }
    return "sh " + Write("cc.sh", fmt::format(R"(
      case "$*" in *-xc*) ;; *) exec cc "$@";; esac
      for n in $(seq 0 {1}); do mkdir {0}$n.done 2>/dev/null && exec cc -include {0}$n.h "$@"; done
      exec cc "$@")",
                                              Path("deed"), deeds.size() - 1));
  }

  // Those that were started for this test's daemon, by their temporary folder.
  int Workers() const {
    int count = 0;
    for (const auto& process : std::filesystem::directory_iterator("/proc")) {
      std::ifstream file(process.path() / "environ");
      for (std::string variable; std::getline(file, variable, '\0');)
        count += variable.starts_with("TMPDIR=" + Path("home/ug-tuned.tmp/")) ? 1 : 0;
    }
    return count;
  }
};

TEST_F(FaultsTest, ACrashAHangOrTheOomKillerCostsOneTrialEach) {
  const ScopedVariable compiler(
      "CC", Saboteur({"*(volatile int*)8 = 0;", "for (;;) pause();", "raise(9);"}));
  Start({"--trial-timeout", "2"});
  const v1::TrialCounts counts = TuneText(Product(40), 6).trials();
  EXPECT_EQ(counts.failed(), 3);
  EXPECT_EQ(counts.measured(), 3);
  EXPECT_EQ(Sql("SELECT group_concat(outcome) FROM (SELECT * FROM trials WHERE outcome != 'ok' "
                "ORDER BY outcome)"),
            "crashed,timed_out");
  EXPECT_THAT(Log(), HasSubstr("not held against its candidate: its worker process died: Killed"));
  EXPECT_EQ(StateOfText(Product(40)), v1::ENTRY_STATE_COMPLETE);
}

TEST_F(FaultsTest, NoProgramTakesLibrariesFromTheCurrentFolder) {
  for (const char* program : {"ug-tune", "ug-tuned", "ug-tune-worker"}) {
    const std::string section = Run({"readelf", "-d", ProgramFolder() / program}).output;
    EXPECT_THAT(section, ::testing::ContainsRegex("rpath: .[$]ORIGIN/../lib(:/[^]:]+)*]"));
  }
}

TEST_F(FaultsTest, AKernelTooBigForTheDeviceIsRefusedBeforeItIsQueued) {
  Start();
  EXPECT_THAT(ErrorOf(
                  [] {
                    TuneText(
                        "kernel k(x: f32[65536, 65536, 200]) -> (y: f32[65536]) {\n"
                        "axis i: 65536, j: 65536, k: 200\ny[i] = sum[j, k](x[i, j, k])\n}");
                  },
                  ErrorCode::kExhausted),
              HasSubstr("GB of buffers"));
  EXPECT_TRUE(Json({"jobs", "--all"}).empty());
}

TEST_F(FaultsTest, SigtermLetsJobsFinishAndTakesNoNewOnes) {
  Start({"--drain", "600"});
  Detach(Product(40), 4);
  Detach(Product(50));
  kill(daemon_, SIGTERM);
  FromLog("(draining)");
  EXPECT_THAT(ErrorOf([&] { TuneText(Product(60), 1, {Path("home/ug-tuned.sock")}); },
                      ErrorCode::kUnavailable),
              HasSubstr("takes no new jobs"));
  AwaitTrials(5);
  EXPECT_TRUE(TuneText(Product(40)).cached());
  EXPECT_EQ(Signal(SIGTERM), "");
  EXPECT_EQ(Sql("SELECT group_concat(state) FROM (SELECT * FROM best ORDER BY name)"),
            "complete,partial");
}

TEST_F(FaultsTest, SigkillLosesNoResultOrTrialAndLeavesNothingBehind) {
  Start();
  const v1::Result acknowledged = TuneText(Product(30));
  auto waiting = std::async(std::launch::async, [] {
    return ErrorOf([] { TuneText(Product(40), 0); }, ErrorCode::kUnavailable);
  });
  AwaitTrials(4);
  EXPECT_GT(Workers(), 0);
  Signal(SIGKILL);
  EXPECT_THAT(waiting.get(), HasSubstr("went away"));
  EXPECT_FALSE(std::filesystem::is_empty(Path("home/ug-tuned.tmp")));
  Start();
  Await([&] { return Workers() == 0; });
  EXPECT_TRUE(std::filesystem::is_empty(Path("home/ug-tuned.tmp")));
  EXPECT_EQ(Sql("PRAGMA integrity_check"), "ok");
  EXPECT_EQ(TuneText(Product(30)).artifact().binary(), acknowledged.artifact().binary());

  EXPECT_EQ(TuneText(Product(40), 3).trials().measured(), 3);
  EXPECT_GE(std::stoi(FromLog("from (\\d+) stored trials")), 3);
  EXPECT_EQ(Sql("SELECT count(*) - count(DISTINCT key || schedule) FROM trials"), "0");
}

TEST_F(FaultsTest, AFullDiskIsAClearErrorAndDestroysNothing) {
  Start();
  TuneText(Product(30));
  // The first limit stops the compiler's files, and the second just the cache's.
  for (const auto& [bytes, message] :
       {std::pair<rlim_t, const char*>{100, "the disk is full"},
        {std::filesystem::file_size(Path("home/cache.db-wal")), "its disk is full"}}) {
    const rlimit full = {bytes, RLIM_INFINITY};
    ASSERT_EQ(prlimit(daemon_, RLIMIT_FSIZE, &full, nullptr), 0);
    EXPECT_THAT(ErrorOf([] { TuneText(Product(40), 2); }, ErrorCode::kExhausted),
                HasSubstr(message));
    EXPECT_TRUE(TuneText(Product(30)).cached());
  }
  const rlimit roomy = {RLIM_INFINITY, RLIM_INFINITY};
  ASSERT_EQ(prlimit(daemon_, RLIMIT_FSIZE, &roomy, nullptr), 0);
  EXPECT_EQ(TuneText(Product(40), 2).trials().measured(), 2);
  EXPECT_EQ(Sql("SELECT count(*) FROM trials WHERE outcome != 'ok'"), "0");
  EXPECT_EQ(Sql("PRAGMA integrity_check"), "ok");
}

TEST_F(FaultsTest, ADamagedCacheIsNamedAndLeftAsItIs) {
  TuneText(Product(30));
  Succeeds({"stop"});
  const std::string whole = ReadFile(Path("home/cache.db"));
  for (const size_t start : {0, 4096}) {
    const std::string damaged = whole.substr(0, start) + std::string(whole.size() - start, 'x');
    Write("home/cache.db", damaged);
    EXPECT_THAT(Fails(1, {"tune", ProductFile(30), "--device", "cpu"}),
                HasSubstr("cache.db is damaged"));
    Succeeds({"stop"});
    EXPECT_TRUE(ReadFile(Path("home/cache.db")) == damaged);
  }
}

TEST_F(FaultsTest, ADamagedBinaryIsRebuiltNotServed) {
  Start();
  const v1::Result first = TuneText(Product(30));
  Sql("UPDATE entries SET artifact = CAST(replace(artifact, 'ELF', 'ORC') AS BLOB)");
  EXPECT_EQ(StateOfText(Product(30)), v1::ENTRY_STATE_STALE);
  EXPECT_THAT(TuneText(Product(30)).artifact().binary(), HasSubstr("ELF"));
}

}  // namespace
}  // namespace ugtune::test
