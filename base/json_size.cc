#include "base/json_size.h"

#include <fmt/core.h>

#include <array>

namespace ugtune {
namespace {

constexpr int kMostJsonDepth = 64;

}  // namespace

std::optional<std::string> JsonExcess(std::string_view text, const JsonLimits& limits) {
  std::array<int64_t, kMostJsonDepth + 1> commas{};  // By depth.
  int depth = 0;
  int64_t values = 0;
  bool in_string = false;
  const char* const end = text.data() + text.size();
  const char* value_start = text.data();
  for (const char* next = text.data(); next < end; ++next) {
    if (next - value_start > limits.value_bytes)
      return fmt::format("it has a value of over {} bytes", limits.value_bytes);
    const char c = *next;
    if (c == '"') in_string = !in_string;
    if (in_string) {
      if (c == '\\' && next + 1 < end) ++next;
      continue;
    }
    if (c == '[' || c == '{') {
      if (++depth > kMostJsonDepth)
        return fmt::format("it is nested over {} levels deep", kMostJsonDepth);
      commas[depth] = 0;
    } else if (c == ',') {
      if (++commas[depth] >= limits.items)
        return fmt::format("it has a list of over {} items", limits.items);
    } else {
      if ((c == ']' || c == '}') && depth > 0) --depth;
      continue;
    }
    if (++values > limits.values) return fmt::format("it has over {} values", limits.values);
    value_start = next;
  }
  return std::nullopt;
}

}  // namespace ugtune
