#pragma once

#include <string>
#include <vector>

#include "ir/kernel/kernel.h"

// What exported code calls its function and its arguments.
namespace ugtune {

// Refuses one that C, C++ or the generated `source` gives another meaning.
void RequireFunctionName(const std::string& name, const std::string& source);

struct ArgumentNames {
  std::vector<std::string> params;
  std::vector<std::string> sizes;
};

// For definitions, where the kernel's own could hide anything: arg0, arg1, and size0.
ArgumentNames NumberedNames(const Kernel& kernel);
// For the header: the kernel's own, with a `_` added to a keyword, a type's name, or `linux`.
ArgumentNames HeaderNames(const Kernel& kernel);

// `declarations`, safe from the macros of whoever includes them, such as `N`.
std::string ShieldedFromMacros(const Kernel& kernel, const std::string& declarations);

}  // namespace ugtune
