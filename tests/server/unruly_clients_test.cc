// No client can take the daemon from the others, and none waits for ever for one that has frozen.
#include <grpcpp/grpcpp.h>

#include <shared_mutex>

#include "base/cancellation.h"
#include "server/handlers.h"
#include "tests/support/daemon_fixture.h"
#include "ugtune/v1/tuner.grpc.pb.h"

namespace ugtune::test {
namespace {

using ::testing::HasSubstr;

class UnrulyClientsTest : public DaemonFixture {
 protected:
  // Runs an endless check whose client reads nothing, until `end` has ended its job.
  std::string ErrorOfUnreadCheck(const Limits& limits, const std::function<void(JobQueue&)>& end) {
    Daemon daemon(Path("home/cache.db"), limits);
    v1::CheckRequest request;
    *request.mutable_kernel() = Request(Product(30)).kernel();
    request.set_device("cpu");
    request.set_random_schedules(1'000'000);
    std::atomic<bool> sending = false;
    std::promise<void> reads_on;
    const auto send = [&, reading = reads_on.get_future().share()](const v1::CheckResponse&) {
      sending = true;
      reading.wait();
    };
    auto call = std::async(std::launch::async, [&] {
      return ErrorOf([&] { Check({daemon, [] { return false; }}, request, send); },
                     ErrorCode::kCancelled);
    });
    Await([&] { return sending.load(); });
    end(daemon.jobs);
    EXPECT_TRUE(daemon.jobs.List(false).empty());
    reads_on.set_value();
    return call.get();
  }

  static std::unique_ptr<v1::TunerService::Stub> PlainStub() {
    return v1::TunerService::NewStub(
        grpc::CreateChannel(Home::FromEnvironment().address(), grpc::InsecureChannelCredentials()));
  }
};

TEST_F(UnrulyClientsTest, ACheckThatIsNotReadCanBeCancelled) {
  const auto cancel = [](JobQueue& jobs) { jobs.Cancel(jobs.List(false).at(0).id()); };
  EXPECT_THAT(ErrorOfUnreadCheck({.unread_s = 600}, cancel), HasSubstr("cancelled"));
}

TEST_F(UnrulyClientsTest, ACheckThatIsNotReadGivesUpItsDevice) {
  const auto wait = [&](JobQueue& jobs) { Await([&] { return jobs.List(false).empty(); }); };
  EXPECT_THAT(ErrorOfUnreadCheck({.unread_s = 0.01}, wait), HasSubstr("has read nothing"));
}

TEST_F(UnrulyClientsTest, OnlySoManyCallsCompileAtOnce) {
  // Each compilation leaves a line with the number that are running.
  const ScopedVariable compiler(
      "CC", "sh " + Write("cc.sh", fmt::format(R"(
    case "$*" in *-xc*) mkdir {0}/$$; sleep 0.1; ls {0} | wc -l >> {1}; rmdir {0}/$$;; esac
    exec cc "$@")",
                                               Path("running"), Path("counts"))));
  std::filesystem::create_directory(Path("running"));
  Start();
  const int cores = Json({"devices"}).back()["cores"];
  v1::CompileRequest request;
  *request.mutable_build()->mutable_kernel() = Request(Product(30)).kernel();
  request.mutable_build()->set_device("cpu");
  std::vector<std::future<v1::CompileResponse>> calls(cores + 4);
  for (auto& call : calls)
    call = std::async(std::launch::async, [&] { return Connection().Compile(request); });
  for (auto& call : calls) EXPECT_FALSE(call.get().artifact().binary().empty());
  std::istringstream counts(ReadFile(Path("counts")));
  for (int count = 0; counts >> count;) EXPECT_LE(count, cores);
}

TEST_F(UnrulyClientsTest, CallsThatKeepCompilingDoNotStarveAMeasurement) {
  QuietLock quiet(4);
  std::atomic<int> compiled = 0;
  std::vector<std::jthread> callers(4);
  for (std::jthread& caller : callers) {
    caller = std::jthread([&](const std::stop_token& stop) {
      while (!stop.stop_requested()) {
        const auto place = quiet.Admit([] { return false; }, 4);
        const std::shared_lock shared(quiet);
        std::this_thread::sleep_for(std::chrono::milliseconds(3));
        ++compiled;
      }
    });
  }
  for (int round = 0; round < 3; ++round) {
    Await([&, before = compiled.load()] { return compiled > before + 4; });
    const std::unique_lock alone(quiet);
    const int before = compiled;
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
    EXPECT_EQ(compiled, before);
  }
}

TEST_F(UnrulyClientsTest, ACallThatWaitsToCompileCanLeaveOrBeRefused) {
  QuietLock quiet(1);
  auto place = quiet.Admit(nullptr, 0);
  EXPECT_THAT(ErrorOf([&] { quiet.Admit([] { return true; }, 1); }, ErrorCode::kCancelled),
              HasSubstr("cancelled"));
  EXPECT_THAT(ErrorOf([&] { quiet.Admit(nullptr, 0); }, ErrorCode::kExhausted),
              HasSubstr("ask again"));
  place.reset();
  EXPECT_NE(quiet.Admit(nullptr, 0), nullptr);
}

TEST_F(UnrulyClientsTest, WorkStopsWhenItsClientHasLeft) {
  Start({"--metrics", "127.0.0.1:0"});
  // Many seconds of work, in many small steps.
  v1::LookupRequest request;
  request.set_device("cpu");
  StateOfText(Product(2));
  for (int size = 3; size < 20'000; ++size)
    *request.add_kernels() = Request(Product(size)).kernel();
  const auto metrics = [&, address = "127.0.0.1:" + FromLog("on port (\\d+)") + "/metrics"] {
    return Run({"curl", "-s", "--noproxy", "*", address}).output;
  };
  grpc::ClientContext context;
  auto call = std::async(std::launch::async, [&] {
    v1::LookupResponse response;
    return PlainStub()->Lookup(&context, request, &response);
  });
  Await([&] { return metrics().find("{state=\"missing\"} 1\n") == std::string::npos; });
  context.TryCancel();
  EXPECT_EQ(call.get().error_code(), grpc::CANCELLED);
  Await([&] {
    return metrics().find("method=\"Lookup\",status=\"CANCELLED\"") != std::string::npos;
  });
}

TEST_F(UnrulyClientsTest, OneLargeKernelIsAbandonedPartWay) {
  std::string text = "kernel k(x: f32[8]) -> (y: f32[8000]) {\n";
  for (int i = 0; i < 2000; ++i) text += fmt::format("y[{0}] = x[1] * {0}.0\n", i);
  text += "}";
  const Kernel kernel = Parse(text);
  const AbandonableWork work([] { return true; });
  EXPECT_THROW(Parse(text), Abandoned);
  EXPECT_THROW(Canonicalize(kernel), Abandoned);
}

TEST_F(UnrulyClientsTest, ACallToAFrozenDaemonFails) {
  Start();
  const ScopedVariable timeout("UG_TUNE_TIMEOUT", "3");
  const auto freeze = [&](const v1::Progress&) { kill(daemon_, SIGSTOP); };
  EXPECT_THAT(
      ErrorOf([&] { Connection().Tune(Request(Product(40)), freeze); }, ErrorCode::kUnavailable),
      HasSubstr("has stopped answering"));
  const ScopedVariable shorter("UG_TUNE_TIMEOUT", "0.1");
  EXPECT_THAT(Fails(1, {"jobs"}), HasSubstr("answer"));
  kill(daemon_, SIGCONT);
}

}  // namespace
}  // namespace ugtune::test
