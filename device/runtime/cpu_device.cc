#include <unistd.h>

#include <bit>
#include <fstream>
#include <mutex>

#include "base/cpu_targets.h"
#include "base/error.h"
#include "base/host_cpu.h"
#include "base/parallel.h"
#include "base/util.h"
#include "device/runtime/host_device.h"
#include "device/runtime/launcher.h"
#include "device/runtime/library.h"
#include "device/runtime/pieces.h"
#include "device/runtime/sizes.h"

namespace ugtune {
namespace {

// Short kernels are timed in batches this long, against which reading the clock is nothing.
constexpr double kShortestSampleUs = 100;

class CpuCode {
 public:
  using Calls = std::vector<std::pair<SharedObject::Entry, std::vector<void*>>>;

  explicit CpuCode(const v1::Artifact& artifact)
      : code_(RunnableBinary(artifact)), launches_(artifact.launches()) {
    for (const v1::Launch& launch : launches_) entries_.push_back(code_.Find(launch.entry()));
  }

  bool empty() const { return entries_.empty(); }

  Calls Bind(const Bindings& bindings) const {
    const auto address = [&](const v1::Argument& one) -> void* {
      return bindings.Resolve(one).data;
    };
    Calls calls(entries_.size());
    for (int i = 0; i < Count(calls); ++i)
      calls[i] = {entries_[i], Map(launches_[i].arguments(), address)};
    return calls;
  }

 private:
  // A daemon on another machine may have a newer CPU.
  static const std::string& RunnableBinary(const v1::Artifact& artifact) {
    const CpuTarget* target = CpuTargetNamed(artifact.target());
    if (target == nullptr || !HostHas(target->features)) {
      Fail(ErrorCode::kMissingTool,
           "the kernel was built for {}, and this CPU has only {}: tune it on a daemon here",
           artifact.target(), HostTargets()[0]);
    }
    return artifact.binary();
  }

  SharedObject code_;
  google::protobuf::RepeatedPtrField<v1::Launch> launches_;
  std::vector<SharedObject::Entry> entries_;
};

class CpuLauncher : public Launcher {
 public:
  explicit CpuLauncher(const v1::Artifact& artifact)
      : code_(artifact), needs_(WithoutCode(artifact)) {}

  void Launch(Bindings& bindings, void* /*stream*/, int /*gpu*/) override {
    Workspace workspace;
    if (needs_.workspace_bytes() > 0 && bindings.workspace.data == nullptr) {
      workspace = TakeWorkspace(WorkspaceBytes(needs_, bindings.sizes));
      bindings.workspace = {workspace.memory.get(), workspace.bytes};
    }
    for (const auto& [entry, arguments] : code_.Bind(bindings)) entry(arguments.data());
    if (workspace.memory == nullptr) return;
    const std::lock_guard lock(mutex_);
    spare_.push_back(std::move(workspace));
  }

 private:
  struct Workspace {
    std::shared_ptr<char> memory;
    int64_t bytes = 0;
  };

  // They are kept, since fresh pages can cost more than the kernel.
  Workspace TakeWorkspace(int64_t bytes) {
    const std::lock_guard lock(mutex_);
    Workspace workspace;
    if (!spare_.empty()) {
      workspace = std::move(spare_.back());
      spare_.pop_back();
    }
    if (workspace.memory != nullptr && workspace.bytes >= bytes) return workspace;
    // A size that grows by one in each call should not need a new one each time.
    bytes =
        static_cast<int64_t>(std::min(std::bit_ceil<uint64_t>(bytes), needs_.workspace_bytes()));
    return {OpenCpu()->Allocate(bytes), bytes};
  }

  const CpuCode code_;
  const v1::Artifact needs_;
  std::mutex mutex_;
  std::vector<Workspace> spare_;
};

class CpuModule : public Module {
 public:
  explicit CpuModule(const v1::Artifact& artifact) : code_(artifact) {}

  void Run(const Bindings& bindings) override { RunTimes(bindings, 1); }

  double Time(const Bindings& bindings) override {
    while (true) {
      const double total_us = RunTimes(bindings, batch_);
      if (total_us >= kShortestSampleUs || code_.empty()) return total_us / batch_;
      batch_ *= total_us < kShortestSampleUs / 8 ? 8 : 2;
    }
  }

 private:
  double RunTimes(const Bindings& bindings, int count) const {
    const CpuCode::Calls calls = code_.Bind(bindings);
    const Stopwatch clock;
    for (int i = 0; i < count; ++i) {
      for (const auto& [entry, arguments] : calls) entry(arguments.data());
    }
    return clock.Seconds() * 1e6;
  }

  CpuCode code_;
  int batch_ = 1;
};

class CpuDevice : public HostDevice {
 public:
  v1::Backend backend() const override { return v1::BACKEND_CPU; }
  std::string timer() const override { return "clock"; }
  std::unique_ptr<Module> Load(const v1::Artifact& artifact) override {
    if (!artifact.pieces().empty()) return LoadPieces(*this, artifact);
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

}  // namespace

std::unique_ptr<Device> OpenCpu() { return std::make_unique<CpuDevice>(); }

std::unique_ptr<Launcher> LoadForCpu(const v1::Artifact& artifact) {
  return std::make_unique<CpuLauncher>(artifact);
}

v1::Device DescribeCpu() {
  v1::Device device;
  device.set_id("cpu");
  device.set_backend(v1::BACKEND_CPU);
  device.set_model(ModelName());
  device.set_cores(UsableCores());
  device.set_memory_bytes(UsableMemoryBytes());
  return device;
}

}  // namespace ugtune
