#pragma once

#include <functional>
#include <vector>

#include "ugtune/v1/tuner.pb.h"

namespace ugtune {

struct SharedBudget {
  double total_s = 0;
  double each_s = 0;    // The most for one kernel.
  uint32_t trials = 0;  // Likewise; 0 means no limit.
};

// One search of a kernel. If it `resumes`, it goes on from this kernel's earlier one.
using TuneStep =
    std::function<v1::Result(int kernel, double seconds, uint32_t trials, bool resumes)>;

// Gives every kernel a short search, and the rest of the time to those with the most to save. Each
// result counts the trials and seconds of all of its kernel's searches.
std::vector<v1::Result> ShareBudget(int kernels, const SharedBudget& budget, const TuneStep& tune);

}  // namespace ugtune
