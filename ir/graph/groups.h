#pragma once

#include <vector>

#include "ir/graph/flow.h"
#include "ir/graph/memory.h"
#include "ir/graph/traits.h"

namespace ugtune::cut {

// One way in which a value is read.
struct Use {
  int group = 0;
  int stage = 0;              // The fold, or the result of a part, in whose loops that happens.
  std::vector<Expr> indices;  // Of that one's axes.
  bool irregular = false;     // It is padded, or at indices from data.
  bool unpacking = false;     // It is on behalf of a value that Traits::unpacks.
};

// What one step computes: its results, and all that they need which no other step stores.
struct Group {
  std::vector<int> results;  // Values that it stores and outputs that it writes, last first.
  int main = 0;              // The value that has most of its work.
  bool setup = false;
  bool attention = false;
};

struct Grouping {
  std::vector<Group> groups;
  // By value.
  std::vector<int> stored_by;           // A group, or -1.
  std::vector<std::vector<Use>> loads;  // The uses that other groups make of a stored one.
};

// Any choice of stored values gives right parts. This one is for speed: see docs/graphs.md.
Grouping ChooseGroups(Flow& flow, const std::vector<Traits>& traits, const Homes& homes);

}  // namespace ugtune::cut
