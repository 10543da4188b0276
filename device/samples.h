#pragma once

#include <vector>

#include "ugtune/v1/artifact.pb.h"

namespace ugtune {

// Timing samples, in microseconds, and the rule for when a candidate has had enough of them.
class Samples {
 public:
  void Add(double time_us) { times_.push_back(time_us); }
  void Clear() { times_.clear(); }
  int count() const { return static_cast<int>(times_.size()); }

  // `rival_us` is the best time so far, or 0; `spent_s` is how long sampling has taken.
  bool AreEnough(double rival_us, double spent_s) const;
  // Needs at least one sample.
  v1::Timing Summary(const std::string& timer) const;

 private:
  std::vector<double> times_;
};

}  // namespace ugtune
