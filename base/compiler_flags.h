#pragma once

#include <string>
#include <vector>

#include "base/instruction_sets.h"

namespace ugtune {

// What lets gcc and clang use a CPU's features.
std::vector<std::string> CompilerFlags(Features features);

// Lines of C that stop a compiler which has not turned all of them on.
std::string FeatureTests(Features features);

}  // namespace ugtune
