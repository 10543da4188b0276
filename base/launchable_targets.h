#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "base/cpu_targets.h"

// Which targets a device can run, and which a client can launch.
namespace ugtune {

// The targets of the first release, which a request need not list.
constexpr bool EveryClientLaunches(std::string_view target) {
  if (target.starts_with("sm_")) return !target.ends_with('a');
  return target == "portable" || target == "avx2" || target == "avx512" || target == "avx512bf16";
}

// A request's Options, or a ListDevicesRequest, that lists all the others that this release knows,
// but for CPUs whose features are not `wanted`.
template <typename Message>
Message ListingNewerTargets(const std::function<bool(Features)>& wanted = nullptr) {
  Message message;
  message.add_launchable_targets("sm_90a");
  for (const CpuTarget& cpu : kCpuTargets) {
    if (!EveryClientLaunches(cpu.name) && (!wanted || wanted(cpu.features)))
      message.add_launchable_targets(std::string(cpu.name));
  }
  return message;
}

// For a device whose own target is `own`: best first.
inline std::vector<std::string> TargetsRunBy(const std::string& own) {
  if (CpuTargetNamed(own) == nullptr) {
    if (!own.starts_with("sm_") || EveryClientLaunches(own)) return {own};
    return {own, own.substr(0, own.size() - 1)};
  }
  std::vector<std::string> targets;
  for (const CpuTarget& cpu : kCpuTargets) {
    if (CpuRuns(own, cpu.name)) targets.emplace(targets.begin(), cpu.name);
  }
  return targets;
}

}  // namespace ugtune
