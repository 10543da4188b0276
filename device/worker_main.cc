// ug-tune-worker: serves the daemon's requests on descriptor 3 until that closes.
#include <poll.h>
#include <sys/resource.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <thread>

#include "base/error.h"
#include "base/util.h"
#include "device/compiler.h"
#include "device/harness.h"
#include "device/samples.h"
#include "device/worker.h"
#include "ir/front_end.h"

namespace ugtune {
namespace {

// Samples in a row for each finalist. The first only warms the caches after another's turn.
constexpr int kSamplesInATurn = 4;
constexpr double kLongestTurnS = 0.005;
constexpr int kFewestTurns = 3;
constexpr double kLongestComparisonS = 5;

class Session {
 public:
  worker::Reply Serve(worker::Request& request) {
    worker::Reply reply;
    try {
      Dispatch(request, reply);
    } catch (const Fault& fault) {
      reply.set_wrong(fault.what());
    } catch (const Error& error) {
      reply.set_error_code(static_cast<int>(error.code()));
      reply.set_error(error.what());
    } catch (const std::bad_alloc&) {
      reply.set_error_code(static_cast<int>(ErrorCode::kOutOfMemory));
      reply.set_error("there is not enough memory for the kernel's buffers");
    }
    return reply;
  }

 private:
  void Dispatch(worker::Request& request, worker::Reply& reply) {
    if (request.has_describe()) {
      for (const v1::Device& device : DescribeDevices(request.describe()))
        *reply.add_devices() = device;
    } else if (request.has_compile()) {
      Compile(*request.mutable_compile());
      *reply.mutable_artifact() = request.compile();
    } else if (request.has_compile_to_ptx()) {
      reply.set_ptx(CompileToPtx(request.compile_to_ptx()));
    } else if (request.has_prepare()) {
      Prepare(request.prepare());
    } else if (harness_ == nullptr) {
      Broken("the worker has no kernel prepared");
    } else if (request.has_measure()) {
      Measure(request.measure(), reply);
    } else {
      Compare(request.compare(), reply);
    }
  }

  void Prepare(const worker::Request::Prepare& task) {
    harness_.reset();
    if (device_ == nullptr) device_ = OpenDevice(task.device());
    kernel_ = ReadKernel(task.kernel());
    harness_ = std::make_unique<Harness>(
        *device_, kernel_,
        Harness::Options{task.seed(), static_cast<int>(task.alignment()), task.checks()});
  }

  double Sample(Module& module, const v1::Artifact& artifact) {
    return harness_->Time(module, static_cast<int64_t>(artifact.workspace_bytes()));
  }

  void Measure(const worker::Request::Measure& task, worker::Reply& reply) {
    const std::unique_ptr<Module> module = device_->Load(task.artifact());
    if (task.check())
      reply.set_wrong(
          harness_->Check(*module, static_cast<int64_t>(task.artifact().workspace_bytes()))
              .value_or(""));
    if (!task.time() || !reply.wrong().empty()) return;
    const Stopwatch clock;
    Samples samples;
    std::string timer;
    while (!samples.AreEnough(task.rival_us(), clock.Seconds())) {
      const double time_us = Sample(*module, task.artifact());
      // Times from two timers must not mix, and CUPTI can fail at any point.
      if (std::exchange(timer, device_->timer()) != device_->timer()) samples.Clear();
      samples.Add(time_us);
    }
    *reply.add_timings() = samples.Summary(timer);
  }

  void Compare(const worker::Request::Compare& task, worker::Reply& reply) {
    std::vector<std::unique_ptr<Module>> modules;
    for (const v1::Artifact& artifact : task.artifacts())
      modules.push_back(device_->Load(artifact));
    std::vector<Samples> samples(modules.size());
    const Stopwatch clock;
    std::string timer = device_->timer();
    const auto more = [&](int turns) {
      return turns == 0 ||
             clock.Seconds() < (turns < kFewestTurns ? kLongestComparisonS : task.seconds());
    };
    for (int turns = 0; more(turns); ++turns) {
      for (int i = 0; i < Count(modules); ++i) {
        Sample(*modules[i], task.artifacts(i));
        const Stopwatch turn;
 for (int n = 1; n < kSamplesInATurn && turn.Seconds() < kLongestTurnS; ++n) { samples[i].Add(Sample(*modules[i], task.artifacts(i))); }
      }
      if (std::exchange(timer, device_->timer()) != device_->timer()) {
        samples.assign(modules.size(), {});
        turns = -1;
      }
    }
    for (const Samples& finalist : samples) *reply.add_timings() = finalist.Summary(timer);
  }

  std::unique_ptr<Device> device_;
  Kernel kernel_;
  std::unique_ptr<Harness> harness_;
};

// Even a hung kernel or compiler must not outlive the daemon.
void DieWithTheDaemon() {
  pollfd wait = {.fd = kWorkerSocket, .events = POLLRDHUP};
  TEMP_FAILURE_RETRY(poll(&wait, 1, -1));
  kill(0, SIGKILL);
}

}  // namespace
}  // namespace ugtune

int main() {
  using namespace ugtune;
  if (getsid(0) != getpid()) {
    std::fputs("ug-tune-worker is started by ug-tuned, not by hand\n", stderr);
    return 2;
  }
  // A candidate's crash is an ordinary result, and its core file would be as large as its buffers.
  const rlimit no_core = {0, 0};
  setrlimit(RLIMIT_CORE, &no_core);
  std::thread(DieWithTheDaemon).detach();
  Session session;
  worker::Request request;
  while (ReceiveMessage(kWorkerSocket, request) &&
         SendMessage(kWorkerSocket, session.Serve(request))) {
  }
  return 0;
}
