#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "ir/kernel/kernel.h"

// What only a graph may have: see ir/graph/graph.h.
namespace ugtune {

// True for `after(y[...])`, a kLoad of an output's final contents. It has a 1 in `ints`. Every
// statement that writes the output comes before it, but for StartAddedOutputsAtZero's.
inline bool IsFinalRead(Expr node) { return node->op == Op::kLoad && !node->ints.empty(); }

// Through its temporaries, and perhaps through each output whose final contents it reads.
int64_t DepthOf(const Kernel& kernel);

// Why the kernel cannot be made canonical as a whole, if it cannot: "has over 1024 parameters".
std::optional<std::string> WhyOnlyAGraph(const Kernel& kernel);

}  // namespace ugtune
