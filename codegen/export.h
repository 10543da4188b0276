#pragma once

#include <span>
#include <string>

#include "codegen/plan/plan.h"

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

}  // namespace ugtune
