#pragma once

#include <cstdint>
#include <filesystem>
#include <mutex>
#include <optional>
#include <string>

#include "google/protobuf/message_lite.h"

namespace ugtune {

// Messages that only save time, in a folder of limited size. Those read longest ago go first. One
// that cannot be written, or is damaged, is simply missing. Any thread may call it.
class FileStore {
 public:
  FileStore(std::filesystem::path folder, int64_t most_bytes)
      : folder_(std::move(folder)), most_bytes_(most_bytes) {}

  // `key` is any text.
  bool Find(const std::string& key, google::protobuf::MessageLite& message) const;
  void Put(const std::string& key, const google::protobuf::MessageLite& message);
  void Clear();

 private:
  // Gives the bytes that are left.
  int64_t Trim(int64_t most_bytes) const;

  const std::filesystem::path folder_;
  const int64_t most_bytes_;
  std::mutex mutex_;
  std::optional<int64_t> bytes_;  // No fewer than the folder holds.
};

}  // namespace ugtune
