#pragma once

#include <string>

#include "codegen/plan/plan.h"

namespace ugtune {

struct ExportedCode {
  std::string header;  // For NAME.h.
  std::string source;
  std::string source_suffix;  // For NAME.c, or NAME.cu.
};

// One function, named after the kernel, that needs nothing of ours. `schedule` goes in a comment.
ExportedCode ExportCode(const Kernel& kernel, const Plan& plan, const std::string& schedule);

}  // namespace ugtune
