#pragma once

#include "codegen/build/nest_context.h"

// The statements of a store at indices from data. NestBuilder makes the loops between these two.
namespace ugtune {

// The terms of one register tile, each to its element of the target or of a private copy.
Block ScatterStep(const NestContext& context);

// The whole nest, from its `loops`: this part's share of them, between the clearing of its private
// copies and their sum.
Block AroundScatter(const NestContext& context, Block loops);

// The launch that adds the parts of an earlier one to their target.
Block AddScatteredParts(LaunchContext& launch);

}  // namespace ugtune
