#pragma once

#include <vector>

#include "ir/canonical/program.h"

namespace ugtune {

// The stages that must share a launch, so that no reduction in `recompute` is stored whole: such
// reductions, their readers, and whatever lies between those. Each group ascends. Two that would
// each need the other are one.
std::vector<std::vector<int>> RecomputingGroups(const Program& program);

// Renames axes so that the stages of a group read each other in place, where they can.
void AlignRecomputingGroups(Program& program);

}  // namespace ugtune
