#pragma once

#include <vector>

#include "codegen/build/staged_tile.h"

namespace ugtune {

// Adds one matrix instruction's products of `sum` to each atom of `accumulator`'s tile.
Stmt MatrixStep(const NestContext& context, const std::vector<StagedTile>& tiles, const Stage& sum,
                Expr accumulator);

}  // namespace ugtune
