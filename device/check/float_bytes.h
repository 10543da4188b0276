#pragma once

#include <cstdint>
#include <vector>

#include "ir/kernel/kernel.h"

namespace ugtune {

// The elements `first`, `first + step`, ... of a buffer.
struct Places {
  int64_t first = 0;
  int64_t step = 1;
};

// Where a buffer of arbitrary bytes may hold what the kernel takes as the bits of a float.
std::vector<Places> FloatBytesOf(const Kernel& kernel, const Param& param);

}  // namespace ugtune
