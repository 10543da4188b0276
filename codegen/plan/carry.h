#pragma once

#include <map>
#include <optional>
#include <vector>

#include "ir/canonical/program.h"

// Dependent reductions in one loop. A sum of `exp(x - max(x)) * rest` need not wait for the
// maximum: it can use the maximum so far, its pivot, and rescale itself whenever that grows.
namespace ugtune {

// When the pivot goes from `old` to `new`, a sum is multiplied by function(scale * (old - new)).
struct Rescaling {
  Expr pivot = nullptr;  // A kRead.
  Op function = Op::kExp;
  double scale = 1;
  // False where a guard puts zero for the term. Once the loop is planned: false if it does for all.
  Expr counts = nullptr;
};

// The sums to rescale, by stage, if these nests (each a list of stages) can share a loop over
// `axis`, seeing one tile of it at a time. Nothing if they cannot.
std::optional<std::map<int, Rescaling>> PlanCarry(const Program& program,
                                                  const std::vector<std::vector<int>>& nests,
                                                  int axis);

}  // namespace ugtune
