#include "device/samples.h"

#include <algorithm>

namespace ugtune {

bool ScreenedEnough(double ratio, int rounds, double spent_s) {
  if (ratio > 1.3 || (ratio > 1.03 && rounds >= 2)) return true;
  return (spent_s >= 0.03 && rounds >= 4) || (spent_s >= 0.2 && rounds >= 2) || spent_s >= 1;
}

double Samples::Fastest() const { return std::ranges::min(times_); }

v1::Timing Samples::Summary(const std::string& timer) const {
  std::vector<double> sorted = times_;
  std::ranges::sort(sorted);
  const size_t last = sorted.size() - 1;
  v1::Timing timing;
  timing.set_median_us((sorted[last / 2] + sorted[(last + 1) / 2]) / 2);
  timing.set_spread_us((sorted[last - last / 4] - sorted[last / 4]) / 2);
  timing.set_samples(sorted.size());
  timing.set_timer(timer);
  return timing;
}

}  // namespace ugtune
