#include "ir/kernel/uncut.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/util.h"

namespace ugtune {

std::optional<std::string> WhyOnlyAGraph(const Kernel& kernel) {
  if (Count(kernel.params) > kMostParams) return fmt::format("has over {} parameters", kMostParams);
  const auto writes = [](const Statement& statement) { return statement.output >= 0; };
  if (std::ranges::count_if(kernel.statements, writes) > kMostStatements)
    return fmt::format("has over {} statements that write outputs", kMostStatements);
  for (const Expr node : kernel.Nodes()) {
    if (node->depth > kMostDepth)
      return fmt::format("is over {} operators deep, with its temporaries", kMostDepth);
    if (IsFinalRead(node)) return "uses `after`";
  }
  return std::nullopt;
}

}  // namespace ugtune
