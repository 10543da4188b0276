#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "db/sqlite.h"
#include "ugtune/v1/tuner.pb.h"

namespace ugtune {

// What makes two requests the same.
struct EntryId {
  std::string key;
  std::string device;
  std::string options;
};

struct CacheEntry {
  EntryId id;
  std::string stamp;  // The generator, compiler and driver that made it.
  bool complete = true;
  v1::Kernel kernel;               // As received, so that a migration can compute new keys.
  std::string canonical_schedule;  // Empty if an upgrade could not carry it over.
  v1::Result result;  // As first reported, but the artifact's arguments are in canonical order.
  std::string updated_at;
  std::string family;  // As FamilyOf gives it. Only stored, never read back.
};

struct StoredTrial {
  std::map<std::string, int64_t> knobs;
  std::string canonical_schedule;
  v1::Trial trial;
};

// The SQLite cache; docs/cache.md has its schema. Any thread may call it.
class Cache {
 public:
  // Creates or upgrades the file. Refuses one from a newer release, and leaves it untouched.
  explicit Cache(const std::filesystem::path& path);

  std::optional<CacheEntry> Find(const EntryId& id);
  // Those with this name, or whose key starts so; all if it is empty. Without artifacts.
  std::vector<CacheEntry> List(const std::string& match);
  void Put(const CacheEntry& entry);

  // An entry whose key is from an earlier canonical form, while there is one.
  std::optional<CacheEntry> NextToRekey();
  // Moves it, with its trials. With no schedule, it becomes partial. Of two entries that come to
  // one key, the slower stays under its old one.
  void Rekey(const CacheEntry& entry, const std::string& key,
             const std::optional<std::string>& canonical_schedule);

  void AddTrial(const EntryId& id, const std::string& stamp, const StoredTrial& trial);
  // The knobs of the fastest trials of a few other entries in this family: first the same kernel on
  // other devices, then those nearest in `work`, which is flops plus bytes.
  std::vector<std::map<std::string, int64_t>> Hints(const EntryId& id, const std::string& family,
                                                    double work);
  // In the order in which they ran.
  std::vector<StoredTrial> Trials(const EntryId& id, const std::string& stamp);

  std::optional<v1::Ceilings> FindCeilings(const std::string& device);
  void PutCeilings(const std::string& device, const v1::Ceilings& ceilings);

 private:
  std::mutex mutex_;
  Database database_;
};

}  // namespace ugtune
