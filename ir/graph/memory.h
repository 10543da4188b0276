#pragma once

#include <map>
#include <vector>

#include "ir/graph/flow.h"
#include "ir/graph/traits.h"

namespace ugtune::cut {

// Where and how a value is stored.
struct Memory {
  int param = -1;                // The output that holds it, if one does.
  std::vector<int> order;        // Its dimensions, outermost first.
  std::vector<Formula> strides;  // For each of `order`, unless it is dense.
};

// Outputs that are just some value, perhaps reshaped or transposed. Each is that value's memory.
struct Homes {
  std::map<int, Memory> of_value;
  std::vector<bool> replaced;  // By value: an output's statement that is no longer needed.
};
Homes FindHomes(Flow& flow, const std::vector<Traits>& traits);

// What a kernel does with an output.
struct Written {
  int statements = 0;
  bool scatters = false;
  int read_after = -1;  // The first value that reads its final contents.
};
std::vector<Written> FindWritten(const Flow& flow);  // By parameter.

}  // namespace ugtune::cut
