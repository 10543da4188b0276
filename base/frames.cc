#include "base/frames.h"

#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <cstdint>

namespace ugtune {
namespace {

// Repeats a send or a receive until it has moved all the bytes.
template <typename Byte, typename Move>
bool MoveAll(Byte* bytes, size_t count, Move move) {
  while (count > 0) {
    const ssize_t moved = TEMP_FAILURE_RETRY(move(bytes, count));
    if (moved <= 0) return false;
    bytes += moved;
    count -= moved;
  }
  return true;
}

}  // namespace

bool SendFrame(int socket, std::string_view bytes) {
  const auto put = [&](const char* data, size_t count) {
    return send(socket, data, count, MSG_NOSIGNAL);
  };
  const uint64_t size = bytes.size();
  return MoveAll(reinterpret_cast<const char*>(&size), sizeof(size), put) &&
         MoveAll(bytes.data(), bytes.size(), put);
}

std::optional<std::string> ReceiveFrame(int socket) {
  const auto get = [&](char* data, size_t count) { return recv(socket, data, count, 0); };
  uint64_t size = 0;
  if (!MoveAll(reinterpret_cast<char*>(&size), sizeof(size), get) || size > INT32_MAX)
    return std::nullopt;
  std::string bytes(size, '\0');
  if (!MoveAll(bytes.data(), size, get)) return std::nullopt;
  return bytes;
}

}  // namespace ugtune
