#pragma once

#include "device/runtime/device.h"

namespace ugtune {

// Drops host memory from the caches of every core, so that its next read is from memory.
void Evict(Span span);

}  // namespace ugtune
