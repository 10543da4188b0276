#include "db/connections.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <utility>

#include "base/file_system.h"
#include "base/process.h"

namespace ugtune {
namespace {

constexpr size_t kMostIdleReaders = 8;
// Twice what the log holds before SQLite moves it into the file.
constexpr off_t kReserveBytes = 8 << 20;

std::string Beside(const std::filesystem::path& path, const char* suffix) {
  return path.string() + suffix;
}

}  // namespace

Connections::Connections(std::filesystem::path path)
    : path_(std::move(path)), on_network_(NetworkFileSystemOf(path_.parent_path())) {
  Reopen();
}

Connections::Inodes Connections::InodesNow() const {
  const auto inode = [&](const char* suffix) {
    struct stat found = {};
    return stat(Beside(path_, suffix).c_str(), &found) == 0 ? found.st_ino : 0;
  };
  return {inode(""), inode("-wal")};
}

void Connections::Open(bool alone) {
  Database database(path_);
  if (alone) database.ExecuteScript("PRAGMA locking_mode = EXCLUSIVE");
  UpgradeSchema(database);
  // Debian's default overwrites what is deleted, which sends all of that through the log.
  database.ExecuteScript(
      "PRAGMA synchronous = NORMAL; PRAGMA journal_size_limit = 8388608; "
      "PRAGMA secure_delete = FAST");
  writer_ = std::move(database);
  const std::lock_guard lock(readers_mutex_);
  inodes_ = InodesNow();
  alone_ = alone;
}

void Connections::Reopen() {
  const bool moved = writer_ && InodesNow()[0] != inodes_[0];
  {
    const std::lock_guard lock(readers_mutex_);
    idle_readers_.clear();
    ++openings_;
    alone_ = true;
  }
  writer_.reset();
  // These two are the old file's, and would damage another.
  for (const char* suffix : {"-wal", "-shm"}) {
    if (moved) unlink(Beside(path_, suffix).c_str());
  }
  if (FindsRoom([&] { Open(on_network_); })) return KeepReserve();
  if (FindsRoom([&] { Open(true); })) return;
  ReleaseReserve();
  Open(true);
}

std::shared_ptr<Database> Connections::LockedWriter(bool for_writing) {
  const auto lock = std::make_shared<std::unique_lock<std::mutex>>(writer_mutex_);
  const bool may_have_room_now = for_writing && alone_ && !on_network_;
  if (!writer_ || InodesNow() != inodes_ || may_have_room_now) Reopen();
  return {lock, &*writer_};
}

std::shared_ptr<Database> Connections::Writer() { return LockedWriter(true); }

std::shared_ptr<Database> Connections::Reader() {
  const Inodes now = InodesNow();
  std::unique_lock lock(readers_mutex_);
  if (alone_ || now != inodes_) {
    lock.unlock();
    return LockedWriter(false);
  }
  if (idle_readers_.empty()) idle_readers_.push_back(std::make_unique<Database>(path_));
  Database* const reader = idle_readers_.back().release();
  idle_readers_.pop_back();
  const auto give_back = [this, opening = openings_](Database* used) {
    std::unique_ptr<Database> owned(used);
    const std::lock_guard returning(readers_mutex_);
    if (opening == openings_ && idle_readers_.size() < kMostIdleReaders)
      idle_readers_.push_back(std::move(owned));
  };
  lock.unlock();
  return {reader, give_back};
}

void Connections::ReleaseReserve() const { unlink(Beside(path_, "-reserve").c_str()); }

void Connections::KeepReserve() const {
  const Descriptor file(
      open(Beside(path_, "-reserve").c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
  if (file.get() >= 0 && posix_fallocate(file.get(), 0, kReserveBytes) != 0) ReleaseReserve();
}

}  // namespace ugtune
