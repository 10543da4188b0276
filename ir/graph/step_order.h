#pragma once

#include <set>
#include <vector>

#include "ir/graph/draft.h"

namespace ugtune::cut {

struct StepOrder {
  std::vector<int> drafts;
  // Parameters whose old contents some step needs after they are written. If there is one, `drafts`
  // is of no use.
  std::set<int> overwritten;
};

// A step comes after those that write what it reads, and before one that overwrites what it reads.
// Otherwise the one with the lowest `rank` goes first.
StepOrder OrderSteps(const std::vector<Draft>& drafts, const std::vector<int>& ranks);

}  // namespace ugtune::cut
