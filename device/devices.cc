#include "device/devices.h"

#include <cpuinfo.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/host_cpu.h"
#include "device/compile/compiler.h"
#include "device/cuda/cuda_device.h"
#include "device/emulator/emulator.h"
#include "device/runtime/host_device.h"
#include "device/runtime/sizes.h"

namespace ugtune {
namespace {

v1::Device DescribeCpuForTuning() {
  v1::Device cpu = DescribeCpu();
  cpu.set_compiler(CCompilerVersion());
  // An old compiler costs the newest instructions. One that is missing or broken says so when used.
  const std::vector<std::string_view> targets = HostTargets();
  const auto built = std::ranges::find_if(targets, CCompilerBuilds);
  cpu.set_target(std::string(built == targets.end() ? targets[0] : *built));
  // On ARM, the C library does not know the caches. Without /sys, as in a sandbox, only it does.
  std::array sizes = {sysconf(_SC_LEVEL1_DCACHE_SIZE), sysconf(_SC_LEVEL2_CACHE_SIZE)};
  // The first core is one of the largest.
  if (cpuinfo_initialize() && cpuinfo_get_l1d_caches_count() * cpuinfo_get_l2_caches_count() > 0)
    sizes = {cpuinfo_get_l1d_cache(0)->size, cpuinfo_get_l2_cache(0)->size};
  if (std::ranges::min(sizes) > 0) cpu.mutable_cache_bytes()->Add(sizes.begin(), sizes.end());
  return cpu;
}

}  // namespace

std::unique_ptr<Device> OpenDevice(const std::string& id) {
  if (id == "cpu") return OpenCpu();
  if (id.starts_with("emu")) return OpenEmulator();
  if (!id.starts_with("cuda:")) Refuse("unknown device `{}`", id);
  if (id.starts_with("cuda:sm_"))
    Fail(ErrorCode::kMissingTool, "no GPU here runs {0}; --device emu:{0} does", id.substr(5));
  if constexpr (kHasCuda) return OpenGpu(std::stoi(id.substr(5)));
  RefuseWithoutCuda();
}

std::vector<v1::Device> DescribeDevices(const std::string& kind) {
  if (kind != "cuda") return {DescribeCpuForTuning()};
  if constexpr (kHasCuda) return DescribeGpus();
  RefuseWithoutCuda();
}

void RunOnce(Device& device, const v1::Artifact& artifact, std::vector<std::string>& arguments,
             const std::vector<bool>& by_value, const std::vector<int64_t>& sizes) {
  std::vector<std::shared_ptr<char>> memory;
  const auto allocate = [&](int64_t bytes) {
    return Span{memory.emplace_back(device.Allocate(bytes)).get(), bytes};
  };
  Bindings bindings = {.workspace = allocate(WorkspaceBytes(artifact, sizes)), .sizes = sizes};
  for (size_t i = 0; i < arguments.size(); ++i) {
    const Span host = {arguments[i].data(), std::ssize(arguments[i])};
    bindings.params.push_back(by_value[i] ? host : allocate(host.bytes));
    if (!by_value[i]) device.Upload(bindings.params[i], host.data);
  }
  device.Load(artifact)->Run(bindings);
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (!by_value[i]) arguments[i] = device.View(bindings.params[i]);
  }
}

}  // namespace ugtune
