#pragma once

#include <string_view>
#include <vector>

#include "base/instruction_sets.h"

namespace ugtune {

// Whether this process may use all of these. Asking for AMX gets Linux's permission for its tiles,
// which makes the process's signal frames larger for good.
bool HostHas(Features needs);

// The names of the targets that it runs, with its own first.
std::vector<std::string_view> HostTargets();

}  // namespace ugtune
