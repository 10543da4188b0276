#include "device/check/samples.h"

#include <algorithm>
#include <cmath>

#include "base/util.h"

namespace ugtune {
namespace {

// 1.645 standard errors of a median, which are 1.25 times those of a mean.
constexpr double kStandardErrors = 2.06;
constexpr double kDeviationsInMad = 1.48;
// The earlier scatter counts as this many rounds.
constexpr double kRoundsOfTrust = 2;
// About a quarter of what the next candidate takes to compile.
constexpr double kLongestScreeningS = 0.02;

double Median(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

struct Scatter {
  double centre = 0;
  double variance = 0;
};

Scatter LogRatios(const std::vector<double>& turns, const std::vector<double>& rival) {
  constexpr double kShortestUs = 1e-6;  // A kernel with nothing to do takes no time.
  std::vector<double> logs(turns.size());
  for (size_t i = 0; i < logs.size(); ++i)
    logs[i] = std::log(std::max(turns[i], kShortestUs) / std::max(rival[i], kShortestUs));
  const double centre = Median(logs);
  for (double& value : logs) value = std::fabs(value - centre);
  return {centre, std::pow(kDeviationsInMad * Median(logs), 2)};
}

}  // namespace

void Samples::AddTurn(const std::vector<double>& times_us) {
  Append(times_, times_us);
  turns_.push_back(std::ranges::min(times_us));
}

v1::Timing Samples::Summary(const std::string& timer) const {
  std::vector<double> sorted = times_;
  std::ranges::sort(sorted);
  const size_t last = sorted.size() - 1;
  v1::Timing timing;
  timing.set_median_us(Median(sorted));
  timing.set_spread_us((sorted[last - last / 4] - sorted[last / 4]) / 2);
  timing.set_samples(sorted.size());
  timing.set_timer(timer);
  return timing;
}

TimeRatio Referee::Compare(const std::vector<double>& turns,
                           const std::vector<double>& rival) const {
  const Scatter own = LogRatios(turns, rival);
  const double rounds = Count(turns);
  const double variance = (kRoundsOfTrust * usual_variance_ + (rounds - 1) * own.variance) /
                          (kRoundsOfTrust + rounds - 1);
  return {std::exp(own.centre), std::exp(kStandardErrors * std::sqrt(variance / rounds))};
}

void Referee::Learn(const std::vector<double>& turns, const std::vector<double>& rival) {
  const double weight = (Count(turns) - 1.0) / (Count(turns) + 5);
  usual_variance_ += weight * (LogRatios(turns, rival).variance - usual_variance_);
}

bool ScreenedEnough(const TimeRatio& ratio, int rounds, double spent_s) {
  if (ratio.SurelyAbove(1) || (ratio.Settled() && rounds >= 2)) return true;
  // One that may become the best gets longer: every later candidate is judged against it.
  const double longest_s = kLongestScreeningS * (ratio.value < 1 ? 4 : 1);
  return spent_s >= longest_s * (rounds >= 3 ? 1 : (rounds == 2 ? 3 : 12));
}

}  // namespace ugtune
