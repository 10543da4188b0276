#pragma once

#include <vector>

#include "ir/graph/graph.h"
#include "ugtune/v1/artifact.pb.h"

namespace ugtune {

// A graph's artifact but for its parts: the steps, and a workspace in which buffers that are never
// live together share their bytes. `sizes` are the whole's. The order of the buffers is chosen at
// the typical sizes, and holds at all.
v1::Artifact OutlineOf(const Graph& graph, const std::vector<Size>& sizes);

// Each part's arguments must be in the order of its kernel's parameters.
v1::Artifact JoinParts(v1::Artifact outline, std::vector<v1::Artifact> parts);

}  // namespace ugtune
