#pragma once

#include <string>

#include "ugtune/v1/artifact.pb.h"

// Whether this machine can run code that was built on another.
namespace ugtune {

// The id of the first, as in "cuda:1". With none, the error starts with `name`, and says what the
// code needs and what is here.
std::string DeviceThatRuns(const v1::Artifact& artifact, const std::string& name);

// The ordinal of the first GPU that runs a cubin for `target`. The error says why none does.
int GpuThatRuns(const std::string& target);

}  // namespace ugtune
