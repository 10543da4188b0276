#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "codegen/loops/loops.h"

namespace ugtune {

// `form`, with each number from `first` to before `last` in turn.
std::string Each(std::string_view form, int first, int last);

// The CUDA that defines an Intrinsic's function, after what that needs.
std::vector<std::string> DefinitionsOf(const Intrinsic& call);

}  // namespace ugtune
