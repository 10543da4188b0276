#include "server/file_store.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <tuple>
#include <vector>

#include "base/error.h"
#include "base/files.h"
#include "base/sha256.h"

namespace ugtune {
namespace {

namespace fs = std::filesystem;

// A file starts with the hash of the rest, so one that is cut short or half written never loads.
constexpr size_t kHashLength = 64;

}  // namespace

bool FileStore::Find(const std::string& key, google::protobuf::MessageLite& message) const try {
  const fs::path path = folder_ / Sha256(key);
  std::error_code ignored;
  if (!fs::exists(path, ignored)) return false;
  const std::string bytes = ReadFile(path);
  const std::string body = bytes.substr(std::min(kHashLength, bytes.size()));
  fs::last_write_time(path, fs::file_time_type::clock::now(), ignored);
  return bytes.starts_with(Sha256(body)) && message.ParseFromString(body);
} catch (const Error&) {
  return false;
}

void FileStore::Put(const std::string& key, const google::protobuf::MessageLite& message) try {
  const std::string body = message.SerializeAsString();
  const std::lock_guard lock(mutex_);
  // Not its parent: a home that has been removed stays so.
  fs::create_directory(folder_);
  WriteFile(folder_ / Sha256(key), Sha256(body) + body);
  bytes_ = bytes_ ? *bytes_ + std::ssize(body) + int64_t{kHashLength} : Trim(most_bytes_);
  // Well below the limit, so that the folder is seldom listed.
  if (*bytes_ > most_bytes_) bytes_ = Trim(most_bytes_ / 4 * 3);
} catch (const std::exception& error) {
  spdlog::warn("cannot keep a build in {}: {}", folder_.string(), error.what());
}

void FileStore::Clear() {
  const std::lock_guard lock(mutex_);
  std::error_code ignored;
  fs::remove_all(folder_, ignored);
  bytes_.reset();
}

int64_t FileStore::Trim(int64_t most_bytes) const {
  std::vector<std::tuple<fs::file_time_type, int64_t, fs::path>> files;
  int64_t total = 0;
  for (const fs::directory_entry& file : fs::directory_iterator(folder_))
    total += std::get<1>(files.emplace_back(file.last_write_time(), file.file_size(), file.path()));
  std::ranges::sort(files);
  for (const auto& [time, bytes, path] : files) {
    if (total <= most_bytes) break;
    fs::remove(path);
    total -= bytes;
  }
  return total;
}

}  // namespace ugtune
