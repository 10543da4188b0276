#pragma once

#include <string>
#include <string_view>

namespace ugtune {

// True for HOST:PORT if the host is `localhost` or a literal loopback address. No name is resolved.
bool IsLoopback(std::string_view address);

// A socket's path as gRPC reads it, which is as a URI.
std::string UnixAddress(std::string_view path);

}  // namespace ugtune
