#pragma once

#include "ir/ug/trace.h"

namespace ugtune::ug {

// The test of an If. ug has no comparisons, so people write `i < n` as `Max(n - i, 0)` or the like.
// Such a test comes back as comparisons of indices, which bound loops and offsets.
Expr IsNotZero(Trace& trace, Expr value);

}  // namespace ugtune::ug
