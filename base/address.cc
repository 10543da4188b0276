#include "base/address.h"

#include <arpa/inet.h>
#include <fmt/core.h>

#include <string>

namespace ugtune {

bool IsLoopback(std::string_view address) {
  const std::string host(address.substr(0, address.rfind(':')));
  in_addr number{};
  if (inet_pton(AF_INET, host.c_str(), &number) == 1)
    return ntohl(number.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
  return host == "localhost" || host == "[::1]";
}

std::string UnixAddress(std::string_view path) {
  std::string address = "unix:";
  for (const char c : path) {
    const bool plain =
        (c >= '-' && c <= '9') || (c >= 'A' && c <= 'Z') || (c >= 'a' && c <= 'z') || c == '_';
    // Two slashes at the start would be followed by a host.
    if (c == '/' && address == "unix:/") continue;
    address += plain ? std::string(1, c) : fmt::format("%{:02X}", static_cast<unsigned char>(c));
  }
  return address;
}

}  // namespace ugtune
