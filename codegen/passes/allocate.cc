#include <algorithm>

#include "codegen/passes/passes.h"

namespace ugtune {

Block Allocate(Routine& routine, const Target& /*target*/) {
  std::vector<Buffer*> buffers = Map(routine.buffers, [](Buffer& buffer) { return &buffer; });
  // In this order, none needs a gap before it.
  std::ranges::stable_sort(buffers, std::greater(), &Buffer::alignment);
  for (Buffer* buffer : buffers) {
    if (buffer->space != Space::kLocal) continue;
    buffer->offset = routine.local_bytes;
    routine.local_bytes += LocalRoom(buffer->elements * SizeOf(buffer->type));
  }
  return routine.body;
}

}  // namespace ugtune
