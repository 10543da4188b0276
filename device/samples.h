#pragma once

#include <string>
#include <vector>

#include "ugtune/v1/artifact.pb.h"

namespace ugtune {

// Timing samples, in microseconds. Reading them needs at least one.
class Samples {
 public:
  void Add(double time_us) { times_.push_back(time_us); }
  // Noise only ever slows a run, so this says whether a candidate could still win.
  double Fastest() const;
  v1::Timing Summary(const std::string& timer) const;

 private:
  std::vector<double> times_;
};

// Whether a candidate that takes `ratio` times its rival's time has been timed enough, after this
// many rounds and seconds. Clear losers stop early.
bool ScreenedEnough(double ratio, int rounds, double spent_s);

}  // namespace ugtune
