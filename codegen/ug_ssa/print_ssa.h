#pragma once

#include <string>

#include "codegen/plan/plan.h"

namespace ugtune {

// The scheduled kernel as ug's serde prints an SSA, with "grid" and "block" beside "instrs".
// Refuses what ug's instructions cannot express, and says what that is.
//
// ug has no masked store, so each factor shrinks to one that divides its extent. What ug has no
// instruction for is left out: staging, vectors, atoms, carries and prefetches.
std::string PrintSsa(const Kernel& kernel, const Plan& plan);

}  // namespace ugtune
