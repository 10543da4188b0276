#include "ir/graph/graph.h"

#include <algorithm>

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

}  // namespace ugtune
