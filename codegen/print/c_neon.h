#pragma once

#include <string_view>

namespace ugtune {

// The body, for 64-bit ARM, of the C helper with this name. Empty if its portable one will do.
std::string_view NeonBody(std::string_view helper);

}  // namespace ugtune
