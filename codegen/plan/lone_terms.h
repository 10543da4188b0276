#pragma once

#include <cstdint>
#include <vector>

#include "ir/canonical/program.h"

namespace ugtune {

// True if, at these run-time sizes, a sum has just one term, and that may be void. The canonical
// form for such fixed sizes has no sum there, and would let a NaN through.
bool HasLoneVoidTerm(Program program, const std::vector<int64_t>& sizes);

}  // namespace ugtune
