#include "server/daemon.h"

#include <spdlog/spdlog.h>

#include <climits>

#include "base/error.h"
#include "codegen/plan/plan.h"
#include "ir/front_end.h"

namespace ugtune {

namespace {

// The entry's schedule in the canonical names of `program`, its kernel's present form.
std::string CarriedOver(const CacheEntry& entry, const Kernel& kernel, const Program& program) {
  if (program.key == entry.id.key) return entry.canonical_schedule;
  // The caller's names hold wherever the axes and stages are still the same.
  const std::vector<Piece> named = ParsePieces(kernel, program, entry.result.schedule());
  // An imported entry has no artifact, and is checked before it is served.
  if (const v1::Artifact& artifact = entry.result.artifact(); !artifact.target().empty()) {
    Target target = Target::Named(artifact.target());
    target.cores = INT_MAX;
    target.tf32 = entry.id.options.ends_with("tf32");
    target.alignment = static_cast<int>(artifact.alignment());
    for (const Piece& piece : named) MakePlan(piece.program, piece.schedule, target);
  }
  return PrintPieces(program, named, Naming::kCanonical);
}

}  // namespace

void RekeyOldEntries(Cache& cache) {
  while (std::optional<CacheEntry> entry = cache.NextToRekey()) {
    std::string key = entry->id.key;
    std::optional<std::string> schedule;
    try {
      const Kernel kernel = ReadKernel(entry->kernel);
      const Program program = Canonicalize(kernel);
      key = program.key;
      entry->family = FamilyOf(program);
      schedule = CarriedOver(*entry, kernel, program);
    } catch (const Error& error) {
      spdlog::info(
          "the stored schedule of {} no longer fits its form, so it will be searched again: {}",
          entry->result.signature().name(), error.what());
    }
    cache.Rekey(*entry, key, schedule);
  }
}

}  // namespace ugtune
