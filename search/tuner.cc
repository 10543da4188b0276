#include "search/tuner.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/sha256.h"
#include "base/util.h"
#include "codegen/lower.h"
#include "search/estimate.h"
#include "search/schedule_space.h"

namespace ugtune {
namespace {

// Ceilings are measured on a noisy machine, so a bound must be this far above the best to prune.
constexpr double kPruningMargin = 1.15;
// This many rounds in a row with nothing to compile mean that the space is spent.
constexpr int kMostFruitlessRounds = 60;
constexpr int kFinalists = 5;
constexpr double kFinalistSlack = 1.15;
constexpr double kShareForFinalists = 0.08;
constexpr double kFinalRuns = 40;
// A search this near the floor stops, once it has seen enough not to be fooled by a low ceiling.
constexpr double kNearFloor = 1.02;
constexpr uint32_t kTrialsBeforeFloor = 40;
// More than this in local memory, and the inner loop waits on it.
constexpr uint32_t kMostSpillBytes = 256;

struct Entrant {
  Candidate candidate;
  std::optional<int> point;  // None for a schedule that no knobs are known for.
  v1::Artifact artifact;
  v1::Timing timing;
  // What it ranks by: its time as if the machine ran as it did for the first entrant.
  double score = 0;
  double bound_us = 0;
  bool is_default = false;
  bool required = false;  // Exempt from pruning.
};

class Tuner {
 public:
  Tuner(const Program& program, const Target& target, Measurer& measurer,
        const SearchOptions& options)
      : program_(program),
        target_(target),
        measurer_(measurer),
        options_(options),
        floor_us_(FloorMicroseconds(program, target, options.ceilings)),
        space_(program, target, options.ceilings),
        strategy_(space_, options.seed) {}

  SearchResult Run() {
    Report("preparing");
    RunBatch(FirstBatch());
    try {
      while (!Done()) {
        std::vector<Entrant> batch = NextBatch();
        if (batch.empty()) break;
        RunBatch(std::move(batch));
      }
    } catch (const Error& error) {
      if (error.code() != ErrorCode::kCancelled || checked_.empty()) throw;
    }
    if (checked_.empty())
      Broken("no schedule of `{}` ran correctly; the first failure was: {}", program_.name,
             first_failure_);
    for (int i = 0; i < space_.illegal(); ++i) {
      counts_.set_generated(counts_.generated() + 1);
      Prune("device limit");
    }
    return Confirm();
  }

 private:
  double best_us() const { return checked_.empty() ? 0 : checked_[0].timing.median_us(); }
  std::string Text(const Schedule& schedule) const {
    return PrintSchedule(program_, schedule, Naming::kCanonical);
  }
  bool OutOfTrials(size_t more = 0) const {
    return options_.max_trials > 0 &&
           std::cmp_greater_equal(counts_.measured() + counts_.wrong() + counts_.failed() + more,
                                  options_.max_trials);
  }
  // Leaves the finalists their share, or their few runs each where the kernel is slow.
  bool OutOfTime(double step_s = 0) const {
    const double reserve_s =
        std::clamp(kFinalRuns * best_us() / 1e6, options_.budget_s * kShareForFinalists,
                   options_.budget_s / 2);
    return clock_.Seconds() + step_s + reserve_s >= options_.budget_s || options_.cancelled();
  }

  bool Done() const {
    const bool at_floor = counts_.measured() >= kTrialsBeforeFloor && best_us() >= floor_us_ &&
                          best_us() <= floor_us_ * kNearFloor;
    return OutOfTime(compile_s_) || OutOfTrials() || at_floor;
  }

  void Report(const std::string& phase) const {
    v1::Progress progress;
    progress.set_phase(phase);
    *progress.mutable_trials() = counts_;
    progress.set_best_us(best_us());
    progress.set_default_us(default_timing_.median_us());
    options_.on_progress(progress);
  }

  void Prune(const std::string& reason) {
    counts_.set_pruned(counts_.pruned() + 1);
    ++(*counts_.mutable_pruned_by())[reason];
  }

  // Adds the candidate to `batch`, with its source, unless it is a repeat or cannot win.
  void Admit(Entrant entrant, std::vector<Entrant>& batch) {
    if (!seen_.insert(Text(entrant.candidate.schedule)).second) return;
    counts_.set_generated(counts_.generated() + 1);
    std::optional<Plan> plan;
    try {
      plan = MakePlan(program_, entrant.candidate.schedule, target_);
    } catch (const Error& illegal) {
      if (entrant.is_default) first_failure_ = illegal.what();
      return Prune("device limit");
    }
    entrant.bound_us = EstimateCost(*plan, options_.ceilings).lower_bound_us;
    // If the best has beaten its own bound, the ceilings are low, and all bounds shrink alike.
    if (!entrant.required && !checked_.empty() &&
        entrant.bound_us > std::max(best_us(), checked_[0].bound_us) * kPruningMargin) {
      return Prune("estimate");
    }
    entrant.artifact = GenerateCode(*plan);
    if (!sources_.insert(Sha256(entrant.artifact.SerializeAsString())).second)
      return Prune("same code");
    batch.push_back(std::move(entrant));
  }

  std::vector<Entrant> FirstBatch() {
    std::vector<Entrant> batch;
    const Candidate usual = DefaultCandidate(program_, target_);
    const std::optional<int> start = space_.Add(usual);
    if (start) strategy_.StartNear(*start);
    Admit({.candidate = usual, .point = start, .is_default = true, .required = true}, batch);

    const Trial* fastest = nullptr;
    const auto time_of = [](const Trial& trial) { return trial.measurement.timing.median_us(); };
    for (const Trial& trial : options_.history) {
      const bool ok = trial.measurement.outcome == v1::OUTCOME_OK;
      if (ok && (fastest == nullptr || time_of(trial) < time_of(*fastest))) fastest = &trial;
      const std::optional<int> point = space_.Add(trial.knobs);
      if (point && space_.CandidateAt(*point).schedule == trial.schedule)
        strategy_.Observe(*point, ok ? std::optional(time_of(trial)) : std::nullopt);
    }
    if (options_.incumbent) {
      Admit({.candidate = {.schedule = *options_.incumbent}, .required = true}, batch);
    } else if (fastest != nullptr) {
      Admit(
          {.candidate = {.given = fastest->knobs, .schedule = fastest->schedule}, .required = true},
          batch);
    }
    for (const Trial& trial : options_.history) seen_.insert(Text(trial.schedule));
    for (const KnobValues& given : options_.hints) {
      if (const std::optional<int> point = space_.Add(given)) strategy_.Suggest(*point);
    }
    return batch;
  }

  std::vector<Entrant> NextBatch() {
    std::vector<Entrant> batch;
    const auto has_room = [&] {
      return Count(batch) < measurer_.Parallelism() && !OutOfTrials(batch.size());
    };
    for (int round = 0; round < kMostFruitlessRounds && has_room() && !OutOfTime(); ++round) {
      for (const int point : strategy_.Propose(measurer_.Parallelism() - Count(batch))) {
        if (has_room()) Admit({space_.CandidateAt(point), point}, batch);
      }
    }
    return batch;
  }

  // For a candidate that was not timed, but is known to be slow.
  void Lose(const Entrant& entrant, const std::string& reason) {
    Prune(reason);
    if (entrant.point) strategy_.Observe(*entrant.point, std::nullopt);
  }

  void RunBatch(std::vector<Entrant> batch) {
    std::vector<v1::Artifact*> artifacts;
    artifacts.reserve(batch.size());
    for (Entrant& entrant : batch) artifacts.push_back(&entrant.artifact);
    const Stopwatch compiling;
    const std::vector<std::string> complaints = measurer_.Compile(artifacts);
    compile_s_ = compiling.Seconds();
    for (size_t i = 0; i < batch.size(); ++i) {
      Entrant& entrant = batch[i];
      if (!complaints[i].empty()) {
        Record(entrant, {v1::OUTCOME_COMPILE_ERROR, complaints[i]});
        continue;
      }
      counts_.set_compiled(counts_.compiled() + 1);
      if (!entrant.required && entrant.artifact.spill_bytes() > kMostSpillBytes) {
        Lose(entrant, "spills");
      } else if (entrant.required || !OutOfTime()) {
        const bool rivalled = !entrant.required && !checked_.empty();
        const Measurement measurement = measurer_.Measure(
            entrant.artifact, rivalled ? Rival{&checked_[0].artifact, best_us()} : Rival{});
        measurement.abandoned ? Lose(entrant, "first run") : Record(entrant, measurement);
      }
    }
  }

  void Record(Entrant& entrant, const Measurement& measurement) {
    options_.on_trial({entrant.candidate.given, entrant.candidate.schedule, measurement});
    if (measurement.outcome == v1::OUTCOME_OK) {
      counts_.set_measured(counts_.measured() + 1);
      entrant.timing = measurement.timing;
      entrant.score = entrant.timing.median_us() *
                      (measurement.rival_us > 0 ? checked_[0].score / measurement.rival_us : 1);
      if (entrant.is_default) default_timing_ = entrant.timing;
      if (entrant.point) strategy_.Observe(*entrant.point, entrant.score);
      checked_.push_back(std::move(entrant));
      std::ranges::stable_sort(checked_, {}, &Entrant::score);
      for (int i = Count(checked_) - 1; i >= kFinalists; --i) {
        if (!checked_[i].required) checked_.erase(checked_.begin() + i);
      }
    } else {
      measurement.outcome == v1::OUTCOME_WRONG ? counts_.set_wrong(counts_.wrong() + 1)
                                               : counts_.set_failed(counts_.failed() + 1);
      if (first_failure_.empty()) first_failure_ = measurement.detail;
      if (entrant.point) strategy_.Observe(*entrant.point, std::nullopt);
    }
    Report("searching");
  }

  // The search's own minimum is biased low, so what is published comes from a fresh comparison.
  SearchResult Confirm() {
    const bool interrupted = options_.cancelled();
    const double limit = checked_[0].score * kFinalistSlack;
    std::erase_if(checked_, [&](const Entrant& e) { return !e.required && e.score > limit; });
    if (!interrupted) {
      Report("confirming");
      std::vector<const v1::Artifact*> artifacts;
      artifacts.reserve(checked_.size());
      for (const Entrant& finalist : checked_) artifacts.push_back(&finalist.artifact);
      const std::vector<v1::Timing> timings = measurer_.Compare(
          artifacts, std::min(options_.budget_s, clock_.Seconds()) * kShareForFinalists);
      for (size_t i = 0; i < timings.size(); ++i) {
        checked_[i].timing = timings[i];
        checked_[i].score = timings[i].median_us();
        if (checked_[i].is_default) default_timing_ = timings[i];
      }
    }
    const Entrant& winner = *std::ranges::min_element(checked_, {}, &Entrant::score);
    return {winner.candidate.schedule, winner.artifact, winner.timing,
            default_timing_,           counts_,         interrupted};
  }

  const Program& program_;
  const Target& target_;
  Measurer& measurer_;
  const SearchOptions& options_;
  const double floor_us_;
  Stopwatch clock_;
  double compile_s_ = 0;  // What the last batch took.
  ScheduleSpace space_;
  Strategy strategy_;
  std::set<std::string> seen_;
  std::set<std::string> sources_;
  std::vector<Entrant> checked_;  // The fastest few, fastest first, and the required ones.
  v1::Timing default_timing_;
  v1::TrialCounts counts_;
  std::string first_failure_;
};

}  // namespace

SearchResult Search(const Program& program, const Target& target, Measurer& measurer,
                    const SearchOptions& options) {
  return Tuner(program, target, measurer, options).Run();
}

}  // namespace ugtune
