#pragma once

#include <vector>

#include "codegen/build/nest_context.h"

namespace ugtune {

// A launch with no nests that fills the memory of `packed`.
LaunchPlan SetupLaunch(const Plan& plan, const LaunchPlan& user, const PackedValue& packed);
// Its body.
Block BuildPacking(LaunchContext& launch, const NestPlan& nest, const PackedValue& packed);

// What a step of the nest prefetches of its packed values.
std::vector<Write> PrefetchesOfPacked(const NestContext& context);

}  // namespace ugtune
