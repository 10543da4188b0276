#include "client/cli/shared_budget.h"

#include <algorithm>

#include "base/trial_counts.h"
#include "base/util.h"

namespace ugtune {
namespace {

constexpr double kShareOfFirstSearches = 0.25;
// A search starts by computing its reference, so a shorter one would try nothing.
constexpr double kShortestSearchS = 1.5;
// Half of what a search will gain has come after about this many trials.
constexpr double kTrialsForHalfTheGain = 16;

uint32_t TrialsRun(const v1::TrialCounts& counts) {
  return counts.measured() + counts.wrong() + counts.failed();
}

// In microseconds for each call. Even a kernel at its floor may have a little to give.
double ExpectedSaving(const v1::Result& result) {
  if (result.ended_by() != "budget") return 0;
  const double time_us = result.timing().median_us();
  return std::max(time_us - result.floor_us(), 0.03 * time_us) /
         (1 + TrialsRun(result.trials()) / kTrialsForHalfTheGain);
}

v1::Result Joined(const v1::Result& earlier, v1::Result later) {
  AddCounts(*later.mutable_trials(), earlier.trials());
  later.set_search_s(later.search_s() + earlier.search_s());
  return later;
}

}  // namespace

std::vector<v1::Result> ShareBudget(int kernels, const SharedBudget& budget, const TuneStep& tune) {
  double left_s = budget.total_s;
  std::vector<v1::Result> results;
  std::vector<int> hopeful;
  for (int i = 0; i < kernels; ++i) {
    const double even_s = std::max(left_s, 0.0) / (kernels - i);
    // Two searches cost more than one, so there is just one where there is nothing to divide.
    const bool only = kernels == 1 || budget.each_s <= even_s;
    const double first_s =
        only ? even_s : std::min(even_s, budget.total_s * kShareOfFirstSearches / kernels);
    results.push_back(tune(i, std::min(first_s, budget.each_s), budget.trials, false));
    left_s -= results[i].search_s();
    if (!only && ExpectedSaving(results[i]) > 0) hopeful.push_back(i);
  }

  const auto saving = [&](int i) { return ExpectedSaving(results[i]); };
  // The least goes first, so that what it does not use passes to those with more to save.
  std::ranges::sort(hopeful, {}, saving);
  for (int place = 0; place < Count(hopeful); ++place) {
    double savings = 0;
    for (int later = place; later < Count(hopeful); ++later) savings += saving(hopeful[later]);
    v1::Result& result = results[hopeful[place]];
    const double seconds =
        std::min(left_s * saving(hopeful[place]) / savings, budget.each_s - result.search_s());
    if (seconds < kShortestSearchS) continue;
    const v1::Result more =
        tune(hopeful[place], seconds,
             budget.trials == 0 ? 0 : budget.trials - TrialsRun(result.trials()), true);
    left_s -= more.search_s();
    result = Joined(result, more);
  }
  return results;
}

}  // namespace ugtune
