#pragma once

#include <cstdint>
#include <vector>

#include "ir/kernel/kernel.h"

namespace ugtune {

// How a buffer lay in one call. No extent is 0.
struct SeenView {
  Strided elements;
  std::vector<int64_t> sizes;
};

// Strides that are the view's at its sizes, and that likely hold at other sizes too.
//
// A stride that is the packed product of finer dimensions follows their lengths. Any other is taken
// to stay, as in a slice of a cache, unless an earlier view shows it to grow, as in x[:, 1:].
std::vector<Formula> StrideFormulas(const Param& param, const SeenView& view,
                                    const std::vector<SeenView>& earlier);

}  // namespace ugtune
