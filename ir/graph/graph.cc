#include "ir/graph/graph.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/util.h"
#include "ir/kernel/uncut.h"

namespace ugtune {
namespace {

// Attention with its norm has five, and a transformer's block twelve or more.
constexpr int kMostFoldsUncut = 10;

}  // namespace

bool IsGraph(const Kernel& kernel) {
  return WhyOnlyAGraph(kernel) ||
         std::ranges::count_if(kernel.Nodes(), &Node::IsFold) > kMostFoldsUncut;
}

std::string PrintGraph(const Kernel& whole, const Graph& graph) {
  std::string text;
  for (int part = 0; part < Count(graph.parts); ++part)
    text += fmt::format("# Part {}\n{}\n", part, graph.parts[part].text);
  for (int number = 0; number < Count(graph.steps); ++number) {
    const Graph::Step& step = graph.steps[number];
    const Kernel& part = graph.parts[step.part].kernel;
    std::vector<std::string> inputs;
    std::vector<std::string> outputs;
    for (int i = 0; i < Count(step.arguments); ++i) {
      const auto [kind, position] = step.arguments[i];
      if (kind == Graph::Argument::Kind::kNothing) continue;
      const std::string& name = kind == Graph::Argument::Kind::kParam
                                    ? whole.params[position].name
                                    : graph.buffers[position].name;
      (part.params[i].output ? outputs : inputs).push_back(name);
    }
    text += fmt::format("# {} {}: part {}, {}({}) -> ({})\n",
                        number < graph.setup ? "Setup step" : "Step", number, step.part, part.name,
                        fmt::join(inputs, ", "), fmt::join(outputs, ", "));
  }
  return text;
}

}  // namespace ugtune
