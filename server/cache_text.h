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

}  // namespace ugtune
