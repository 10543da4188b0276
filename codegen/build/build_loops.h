#pragma once

#include "codegen/loops/loops.h"
#include "codegen/plan/plan.h"

namespace ugtune {

struct Lowered {
  std::vector<Routine> routines;
  int64_t workspace_bytes = 0;
};

// The nests as the plan describes them, with staging, barriers and combines. Every access that
// padding could take out of range has a guard in its mask, unless its range proves it needless.
Lowered BuildLoops(const Plan& plan);

}  // namespace ugtune
