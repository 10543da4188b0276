// The daemon on a host that is short of something, or is set up oddly.
#include <sched.h>
#include <sys/file.h>
#include <sys/resource.h>

#include <list>

#include "client/rpc/local_daemon.h"
#include "tests/support/daemon_fixture.h"

namespace ugtune::test {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;

class SurroundingsTest : public DaemonFixture {
 protected:
  static Words OnTheCpu(const std::string& command, const std::string& file) {
    Words words = {command, file, "--device", "cpu"};
    if (command == "tune") Append(words, {"--trials", "1"});
    if (command == "check") Append(words, {"--schedules", "0"});
    return words;
  }

  // For the programs that are started from now on; see the stand-in for the settings.
  void UseOddDisk(const std::string& setting, const std::string& value) {
    ASSERT_EQ(Run({"cc", "-shared", "-fPIC", SourcePath("tests/stand_ins/odd_disk.c"), "-o",
                   Path("odd_disk.so")})
                  .failure,
              "");
    variables_.emplace_back("ODD_DISK", Path("home"));
    variables_.emplace_back(setting, value);
    variables_.emplace_back("ASAN_OPTIONS",
                            EnvironmentVariable("ASAN_OPTIONS") + ":verify_asan_link_order=0");
    variables_.emplace_back("LD_PRELOAD", Path("odd_disk.so"));
  }

  std::list<ScopedVariable> variables_;
};

TEST_F(SurroundingsTest, ItAcceptsAgainAfterRunningOutOfDescriptors) {
  Start();
  rlimit usual{};
  ASSERT_EQ(prlimit(daemon_, RLIMIT_NOFILE, nullptr, &usual), 0);
  const rlimit few = {48, usual.rlim_max};
  ASSERT_EQ(prlimit(daemon_, RLIMIT_NOFILE, &few, nullptr), 0);
  {
    std::vector<Descriptor> crowd(few.rlim_cur);
    for (Descriptor& one : crowd) one = ConnectTo(Path("home/ug-tuned.sock"));
    EXPECT_EQ(FromLog("turning connections away for now: (.*)"), std::strerror(EMFILE));
  }
  Await([&] { return Cli({"--server", Path("home/ug-tuned.sock"), "jobs"}).failure.empty(); });
  ASSERT_EQ(prlimit(daemon_, RLIMIT_NOFILE, &usual, nullptr), 0);
}

TEST_F(SurroundingsTest, ADaemonThatAClientStartsInheritsNoneOfItsSettings) {
  const nlohmann::json cores = Json({"devices"}).back()["cores"];
  Succeeds({"stop"});
  const std::string compiler = Write("cc.sh", "env > " + Path("seen") + "\nexec cc \"$@\"");
  Words command = {"taskset",
                   "-c",
                   std::to_string(sched_getcpu()),
                   "env",
                   "--ignore-signal=CHLD",
                   "OMP_PROC_BIND=true",
                   "OMP_THREAD_LIMIT=1",
                   "UG_TUNE_KEPT=1",
                   "CC=sh " + compiler,
                   ProgramFolder() / "ug-tune"};
  Append(command, OnTheCpu("tune", ProductFile(30)));
  const CommandResult tuned = Run(command);
  EXPECT_EQ(tuned.failure, "") << tuned.output;
  EXPECT_EQ(Json({"devices"}).back()["cores"], cores);
  EXPECT_THAT(ReadFile(Path("seen")), HasSubstr("UG_TUNE_KEPT"));
  EXPECT_THAT(ReadFile(Path("seen")), Not(HasSubstr("OMP_THREAD_LIMIT")));
}

TEST_F(SurroundingsTest, AClientThatIgnoresSigchldLearnsWhyItsDaemonDidNotStart) {
  Write("home/ug-tuned.conf", "max-queu = 1");
  EXPECT_THAT(Run({"env", "--ignore-signal=CHLD", ProgramFolder() / "ug-tune", "jobs"}).output,
              HasSubstr("max-queu"));
}

TEST_F(SurroundingsTest, OnAFullDiskItStartsAndServesHitsAndRemoves) {
  for (const int size : {30, 40}) Succeeds(OnTheCpu("tune", ProductFile(size)));
  Succeeds({"stop"});
  uintmax_t bytes = 0;
  for (const auto& file : std::filesystem::directory_iterator(Path("home")))
    bytes += file.is_regular_file() && file.path().extension() != ".log" ? file.file_size() : 0;
  UseOddDisk("ODD_DISK_BYTES", std::to_string(bytes));
  EXPECT_EQ(Json(OnTheCpu("tune", ProductFile(30))).at(0)["cached"], true);
  EXPECT_THAT(Fails(1, OnTheCpu("tune", ProductFile(50))), HasSubstr("disk is full"));
  EXPECT_THAT(Succeeds({"cache", "rm", "p40"}), HasSubstr("removed 1 entries"));
  EXPECT_EQ(Json({"cache", "list"}).size(), 1);
  Succeeds({"stop"});
  EXPECT_EQ(Sql("PRAGMA integrity_check"), "ok");
}

TEST_F(SurroundingsTest, OnANetworkOneHostHasTheCacheAndOthersAreToldWhatToDo) {
  UseOddDisk("ODD_DISK_TYPE", "0x6969");
  Succeeds(OnTheCpu("tune", ProductFile(30)));
  Succeeds(OnTheCpu("lookup", ProductFile(30)));
  EXPECT_FALSE(std::filesystem::exists(Path("home/cache.db-shm")));
  EXPECT_THAT(ReadFile(Path("home/ug-tuned.log")), HasSubstr("is on NFS"));
  Succeeds({"stop"});
  const Descriptor lock(open(Write("home/ug-tuned.lock", "node7").c_str(), O_RDWR | O_CLOEXEC));
  ASSERT_EQ(flock(lock.get(), LOCK_EX), 0);
  EXPECT_THAT(Fails(1, {"jobs"}), HasSubstr("a daemon on node7 serves it: set UG_TUNE_HOME"));
}

TEST_F(SurroundingsTest, WithNoCompilerBuiltEntriesAreStillServed) {
  const std::string binary = TuneText(Product(30)).artifact().binary();
  Succeeds({"stop"});
  const ScopedVariable none("CC", Path("no-such-cc"));
  EXPECT_EQ(StateOfText(Product(30)), v1::ENTRY_STATE_COMPLETE);
  EXPECT_EQ(TuneText(Product(30)).artifact().binary(), binary);
  EXPECT_TRUE(Json({"cache", "list", "--state", "stale"}).empty());
  EXPECT_THAT(Fails(1, OnTheCpu("tune", ProductFile(40))), HasSubstr("was not found"));
}

TEST_F(SurroundingsTest, OtherFlagsInCcMakeEntriesStale) {
  const ScopedVariable plain("CC", "cc");
  TuneText(Product(30));
  Succeeds({"stop"});
  const ScopedVariable flagged("CC", "cc -ffast-math");
  EXPECT_EQ(StateOfText(Product(30)), v1::ENTRY_STATE_STALE);
}

TEST_F(SurroundingsTest, AHomeMayHaveAnyName) {
  for (const char* name : {"a,b", "a#b?c", "a%20b", "caf\xe9 d"}) {
    const ScopedVariable home("UG_TUNE_HOME", Path(name));
    EXPECT_TRUE(Json({"jobs"}).empty()) << name;
    Succeeds({"--server", Path(name) + "/ug-tuned.sock", "cache", "stats"});
    EXPECT_THAT(Succeeds({"stop"}), HasSubstr("has stopped"));
  }
  const ScopedVariable home("UG_TUNE_HOME", Path("a,b"));
  {
    Connection outlives_its_daemon;
    outlives_its_daemon.ListJobs(false);
    Succeeds({"stop"});
    EXPECT_TRUE(outlives_its_daemon.ListJobs(false).jobs().empty());
  }
  Succeeds({"stop"});
}

TEST_F(SurroundingsTest, FilesMayHaveLatin1Names) {
  const std::string file = Write("caf\xe9.ug", Product(30));
  Words show = {"show", file, "--device", "cpu", "--as", "schedule"};
  const std::string schedule = Succeeds(show);
  Append(show, {"--schedule", Write("caf\xe9.schedule", schedule)});
  EXPECT_EQ(Succeeds(show), schedule);
  Succeeds({"cache", "import", Write("caf\xe9.jsonl", Succeeds({"cache", "export"}))});
  EXPECT_THAT(Fails(2, {"lookup", Write("\xe9.ug", "kernel")}), HasSubstr("\xEF\xBF\xBD.ug:1:7"));
  EXPECT_THAT(Fails(2, {"cache", "list", "caf\xe9"}), HasSubstr("not UTF-8"));
}

TEST_F(SurroundingsTest, ACompilersOutputMayBeCutInsideACharacter) {
  std::string noise = "x";
  for (int i = 0; i < 2000; ++i) noise += "\xC3\xA9";
  const ScopedVariable compiler(
      "CC",
      "sh " + Write("cc.sh",
                    fmt::format("case \"$*\" in *-xc*) printf {}; exit 1;; esac\nexec cc \"$@\"",
                                noise)));
  Fails(1, {"tune", ProductFile(30), "--device", "cpu", "--budget", "0"});
  EXPECT_THAT(Succeeds({"jobs", "--all"}), HasSubstr("x\xC3\xA9"));
  EXPECT_THAT(Fails(1, OnTheCpu("check", ProductFile(30))), HasSubstr("x\xC3\xA9"));
}

}  // namespace
}  // namespace ugtune::test
