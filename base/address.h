#pragma once

#include <string_view>

namespace ugtune {

// True for HOST:PORT if the host is `localhost` or a literal loopback address. No name is resolved.
bool IsLoopback(std::string_view address);

}  // namespace ugtune
