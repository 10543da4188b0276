#include "base/cgroup.h"

#include <algorithm>
#include <fstream>
#include <iterator>
#include <sstream>
#include <vector>

#include "base/util.h"

namespace ugtune {
namespace {

// A hierarchy of groups, of which the group `top` and all below it show in `folder`.
struct CgroupMount {
  std::string top;
  std::string folder;
  std::string options;  // Empty in version 2. In version 1, they name its controllers.
};

// The kernel writes a space in a path as \040.
std::string WithoutOctalEscapes(std::string text) {
  for (size_t at = text.find('\\'); at != std::string::npos && at + 4 <= text.size();
       at = text.find('\\', at + 1))
    text.replace(at, 4, 1, static_cast<char>(std::stoi(text.substr(at + 1, 3), nullptr, 8)));
  return text;
}

std::vector<CgroupMount> CgroupMounts(const std::string& root) {
  std::vector<CgroupMount> mounts;
  std::ifstream table(root + "/proc/self/mountinfo");
  for (std::string line; std::getline(table, line);) {
    const bool unified = line.find(" - cgroup2 ") != std::string::npos;
    if (!unified && line.find(" - cgroup ") == std::string::npos) continue;
    std::istringstream text(line);
    const std::vector<std::string> fields{std::istream_iterator<std::string>(text), {}};
    mounts.push_back({WithoutOctalEscapes(fields.at(3)), root + WithoutOctalEscapes(fields.at(4)),
                      unified ? "" : fields.back()});
  }
  return mounts;
}

// No limit is written as "max" or -1, or has no file.
void TightenBy(const std::string& folder, CgroupLimits& limits) {
  int64_t quota = 0;
  int64_t period = 0;
  if (!(std::ifstream(folder + "/cpu.max") >> quota >> period)) {
    std::ifstream(folder + "/cpu.cfs_quota_us") >> quota;
    std::ifstream(folder + "/cpu.cfs_period_us") >> period;
  }
  if (quota > 0 && period > 0)
    limits.cores = static_cast<int>(std::min<int64_t>(limits.cores, CeilDiv(quota, period)));
  for (const char* name : {"/memory.max", "/memory.limit_in_bytes"}) {
    if (int64_t bytes = 0; std::ifstream(folder + name) >> bytes && bytes > 0)
      limits.memory_bytes = std::min(limits.memory_bytes, bytes);
  }
}

}  // namespace

CgroupLimits ReadCgroupLimits(const std::string& root) {
  const std::vector<CgroupMount> mounts = CgroupMounts(root);
  CgroupLimits limits;
  std::ifstream groups(root + "/proc/self/cgroup");
  for (std::string number, controllers, group; std::getline(groups, number, ':') &&
                                               std::getline(groups, controllers, ':') &&
                                               std::getline(groups, group);) {
    const auto in = [](const std::string& list, const std::string& names) {
      return ("," + list + ",").find("," + names + ",") != std::string::npos;
    };
    if (!controllers.empty() && !in(controllers, "cpu") && !in(controllers, "memory")) continue;
    for (const CgroupMount& mount : mounts) {
      const std::string top = mount.top == "/" ? "" : mount.top;
      if (!in(mount.options, controllers) || !(group + "/").starts_with(top + "/")) continue;
      for (std::string below = group.substr(top.size()); below.size() > 1;
           below.erase(below.rfind('/')))
        TightenBy(mount.folder + below, limits);
      TightenBy(mount.folder, limits);
    }
  }
  return limits;
}

}  // namespace ugtune
