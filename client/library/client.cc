// Client and Function, of ug_tune.h.
#include <google/protobuf/util/time_util.h>

#include <future>
#include <thread>

#include "base/error.h"
#include "base/host_cpu.h"
#include "base/launchable_targets.h"
#include "client/library/loaded_kernel.h"
#include "client/rpc/connection.h"
#include "client/rpc/kernel_file.h"
#include "device/runtime/library.h"

namespace ug_tune {
namespace {

namespace v1 = ugtune::v1;
using ugtune::LoadedKernel;
using ugtune::Refuse;

constexpr std::chrono::milliseconds kWatcherPeriod(50);

template <typename Action>
auto WithStandardErrors(const Action& action) {
  try {
    return action();
  } catch (const ugtune::Error& error) {
    if (error.code() == ugtune::ErrorCode::kInvalidInput) throw std::invalid_argument(error.what());
    throw std::runtime_error(error.what());
  }
}

v1::Kernel MessageOf(const Kernel& kernel) {
  v1::Kernel message;
  const bool from_file = kernel.form == Kernel::Form::kFile;
  if (from_file) message = ugtune::ReadKernelFile(kernel.source);
  if (kernel.form == Kernel::Form::kNotation) message.mutable_notation()->set_text(kernel.source);
  if (kernel.form == Kernel::Form::kProtobuf && !message.ParseFromString(kernel.source))
    Refuse("this is not a serialized ugtune.v1.Kernel");
  if (!ugtune::SetLaunch(kernel.grid, kernel.block, from_file ? kernel.source : "this", message) &&
      std::max(kernel.grid, kernel.block) > 1)
    Refuse("`grid` and `block` are for SSA and block kernels");
  if (!message.has_notation() && !kernel.sizes.empty()) Refuse("only the notation has sizes");
  for (const auto& [name, size] : kernel.sizes)
    (*message.mutable_notation()->mutable_sizes())[name] = size;
  if (message.has_notation() && !kernel.name.empty())
    message.mutable_notation()->set_kernel_name(kernel.name);
  return message;
}

// The code runs in this process, whose CPU may be older than a remote daemon's. Asking about AMX
// has a cost, which a program that uses only its GPU is spared.
v1::Options LaunchableHere(const std::string& device) {
  return ugtune::ListingNewerTargets<v1::Options>([&](ugtune::Features needs) {
    return !device.starts_with("cuda") && ugtune::HostHas(needs);
  });
}

v1::TuneRequest RequestFor(const Kernel& kernel, const Options& options) {
  if (!(options.budget_s >= 0 && options.budget_s < 1e8))
    Refuse("the budget must be a number of seconds, not {}", options.budget_s);
  v1::TuneRequest request;
  *request.mutable_kernel() = MessageOf(kernel);
  request.set_device(options.device);
  *request.mutable_options() = LaunchableHere(options.device);
  request.mutable_options()->set_tf32(options.tf32);
  request.mutable_options()->set_threads(options.threads);
  request.mutable_options()->set_alignment(options.alignment);
  *request.mutable_budget() = google::protobuf::util::TimeUtil::MillisecondsToDuration(
      static_cast<int64_t>(1e3 * options.budget_s));
  request.set_max_trials(options.trials);
  request.set_seed(options.seed);
  request.set_force(options.force);
  return request;
}

std::optional<v1::Result> Winner(ugtune::Connection& daemon, const v1::TuneRequest& tune) {
  v1::LookupRequest request;
  *request.add_kernels() = tune.kernel();
  request.set_device(tune.device());
  *request.mutable_options() = tune.options();
  const v1::LookupResponse::Answer answer = daemon.Lookup(request).answers(0);
  return answer.state() == v1::ENTRY_STATE_COMPLETE ? std::optional(answer.result()) : std::nullopt;
}

v1::Result DefaultFor(ugtune::Connection& daemon, const v1::TuneRequest& tune) {
  v1::CompileRequest request;
  v1::Build& build = *request.mutable_build();
  *build.mutable_kernel() = tune.kernel();
  build.set_device(tune.device());
  *build.mutable_options() = tune.options();
  build.mutable_schedule()->set_use_default(true);
  const v1::CompileResponse compiled = daemon.Compile(request);
  v1::Result result;
  *result.mutable_signature() = compiled.signature();
  result.set_schedule(compiled.schedule());
  *result.mutable_artifact() = compiled.artifact();
  return result;
}

}  // namespace

struct Function::State {
  explicit State(const v1::Result& result) : first(result) {}
  ~State() { stop.request_stop(); }

  // Neither is unloaded before the end, since a launch may still be running it.
  const LoadedKernel first;
  std::optional<LoadedKernel> winner;
  std::atomic<const LoadedKernel*> current = &first;
  std::stop_source stop;
  std::shared_future<void> search;  // Last: it uses the rest, and waits when destroyed.
};

const Info& Function::info() const { return state_->current.load()->info(); }

void Function::Launch(const Argument* arguments, size_t count, const LaunchOptions& options) const {
  WithStandardErrors([&] { state_->current.load()->Launch({arguments, count}, options); });
}

bool Function::Wait(double seconds) const {
  const std::shared_future<void> search = state_->search;
  if (!search.valid()) return true;
  if (search.wait_for(std::chrono::duration<double>(seconds)) != std::future_status::ready)
    return false;
  WithStandardErrors([&] { search.get(); });
  return true;
}

struct Client::State : ugtune::Connection {
  using Connection::Connection;
};

Client::Client(const Server& server) {
  const std::filesystem::path library = ugtune::FileOf(&kWatcherPeriod);
  state_ = WithStandardErrors([&] {
    return std::make_shared<State>(ugtune::Endpoint{
        server.address, server.token, server.tls_ca, server.tls_cert, server.tls_key,
        weakly_canonical(library).parent_path().parent_path() / "bin"});
  });
}

Function Client::Tune(const Kernel& kernel, const Options& options, const Watcher& watcher) const {
  return WithStandardErrors([&] {
    const v1::TuneRequest request = RequestFor(kernel, options);
    std::mutex mutex;
    Progress latest = {"starting"};
    const auto on_progress = [&](const v1::Progress& progress) {
      const std::lock_guard lock(mutex);
      latest = {progress.phase(), progress.elapsed_s(), progress.best_us(), progress.default_us(),
                progress.trials().measured()};
    };
    std::packaged_task<v1::Result(std::stop_token)> search([&](const std::stop_token& stop) {
      return state_->Tune(request, on_progress, stop).result();
    });
    std::future<v1::Result> result = search.get_future();
    const std::jthread caller(std::move(search));
    const auto snapshot = [&] {
      const std::lock_guard lock(mutex);
      return latest;
    };
    while (watcher && result.wait_for(kWatcherPeriod) != std::future_status::ready)
      watcher(snapshot());
    Function function;
    function.state_ = std::make_shared<Function::State>(result.get());
    return function;
  });
}

std::optional<Function> Client::Lookup(const Kernel& kernel, const Options& options) const {
  return WithStandardErrors([&] {
    std::optional<Function> function;
    if (const auto result = Winner(*state_, RequestFor(kernel, options)))
      function.emplace().state_ = std::make_shared<Function::State>(*result);
    return function;
  });
}

Function Client::Start(const Kernel& kernel, const Options& options) const {
  return WithStandardErrors([&] {
    v1::TuneRequest request = RequestFor(kernel, options);
    const std::optional<v1::Result> cached = Winner(*state_, request);
    Function function;
    function.state_ =
        std::make_shared<Function::State>(cached ? *cached : DefaultFor(*state_, request));
    if (cached && !options.force) return function;

    request.set_detach(true);
    // Wait reports a refusal, such as a full queue's: the function works without a search.
    std::shared_future<v1::TuneResponse> queued =
        std::async(std::launch::deferred, [&] { return state_->Tune(request, nullptr); });
    queued.wait();
    Function::State& state = *function.state_;
    state.search = std::async(std::launch::async, [&state, daemon = state_, request, queued] {
      if (queued.get().has_job())
        daemon->WatchJob(
            queued.get().job().id(), [](const v1::Progress&) {}, state.stop.get_token());
      const std::optional<v1::Result> result = Winner(*daemon, request);
      if (!result)
        ugtune::Broken("the winner was removed from the cache before it could be loaded");
      state.current = &state.winner.emplace(*result);
    });
    return function;
  });
}

}  // namespace ug_tune
