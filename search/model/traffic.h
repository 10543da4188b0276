#pragma once

#include "codegen/plan/plan.h"

namespace ugtune {

// The fewest bytes that a nest can fetch into caches of this size, one for each core, whatever they
// choose to keep. Each run of a loop that touches more than fits must fetch the excess anew.
double LeastBytesFetched(const Program& program, const NestPlan& nest, int64_t capacity);

}  // namespace ugtune
