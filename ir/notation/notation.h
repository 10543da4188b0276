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
  // Values that fix sizes, or that are typical of those in `ranges`.
  std::map<std::string, int64_t> sizes;
  // These sizes are known only at run time, unless the range has one value.
  std::map<std::string, Interval> ranges;
  // The layouts of buffers, each a list of sizes such as "1, 64 * T". See SetStrides.
  std::map<std::string, std::string> strides;
  // What replaces the values of `type` and `const` lines, such as "bf16" or "1e-6".
  std::map<std::string, std::string> definitions;
};

// Reads a .ug file. The result is never empty.
std::vector<Kernel> ParseNotation(std::string_view text, const NotationOptions& options = {});

}  // namespace ugtune
