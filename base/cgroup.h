#pragma once

#include <cstdint>
#include <limits>
#include <string>

namespace ugtune {

// What a container or a systemd unit allows this process.
struct CgroupLimits {
  int cores = std::numeric_limits<int>::max();  // The CPU quota, rounded up.
  int64_t memory_bytes = std::numeric_limits<int64_t>::max();
};

// The tightest of its control groups and those above them, in version 1 or 2. `root` goes before
// every path that is read.
CgroupLimits ReadCgroupLimits(const std::string& root = "");

}  // namespace ugtune
