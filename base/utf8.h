#pragma once

#include <string>
#include <string_view>

// The API's strings must be UTF-8. File names and a compiler's output need not be.
namespace ugtune {

// The number of bytes before the first that is not part of a whole character.
size_t Utf8Length(std::string_view text);

// With U+FFFD for each such byte.
std::string AsUtf8(std::string_view text);

}  // namespace ugtune
