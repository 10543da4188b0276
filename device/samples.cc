#include "device/samples.h"

#include <algorithm>

namespace ugtune {

bool Samples::AreEnough(double rival_us, double spent_s) const {
  if (times_.empty()) return false;
  // Noise only ever slows a run, so the fastest sample says whether a candidate could still win.
  const double ratio = rival_us > 0 ? std::ranges::min(times_) / rival_us : 0;
  if (ratio > 3 || (ratio > 1.3 && count() >= 3) || (ratio > 1.05 && count() >= 7)) return true;
  return (spent_s >= 0.02 && count() >= 11) || (spent_s >= 0.08 && count() >= 3) || spent_s >= 1;
}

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
