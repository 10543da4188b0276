#include <grpcpp/grpcpp.h>

#include "server/job_queue.h"
#include "tests/support/daemon_fixture.h"
#include "ugtune/v1/tuner.grpc.pb.h"

namespace ugtune::test {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

class JobQueueTest : public ::testing::Test {
 protected:
  // The job runs until the gate opens or it is cancelled.
  std::string Add(const std::string& client, const std::string& name,
                  const std::vector<std::string>& devices = {"cpu"},
                  const std::string& terms = "") {
    JobSpec spec = {{}, devices, EntryId{name}, terms, !terms.empty()};
    spec.description.set_client(client);
    spec.description.set_detached(true);
    spec.work = [this, name](const Turn& turn) {
      while (!open_ && !turn.cancelled()) std::this_thread::yield();
      const std::lock_guard lock(mutex_);
      ran_.push_back(name);
      return JobResult();
    };
    return queue_.Submit(spec).description.id();
  }

  std::vector<std::string> Devices() const {
    std::vector<std::string> devices;
    for (const v1::Job& job : queue_.List(false))
      devices.push_back(job.state() == v1::JOB_STATE_RUNNING ? job.device() : "queued");
    return devices;
  }

  std::atomic<bool> open_ = false;
  std::mutex mutex_;
  std::vector<std::string> ran_;
  JobQueue queue_{6, [](const v1::Job&) {}};
};

TEST_F(JobQueueTest, ClientsTakeTurnsAndAFullQueueRefuses) {
  std::string last;
  for (const char* name : {"a1", "a2", "a3", "a4"}) last = Add("a", name);
  Add("b", "b1");
  Add("b", "b2");
  Add("c", "c1");
  EXPECT_THAT(ErrorOf([&] { Add("d", "d1"); }, ErrorCode::kExhausted), HasSubstr("queue is full"));
  EXPECT_EQ(Add("d", "a4"), last);
  open_ = true;
  queue_.Watch(last, {[] { return false; }});
  EXPECT_THAT(ran_, ElementsAre("a1", "a2", "b1", "c1", "a3", "b2", "a4"));
}

TEST_F(JobQueueTest, EachGpuTakesAJobButOneEntryHasOneWriter) {
  const std::vector<std::string> gpus = {"cuda:0", "cuda:1"};
  const std::string first = Add("a", "x", gpus);
  EXPECT_NE(Add("a", "x", gpus, "forced"), first);
  Add("a", "y", gpus);
  Add("a", "z", gpus);
  EXPECT_THAT(Devices(), ElementsAre("cuda:0", "queued", "cuda:1", "queued"));
  queue_.Cancel(first);
  EXPECT_THAT(Devices(), ElementsAre("cuda:0", "cuda:1", "queued"));
}

class JobsTest : public DaemonFixture {};

TEST_F(JobsTest, ManyClientsShareOneSearchAndGetOneAnswer) {
  Start();
  const std::string blocker = Detach(Product(50));
  std::vector<std::future<v1::Result>> clients(16);
  for (auto& client : clients)
    client = std::async(std::launch::async, [] { return TuneText(Product(40), 3); });
  Await([] { return Connection().ListJobs(false).jobs().rbegin()->callers() == 16; });
  EXPECT_EQ(Json({"jobs"}).size(), 2);
  Succeeds({"cancel", blocker});
  int searches = 0;
  std::set<std::string> answers;
  for (auto& client : clients) {
    const v1::Result result = client.get();
    searches += result.cached() ? 0 : 1;
    answers.insert(result.schedule() + result.timing().DebugString() + result.artifact().binary());
  }
  EXPECT_EQ(searches, 1);
  EXPECT_EQ(answers.size(), 1);
}

TEST_F(JobsTest, AreDetachedListedWatchedAndCancelled) {
  Start({"--max-queue", "1", "--idle-exit", "60"});
  TuneText(Product(30));
  const auto detach = [&](int size, const std::string& trials) {
    return Words{"tune", ProductFile(size), "--device", "cpu",     "--budget",
                 "10m",  "--trials",        trials,     "--detach"};
  };
  const std::string endless = Json(detach(40, "9999")).at(0)["id"];
  const std::string brief = Json(detach(50, "2")).at(0)["id"];
  EXPECT_THAT(ErrorOf([] { Detach(Product(60)); }, ErrorCode::kExhausted),
              HasSubstr("queue is full"));
  EXPECT_TRUE(TuneText(Product(30)).cached());
  EXPECT_EQ(Json({"lookup", ProductFile(30), "--device", "cpu"}).at(0)["state"], "complete");
  const std::vector<nlohmann::json> jobs = Json({"jobs"});
  EXPECT_EQ(jobs.at(0)["state"], "running");
  EXPECT_EQ(jobs.at(1)["state"], "queued");

  AwaitTrials(3);
  EXPECT_EQ(Json({"cancel", endless}).at(0)["state"], "cancelled");
  EXPECT_THAT(Fails(1, {"lookup", ProductFile(40), "--device", "cpu"}), HasSubstr("p40: partial"));
  EXPECT_EQ(Json({"watch", brief}).at(0)["trials"]["measured"], 2);
  EXPECT_THAT(Fails(1, {"watch", endless}), HasSubstr("its best so far is kept"));
  EXPECT_THAT(Fails(1, {"cancel", "nope"}), HasSubstr("there is no job `nope`"));
  EXPECT_EQ(Json({"jobs", "--all"}).size(), 3);
  EXPECT_THAT(Log(), HasSubstr("job " + brief + ": done"));
}

TEST_F(JobsTest, ASearchEndsWithItsLastCallerAndKeepsItsBest) {
  Start();
  const pid_t cli = *Spawn(
      {ProgramFolder() / "ug-tune", "tune", ProductFile(40), "--device", "cpu", "--budget", "10m"},
      {});
  AwaitTrials(1);
  grpc::ClientContext context;
  context.set_deadline(std::chrono::system_clock::now() + std::chrono::milliseconds(300));
  const auto stub = v1::TunerService::NewStub(
      grpc::CreateChannel(Home::FromEnvironment().address(), grpc::InsecureChannelCredentials()));
  const auto reader = stub->Tune(&context, Request(Product(40)));
  for (v1::TuneResponse event; reader->Read(&event);) EXPECT_TRUE(event.has_progress());
  EXPECT_EQ(reader->Finish().error_code(), grpc::DEADLINE_EXCEEDED);
  Await([] { return Connection().ListJobs(false).jobs().at(0).callers() == 1; });

  kill(cli, SIGTERM);
  WaitFor(cli);
  Await([] { return Connection().ListJobs(false).jobs().empty(); });
  EXPECT_EQ(StateOfText(Product(40)), v1::ENTRY_STATE_PARTIAL);
}

TEST_F(JobsTest, AClientOutlivesItsDaemon) {
  Connection connection;
  connection.ListJobs(false);
  Succeeds({"stop"});
  EXPECT_FALSE(connection.ListDevices().devices().empty());
}

TEST_F(JobsTest, MetricsAndTheLogTellWhatHappened) {
  Write("home/ug-tuned.conf", "\xef\xbb\xbfmetrics = \"127.0.0.1:0\"\r\n# small\r\nlog-size = 1KB");
  Start();
  TuneText(Product(40), 2);
  for (int i = 0; i < 20; ++i) Succeeds({"cache", "rm", "--device", "none"});
  TuneText(Product(40));
  const std::string page =
      Run({"curl", "-s", "--noproxy", "*", "127.0.0.1:" + FromLog("on port (\\d+)") + "/metrics"})
          .output;
  for (const char* line :
       {"ugtune_calls_total{method=\"Tune\",status=\"OK\"} 2",
        "ugtune_lookups_total{state=\"complete\"} 1", "ugtune_trials_total{outcome=\"ok\"} 2",
        "ugtune_jobs_ended_total{kind=\"tune\",state=\"done\"} 1"})
    EXPECT_THAT(page, HasSubstr(line));
  EXPECT_TRUE(std::filesystem::exists(Path("home/ug-tuned.1.log")));

  const CommandResult typo =
      Run({ProgramFolder() / "ug-tuned", "--config", Write("typo.conf", "max-queu = 1")});
  EXPECT_EQ(typo.failure, "exit status 2");
  EXPECT_THAT(typo.output, ::testing::ContainsRegex("typo.conf.*max-queu"));
}

}  // namespace
}  // namespace ugtune::test
