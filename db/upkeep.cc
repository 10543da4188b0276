// The parts of Cache that remove things.
#include "base/error.h"
#include "db/cache.h"

namespace ugtune {
namespace {

int64_t BytesInUse(Database& database) {
  return (database.Number("PRAGMA page_count") - database.Number("PRAGMA freelist_count")) *
         database.Number("PRAGMA page_size");
}

}  // namespace

int64_t Cache::Bytes() { return BytesInUse(*Reader()); }

v1::DeleteEntriesResponse Cache::Delete(const std::optional<std::vector<EntryId>>& ids,
                                        bool trials_only) {
  const auto remove = [&](const std::string& table) {
    if (!ids) return database_.Execute("DELETE FROM " + table);
    int64_t count = 0;
    for (const EntryId& id : *ids) {
      count += database_.Execute(
          "DELETE FROM " + table + " WHERE key = ? AND device = ? AND options = ?",
          {id.key, id.device, id.options});
    }
    return count;
  };
  const std::lock_guard lock(mutex_);
  v1::DeleteEntriesResponse removed;
  database_.Atomically([&] {
    removed.set_trials(remove("trial_log"));
    if (!trials_only) removed.set_entries(remove("entries"));
  });
  ShrinkFile();
  return removed;
}

v1::DeleteEntriesResponse Cache::Trim(int64_t most_bytes) {
  const std::lock_guard lock(mutex_);
  v1::DeleteEntriesResponse removed;
  if (BytesInUse(database_) <= most_bytes) return removed;
  const auto remove = [&](const std::string& statement) {
    int64_t total = 0;
    for (int64_t count = 1; count > 0 && BytesInUse(database_) > most_bytes; total += count)
      count = database_.Execute(statement);
    return total;
  };
  // Rows are numbered in the order in which they were last written.
  database_.Atomically([&] {
    removed.set_trials(remove(
        "DELETE FROM trial_log WHERE id IN (SELECT id FROM trial_log ORDER BY id LIMIT 16)"));
    removed.set_entries(remove(R"(DELETE FROM entries WHERE rowid = (SELECT min(rowid) FROM entries)
                  AND rowid < (SELECT max(rowid) FROM entries))"));
  });
  ShrinkFile();
  return removed;
}

// Free pages are reused, so the file is rewritten only when they are most of it.
void Cache::ShrinkFile() {
  if (2 * database_.Number("PRAGMA freelist_count") < database_.Number("PRAGMA page_count")) return;
  try {
    database_.ExecuteScript("VACUUM; PRAGMA wal_checkpoint(TRUNCATE)");
  } catch (const Error& error) {
    // Rewriting needs room too, and the removal has succeeded without it.
    if (error.code() != ErrorCode::kExhausted) throw;
  }
}

}  // namespace ugtune
