#include "ir/kernel/uncut.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "base/util.h"

namespace ugtune {

int64_t DepthOf(const Kernel& kernel) {
  std::map<int, int> read_after;  // The depth of each such output.
  int deepest = 0;
  for (const Expr node : kernel.Nodes()) {
    deepest = std::max(deepest, node->depth);
    if (IsFinalRead(node)) read_after[node->buffer()] = 0;
  }
  for (const Statement& statement : kernel.statements) {
    const auto output = read_after.find(statement.output);
    if (output == read_after.end()) continue;
    output->second = std::max(output->second, statement.value->depth);
    for (const Expr index : statement.indices)
      output->second = std::max(output->second, index->depth);
  }
  int64_t depth = deepest;
  for (const auto& output : read_after) depth += output.second;
  return depth;
}

std::optional<std::string> WhyOnlyAGraph(const Kernel& kernel) {
  if (Count(kernel.params) > kMostParams) return fmt::format("has over {} parameters", kMostParams);
  const auto writes = [](const Statement& statement) { return statement.output >= 0; };
  if (std::ranges::count_if(kernel.statements, writes) > kMostStatements)
    return fmt::format("has over {} statements that write outputs", kMostStatements);
  if (std::ranges::any_of(kernel.Nodes(), IsFinalRead)) return "uses `after`";
  if (DepthOf(kernel) > kMostDepth)
    return fmt::format("is over {} operators deep, with its temporaries", kMostDepth);
  return std::nullopt;
}

}  // namespace ugtune
