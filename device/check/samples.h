#pragma once

#include <string>
#include <vector>

#include "ugtune/v1/artifact.pb.h"

// When to stop timing. All of this sees only numbers.
namespace ugtune {

// One contender's samples, in microseconds, taken in turns with its rivals'.
class Samples {
 public:
  void AddTurn(const std::vector<double>& times_us);
  // The fastest sample of each turn: noise only ever slows a run.
  const std::vector<double>& turns() const { return turns_; }
  // Needs at least one sample.
  v1::Timing Summary(const std::string& timer) const;

 private:
  std::vector<double> times_;
  std::vector<double> turns_;
};

// One time over another, with a 90% confidence interval.
struct TimeRatio {
  double value = 1;
  double margin = 1;  // The interval is from value / margin to value * margin.

  bool SurelyAbove(double bar) const { return value / margin > bar; }
  bool SurelyBelow(double bar) const { return value * margin < bar; }
  // True if more samples could not change a choice by more than 1%.
  bool Settled() const { return SurelyAbove(1) || SurelyBelow(1) || margin < 1.01; }
};

// Compares turn with turn, so that a drift in the machine's speed cancels. A round or two says
// little about their scatter, so that of earlier comparisons counts too.
class Referee {
 public:
  // Both have one time for each round, and at least one.
  TimeRatio Compare(const std::vector<double>& turns, const std::vector<double>& rival) const;
  void Learn(const std::vector<double>& turns, const std::vector<double>& rival);

 private:
  // Of a round's log ratio. It starts at what a busy shared CPU shows.
  double usual_variance_ = 0.13 * 0.13;
};

// Whether a candidate has been timed enough against the best so far.
bool ScreenedEnough(const TimeRatio& ratio, int rounds, double spent_s);

}  // namespace ugtune
