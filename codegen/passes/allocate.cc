#include "codegen/passes/passes.h"

namespace ugtune {

Block Allocate(Routine& routine, const Target& /*target*/) {
  for (Buffer& buffer : routine.buffers) {
    if (buffer.space != Space::kLocal) continue;
    buffer.offset = routine.local_bytes;
    routine.local_bytes += LocalRoom(buffer.elements * SizeOf(buffer.type));
  }
  return routine.body;
}

}  // namespace ugtune
