#include "server/graph_search.h"

#include <google/protobuf/util/time_util.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/trial_counts.h"
#include "base/util.h"
#include "search/model/estimate.h"
#include "search/strategy/shares.h"
#include "server/ceilings.h"
#include "server/graph_handlers.h"
#include "server/search_job.h"
#include "server/worker_measurer.h"

namespace ugtune {
namespace {

// For timing default schedules, to find where the graph's time is. Most of that is compiling, which
// the first call would need anyway.
constexpr double kShareOfTheSurvey = 0.35;
constexpr int kMostSurveyRetakes = 2;
// A search first computes its reference, and builds, checks and times the default.
constexpr double kLeastSearchS = 1.2;
constexpr double kLeastRunsInASearch = 40;
// Even a part at its floor may have this much to give.
constexpr double kLeastRoom = 0.03;
// Half of what a search will gain has come after about this many trials.
constexpr double kTrialsForHalfTheGain = 16;
// A part that was never timed is taken to be this many times its floor.
constexpr double kUsualOverFloor = 2;
// A search ends by itself near its share, and is stopped if the budget is exceeded by this much.
constexpr double kOverrun = 1.03;

class GraphSearch {
 public:
  GraphSearch(Daemon& daemon, const CutGraph& graph, const v1::TuneRequest& request,
              const Turn& turn)
      : daemon_(daemon),
        graph_(graph),
        request_(request),
        turn_(turn),
        budget_s_(BudgetSeconds(request)),
        place_(daemon.machine.Place(turn.device, request.options(), request.target())),
        stored_(daemon, graph, place_),
        floors_us_(graph.parts.size()),
        trials_(graph.parts.size()) {}

  JobResult Run() {
    // The job that was ahead of this one may have been for the same graph.
    if (stored_.IsHitFor(request_)) return {CacheEntry{.result = stored_.Result()}};
    const bool had_ended = stored_.HasEnded();
    ceilings_ = CeilingsFor(daemon_, place_, turn_.cancelled, [this] { Report("calibrating"); });
    for (int part = 0; part < Count(graph_.parts); ++part) {
      if (StateOf(stored_.entry(part), place_.stamp) == v1::ENTRY_STATE_STALE) Confirm(part);
    }
    if (!had_ended || !stored_.IsHitFor(request_)) {
      std::vector<int> parts = PartsToSearch();
      Survey(parts);
      // What a round does not use goes to the parts that had more to try.
      while (!parts.empty() && HasTimeForASearch()) parts = SearchRound(std::move(parts));
      if (!parts.empty()) ended_by_ = "budget";
    }
    stored_.NoteSearch(!request_.samples().empty());

    v1::Result result = stored_.Result();
    result.set_cached(false);
    result.set_search_s(clock_.Seconds());
    result.set_ended_by(ended_by_);
    *result.mutable_trials() = counts_;
    spdlog::info("job {}: {:.4g} us after {} searches of {} parts", turn_.job_id,
                 result.timing().median_us(), searches_, graph_.parts.size());
    return {CacheEntry{.result = std::move(result)}, true};
  }

 private:
  const v1::Result::Part& facts(int part) const { return graph_.parts[part].facts; }
  double SecondsLeft() const { return std::max(budget_s_ - clock_.Seconds(), 0.0); }
  // As with any kernel, something is tried whatever the budget.
  bool HasTimeForASearch() const { return searches_ == 0 || SecondsLeft() >= kLeastSearchS; }

  // `progress` is that of the part in hand, if there is one.
  void Report(const std::string& phase, int part = -1, v1::Progress progress = {}) const {
    double best_us = totals_.timing().median_us();
    double default_us = totals_.default_timing().median_us();
    if (part >= 0 && progress.default_us() > 0) {
      const v1::Result::Part& known = totals_.parts(part);
      // The ratio holds for whichever sizes it is timed at.
      const double own_us =
          known.has_timing() ? known.default_timing().median_us() : progress.default_us();
      const double new_us = own_us * progress.best_us() / progress.default_us();
      const double old_us = known.timing().median_us();
      best_us += known.count() * (known.has_timing() ? std::min(new_us - old_us, 0.0) : new_us);
      default_us += known.count() * (own_us - known.default_timing().median_us());
    }
    progress.set_phase(phase);
    progress.set_device(place_.identity);
    progress.set_elapsed_s(clock_.Seconds());
    progress.set_best_us(best_us);
    progress.set_default_us(default_us);
    AddCounts(*progress.mutable_trials(), counts_);
    if (part >= 0) progress.set_part(facts(part).name());
    progress.set_parts_done(searches_);
    progress.set_parts(searches_ + planned_);
    turn_.report(progress);
  }

  [[noreturn]] static void Interrupted() {
    Fail(ErrorCode::kCancelled,
         "the search was interrupted; its best so far is kept, and asking again resumes it");
  }

  v1::TuneRequest RequestFor(int part) const {
    v1::TuneRequest own;
    *own.mutable_kernel() = graph_.parts[part].kernel;
    own.set_target(request_.target());
    *own.mutable_options() = request_.options();
    own.set_max_trials(request_.max_trials());
    own.set_seed(request_.seed());
    return own;
  }

  // Gives why it ended.
  std::string Search(int part, const v1::TuneRequest& request, const SearchScope& scope,
                     bool may_be_stopped) {
    v1::TrialCounts latest;
    const auto cancelled = [&] {
      return turn_.cancelled() || (may_be_stopped && clock_.Seconds() > budget_s_ * kOverrun);
    };
    const auto report = [&](const v1::Progress& progress) {
      latest = progress.trials();
      Report(progress.phase(), part, progress);
    };
    std::string ended_by = "budget";
    try {
      const JobResult found =
          RunSearch(daemon_, request, scope, {turn_.job_id, turn_.device, cancelled, report});
      ended_by = found.entry->result.ended_by();
      if (found.searched) latest = found.entry->result.trials();
    } catch (const Error& error) {
      if (error.code() != ErrorCode::kCancelled)
        Fail(error.code(), "in the part `{}`: {}", facts(part).name(), error.what());
    }
    if (turn_.cancelled()) Interrupted();
    AddCounts(counts_, latest);
    trials_[part] += latest.measured();
    stored_.Refresh(part);
    totals_ = stored_.Result();
    return ended_by;
  }

  void Confirm(int part) { Search(part, RequestFor(part), {.only_confirms = true}, false); }

  // The most costly first, by their floors.
  std::vector<int> PartsToSearch() {
    std::vector<int> parts;
    for (int part = 0; part < Count(graph_.parts); ++part) {
      const std::optional<CacheEntry>& entry = stored_.entry(part);
      const bool wants_samples = !(entry && entry->result.sampled()) &&
                                 !PartSamples(graph_.parts[part], request_.samples()).empty();
      if (facts(part).count() == 0 ||
          (IsHit(entry, place_.stamp) && !request_.force() && !wants_samples))
        continue;
      parts.push_back(part);
      if (entry) trials_[part] = entry->result.trials().measured();
      floors_us_[part] = FloorMicroseconds(PlacedKernel(graph_.parts[part].kernel, place_).program,
                                           place_.target, ceilings_);
    }
    // One whose work depends on data has no floor, and may be the most costly.
    std::ranges::stable_sort(parts, std::greater(), [&](int part) {
      return floors_us_[part] > 0 ? facts(part).count() * floors_us_[part] : INFINITY;
    });
    return parts;
  }

  // Times the defaults of those that have no clean time yet.
  void Survey(std::vector<int> parts) {
    std::erase_if(parts, [&](int part) {
      return totals_.parts(part).has_timing() && !totals_.parts(part).timing().noisy();
    });
    WorkerMeasurer measurer(daemon_.machine, place_,
                            {.seed = request_.seed(),
                             .checks = false,
                             .least_deadline_s = daemon_.limits.trial_s,
                             .most_contention = daemon_.limits.contention,
                             .cancelled = turn_.cancelled});
    v1::Build whole;
    whole.set_device(turn_.device);
    whole.set_target(request_.target());
    *whole.mutable_options() = request_.options();
    whole.mutable_schedule()->set_use_default(true);
    const std::vector<v1::Build> builds = PartBuilds(graph_, whole, place_);
    const double end_s = clock_.Seconds() + SecondsLeft() * kShareOfTheSurvey;
    for (auto next = parts.begin(); next != parts.end() && clock_.Seconds() < end_s;) {
      const std::vector<int> batch(
          next, next + std::min<int64_t>(2 * measurer.Parallelism(), parts.end() - next));
      next += Count(batch);
      const std::vector<Compiled> compiled = CompileAll(
          {daemon_, turn_.cancelled}, place_, Map(batch, [&](int part) { return builds[part]; }));
      for (int i = 0; i < Count(batch) && clock_.Seconds() < end_s; ++i) {
        Report("surveying", batch[i]);
        TimeDefault(batch[i], compiled[i].result.artifact(), measurer);
      }
    }
  }

  void TimeDefault(int part, const v1::Artifact& artifact, WorkerMeasurer& measurer) {
    const PlacedKernel placed(graph_.parts[part].kernel, place_);
    RequireRoom(placed.program, place_.device);
    measurer.SetKernel(graph_.parts[part].kernel, placed.program,
                       PartSamples(graph_.parts[part], request_.samples()));
    measurer.SetOrder(InterfaceOf(placed.kernel));
    Measurement timed = measurer.Time(artifact, {});
    // One noisy part makes the graph no hit, so a short burst of other work should not count.
    for (int retakes = 0; retakes < kMostSurveyRetakes && timed.timing.noisy(); ++retakes)
      timed = measurer.Time(artifact, {});
    // If it fails, so will its search, which says why.
    if (timed.outcome == v1::OUTCOME_OK)
      stored_.SetDefaultTime(part, timed.timing, floors_us_[part]);
    totals_ = stored_.Result();
  }

  Prospect ProspectOf(int part) const {
    const v1::Result::Part& known = totals_.parts(part);
    const double time_us =
        known.has_timing() ? known.timing().median_us() : kUsualOverFloor * floors_us_[part];
    const double room_us = std::max(time_us - floors_us_[part], kLeastRoom * time_us);
    return {known.count() * room_us / (1 + trials_[part] / kTrialsForHalfTheGain),
            kLeastSearchS + kLeastRunsInASearch * time_us / 1e6};
  }

  // Gives those that more time could help.
  std::vector<int> SearchRound(std::vector<int> parts) {
    std::ranges::stable_sort(parts, std::greater(),
                             [&](int part) { return ProspectOf(part).saving; });
    std::vector<int> unfinished;
    while (!parts.empty() && HasTimeForASearch()) {
      const std::vector<Prospect> prospects =
          Map(parts, [&](int part) { return ProspectOf(part); });
      const std::vector<double> shares = ShareSeconds(prospects, SecondsLeft());
      planned_ = std::max(Count(Filter(shares, [](double share) { return share > 0; })), 1);
      const int part = parts[0];
      parts.erase(parts.begin());
      v1::TuneRequest own = RequestFor(part);
      *own.mutable_budget() = google::protobuf::util::TimeUtil::MillisecondsToDuration(
          static_cast<int64_t>(1e3 * shares[0]));
      own.set_force(true);
      *own.mutable_samples() = PartSamples(graph_.parts[part], request_.samples());
      // A band that has no time to try anything gains nothing, and still has its costs.
      const auto bands = static_cast<int>(
          std::clamp<double>(shares[0] / (2 * prospects[0].least_s), 1, kMostBands));
      ended_by_ = Search(part, own, {.most_bands = bands}, searches_ > 0);
      ++searches_;
      --planned_;
      if (ended_by_ == "budget" && request_.max_trials() == 0) unfinished.push_back(part);
    }
    Append(unfinished, std::move(parts));
    return unfinished;
  }

  const Stopwatch clock_;
  Daemon& daemon_;
  const CutGraph& graph_;
  const v1::TuneRequest& request_;
  const Turn& turn_;
  const double budget_s_;
  const Placement place_;
  StoredGraph stored_;
  v1::Result totals_ = stored_.Result();
  v1::Ceilings ceilings_;
  std::vector<double> floors_us_;  // These two are by part.
  std::vector<double> trials_;
  v1::TrialCounts counts_;  // Of the searches that have ended.
  int searches_ = 0;
  int planned_ = 0;
  std::string ended_by_ = "confirmed";
};

}  // namespace

JobResult RunGraphSearch(Daemon& daemon, const CutGraph& graph, const v1::TuneRequest& request,
                         const Turn& turn) {
  return GraphSearch(daemon, graph, request, turn).Run();
}

}  // namespace ugtune
