#pragma once

#include <vector>

#include "search/space/shape/nest_shape.h"

// Which constant operands setup launches pack, and how.
namespace ugtune {

// Before a nest's loops are chosen: the operands that a CPU's generator may take to lie as it
// likes.
std::vector<Expr> ChoosePacked(const NestShape& shape, Knobs& knobs);
// After: stages those once. A GPU's are chosen only now, by how its loops would read them.
void StageOnce(const NestShape& shape, const Launch& launch, Nest& nest, Knobs& knobs);

}  // namespace ugtune
