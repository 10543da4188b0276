#pragma once

#include "codegen/lower.h"

namespace ugtune::test {

// Throws, with the pass's name, if `routine` breaks a rule that holds after that pass.
void Verify(std::string_view pass, const Routine& routine);

// GenerateCode, with each launch verified after each pass, and against the plan.
v1::Artifact GenerateVerified(const Plan& plan);

}  // namespace ugtune::test
