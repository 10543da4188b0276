#pragma once

#include "codegen/schedule/pieces.h"
#include "db/cache.h"
#include "ir/canonical/program.h"
#include "server/cut_graph.h"
#include "server/file_store.h"
#include "server/job_queue.h"
#include "server/machine.h"
#include "server/metrics.h"
#include "server/spelling.h"

namespace ugtune {

struct Limits {
  int queued_jobs = 1024;
  int64_t cache_bytes = 0;   // 0 means no limit.
  double trial_s = 10;       // A candidate has hung after this, plus an allowance for its size.
  double contention = 0.15;  // A time that lost more than this share to other programs is noisy.
  double unread_s = 10;      // A check ends if its client reads nothing for this long.
};

// What all calls and jobs share.
struct Daemon {
  explicit Daemon(const std::filesystem::path& cache_file, const Limits& chosen = {});
  // For after the cache has grown.
  void KeepCacheLimit();
  // The kernel's entry for this place. Failing that, the one for its older identity, as stale.
  std::optional<CacheEntry> Find(const std::string& key, const Placement& place,
                                 bool with_artifact = true);

  const Limits limits;
  Cache cache;
  Machine machine;
  Metrics metrics;
  Spellings spellings;
  CutGraphs graphs{spellings};
  FileStore builds;  // Default schedules, compiled, and a note of each graph's last search.
  JobQueue jobs;     // Last, since its jobs use the rest.
};

// A request's kernel, read and placed on a device.
struct PlacedKernel {
  PlacedKernel(const v1::Kernel& message, Placement placement);

  Kernel kernel;
  Program program;
  Placement place;
  EntryId id;
};

// As seen by a daemon with this stamp.
v1::EntryState StateOf(const CacheEntry& entry, const std::string& stamp);
inline v1::EntryState StateOf(const std::optional<CacheEntry>& entry, const std::string& stamp) {
  return entry ? StateOf(*entry, stamp) : v1::ENTRY_STATE_MISSING;
}
// True if a search would add nothing, unless it is forced.
inline bool IsHit(const std::optional<CacheEntry>& entry, const std::string& stamp) {
  return StateOf(entry, stamp) == v1::ENTRY_STATE_COMPLETE && !entry->result.noisy();
}
// True if its artifact may be given out as it is.
inline bool IsUsable(const std::optional<CacheEntry>& entry, const std::string& stamp) {
  return entry && !entry->canonical_schedule.empty() &&
         StateOf(entry, stamp) != v1::ENTRY_STATE_STALE;
}
// Its flops and bytes.
void SetWork(const Program& program, v1::Result& result);
// An entry with all that follows from its kernel and pieces, if any, and no stamp, times or
// artifact.
CacheEntry NewEntry(const EntryId& id, const v1::Kernel& message, const Kernel& kernel,
                    const Program& program, const std::vector<Piece>& pieces);

// Gives the entries of earlier releases the keys and schedules of today's canonical form.
void RekeyOldEntries(Cache& cache);

}  // namespace ugtune
