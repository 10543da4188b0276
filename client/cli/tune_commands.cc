// The commands that start, follow and end searches.
#include <google/protobuf/util/time_util.h>

#include <future>
#include <thread>

#include "base/enum_names.h"
#include "base/error.h"
#include "client/cli/report.h"
#include "client/cli/requests.h"
#include "client/cli/shared_budget.h"

namespace ugtune {
namespace {

void PrintResult(const Flags& flags, const v1::Result& result, bool first) {
  if (flags.json) return PrintJson(ResultJson(result));
  fmt::print("{}{}", first ? "" : "\n", ResultText(result));
  std::fflush(stdout);
}

void PrintJob(const Flags& flags, const v1::Job& job) {
  const v1::Progress& progress = job.progress();
  if (flags.json) {
    return PrintJson({{"id", job.id()},
                      {"kind", job.kind()},
                      {"state", LowerName(job.state())},
                      {"name", job.name()},
                      {"key", job.key()},
                      {"device", job.device()},
                      {"client", job.client()},
                      {"detached", job.detached()},
                      {"callers", job.callers()},
                      {"phase", progress.phase()},
                      {"elapsed_s", progress.elapsed_s()},
                      {"measured", progress.trials().measured()},
                      {"best_us", progress.best_us()},
                      {"error", job.error()}});
  }
  std::string line = fmt::format("{}  {:<9}  {} {} on {} for {}", job.id(), LowerName(job.state()),
                                 job.kind(), job.name(), job.device(), job.client());
  if (progress.best_us() > 0) {
    line += fmt::format(": best {} after {:.1f} s and {} trials", FormatTime(progress.best_us()),
                        progress.elapsed_s(), progress.trials().measured());
  }
  fmt::print("{}{}\n", line, job.state() == v1::JOB_STATE_FAILED ? "\n    " + job.error() : "");
}

// How many of these searches the daemon can run at once.
int UsableDevices(Connection& daemon, const std::string& device) {
  if (device != "auto" && device != "cuda") return 1;
  const v1::ListDevicesResponse list = daemon.ListDevices();
  return static_cast<int>(
      std::ranges::count(list.devices(), list.devices(0).model(), &v1::Device::model));
}

}  // namespace

int TuneCommand(const Flags& flags) {
  const bool shares = !flags.total_budget.empty();
  const double total_s = shares ? ParseSeconds(flags.total_budget, "--total-budget") : 0;
  const double each_s =
      !flags.budget.empty() ? ParseSeconds(flags.budget, "--budget") : (shares ? total_s : 20);
  Connection daemon(flags.endpoint);
  const std::vector<ChosenKernel> kernels = ChooseKernels(daemon, flags);
  std::stop_source failed;
  const auto tune = [&](int i, double seconds, uint32_t trials, bool resumes) {
    v1::TuneRequest request;
    *request.mutable_kernel() = kernels[i].kernel;
    request.set_device(flags.device);
    request.set_target(flags.target);
    *request.mutable_options() = OptionsFrom(flags);
    *request.mutable_budget() = google::protobuf::util::TimeUtil::MillisecondsToDuration(
        static_cast<int64_t>(1e3 * seconds));
    request.set_max_trials(trials);
    *request.mutable_samples() = kernels[i].samples;
    request.set_seed(flags.seed);
    request.set_force(flags.force || resumes);
    request.set_omit_artifact(true);
    request.set_detach(flags.detach);
    ProgressLine line(kernels[i].signature.name());
    return daemon.Tune(
        request, [&](const v1::Progress& progress) { line.Update(progress); }, failed.get_token());
  };
  if (shares) {
    const std::vector<v1::Result> results =
        ShareBudget(Count(kernels), {total_s, each_s, flags.trials},
                    [&](auto... step) { return tune(step...).result(); });
    for (int i = 0; i < Count(results); ++i) PrintResult(flags, results[i], i == 0);
    return 0;
  }

  // One request for each GPU is in flight, and the results are printed in order.
  std::vector<std::packaged_task<v1::TuneResponse()>> searches;
  std::vector<std::future<v1::TuneResponse>> answers;
  for (int i = 0; i < Count(kernels); ++i) {
    answers.push_back(searches.emplace_back([&, i] { return tune(i, each_s, flags.trials, false); })
                          .get_future());
  }
  std::atomic<size_t> next = 0;
  std::vector<std::jthread> callers(kernels.size() > 1 ? UsableDevices(daemon, flags.device) : 1);
  for (std::jthread& caller : callers) {
    caller = std::jthread([&](const std::stop_token& leaving) {
      const std::stop_callback cancel(leaving, [&] { failed.request_stop(); });
      for (size_t i = next++; i < searches.size() && !failed.stop_requested(); i = next++)
        searches[i]();
    });
  }
  for (int i = 0; i < Count(answers); ++i) {
    const v1::TuneResponse answer = answers[i].get();
    answer.has_job() ? PrintJob(flags, answer.job()) : PrintResult(flags, answer.result(), i == 0);
  }
  return 0;
}

int LookupCommand(const Flags& flags) {
  Connection daemon(flags.endpoint);
  const std::vector<ChosenKernel> kernels = ChooseKernels(daemon, flags);
  v1::LookupRequest request;
  for (const ChosenKernel& chosen : kernels) *request.add_kernels() = chosen.kernel;
  request.set_device(flags.device);
  request.set_target(flags.target);
  *request.mutable_options() = OptionsFrom(flags);
  request.set_omit_artifact(true);
  const v1::LookupResponse response = daemon.Lookup(request);
  bool all_hits = true;
  for (int i = 0; i < Count(kernels); ++i) {
    const v1::LookupResponse::Answer& answer = response.answers(i);
    const std::string& name = kernels[i].signature.name();
    const std::string state = LowerName(answer.state());
    all_hits &= answer.state() == v1::ENTRY_STATE_COMPLETE;
    if (flags.json) {
      Json object = {{"name", name}, {"key", answer.key()}, {"state", state}};
      if (answer.has_result()) object.update(ResultJson(answer.result()));
      PrintJson(object);
    } else {
      fmt::print("{}: {}\n{}", name, state, answer.has_result() ? ResultText(answer.result()) : "");
    }
  }
  return all_hits ? 0 : 1;
}

int JobsCommand(const Flags& flags) {
  const v1::ListJobsResponse list = Connection(flags.endpoint).ListJobs(flags.all);
  if (list.jobs().empty() && !flags.json) fmt::print(stderr, "no jobs\n");
  for (const v1::Job& job : list.jobs()) PrintJob(flags, job);
  return 0;
}

int WatchCommand(const Flags& flags) {
  Connection daemon(flags.endpoint);
  for (const std::string& id : flags.jobs) {
    const v1::WatchJobResponse last = [&] {
      ProgressLine line("job " + id);
      return daemon.WatchJob(id, [&](const v1::Progress& progress) { line.Update(progress); });
    }();
    if (last.has_result()) PrintResult(flags, last.result(), &id == flags.jobs.data());
  }
  return 0;
}

int CancelCommand(const Flags& flags) {
  if (flags.all != flags.jobs.empty()) Refuse("name the jobs to cancel, or say --all");
  Connection daemon(flags.endpoint);
  std::vector<std::string> ids = flags.jobs;
  if (flags.all) {
    // The last first, so that none of them starts meanwhile.
    for (const v1::ListJobsResponse list = daemon.ListJobs(false); const v1::Job& job : list.jobs())
      ids.insert(ids.begin(), job.id());
  }
  for (const std::string& id : ids) PrintJob(flags, daemon.CancelJob(id));
  return 0;
}

}  // namespace ugtune
