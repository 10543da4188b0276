#pragma once

#include <string>

#include "ugtune/v1/artifact.pb.h"

// Whether this machine can run code that was built on another.
namespace ugtune {

// Fails if it cannot. The error starts with `name`, and says what the code needs and what is here.
void RequireRunnableHere(const v1::Artifact& artifact, const std::string& name);

// The ordinal of the first GPU that runs a cubin for `target`. The error says why none does.
int GpuThatRuns(const std::string& target);

}  // namespace ugtune
