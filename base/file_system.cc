#include "base/file_system.h"

#include <sys/vfs.h>

#include <array>
#include <cerrno>
#include <cstdint>
#include <utility>

namespace ugtune {

std::optional<std::string_view> NetworkFileSystemOf(const std::filesystem::path& folder) {
  // By the type that statfs gives.
  constexpr auto kKinds = std::to_array<std::pair<uint32_t, std::string_view>>({
      {0x6969, "NFS"},
      {0x517b, "SMB"},
      {0xfe534d42, "SMB"},
      {0xff534d42, "SMB"},
      {0x00c36400, "Ceph"},
      {0x0bd00bd0, "Lustre"},
      {0x47504653, "GPFS"},
      {0x19830326, "BeeGFS"},
      {0x5346414f, "AFS"},
      {0x6b414653, "AFS"},
  });
  struct statfs found = {};
  if (statfs(folder.c_str(), &found) != 0) return std::nullopt;
  for (const auto& [type, name] : kKinds) {
    if (type == static_cast<uint32_t>(found.f_type)) return name;
  }
  return std::nullopt;
}

bool MeansAFullDisk(int error_number) {
  return error_number == ENOSPC || error_number == EDQUOT || error_number == EFBIG;
}

}  // namespace ugtune
