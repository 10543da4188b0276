#include "device/emulator/shared_arrays.h"

#include <cstring>

#include "device/emulator/tile_layout.h"
#include "device/emulator/trap.h"

namespace ugtune::emu {
namespace {

constexpr uint8_t kUnsetSharedByte = 0xff;

}  // namespace

char* SharedArrays::Declare(int offset, int bytes) {
  for (const SharedArray& array : arrays_) {
    if (array.offset == offset && array.span.bytes == bytes) return array.span.data;
    if (offset < array.offset + array.span.bytes && array.offset < offset + bytes)
      Trap("two shared arrays overlap");
  }
  if (offset < 0 || offset + bytes > bytes_)
    Trap("a shared array is out of bounds of the launch's shared memory");
  const std::shared_ptr<char> memory = host_.Allocate(2 * kSharedSlotBytes);
  const Span span = {memory.get() + kSharedSlotBytes + offset, bytes};
  std::memset(span.data, kUnsetSharedByte, bytes);
  return arrays_.emplace_back(SharedArray{offset, memory, span}).span.data;
}

void SharedArrays::Unset() {
  for (const SharedArray& array : arrays_)
    std::memset(array.span.data, kUnsetSharedByte, array.span.bytes);
}

int SharedArrays::OffsetOf(const void* address, int bytes) const {
  const SharedArray* array = Holding(address, bytes);
  if (array == nullptr) Trap("an instruction for shared memory got another address");
  return array->OffsetOf(address);
}

char* SharedArrays::ChunkOfTile(int start, int offset) const {
  for (const SharedArray& array : arrays_) {
    if (start < array.offset || start >= array.offset + array.span.bytes) continue;
    const int at = offset - array.offset;
    if (at < 0 || at + kChunkBytes > array.span.bytes) {
      Trap("a tile is out of bounds, at byte {} of the shared array at {}, which has {}", at,
           array.offset, array.span.bytes);
    }
    return array.span.data + at;
  }
  Trap("a tile starts at byte {} of shared memory, which is in no array", start);
}

}  // namespace ugtune::emu
