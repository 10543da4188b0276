#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "ir/kernel/kernel.h"

namespace ugtune {

struct NotationOptions {
  std::string file_name = "<text>";
  std::string only;  // The one kernel to read; all if empty.
  std::map<std::string, int64_t> sizes;
};

// Reads a .ug file. The result is never empty.
std::vector<Kernel> ParseNotation(std::string_view text, const NotationOptions& options = {});

}  // namespace ugtune
