#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace ugtune {

struct JsonLimits {
  int64_t values = 1'000'000;
  int64_t items = 1'000'000;  // Of one list or object.
  int64_t value_bytes = INT64_MAX;
};

// Says how the text is too deep or too large, if it is. A parser would first build all of it, at a
// hundred bytes for each value. Text that is not JSON may pass.
std::optional<std::string> JsonExcess(std::string_view text, const JsonLimits& limits = {});

}  // namespace ugtune
