#pragma once

#include <optional>
#include <string>
#include <string_view>

// Strings over a stream socket, each after its length. Both fail if the other end has gone.
namespace ugtune {

bool SendFrame(int socket, std::string_view bytes);
std::optional<std::string> ReceiveFrame(int socket);

}  // namespace ugtune
