#pragma once

#include <sys/types.h>

#include <array>
#include <filesystem>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "db/sqlite.h"

namespace ugtune {

// The connections to the cache's file: one that writes, and any number that read. They follow the
// path, so if the file is deleted or replaced, the next caller gets the one that is there now, or
// a new one. Any thread may call it.
class Connections {
 public:
  explicit Connections(std::filesystem::path path);

  // Each is the caller's own, until it lets go. A thread must not hold two at once.
  std::shared_ptr<Database> Writer();
  std::shared_ptr<Database> Reader();

  // Removing rows takes room too, so a file beside the cache holds some back for that.
  void ReleaseReserve() const;
  void KeepReserve() const;

 private:
  using Inodes = std::array<ino_t, 2>;  // Of the file and its log, or 0.

  Inodes InodesNow() const;
  std::shared_ptr<Database> LockedWriter(bool for_writing);
  // These need `writer_mutex_`.
  void Reopen();
  void Open(bool alone);

  const std::filesystem::path path_;
  const bool on_network_;
  std::mutex writer_mutex_;
  std::optional<Database> writer_;

  std::mutex readers_mutex_;  // Changing the rest takes both locks, but for the list.
  std::vector<std::unique_ptr<Database>> idle_readers_;
  Inodes inodes_{};
  int openings_ = 0;
  // The writer does the reading too. That needs no shared index of the log, which a full disk has
  // no room for, and which a network does not keep consistent.
  bool alone_ = true;
};

// Brings a new or older cache to today's schema. Refuses a newer one, and leaves it untouched.
void UpgradeSchema(Database& database);

}  // namespace ugtune
