#include "device/runtime/cpu_code.h"

#include <dlfcn.h>

#include <string>

#include "base/cpu_targets.h"
#include "base/error.h"
#include "base/host_cpu.h"
#include "base/util.h"
#include "device/runtime/host_settings.h"

namespace ugtune {
namespace {

// A daemon on another machine may have a newer CPU.
const std::string& RunnableBinary(const v1::Artifact& artifact) {
  const CpuTarget* target = CpuTargetNamed(artifact.target());
  if (target == nullptr || !HostHas(target->features)) {
    Fail(ErrorCode::kMissingTool,
         "the kernel was built for {}, and this CPU has only {}: tune it on a daemon here",
         artifact.target(), HostTargets()[0]);
  }
  return artifact.binary();
}

}  // namespace

CpuCode::CpuCode(const v1::Artifact& artifact)
    : code_(RunnableBinary(artifact)),
      launches_(artifact.launches()),
      setup_(static_cast<int>(artifact.setup())) {
  NoteOpenMpOf(code_.handle());
  for (const v1::Launch& launch : launches_) {
    void* describe = dlsym(code_.handle(), (launch.entry() + "_work").c_str());
    entries_.push_back(
        {code_.Find(launch.entry()), reinterpret_cast<decltype(CpuEntry::describe)>(describe)});
  }
}

std::vector<CpuCall> CpuCode::Bind(const Bindings& bindings) const {
  const auto address = [&](const v1::Argument& one) -> void* { return bindings.Resolve(one).data; };
  std::vector<CpuCall> calls;
  calls.reserve(entries_.size());
  for (int i = 0; i < Count(entries_); ++i) {
    if (bindings.Runs(i, setup_))
      calls.push_back({entries_[i], Map(launches_[i].arguments(), address)});
  }
  return calls;
}

}  // namespace ugtune
