// The parts of Cache that remove things.
#include <span>

#include "db/cache.h"

namespace ugtune {
namespace {

// The log of so many removals fits in the reserve.
constexpr size_t kEntriesRemovedAtOnce = 16;

int64_t BytesInUse(Database& database) {
  return (database.Number("PRAGMA page_count") - database.Number("PRAGMA freelist_count")) *
         database.Number("PRAGMA page_size");
}

// Free pages are reused, so the file is rewritten only when they are most of it.
void ShrinkFile(Database& database) {
  if (2 * database.Number("PRAGMA freelist_count") < database.Number("PRAGMA page_count")) return;
  // Rewriting needs room too, and the removal has succeeded without it.
  FindsRoom([&] { database.ExecuteScript("VACUUM"); });
  FindsRoom([&] { database.ExecuteScript("PRAGMA wal_checkpoint(TRUNCATE)"); });
}

// Adds what it removed to `total`.
void RemoveRows(Database& database, std::optional<std::span<const EntryId>> ids, bool trials_only,
                v1::DeleteEntriesResponse& total) {
  const auto remove = [&](const std::string& table) {
    if (!ids) return database.Execute("DELETE FROM " + table);
    int64_t count = 0;
    for (const EntryId& id : *ids) {
      count +=
          database.Execute("DELETE FROM " + table + " WHERE key = ? AND device = ? AND options = ?",
                           {id.key, id.device, id.options});
    }
    return count;
  };
  int64_t trials = 0;
  int64_t entries = 0;
  database.Atomically([&] {
    trials = remove("trial_log");
    if (!trials_only) entries = remove("entries");
  });
  total.set_trials(total.trials() + trials);
  total.set_entries(total.entries() + entries);
}

}  // namespace

int64_t Cache::Bytes() { return BytesInUse(*connections_.Reader()); }

v1::DeleteEntriesResponse Cache::Delete(const std::optional<std::vector<EntryId>>& ids,
                                        bool trials_only) {
  const auto writer = connections_.Writer();
  v1::DeleteEntriesResponse removed;
  if (!FindsRoom([&] { RemoveRows(*writer, ids, trials_only, removed); })) {
    connections_.ReleaseReserve();
    if (!ids) RemoveRows(*writer, std::nullopt, trials_only, removed);
    for (size_t first = 0; ids && first < ids->size(); first += kEntriesRemovedAtOnce) {
      const size_t count = std::min(kEntriesRemovedAtOnce, ids->size() - first);
      RemoveRows(*writer, std::span(*ids).subspan(first, count), trials_only, removed);
      writer->ExecuteScript("PRAGMA wal_checkpoint(TRUNCATE)");
    }
  }
  ShrinkFile(*writer);
  connections_.KeepReserve();
  return removed;
}

v1::DeleteEntriesResponse Cache::Trim(int64_t most_bytes) {
  v1::DeleteEntriesResponse removed;
  if (Bytes() <= most_bytes) return removed;
  const auto writer = connections_.Writer();
  const auto remove = [&](const std::string& statement) {
    int64_t total = 0;
    for (int64_t count = 1; count > 0 && BytesInUse(*writer) > most_bytes; total += count)
      count = writer->Execute(statement);
    return total;
  };
  // Rows are numbered in the order in which they were last written.
  const auto trim = [&] {
    removed.set_trials(remove(
        "DELETE FROM trial_log WHERE id IN (SELECT id FROM trial_log ORDER BY id LIMIT 16)"));
    removed.set_entries(remove(R"(DELETE FROM entries WHERE rowid = (SELECT min(rowid) FROM entries)
                  AND rowid < (SELECT max(rowid) FROM entries))"));
  };
  // On a full disk the limit waits, and hits go on.
  if (!FindsRoom([&] { writer->Atomically(trim); })) return {};
  ShrinkFile(*writer);
  return removed;
}

}  // namespace ugtune
