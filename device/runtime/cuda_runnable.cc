#include <fmt/format.h>

#include <set>

#include "base/error.h"
#include "device/runtime/cuda_driver.h"
#include "device/runtime/runnable.h"

namespace ugtune {

int GpuThatRuns(const std::string& target) {
  const Driver cu;
  int count = 0;
  cu.Check(cu.cuDeviceGetCount(&count), "counting the GPUs");
  std::set<std::string> present;
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    const CUdevice gpu = cu.DeviceAt(ordinal);
    const int major = cu.Attribute(gpu, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
    const int minor = cu.Attribute(gpu, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
    const std::string own = fmt::format("sm_{}{}", major, minor);
    if (target == own + "a") return ordinal;
    // A cubin also runs on the later GPUs of its major version.
    for (int older = 0; older <= minor; ++older) {
      if (target == fmt::format("sm_{}{}", major, older)) return ordinal;
    }
    present.insert(own);
  }
  if (present.empty())
    Fail(ErrorCode::kMissingTool, "no GPU: the driver lists none; {}", kGpuAdvice);
  Fail(ErrorCode::kMissingTool,
       "this machine has only {}: tune it here, or save it with --target {}",
       fmt::join(present, " and "), *present.begin());
}

}  // namespace ugtune
