#pragma once

#include <cstdint>
#include <list>
#include <memory>

#include "device/runtime/device.h"

namespace ugtune::emu {

// Far more than any array, so overruns hit nothing.
constexpr int64_t kSharedSlotBytes = 1 << 20;

inline bool Holds(Span span, const void* address, int64_t bytes) {
  const auto start = reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(span.data);
  return start < static_cast<uintptr_t>(span.bytes) &&
         static_cast<int64_t>(start) + bytes <= span.bytes;
}

// Arrays have their real offsets, but lie far apart in the host's memory, so that an overrun cannot
// pass as an access to a neighbour.
struct SharedArray {
  int offset = 0;
  std::shared_ptr<char> memory;
  Span span;

  int OffsetOf(const void* address) const {
    return offset + static_cast<int>(static_cast<const char*>(address) - span.data);
  }
};

class SharedArrays {
 public:
  // The address of offset 0. A GPU keeps the bytes before it for itself.
  static constexpr int kBase = 1024;

  SharedArrays(Device& host, int64_t bytes) : host_(host), bytes_(bytes) {}

  char* Declare(int offset, int bytes);
  // Gives all of them values that no kernel can use.
  void Unset();

  const std::list<SharedArray>& all() const { return arrays_; }
  const SharedArray* Holding(const void* address, int64_t bytes) const {
    for (const SharedArray& array : arrays_) {
      if (Holds(array.span, address, bytes)) return &array;
    }
    return nullptr;
  }
  // These trap outside the arrays.
  int OffsetOf(const void* address, int bytes) const;
  // The chunk at `offset`, which must be in the same array as the start of its tile.
  char* ChunkOfTile(int start, int offset) const;

 private:
  Device& host_;
  int64_t bytes_;
  std::list<SharedArray> arrays_;
};

}  // namespace ugtune::emu
