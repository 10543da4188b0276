#pragma once

#include <string_view>

#include "db/cache.h"

// The text that `cache export` writes. docs/cache.md has the format.
namespace ugtune {

std::string CacheTextHeader();
// One line, which depends on nothing but the arguments.
std::string PrintCacheLine(const CacheEntry& entry, const std::map<std::string, int64_t>& knobs);
// Reads every kernel and schedule. An error names the file and the line.
std::vector<ImportedEntry> ParseCacheText(std::string_view text, const std::string& file_name);

// The same for a text that comes in pieces. A bad line is refused as soon as it has come.
class CacheTextReader {
 public:
  explicit CacheTextReader(std::string file_name) : file_name_(std::move(file_name)) {}

  void Add(std::string_view piece);
  std::vector<ImportedEntry> Finish();

 private:
  void EndLine();

  const std::string file_name_;
  std::string line_;
  int64_t number_ = 1;
  bool has_header_ = false;
  std::vector<ImportedEntry> entries_;
};

}  // namespace ugtune
