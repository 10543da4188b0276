#include <sched.h>
#include <unistd.h>

#include <fstream>

#include "base/util.h"
#include "device/backends.h"
#include "device/compiler.h"
#include "device/library.h"

namespace ugtune {
namespace {

// Short kernels are timed in batches this long, against which reading the clock is nothing.
constexpr double kShortestSampleUs = 100;

class CpuModule : public Module {
 public:
  explicit CpuModule(const v1::Artifact& artifact)
      : code_(artifact.binary()), launches_(artifact.launches()) {}

  void Run(const Bindings& bindings) override { RunTimes(bindings, 1); }

  double Time(const Bindings& bindings) override {
    while (true) {
      const double total_us = RunTimes(bindings, batch_);
      if (total_us >= kShortestSampleUs || launches_.empty()) return total_us / batch_;
      batch_ *= total_us < kShortestSampleUs / 8 ? 8 : 2;
    }
  }

 private:
  double RunTimes(const Bindings& bindings, int count) const {
    std::vector<std::pair<SharedObject::Entry, std::vector<void*>>> calls;
    for (const v1::Launch& launch : launches_) {
      calls.emplace_back(code_.Find(launch.entry()), std::vector<void*>{});
      for (const v1::Argument& argument : launch.arguments())
        calls.back().second.push_back(bindings.Resolve(argument).data);
    }
    const Stopwatch clock;
    for (int i = 0; i < count; ++i) {
      for (const auto& [entry, arguments] : calls) entry(arguments.data());
    }
    return clock.Seconds() * 1e6;
  }

  SharedObject code_;
  google::protobuf::RepeatedPtrField<v1::Launch> launches_;
  int batch_ = 1;
};

class CpuDevice : public HostDevice {
 public:
  v1::Backend backend() const override { return v1::BACKEND_CPU; }
  std::string timer() const override { return "clock"; }
  std::unique_ptr<Module> Load(const v1::Artifact& artifact) override {
    return std::make_unique<CpuModule>(artifact);
  }
};

std::string ModelName() {
  std::ifstream info("/proc/cpuinfo");
  std::map<std::string, std::string> fields;
  for (std::string line; std::getline(info, line) && !line.empty();) {
    const size_t colon = line.find(": ");
    if (colon != std::string::npos)
      fields[line.substr(0, line.find('\t'))] = line.substr(colon + 2);
  }
  // Virtual machines give many generations one name, so the numbers are part of it.
  if (!fields.contains("model name"))
    return "CPU " + fields["CPU implementer"] + "/" + fields["CPU part"];
  return fields["model name"] + " (" + fields["cpu family"] + "/" + fields["model"] + ")";
}

// The host's, or less where a container or a systemd unit sets a limit.
int64_t UsableMemoryBytes() {
  int64_t bytes = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  std::string group;
  for (std::ifstream groups("/proc/self/cgroup");
       std::getline(groups, group) && !group.starts_with("0::");) {
  }
  int64_t limit = 0;
  if (group.starts_with("0::") &&
      std::ifstream("/sys/fs/cgroup" + group.substr(3) + "/memory.max") >> limit)
    bytes = std::min(bytes, limit);
  return bytes;
}

std::string HostTarget() {
#if defined(__x86_64__)
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") ||
      !__builtin_cpu_supports("bmi2"))
    return "portable";
  const bool wide = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
                    __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl");
  if (!wide) return "avx2";
  return __builtin_cpu_supports("avx512bf16") ? "avx512bf16" : "avx512";
#else
  return "portable";
#endif
}

}  // namespace

std::unique_ptr<Device> OpenCpu() { return std::make_unique<CpuDevice>(); }

v1::Device DescribeCpu() {
  cpu_set_t allowed;
  CPU_ZERO(&allowed);
  sched_getaffinity(0, sizeof(allowed), &allowed);
  v1::Device device;
  device.set_id("cpu");
  device.set_backend(v1::BACKEND_CPU);
  device.set_model(ModelName());
  device.set_target(HostTarget());
  device.set_cores(std::max(CPU_COUNT(&allowed), 1));
  device.set_memory_bytes(UsableMemoryBytes());
  for (const int level : {_SC_LEVEL1_DCACHE_SIZE, _SC_LEVEL2_CACHE_SIZE}) {
    if (sysconf(level) > 0) device.add_cache_bytes(sysconf(level));
  }
  device.set_compiler(CCompilerVersion());
  return device;
}

}  // namespace ugtune
