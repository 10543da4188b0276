#include "server/daemon.h"

#include <spdlog/spdlog.h>

#include "codegen/plan/data_bounds.h"
#include "ir/front_end.h"

namespace ugtune {
namespace {

// A build has 50 to 200 KB, so this holds the parts of dozens of models.
constexpr int64_t kMostBuildBytes = 256 << 20;

}  // namespace

Daemon::Daemon(const std::filesystem::path& cache_file, const Limits& chosen)
    : limits(chosen),
      cache(cache_file),
      builds(cache_file.parent_path() / "builds", kMostBuildBytes),
      jobs(limits.queued_jobs, [this](const v1::Job& job) { metrics.CountEnded(job); }) {
  RekeyOldEntries(cache);
  KeepCacheLimit();
}

void Daemon::KeepCacheLimit() {
  if (limits.cache_bytes == 0) return;
  const v1::DeleteEntriesResponse dropped = cache.Trim(limits.cache_bytes);
  if (dropped.trials() + dropped.entries() > 0)
    spdlog::info("the cache's limit dropped {} trials and {} entries", dropped.trials(),
                 dropped.entries());
}

std::optional<CacheEntry> Daemon::Find(const std::string& key, const Placement& place,
                                       bool with_artifact) {
  std::optional<CacheEntry> entry = cache.Find({key, place.identity, place.options}, with_artifact);
  if (entry || place.older_identity.empty()) return entry;
  const bool can_build = !place.device.compiler().empty();
  entry = cache.Find({key, place.older_identity, place.options}, with_artifact && !can_build);
  if (!entry || !can_build) return entry;
  // An upgrade costs no search. But if this release searched the older target, this one is yet to
  // be.
  entry->complete &= entry->stamp != place.stamp;
  entry->stamp = "older target";
  return entry;
}

PlacedKernel::PlacedKernel(const v1::Kernel& message, Placement placement)
    : kernel(ReadKernel(message)),
      program(Canonicalize(kernel)),
      place(std::move(placement)),
      id{program.key, place.identity, place.options} {}

v1::EntryState StateOf(const CacheEntry& entry, const std::string& stamp) {
  // With no compiler, the stamp ends where that would be named. Nothing could be rebuilt then.
  const bool current =
      stamp.ends_with("; ") ? entry.stamp.starts_with(stamp) : entry.stamp == stamp;
  if (!current || entry.stamp == kImportedStamp) return v1::ENTRY_STATE_STALE;
  return entry.complete ? v1::ENTRY_STATE_COMPLETE : v1::ENTRY_STATE_PARTIAL;
}

void SetWork(const Program& program, v1::Result& result) {
  const auto whole = [](double count) { return static_cast<uint64_t>(std::min(count, 0x1p63)); };
  const Work work = HasBoundsFromData(program) ? Work{} : WorkOf(program);
  result.set_flops(whole(work.flops));
  result.set_bytes(whole(work.bytes));
}

CacheEntry NewEntry(const EntryId& id, const v1::Kernel& message, const Kernel& kernel,
                    const Program& program, const std::vector<Piece>& pieces) {
  CacheEntry entry = {.id = id, .kernel = message, .family = FamilyOf(program)};
  v1::Result& result = entry.result;
  *result.mutable_signature() = SignatureOf(kernel);
  result.set_key(id.key);
  result.set_device(id.device);
  SetWork(program, result);
  entry.canonical_schedule = PrintPieces(program, pieces, Naming::kCanonical);
  result.set_schedule(PrintPieces(program, pieces));
  return entry;
}

}  // namespace ugtune
