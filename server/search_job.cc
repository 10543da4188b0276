#include "server/search_job.h"

#include <spdlog/spdlog.h>

#include "base/error.h"
#include "base/util.h"
#include "codegen/lower.h"
#include "search/model/estimate.h"
#include "search/strategy/tuner.h"
#include "server/ceilings.h"
#include "server/worker_measurer.h"

namespace ugtune {
namespace {

constexpr double kUsualBudgetS = 20;

class SearchJob {
 public:
  SearchJob(Daemon& daemon, const v1::TuneRequest& request, bool only_confirms, const Turn& turn)
      : daemon_(daemon),
        cache_(daemon.cache),
        request_(request),
        only_confirms_(only_confirms),
        turn_(turn),
        placed_(request.kernel(),
                daemon.machine.Place(turn.device, request.options(), request.target())),
        program_(placed_.program),
        stored_(daemon.Find(program_.key, placed_.place)) {}

  JobResult Run() {
    // The job that was ahead of this one may have been for the same kernel.
    const bool has_winner = StateOf(stored_, placed_.place.stamp) == v1::ENTRY_STATE_COMPLETE;
    if (has_winner && !request_.force()) return {stored_};

    WorkerMeasurer measurer(daemon_.machine, placed_.place,
                            {.seed = request_.seed(),
                             .least_deadline_s = daemon_.limits.trial_s,
                             .cancelled = turn_.cancelled});
    measurer.SetKernel(request_.kernel(), program_);
    const SearchOptions options = Options();
    measurer.StartPreparing();
    spdlog::info("job {}: searching on {} ({}), from {} stored trials", turn_.job_id, turn_.device,
                 placed_.id.device, options.history.size());
    const SearchResult found = Search(program_, placed_.place.target, measurer, options);
    const CacheEntry entry = EntryFor(found, options.ceilings);
    // Nothing was compared, and perhaps the stored winner has not even run, so that one stays.
    if (!found.interrupted || !stored_ || !stored_->complete) cache_.Put(entry);
    daemon_.KeepCacheLimit();
    spdlog::info("job {}: {:.4g} us after {} trials", turn_.job_id, found.timing.median_us(),
                 found.counts.measured());
    if (found.interrupted) {
      Fail(ErrorCode::kCancelled,
           "the search was interrupted; its best so far is kept, and asking again resumes it");
    }
    return {entry, true};
  }

 private:
  void Report(v1::Progress progress) const {
    progress.set_device(placed_.id.device);
    progress.set_elapsed_s(clock_.Seconds());
    turn_.report(progress);
  }

  v1::Ceilings Ceilings() const {
    if (auto known = cache_.FindCeilings(placed_.id.device)) return *known;
    v1::Progress progress;
    progress.set_phase("calibrating");
    Report(progress);
    const v1::Ceilings measured = MeasureCeilings(daemon_.machine, placed_.place, turn_.cancelled);
    cache_.PutCeilings(placed_.id.device, measured);
    return measured;
  }

  void Store(const Trial& trial) const {
    StoredTrial stored = {trial.knobs, PrintSchedule(program_, trial.schedule, Naming::kCanonical)};
    stored.trial.set_schedule(PrintSchedule(program_, trial.schedule));
    stored.trial.set_outcome(trial.measurement.outcome);
    stored.trial.set_time_us(trial.measurement.timing.median_us());
    stored.trial.set_detail(trial.measurement.detail);
    cache_.AddTrial(placed_.id, placed_.place.stamp, stored);
    daemon_.metrics.CountTrial(trial.measurement.outcome);
    if (trial.measurement.outcome == v1::OUTCOME_OK) return;
    spdlog::error(
        "job {}: a candidate was rejected ({}): {}\nUnless its worker was killed, that is a bug in "
        "ug-tune. To reproduce it, save the kernel and the schedule below, and run\n"
        "  ug-tune check KERNEL --device {} --seed {} --schedule SCHEDULE\n{}{}",
        turn_.job_id, v1::Outcome_Name(trial.measurement.outcome), trial.measurement.detail,
        turn_.device, request_.seed(), PrintKernel(placed_.kernel), stored.trial.schedule());
  }

  SearchOptions Options() const {
    SearchOptions options = {
        .max_trials = static_cast<int>(std::min<uint32_t>(request_.max_trials(), INT32_MAX)),
        .seed = request_.seed(),
        .ceilings = Ceilings(),
        .on_trial = [this](const Trial& trial) { Store(trial); },
        .on_progress = [this](const v1::Progress& progress) { Report(progress); },
        .cancelled = turn_.cancelled};
    options.budget_s =
        only_confirms_ ? 0 : std::max(BudgetSeconds(request_) - clock_.Seconds(), 0.0);
    for (const StoredTrial& stored : cache_.Trials(placed_.id, placed_.place.stamp)) {
      Trial trial = {stored.knobs,
                     ParseSchedule(program_, stored.canonical_schedule),
                     {stored.trial.outcome()}};
      trial.measurement.timing.set_median_us(stored.trial.time_us());
      options.history.push_back(std::move(trial));
    }
    const Work work = WorkOf(program_);
    options.hints = cache_.Hints(placed_.id, FamilyOf(program_), work.flops + work.bytes);
    if (!stored_ || stored_->canonical_schedule.empty()) return options;
    options.incumbent = ParseSchedule(program_, stored_->canonical_schedule);
    options.incumbent_holds = stored_->complete;
    // A finished search that has only gone stale needs its winner confirmed, and no more.
    options.only_confirms = stored_->complete && !request_.force();
    return options;
  }

  CacheEntry EntryFor(const SearchResult& found, const v1::Ceilings& ceilings) const {
    CacheEntry entry =
        NewEntry(placed_.id, request_.kernel(), placed_.kernel, program_, found.schedule);
    entry.stamp = placed_.place.stamp;
    entry.complete = only_confirms_ ? found.ended_by == "confirmed" : !found.interrupted;
    v1::Result& result = entry.result;
    *result.mutable_timing() = found.timing;
    *result.mutable_default_timing() = found.default_timing;
    result.set_floor_us(FloorMicroseconds(program_, placed_.place.target, ceilings));
    result.set_search_s(clock_.Seconds());
    *result.mutable_trials() = found.counts;
    result.set_ended_by(found.ended_by);
    *result.mutable_artifact() = found.artifact;
    return entry;
  }

  const Stopwatch clock_;
  Daemon& daemon_;
  Cache& cache_;
  const v1::TuneRequest& request_;
  const bool only_confirms_;
  const Turn& turn_;
  const PlacedKernel placed_;
  const Program& program_;
  const std::optional<CacheEntry> stored_;
};

}  // namespace

JobResult RunSearch(Daemon& daemon, const v1::TuneRequest& request, bool only_confirms,
                    const Turn& turn) {
  return SearchJob(daemon, request, only_confirms, turn).Run();
}

double BudgetSeconds(const v1::TuneRequest& request) {
  if (!request.has_budget()) return kUsualBudgetS;
  return static_cast<double>(request.budget().seconds()) + request.budget().nanos() / 1e9;
}

}  // namespace ugtune
