#pragma once

#include <string>
#include <vector>

#include "ir/expr/dtype.h"

namespace ugtune {

// The CUDA or HIP that defines `ug_atomic_add_TYPE`, after what that needs. For a float of 16 bits,
// it calls that type's conversions.
std::vector<std::string> AtomicAddDefinitions(DType type);

}  // namespace ugtune
