#pragma once

#include <cstdint>
#include <functional>

namespace ugtune {

// The cores that this process may run on.
int UsableCores();

// Calls `task` with each number below `count`, in any order, on this thread and on the cores that
// no other such call is using. So calls may nest. If tasks throw, one of their errors is rethrown.
void ParallelFor(int64_t count, const std::function<void(int64_t)>& task);

// Likewise, for each piece of [0, `count`). The pieces do not depend on the number of cores.
void ParallelPieces(int64_t count, int64_t piece,
                    const std::function<void(int64_t first, int64_t length)>& task);

}  // namespace ugtune
