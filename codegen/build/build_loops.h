#pragma once

#include "codegen/loops/loops.h"
#include "codegen/plan/plan.h"

namespace ugtune {

// A routine for each launch: plain loops, with abstract copies, pipelines and matrix steps, and no
// barriers yet. Every access that padding could take out of range has a guard in its mask, unless
// its range proves it needless. One setup routine for each packed value comes first.
std::vector<Routine> BuildLoops(const Plan& plan);

}  // namespace ugtune
