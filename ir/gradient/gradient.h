#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "ir/kernel/kernel.h"

namespace ugtune {

// The fields of both are those of the API's Differentiate. See docs/gradients.md.
struct GradientOptions {
  std::vector<std::string> wanted;
  std::vector<std::string> given;
  bool save = false;
};

struct Gradient {
  Kernel backward;
  std::optional<Kernel> forward;
  std::vector<std::string> saved;
  std::map<std::string, std::string> gradients;
};

// Reverse mode. Each kernel that it gives is what its own text parses to, but for its layouts.
Gradient Differentiate(const Kernel& kernel, const GradientOptions& options = {});

}  // namespace ugtune
