#pragma once

#include <cstdint>
#include <vector>

#include "ir/kernel/kernel.h"

namespace ugtune {

// After how many terms those of `reduction` provably repeat, in row-major order of its axes, if
// each parameter's elements repeat after `input_periods`. If they do not, the number of terms.
int64_t TermPeriod(const Kernel& kernel, Expr reduction, const std::vector<int64_t>& input_periods);

}  // namespace ugtune
