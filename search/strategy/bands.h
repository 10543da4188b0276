#pragma once

#include <cstdint>
#include <vector>

#include "ir/expr/formula.h"

namespace ugtune {

// Each band takes a share of the budget, and a compile and a check at the least.
constexpr int kMostBands = 9;

// Where a search tries to cut the ranges of run-time sizes, widest first. The first has the whole
// ranges. Each has the typical values that it is timed at, and one has `usual`, unless that is 0.
// Most reach down to the least values, so that one can serve in place of a later one that proves no
// faster.
std::vector<std::vector<Size>> BandsOf(const std::vector<Size>& sizes,
                                       const std::vector<int64_t>& usual,
                                       int most_bands = kMostBands);

}  // namespace ugtune
