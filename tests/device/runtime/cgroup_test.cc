#include "base/cgroup.h"

#include <gtest/gtest.h>

#include <filesystem>
#include <map>
#include <string>

#include "base/files.h"

namespace ugtune::test {
namespace {

CgroupLimits LimitsAmong(const std::map<std::string, std::string>& files) {
  const TempFolder root;
  for (const auto& [name, text] : files) {
    std::filesystem::create_directories((root.path() / name).parent_path());
    WriteFile(root.path() / name, text);
  }
  return ReadCgroupLimits(root.path());
}

TEST(CgroupTest, TakesTheTightestLimitsOfAGroupAndThoseAboveIt) {
  const CgroupLimits limits =
      LimitsAmong({{"proc/self/cgroup", "0::/team.slice/job\n"},
                   {"proc/self/mountinfo",
                    "22 1 8:1 / / rw - ext4 /dev/sda1 rw\n"
                    "30 22 0:26 / /my\\040groups rw shared:4 - cgroup2 cgroup2 rw,nsdelegate\n"},
                   {"my groups/team.slice/cpu.max", "250000 100000\n"},
                   {"my groups/team.slice/memory.max", "max\n"},
                   {"my groups/team.slice/job/cpu.max", "max 100000\n"},
                   {"my groups/team.slice/job/memory.max", "1048576\n"},
                   {"my groups/other.slice/cpu.max", "1000 100000\n"}});
  EXPECT_EQ(limits.cores, 3);
  EXPECT_EQ(limits.memory_bytes, 1 << 20);
}

TEST(CgroupTest, ReadsVersionOneWhereAContainerSeesJustItsOwnGroup) {
  const CgroupLimits limits = LimitsAmong(
      {{"proc/self/cgroup",
        "5:cpuset:/docker/a\n4:memory:/docker/a/inner\n3:cpu,cpuacct:/docker/a\n0::/\n"},
       {"proc/self/mountinfo",
        "31 30 0:27 /docker/a /sys/fs/cgroup/cpu,cpuacct ro - cgroup cgroup rw,cpu,cpuacct\n"
        "32 30 0:28 /docker/a /sys/fs/cgroup/memory ro - cgroup cgroup rw,memory\n"
        "33 30 0:28 /docker/ab /elsewhere ro - cgroup cgroup rw,memory\n"},
       {"sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "50000\n"},
       {"sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n"},
       {"sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712\n"},
       {"sys/fs/cgroup/memory/inner/memory.limit_in_bytes", "4096\n"},
       {"elsewhere/memory.limit_in_bytes", "1\n"}});
  EXPECT_EQ(limits.cores, 1);
  EXPECT_EQ(limits.memory_bytes, 4096);
}

TEST(CgroupTest, FindsNoLimitWhereNoneIsSet) {
  const CgroupLimits unset =
      LimitsAmong({{"proc/self/cgroup", "1:cpu:/\n"},
                   {"proc/self/mountinfo", "31 30 0:27 / /cpu rw - cgroup cgroup rw,cpu\n"},
                   {"cpu/cpu.cfs_quota_us", "-1\n"},
                   {"cpu/cpu.cfs_period_us", "100000\n"}});
  EXPECT_EQ(unset.cores, CgroupLimits().cores);
  EXPECT_EQ(LimitsAmong({}).memory_bytes, CgroupLimits().memory_bytes);
}

}  // namespace
}  // namespace ugtune::test
