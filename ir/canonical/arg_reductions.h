#pragma once

#include "ir/kernel/kernel.h"

namespace ugtune {

// The kernel with each argmax and argmin written out as plain reductions, which need no pairs of a
// value and an index, and so get every schedule.
Kernel WithoutArgReductions(const Kernel& kernel);

}  // namespace ugtune
