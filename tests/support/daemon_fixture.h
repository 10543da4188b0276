#pragma once

#include <fcntl.h>

#include <csignal>
#include <future>
#include <regex>
#include <thread>

#include "base/launchable_targets.h"
#include "base/util.h"
#include "client/rpc/connection.h"
#include "tests/support/cli.h"

namespace ugtune::test {

// For tests that start ug-tuned themselves, to give it options or signals.
class DaemonFixture : public CliFixture {
 protected:
  DaemonFixture() { AssumeCeilings(); }

  void TearDown() override {
    CliFixture::TearDown();
    if (daemon_ != 0) {
      EXPECT_EQ(Signal(SIGINT), "") << Log();
    }
  }

  void Start(Words flags = {}) {
    flags.insert(flags.begin(), ProgramFolder() / "ug-tuned");
    const Descriptor log(open(Write("stderr", "").c_str(), O_WRONLY | O_CLOEXEC));
    daemon_ = *Spawn(flags, {.descriptors = {{2, log.get()}}});
    Await([&] { return Log().find("listens on") != std::string::npos; });
  }

  // Gives how the daemon ended, as WaitFor does.
  std::string Signal(int signal) {
    kill(daemon_, signal);
    return WaitFor(std::exchange(daemon_, 0));
  }

  std::string Log() const { return ReadFile(Path("stderr")); }

  // The first group of `pattern`, once the log has it.
  std::string FromLog(const std::string& pattern) const {
    std::string text;
    std::smatch found;
    Await([&] { return std::regex_search(text = Log(), found, std::regex(pattern)); });
    return found[1];
  }

  void Await(const std::function<bool()>& condition) const {
    for (const Stopwatch clock; !condition();
         std::this_thread::sleep_for(std::chrono::milliseconds(10))) {
      if (clock.Seconds() > 60) throw std::runtime_error("waited in vain; the log:\n" + Log());
    }
  }

  // A kernel of its own for each size, with more schedules than a test has time for.
  static std::string Product(int size) {
    return fmt::format(
        "kernel p{0}(a: f32[{0}, 48], b: f32[48, 64]) -> (c: f32[{0}, 64]) {{\n"
        "axis i: {0}, j: 64, k: 48\nc[i, j] = sum[k](a[i, k] * b[k, j])\n}}\n",
        size);
  }
  std::string ProductFile(int size) const {
    return Write(fmt::format("p{}.ug", size), Product(size));
  }

  // With no limit on the trials, it goes on for ten minutes.
  static v1::TuneRequest Request(const std::string& text, int trials = 0) {
    v1::TuneRequest request;
    request.mutable_kernel()->mutable_notation()->set_text(text);
    request.set_device("cpu");
    *request.mutable_options() = ListingNewerTargets<v1::Options>();
    request.mutable_budget()->set_seconds(600);
    request.set_max_trials(trials);
    return request;
  }
  static v1::Result TuneText(const std::string& text, int trials = 1, const Endpoint& to = {}) {
    return Connection(to).Tune(Request(text, trials), [](const v1::Progress&) {}).result();
  }
  static std::string Detach(const std::string& text, int trials = 0) {
    v1::TuneRequest request = Request(text, trials);
    request.set_detach(true);
    return Connection().Tune(request, nullptr).job().id();
  }
  static v1::EntryState StateOfText(const std::string& text, const Endpoint& to = {}) {
    v1::LookupRequest request;
    request.add_kernels()->mutable_notation()->set_text(text);
    request.set_device("cpu");
    *request.mutable_options() = ListingNewerTargets<v1::Options>();
    return Connection(to).Lookup(request).answers(0).state();
  }
  void AwaitTrials(int count) const {
    Await([&] { return std::stoi(Sql("SELECT count(*) FROM trials")) >= count; });
  }

  pid_t daemon_ = 0;
};

}  // namespace ugtune::test
