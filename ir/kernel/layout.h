#pragma once

#include <cstdint>
#include <vector>

#include "ir/kernel/kernel.h"

namespace ugtune {

// Gives a buffer these strides, in elements from its element [0, ..., 0]. They may be negative, or
// 0 to broadcast an input. Refuses them unless an output's elements are distinct at every size.
// Layouts that reach the same elements are stored alike: the stride of a dimension of 1 becomes 0,
// and a dense layout has no strides.
void SetStrides(Kernel& kernel, int param, std::vector<Formula> strides);

// The same normal form, for a layout that was checked at a wider range of sizes.
void NormalizeStrides(Kernel& kernel, int param);

// Where a buffer's elements lie at these run-time sizes. Unless it is empty, its Span() has the
// lowest and the highest.
Strided LayoutOf(const Param& param, const std::vector<int64_t>& sizes = {});

}  // namespace ugtune
