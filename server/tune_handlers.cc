// The RPCs that search, or answer from the cache.
#include <spdlog/spdlog.h>

#include "base/error.h"
#include "base/util.h"
#include "codegen/lower.h"
#include "ir/front_end.h"
#include "search/estimate.h"
#include "search/tuner.h"
#include "server/ceilings.h"
#include "server/handlers.h"
#include "server/worker_measurer.h"

namespace ugtune {
namespace {

constexpr double kUsualBudgetS = 20;

v1::EntryState StateOf(const CacheEntry& entry, const std::string& stamp) {
  if (entry.stamp != stamp) return v1::ENTRY_STATE_STALE;
  return entry.complete ? v1::ENTRY_STATE_COMPLETE : v1::ENTRY_STATE_PARTIAL;
}

// A stored result in this caller's names and argument order.
v1::Result ForCaller(const Job& job, const CacheEntry& entry, bool cached, bool omit_artifact) {
  v1::Result result = entry.result;
  *result.mutable_signature() = SignatureOf(job.kernel);
  result.set_schedule(
      PrintSchedule(job.program, ParseSchedule(job.program, entry.canonical_schedule)));
  result.set_cached(cached);
  if (cached) {
    result.clear_search_s();
    result.clear_ended_by();
    result.mutable_trials()->Clear();
  }
  ToCallerOrder(job.program, *result.mutable_artifact());
  if (omit_artifact) result.clear_artifact();
  return result;
}

uint64_t Whole(double count) { return static_cast<uint64_t>(std::min(count, 0x1p63)); }

class TuneJob {
 public:
  TuneJob(const Call& call, const v1::TuneRequest& request, const Stream<v1::TuneResponse>& send)
      : call_(call),
        request_(request),
        send_(send),
        job_(request.kernel(), call.machine.Place(request.device(), request.options())) {}

  void Run() {
    if (job_.place.device.backend() == v1::BACKEND_EMULATOR) {
      Refuse("the emulator gives no times, so it cannot tune: use it with `check` or `run`");
    }
    const double budget_s =
        request_.has_budget()
            ? static_cast<double>(request_.budget().seconds()) + request_.budget().nanos() / 1e9
            : kUsualBudgetS;
    if (budget_s < 0) Refuse("the budget cannot be negative");
    if (AnswerFromCache()) return;
    const auto turn = TakeDevice(call_, job_, [&] { Report("waiting"); });
    // The search that was ahead of this one may have been for the same kernel.
    if (AnswerFromCache()) return;

    clock_ = {};
    WorkerMeasurer measurer(call_.machine, job_.place,
                            {.seed = request_.seed(), .cancelled = call_.cancelled});
    measurer.SetKernel(request_.kernel(), job_.program);
    const SearchOptions options = OptionsFor(budget_s);
    measurer.StartPreparing();
    spdlog::info("tuning {} ({:.12}) on {}", job_.kernel.name, job_.id.key, job_.id.device);
    const CacheEntry entry =
        EntryFor(Search(job_.program, job_.place.target, measurer, options), options.ceilings);
    // Nothing was compared, so the stored winner's figures are better than these.
    if (entry.result.ended_by() != "interrupted" || !HasWinner()) call_.cache.Put(entry);
    spdlog::info("tuned {}: {:.4g} us after {} trials", job_.kernel.name,
                 entry.result.timing().median_us(), entry.result.trials().measured());
    if (call_.cancelled())
      Fail(ErrorCode::kCancelled,
           "the search was interrupted; its best so far is kept, and asking again resumes it");
    Answer(entry, false);
  }

 private:
  bool HasWinner() const {
    return stored_ && StateOf(*stored_, job_.place.stamp) == v1::ENTRY_STATE_COMPLETE;
  }

  bool AnswerFromCache() {
    stored_ = call_.cache.Find(job_.id);
    if (!stored_ || !HasWinner() || request_.force()) return false;
    Answer(*stored_, true);
    return true;
  }

  void Answer(const CacheEntry& entry, bool cached) const {
    v1::TuneResponse response;
    *response.mutable_result() = ForCaller(job_, entry, cached, request_.omit_artifact());
    send_(response);
  }

  void Report(v1::Progress progress) const {
    progress.set_device(job_.id.device);
    progress.set_elapsed_s(clock_.Seconds());
    v1::TuneResponse response;
    *response.mutable_progress() = std::move(progress);
    send_(response);
  }

  void Report(const char* phase) const {
    v1::Progress progress;
    progress.set_phase(phase);
    Report(progress);
  }

  v1::Ceilings Ceilings() const {
    if (auto known = call_.cache.FindCeilings(job_.id.device)) return *known;
    Report("calibrating");
    const v1::Ceilings measured = MeasureCeilings(call_.machine, job_.place, call_.cancelled);
    call_.cache.PutCeilings(job_.id.device, measured);
    return measured;
  }

  void Store(const Trial& trial) const {
    StoredTrial stored = {trial.knobs,
                          PrintSchedule(job_.program, trial.schedule, Naming::kCanonical)};
    stored.trial.set_schedule(PrintSchedule(job_.program, trial.schedule));
    stored.trial.set_outcome(trial.measurement.outcome);
    stored.trial.set_time_us(trial.measurement.timing.median_us());
    stored.trial.set_detail(trial.measurement.detail);
    call_.cache.AddTrial(job_.id, job_.place.stamp, stored);
    if (trial.measurement.outcome == v1::OUTCOME_OK) return;
    spdlog::error(
        "a candidate was rejected ({}): {}\nThat is a bug in ug-tune. To reproduce it, save the "
        "kernel and the schedule below, and run\n"
        "  ug-tune check KERNEL --device {} --seed {} --schedule SCHEDULE\n{}{}",
        v1::Outcome_Name(trial.measurement.outcome), trial.measurement.detail,
        job_.place.device.id(), request_.seed(), PrintKernel(job_.kernel), stored.trial.schedule());
  }

  SearchOptions OptionsFor(double budget_s) const {
    SearchOptions options = {
        .max_trials = static_cast<int>(std::min<uint32_t>(request_.max_trials(), INT32_MAX)),
        .seed = request_.seed(),
        .ceilings = Ceilings(),
        .on_trial = [this](const Trial& trial) { Store(trial); },
        .on_progress = [this](const v1::Progress& progress) { Report(progress); },
        .cancelled = call_.cancelled};
    options.budget_s = std::max(budget_s - clock_.Seconds(), 0.0);
    for (const StoredTrial& stored : call_.cache.Trials(job_.id, job_.place.stamp)) {
      Trial trial = {stored.knobs,
                     ParseSchedule(job_.program, stored.canonical_schedule),
                     {stored.trial.outcome()}};
      trial.measurement.timing.set_median_us(stored.trial.time_us());
      options.history.push_back(std::move(trial));
    }
    const Work work = WorkOf(job_.program);
    options.hints = call_.cache.Hints(job_.id, FamilyOf(job_.program), work.flops + work.bytes);
    if (!stored_ || stored_->canonical_schedule.empty()) return options;
    options.incumbent = ParseSchedule(job_.program, stored_->canonical_schedule);
    options.incumbent_holds = stored_->complete;
    // A finished search that has only gone stale needs its winner confirmed, and no more.
    if (stored_->complete && !request_.force()) options.budget_s = 0;
    return options;
  }

  CacheEntry EntryFor(const SearchResult& found, const v1::Ceilings& ceilings) const {
    CacheEntry entry = {
        .id = job_.id,
        .stamp = job_.place.stamp,
        .complete = !found.interrupted,
        .kernel = request_.kernel(),
        .canonical_schedule = PrintSchedule(job_.program, found.schedule, Naming::kCanonical),
        .family = FamilyOf(job_.program)};
    const Work work = WorkOf(job_.program);
    v1::Result& result = entry.result;
    *result.mutable_signature() = SignatureOf(job_.kernel);
    result.set_key(job_.id.key);
    result.set_device(job_.id.device);
    result.set_schedule(PrintSchedule(job_.program, found.schedule));
    *result.mutable_timing() = found.timing;
    *result.mutable_default_timing() = found.default_timing;
    result.set_floor_us(FloorMicroseconds(job_.program, job_.place.target, ceilings));
    result.set_flops(Whole(work.flops));
    result.set_bytes(Whole(work.bytes));
    result.set_search_s(clock_.Seconds());
    *result.mutable_trials() = found.counts;
    result.set_ended_by(found.ended_by);
    *result.mutable_artifact() = found.artifact;
    return entry;
  }

  const Call& call_;
  const v1::TuneRequest& request_;
  const Stream<v1::TuneResponse>& send_;
  Job job_;
  std::optional<CacheEntry> stored_;
  Stopwatch clock_;
};

}  // namespace

Job::Job(const v1::Kernel& message, Placement placement)
    : kernel(ReadKernel(message)),
      program(Canonicalize(kernel)),
      place(std::move(placement)),
      id{program.key, place.identity, place.options} {}

std::unique_lock<std::timed_mutex> TakeDevice(const Call& call, const Job& job,
                                              const std::function<void()>& waiting) {
  std::unique_lock turn(call.machine.JobLock(job.place.device.id()), std::try_to_lock);
  if (!turn) waiting();
  while (!turn && !turn.try_lock_for(std::chrono::milliseconds(100))) {
    if (call.cancelled()) Fail(ErrorCode::kCancelled, "cancelled while waiting for the device");
  }
  return turn;
}

void Tune(const Call& call, const v1::TuneRequest& request, const Stream<v1::TuneResponse>& send) {
  TuneJob(call, request, send).Run();
}

v1::LookupResponse Lookup(const Call& call, const v1::LookupRequest& request) {
  const Placement place = call.machine.Place(request.device(), request.options());
  v1::LookupResponse response;
  for (const v1::Kernel& kernel : request.kernels()) {
    const Job job(kernel, place);
    const std::optional<CacheEntry> entry = call.cache.Find(job.id);
    v1::LookupResponse::Answer& answer = *response.add_answers();
    answer.set_key(job.id.key);
    answer.set_state(entry ? StateOf(*entry, place.stamp) : v1::ENTRY_STATE_MISSING);
    if (entry && entry->stamp == place.stamp)
      *answer.mutable_result() = ForCaller(job, *entry, true, request.omit_artifact());
  }
  return response;
}

v1::ListEntriesResponse ListEntries(const Call& call, const v1::ListEntriesRequest& request) {
  std::vector<Placement> present;
  for (const v1::ListDevicesResponse list = call.machine.Devices();
       const v1::Device& device : list.devices()) {
    present.push_back(call.machine.Place(device.id(), {}));
  }
  v1::ListEntriesResponse response;
  for (const CacheEntry& stored : call.cache.List(request.match())) {
    // Only an entry for a device that is here can be known to be stale.
    const auto device = std::ranges::find_if(present, [&](const Placement& place) {
      return stored.id.device.find(fmt::format(": {},", place.device.model())) != std::string::npos;
    });
    v1::Entry& entry = *response.add_entries();
    *entry.mutable_result() = stored.result;
    entry.set_state(StateOf(stored, device == present.end() ? stored.stamp : device->stamp));
    entry.set_options(stored.id.options);
    entry.set_stamp(stored.stamp);
    entry.set_updated_at(stored.updated_at);
    if (!request.details()) continue;
    entry.set_kernel(PrintKernel(ReadKernel(stored.kernel)));
    for (const StoredTrial& trial : call.cache.Trials(stored.id, stored.stamp))
      *entry.add_trials() = trial.trial;
  }
  return response;
}

v1::ListDevicesResponse ListDevices(const Call& call, const v1::ListDevicesRequest& /*request*/) {
  v1::ListDevicesResponse response = call.machine.Devices();
  for (v1::Device& device : *response.mutable_devices()) {
    if (auto ceilings = call.cache.FindCeilings(call.machine.Place(device.id(), {}).identity))
      *device.mutable_ceilings() = *ceilings;
  }
  return response;
}

}  // namespace ugtune
