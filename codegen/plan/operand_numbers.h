#pragma once

#include <vector>

#include "ir/canonical/program.h"

namespace ugtune {

// What a schedule's `stage N` counts: OperandsOf, and among them the reads of bounds from data.
// Those end loops, so a copy of one is not made.
std::vector<Expr> NumberedOperandsOf(const Program& program, const std::vector<int>& stages);

}  // namespace ugtune
