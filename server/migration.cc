#include "server/migration.h"

#include <spdlog/spdlog.h>

#include <climits>

#include "base/error.h"
#include "codegen/plan.h"
#include "ir/front_end.h"

namespace ugtune {

void RekeyOldEntries(Cache& cache) {
  while (std::optional<CacheEntry> entry = cache.NextToRekey()) {
    std::string key = entry->id.key;
    std::optional<std::string> schedule;
    try {
      const Program program = Canonicalize(ReadKernel(entry->kernel));
      key = program.key;
      entry->family = FamilyOf(program);
      Target target = Target::Named(entry->result.artifact().target());
      target.cores = INT_MAX;
      target.tf32 = entry->id.options.ends_with("tf32");
      target.alignment = static_cast<int>(entry->result.artifact().alignment());
      // The caller's names hold wherever the axes and stages are still the same.
      const Schedule named = ParseSchedule(program, entry->result.schedule());
      MakePlan(program, named, target);
      schedule = PrintSchedule(program, named, Naming::kCanonical);
    } catch (const Error& error) {
      spdlog::info(
          "the stored schedule of {} no longer fits its form, so it will be searched again: {}",
          entry->result.signature().name(), error.what());
    }
    cache.Rekey(*entry, key, schedule);
  }
}

}  // namespace ugtune
