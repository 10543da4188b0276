#pragma once

#include <filesystem>
#include <optional>
#include <string_view>

namespace ugtune {

// Such as "NFS", if other hosts may have this folder mounted too.
std::optional<std::string_view> NetworkFileSystemOf(const std::filesystem::path& folder);

// Whether this `errno` means that there is no room for a file, or for more of one.
bool MeansAFullDisk(int error_number);

}  // namespace ugtune
