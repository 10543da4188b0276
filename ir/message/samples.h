#pragma once

#include <cstdint>
#include <vector>

#include "ugtune/v1/kernel.pb.h"

namespace ugtune {

using SampleMessages = google::protobuf::RepeatedPtrField<v1::Sample>;

// Refuses samples that do not suit the signature, or each other. One of a single number gets its
// input's type, if it fits that.
SampleMessages CheckedSamples(const v1::Signature& signature, SampleMessages samples);

// The run-time sizes that their shapes give. Any other is typical.
std::vector<int64_t> SizesOfSamples(const v1::Signature& signature, const SampleMessages& samples);

}  // namespace ugtune
