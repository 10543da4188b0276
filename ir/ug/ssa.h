#pragma once

#include <optional>
#include <set>
#include <string>

#include "ir/ug/terms.h"

namespace ugtune::ug {

// An SSA kernel, however it arrived.
struct Ssa {
  v1::SsaKernel code;
  std::string file_name;
  std::vector<std::string> origins;  // For a block kernel, the node or store of each instruction.
  std::set<int> pointer_labels;  // The loads and stores that the JSON labels with a pointer type.

  // As in "instruction 7".
  std::string NameOf(int line) const;
  Place PlaceOf(int line) const;
};

Ssa ReadSsaJson(const v1::SsaJson& json);
// As ug lowers it.
Ssa LowerBlockKernel(const v1::BlockKernel& kernel);

// The same computation in index form, so that its loops can be scheduled afresh. Refuses a race,
// and a dependence on the order of a loop that is too long to write out.
Kernel Raise(const Ssa& ssa);

// What ug's `flops_mem_per_thread` gives, or nothing where it fails.
struct ThreadCost {
  double flops = 0;
  double mem_in_bytes = 0;
};
std::optional<ThreadCost> CostPerThread(const Ssa& ssa);

}  // namespace ugtune::ug
