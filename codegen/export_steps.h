#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "codegen/export.h"

namespace ugtune {

// A graph's steps in C. The statements and values use the variables of export_calls.h, but have
// `ug_packed` in place of `kept`.
struct StepsInC {
  struct Call {
    std::string bytes;  // Of the workspace that the statement needs.
    std::string statement;
  };

  std::string helpers;  // The static functions that the rest calls.
  Call whole;
  Call bound;         // Leaves out all that `setup` does.
  std::string setup;  // For every piece of every step.
  std::string setup_bytes;
  int64_t packed_bytes = 0;
};

// `artifacts` are those of all the parts' pieces, in order.
StepsInC WriteSteps(const Kernel& kernel, const v1::Artifact& outline,
                    const std::vector<PlannedPart>& parts,
                    const std::vector<v1::Artifact>& artifacts);

}  // namespace ugtune
