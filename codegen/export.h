#pragma once

#include <span>
#include <string>
#include <vector>

#include "codegen/plan/plan.h"
#include "ugtune/v1/artifact.pb.h"

namespace ugtune {

struct ExportedCode {
  std::string header;  // For NAME.h.
  std::string source;
  std::string source_suffix;  // For NAME.c, or NAME.cu.
};

// One function, named after the kernel, that needs nothing of ours. `schedule` goes in a comment.
// The pieces' programs' sizes must cover the kernel's ranges, and a call runs the first that fits.
ExportedCode ExportCode(const Kernel& kernel, std::span<const Plan> pieces,
                        const std::string& schedule);
inline ExportedCode ExportCode(const Kernel& kernel, const Plan& plan,
                               const std::string& schedule) {
  return ExportCode(kernel, {&plan, 1}, schedule);
}

struct PlannedPart {
  const Kernel& kernel;
  std::span<const Plan> pieces;
};

// The same function for a graph, with each part's code once. `outline` is what OutlineOf gave.
// Here and above, a kernel with constants also gets NAME_setup, which packs them, and NAME_bound.
ExportedCode ExportGraph(const Kernel& kernel, const v1::Artifact& outline,
                         const std::vector<PlannedPart>& parts, const std::string& schedule);

}  // namespace ugtune
