#pragma once

#include <map>
#include <string>
#include <vector>

#include "ir/graph/draft.h"

namespace ugtune::cut {

// A step's part, with names that follow from nothing but its statements.
struct PartText {
  std::string text;
  std::map<std::string, std::string> strides;
  std::vector<int> operands;  // The draft's, for each parameter. -1 for one that gives a size.
  std::vector<int> sizes;     // The whole's, for each run-time size.
};

// `constant` is by operand.
PartText PrintPart(const Flow& flow, const Draft& draft, const std::string& name,
                   const std::vector<bool>& constant);

}  // namespace ugtune::cut
