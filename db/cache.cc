#include "db/cache.h"

#include <array>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/util.h"

namespace ugtune {
namespace {

// Script N takes `user_version` N to N + 1. Released scripts never change: add another.
constexpr std::array kMigrations = {R"(
CREATE TABLE entries (
  key TEXT NOT NULL, device TEXT NOT NULL, options TEXT NOT NULL,
  stamp TEXT NOT NULL, state TEXT NOT NULL, name TEXT NOT NULL,
  schedule TEXT NOT NULL, canonical_schedule TEXT NOT NULL,
  time_us REAL NOT NULL, spread_us REAL NOT NULL, timer TEXT NOT NULL,
  default_time_us REAL NOT NULL, floor_us REAL NOT NULL, flops INTEGER NOT NULL, bytes INTEGER NOT NULL,
  updated_at TEXT NOT NULL DEFAULT (strftime('%Y-%m-%dT%H:%M:%SZ', 'now')),
  result BLOB NOT NULL, kernel BLOB NOT NULL, artifact BLOB NOT NULL,
  PRIMARY KEY (key, device, options));
CREATE TABLE trial_log (
  id INTEGER PRIMARY KEY, key TEXT NOT NULL, device TEXT NOT NULL, options TEXT NOT NULL,
  stamp TEXT NOT NULL, knobs TEXT NOT NULL, schedule TEXT NOT NULL, canonical_schedule TEXT NOT NULL,
  outcome TEXT NOT NULL, time_us REAL, detail TEXT NOT NULL,
  created_at TEXT NOT NULL DEFAULT (strftime('%Y-%m-%dT%H:%M:%SZ', 'now')));
CREATE INDEX trial_log_by_entry ON trial_log (key, device, options);
CREATE TABLE ceilings (device TEXT PRIMARY KEY, ceilings BLOB NOT NULL);
CREATE VIEW best AS
  SELECT key, name, device, options, state, schedule, time_us, spread_us, timer, default_time_us,
         floor_us, flops, bytes, stamp, updated_at FROM entries;
CREATE VIEW trials AS
  SELECT id, key, device, options, schedule, outcome, time_us, detail, knobs, stamp, created_at FROM trial_log;
)",
                                    R"(
ALTER TABLE entries ADD COLUMN needs_rekey INTEGER NOT NULL DEFAULT 0;
ALTER TABLE entries ADD COLUMN family TEXT NOT NULL DEFAULT '';
UPDATE entries SET needs_rekey = 1;
CREATE INDEX entries_by_family ON entries (family);
CREATE INDEX entries_to_rekey ON entries (time_us) WHERE needs_rekey;
)"};

// In the order of the API's Outcome.
constexpr std::array<std::string_view, 6> kOutcomes = {
    "", "ok", "wrong", "compile_error", "crashed", "timed_out"};

constexpr std::string_view kEntryColumns =
    "key, device, options, stamp, state, canonical_schedule, updated_at, result, kernel";

template <typename Message>
Message Parsed(const std::string& bytes) {
  Message message;
  if (!message.ParseFromString(bytes))
    Broken("the cache holds a damaged {}", message.GetTypeName());
  return message;
}

CacheEntry EntryAt(const Rows& row) {
  return {.id = {row.Text(0), row.Text(1), row.Text(2)},
          .stamp = row.Text(3),
          .complete = row.Text(4) == "complete",
          .kernel = Parsed<v1::Kernel>(row.Text(8)),
          .canonical_schedule = row.Text(5),
          .result = Parsed<v1::Result>(row.Text(7)),
          .updated_at = row.Text(6)};
}

// With the artifact as one more column.
CacheEntry WholeEntryAt(const Rows& row) {
  CacheEntry entry = EntryAt(row);
  *entry.result.mutable_artifact() = Parsed<v1::Artifact>(row.Text(9));
  return entry;
}

int64_t VersionOf(Database& database) {
  Rows rows = database.Query("PRAGMA user_version");
  return rows.Next() ? rows.Integer(0) : 0;
}

}  // namespace

Cache::Cache(const std::filesystem::path& path) : database_(path) {
  const int64_t version = VersionOf(database_);
  if (version < 0 || version > Count(kMigrations)) {
    Broken(
        "the cache {} has version {}, and this ug-tune knows up to {}: upgrade ug-tune, or set "
        "UG_TUNE_HOME to another folder",
        path.string(), version, kMigrations.size());
  }
  database_.ExecuteScript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL");
  for (int64_t step = version; step < Count(kMigrations); ++step) {
    database_.ExecuteScript(
        fmt::format("BEGIN; {} PRAGMA user_version = {}; COMMIT", kMigrations.at(step), step + 1));
  }
}

std::optional<CacheEntry> Cache::Find(const EntryId& id) {
  const std::lock_guard lock(mutex_);
  Rows rows = database_.Query(
      fmt::format("SELECT {}, artifact FROM entries WHERE key = ? AND device = ? AND options = ?",
                  kEntryColumns),
      {id.key, id.device, id.options});
  return rows.Next() ? std::optional(WholeEntryAt(rows)) : std::nullopt;
}

std::vector<CacheEntry> Cache::List(const std::string& match) {
  const std::lock_guard lock(mutex_);
  // A name such as `add` is also the start of some keys, so names come first.
  Rows rows = database_.Query(
      fmt::format("SELECT {} FROM entries WHERE name = ?1 OR (substr(key, 1, length(?1)) = ?1 AND "
                  "NOT EXISTS "
                  "(SELECT 1 FROM entries WHERE name = ?1)) ORDER BY name, key, device, options",
                  kEntryColumns),
      {match});
  std::vector<CacheEntry> entries;
  while (rows.Next()) entries.push_back(EntryAt(rows));
  return entries;
}

void Cache::Put(const CacheEntry& entry) {
  v1::Result result = entry.result;
  result.clear_artifact();
  const auto whole = [](uint64_t count) {
    return static_cast<int64_t>(std::min<uint64_t>(count, INT64_MAX));
  };
  const std::lock_guard lock(mutex_);
  database_.Execute(
      "INSERT OR REPLACE INTO entries (key, device, options, stamp, state, name, schedule, "
      "canonical_schedule, time_us, "
      "spread_us, timer, default_time_us, floor_us, flops, bytes, result, kernel, artifact, "
      "family) "
      "VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
      {entry.id.key, entry.id.device, entry.id.options, entry.stamp,
       entry.complete ? "complete" : "partial", result.signature().name(), result.schedule(),
       entry.canonical_schedule, result.timing().median_us(), result.timing().spread_us(),
       result.timing().timer(), result.default_timing().median_us(), result.floor_us(),
       whole(result.flops()), whole(result.bytes()), Blob{result.SerializeAsString()},
       Blob{entry.kernel.SerializeAsString()}, Blob{entry.result.artifact().SerializeAsString()},
       entry.family});
}

std::optional<CacheEntry> Cache::NextToRekey() {
  const std::lock_guard lock(mutex_);
  Rows rows = database_.Query(
      fmt::format("SELECT {}, artifact FROM entries WHERE needs_rekey ORDER BY time_us LIMIT 1",
                  kEntryColumns));
  return rows.Next() ? std::optional(WholeEntryAt(rows)) : std::nullopt;
}

void Cache::Rekey(const CacheEntry& entry, const std::string& key,
                  const std::optional<std::string>& canonical_schedule) {
  const std::lock_guard lock(mutex_);
  const auto& [old_key, device, options] = entry.id;
  const bool taken =
      database_
          .Query("SELECT 1 FROM entries WHERE key = ? AND device = ? AND options = ?",
                 {key, device, options})
          .Next();
  v1::Result result = entry.result;
  result.clear_artifact();
  result.set_key(taken ? old_key : key);
  database_.ExecuteScript("BEGIN");
  database_.Execute(
      "UPDATE entries SET needs_rekey = 0, family = ?, key = ?, result = ?, canonical_schedule = "
      "?, state = ? "
      "WHERE key = ? AND device = ? AND options = ?",
      {entry.family, result.key(), Blob{result.SerializeAsString()},
       canonical_schedule.value_or(""),
       entry.complete && canonical_schedule ? "complete" : "partial", old_key, device, options});
  database_.Execute("UPDATE trial_log SET key = ? WHERE key = ? AND device = ? AND options = ?",
                    {result.key(), old_key, device, options});
  database_.ExecuteScript("COMMIT");
}

void Cache::AddTrial(const EntryId& id, const std::string& stamp, const StoredTrial& trial) {
  const v1::Trial& run = trial.trial;
  const std::lock_guard lock(mutex_);
  database_.Execute(
      "INSERT INTO trial_log (key, device, options, stamp, knobs, schedule, canonical_schedule, "
      "outcome, time_us, detail) "
      "VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
      {id.key, id.device, id.options, stamp, nlohmann::json(trial.knobs).dump(), run.schedule(),
       trial.canonical_schedule, std::string(kOutcomes.at(run.outcome())),
       run.outcome() == v1::OUTCOME_OK ? SqlValue(run.time_us()) : SqlValue(nullptr),
       run.detail()});
}

std::vector<std::map<std::string, int64_t>> Cache::Hints(const EntryId& id,
                                                         const std::string& family, double work) {
  const std::lock_guard lock(mutex_);
  // A device's name starts with its kind, and knobs mean nothing to another kind.
  Rows rows = database_.Query(R"(
    WITH near AS (
      SELECT key, device, options, canonical_schedule, key != ?1 AS other,
             max((flops + bytes + 1.0) / ?5, ?5 / (flops + bytes + 1.0)) AS distance
      FROM entries
      WHERE family = ?4 AND substr(device, 1, 3) = substr(?2, 1, 3) AND (key, device, options) != (?1, ?2, ?3)
      ORDER BY other, distance LIMIT 3),
    ranked AS (
      SELECT knobs, other, distance, rank() OVER (
        PARTITION BY key, device, options
        ORDER BY t.canonical_schedule != near.canonical_schedule, time_us) AS place
      FROM near JOIN trial_log t USING (key, device, options) WHERE outcome = 'ok')
    SELECT knobs FROM ranked WHERE place <= 2 ORDER BY place, other, distance)",
                              {id.key, id.device, id.options, family, work + 1});
  std::vector<std::map<std::string, int64_t>> hints;
  while (rows.Next()) hints.push_back(nlohmann::json::parse(rows.Text(0)));
  return hints;
}

std::vector<StoredTrial> Cache::Trials(const EntryId& id, const std::string& stamp) {
  const std::lock_guard lock(mutex_);
  Rows rows = database_.Query(
      "SELECT knobs, canonical_schedule, schedule, outcome, time_us, detail FROM trial_log "
      "WHERE key = ? AND device = ? AND options = ? AND stamp = ? ORDER BY id",
      {id.key, id.device, id.options, stamp});
  std::vector<StoredTrial> trials;
  while (rows.Next()) {
    StoredTrial& stored =
        trials.emplace_back(StoredTrial{nlohmann::json::parse(rows.Text(0)), rows.Text(1)});
    stored.trial.set_schedule(rows.Text(2));
    stored.trial.set_outcome(
        static_cast<v1::Outcome>(std::max(IndexOf(kOutcomes, rows.Text(3)), 0)));
    stored.trial.set_time_us(rows.Real(4));
    stored.trial.set_detail(rows.Text(5));
  }
  return trials;
}

std::optional<v1::Ceilings> Cache::FindCeilings(const std::string& device) {
  const std::lock_guard lock(mutex_);
  Rows rows = database_.Query("SELECT ceilings FROM ceilings WHERE device = ?", {device});
  if (!rows.Next()) return std::nullopt;
  return Parsed<v1::Ceilings>(rows.Text(0));
}

void Cache::PutCeilings(const std::string& device, const v1::Ceilings& ceilings) {
  const std::lock_guard lock(mutex_);
  database_.Execute("INSERT OR REPLACE INTO ceilings VALUES (?, ?)",
                    {device, Blob{ceilings.SerializeAsString()}});
}

}  // namespace ugtune
