#pragma once

#include <string>
#include <string_view>

namespace ugtune {

// The digest as 64 lowercase hex digits.
std::string Sha256(std::string_view bytes);

}  // namespace ugtune
