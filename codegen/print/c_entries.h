#pragma once

#include <string>
#include <string_view>

#include "codegen/print/dialect.h"

namespace ugtune {

// As CpuWork, in device/runtime/cpu_entry.h. Released libraries rely on it.
constexpr std::string_view kWorkType = R"(typedef struct {
  void (*run)(void* const* arguments, long long first, long long last, int thread);
  long long blocks;
  int threads, balanced;
} ug_launch_work;)";

// The functions through which a launch's `ENTRY_blocks` is called. `ENTRY` shares the blocks out
// among OpenMP's threads. `ENTRY_work`, which an export lacks, describes them to a caller that has
// threads of its own.
std::string CEntries(const SpelledRoutine& spelled, bool exported);

}  // namespace ugtune
