#pragma once

#include <string>

#include "device/runtime/device.h"

namespace ugtune {

constexpr int kMostTensorRank = 5;

// Which of cuTensorMapEncodeTiled's limits the map breaks, or that its tensor does not lie within
// `base`, which is what Bindings::Resolve gives for it. Empty if it is sound.
std::string TensorMapFlaw(const v1::Argument::TensorMap& map, Span base);

}  // namespace ugtune
