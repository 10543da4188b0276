#pragma once

#include <map>

#include "ir/graph/groups.h"
#include "ir/graph/memory.h"

namespace ugtune::cut {

// The memory of each stored value: its home, or a buffer whose dimensions are in the order that
// suits what writes it and what reads it.
std::map<int, Memory> ChooseLayouts(Flow& flow, const std::vector<Traits>& traits,
                                    const Homes& homes, const Grouping& grouping);

}  // namespace ugtune::cut
