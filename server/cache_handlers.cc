// The RPCs that look after the cache.
#include <spdlog/spdlog.h>
#include <boost/algorithm/string/split.hpp>

#include "base/error.h"
#include "base/request_limit.h"
#include "base/util.h"
#include "ir/front_end.h"
#include "server/cache_text.h"
#include "server/handlers.h"
#include "server/stored_text.h"

namespace ugtune {
namespace {

constexpr size_t kExportPieceBytes = 256 << 10;
// Half of what gRPC's clients take by default.
constexpr size_t kPageBytes = 2 << 20;
// With fewer, a name such as `f` or `add` that is no longer there would take others' entries.
constexpr int kKeyDigitsToRemove = 8;

struct Listed {
  CacheEntry entry;
  v1::EntryState state;
};

std::vector<Listed> Matching(Daemon& daemon, const v1::EntryFilter& filter,
                             ListBounds bounds = {}) {
  if (filter.older_than().seconds() < 0) Refuse("`older_than` cannot be negative");
  std::map<std::string, std::string> stamps;  // By how an entry's device names the model.
  for (const v1::ListDevicesResponse list = daemon.machine.Devices();
       const v1::Device& device : list.devices())
    stamps[fmt::format(": {},", device.model())] = daemon.machine.Place(device.id(), {}).stamp;
  std::vector<Listed> listed;
  // The cache cannot test the state, so what it gives may not be enough.
  for (bool more = true; more;) {
    std::vector<CacheEntry> entries = daemon.cache.List(filter, bounds);
    more = Count(entries) == bounds.most;
    for (CacheEntry& entry : entries) {
      bounds.after_name = entry.result.signature().name();
      bounds.after_id = entry.id;
      // Only an entry for a device that is here can be known to be out of date.
      const auto here = std::ranges::find_if(stamps, [&](const auto& device) {
        return entry.id.device.find(device.first) != std::string::npos;
      });
      const v1::EntryState state =
          StateOf(entry, here == stamps.end() ? entry.stamp : here->second);
      if (filter.state() == v1::ENTRY_STATE_UNSPECIFIED || filter.state() == state)
        listed.push_back({std::move(entry), state});
    }
    more &= Count(listed) < bounds.most;
  }
  return listed;
}

std::string PageTokenAfter(const CacheEntry& entry) {
  return fmt::format("{}\n{}\n{}\n{}", entry.result.signature().name(), entry.id.key,
                     entry.id.device, entry.id.options);
}

ListBounds BoundsOf(const v1::ListEntriesRequest& request) {
  // One more than the page tells whether another follows.
  const int64_t most = request.page_size() == 0 ? -1 : int64_t{request.page_size()} + 1;
  if (request.page_token().empty()) return {.most = most};
  std::vector<std::string> parts;
  boost::split(parts, request.page_token(), [](char c) { return c == '\n'; });
  if (parts.size() != 4) Refuse("`page_token` is not one that ListEntries gave");
  return {parts[0], {parts[1], parts[2], parts[3]}, most};
}

void AddDetails(Cache& cache, const CacheEntry& stored, v1::Entry& entry) {
  entry.set_kernel(FromStored(stored, [&] { return PrintKernel(ReadKernel(stored.kernel)); }));
  for (const StoredTrial& trial : cache.Trials(stored.id, stored.stamp))
    *entry.add_trials() = trial.trial;
  if (const auto whole = cache.Find(stored.id)) entry.set_source(whole->result.artifact().source());
  if (const auto ceilings = cache.FindCeilings(stored.id.device))
    *entry.mutable_ceilings() = *ceilings;
}

}  // namespace

v1::ListEntriesResponse ListEntries(const Call& call, const v1::ListEntriesRequest& request) {
  v1::EntryFilter filter = request.filter();
  if (!request.match().empty()) filter.set_match(request.match());
  v1::ListEntriesResponse response;
  const std::vector<Listed> listed = Matching(call.daemon, filter, BoundsOf(request));
  size_t bytes = 0;
  for (const auto& [stored, state] : listed) {
    if (call.cancelled()) Fail(ErrorCode::kCancelled, "the listing was cancelled");
    v1::Entry& entry = *response.add_entries();
    *entry.mutable_result() = stored.result;
    entry.set_state(state);
    entry.set_options(stored.id.options);
    entry.set_stamp(stored.stamp);
    entry.set_updated_at(stored.updated_at);
    if (request.details()) AddDetails(call.daemon.cache, stored, entry);
    bytes += entry.ByteSizeLong();
    const size_t given = response.entries_size();
    if (request.page_size() == 0 || (given < request.page_size() && bytes < kPageBytes)) continue;
    if (given < listed.size()) response.set_next_page_token(PageTokenAfter(stored));
    break;
  }
  return response;
}

v1::GetCacheStatsResponse GetCacheStats(const Call& call, const v1::GetCacheStatsRequest& request) {
  v1::GetCacheStatsResponse stats;
  std::map<v1::EntryState, uint64_t> counts;
  for (const auto& [entry, state] : Matching(call.daemon, request.filter())) {
    ++counts[state];
    ++(*stats.mutable_devices())[entry.id.device];
    stats.set_trials(stats.trials() + entry.trials);
  }
  stats.set_complete(counts[v1::ENTRY_STATE_COMPLETE]);
  stats.set_partial(counts[v1::ENTRY_STATE_PARTIAL]);
  stats.set_stale(counts[v1::ENTRY_STATE_STALE]);
  stats.set_bytes(call.daemon.cache.Bytes());
  stats.set_limit_bytes(call.daemon.limits.cache_bytes);
  return stats;
}

v1::DeleteEntriesResponse DeleteEntries(const Call& call, const v1::DeleteEntriesRequest& request) {
  std::optional<std::vector<EntryId>> ids;
  if (request.filter().ByteSizeLong() > 0) {
    ids.emplace();
    for (const Listed& listed :
         Matching(call.daemon, request.filter(), {.least_key_digits = kKeyDigitsToRemove}))
      ids->push_back(listed.entry.id);
  } else if (!request.all()) {
    Refuse("name the entries to remove, give a filter, or say --all");
  }
  const v1::DeleteEntriesResponse removed = call.daemon.cache.Delete(ids, request.trials_only());
  if (!ids && !request.trials_only()) call.daemon.builds.Clear();
  spdlog::info("{} removed {} entries and {} trials", call.client, removed.entries(),
               removed.trials());
  return removed;
}

void ExportEntries(const Call& call, const v1::ExportEntriesRequest& request,
                   const Stream<v1::ExportEntriesResponse>& send) {
  v1::ExportEntriesResponse piece;
  piece.set_text(CacheTextHeader());
  for (const Listed& listed : Matching(call.daemon, request.filter())) {
    if (call.cancelled()) Fail(ErrorCode::kCancelled, "the export was cancelled");
    if (piece.text().size() > kExportPieceBytes) send(std::exchange(piece, {}));
    *piece.mutable_text() += FromStored(listed.entry, [&] {
      return PrintCacheLine(listed.entry, call.daemon.cache.WinningKnobs(listed.entry));
    });
  }
  send(piece);
}

v1::ImportEntriesResponse ImportEntries(
    const Call& call, const std::function<bool(v1::ImportEntriesRequest&)>& read) {
  v1::ImportEntriesRequest piece;
  read(piece);
  const bool replace = piece.replace();
  CacheTextReader reader(piece.file_name().empty() ? "<import>" : piece.file_name());
  size_t bytes = 0;
  do {
    bytes += piece.text().size();
    if (bytes > kLargestImportBytes) Refuse("import at most 1 GiB at a time");
    reader.Add(piece.text());
  } while (read(piece));
  // A stream that was cut off also just ends.
  if (call.cancelled()) Fail(ErrorCode::kCancelled, "the import was cancelled");
  const std::vector<ImportedEntry> entries = reader.Finish();
  v1::ImportEntriesResponse response;
  response.set_imported(call.daemon.cache.Import(entries, replace));
  response.set_skipped(entries.size() - response.imported());
  spdlog::info("{} imported {} entries", call.client, response.imported());
  call.daemon.KeepCacheLimit();
  return response;
}

}  // namespace ugtune
