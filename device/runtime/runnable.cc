#include "device/runtime/runnable.h"

#include <elf.h>

#include <cstring>

#include "base/cpu_targets.h"
#include "base/error.h"
#include "base/host_cpu.h"
#include "device/runtime/device.h"

namespace ugtune {
namespace {

#ifdef __aarch64__
constexpr Elf64_Half kHostMachine = EM_AARCH64;
#else
constexpr Elf64_Half kHostMachine = EM_X86_64;
#endif

void RequireCpuThatRuns(const v1::Artifact& artifact) {
  for (const v1::Artifact::Piece& piece : artifact.pieces()) RequireCpuThatRuns(piece.artifact());
  for (const v1::Artifact& part : artifact.parts()) RequireCpuThatRuns(part);
  if (artifact.binary().size() < sizeof(Elf64_Ehdr)) return;
  const CpuTarget* target = CpuTargetNamed(artifact.target());
  if (target == nullptr || !HostHas(target->features)) {
    Fail(ErrorCode::kMissingTool,
         "this CPU has only {0}: tune it here, or save it with --target {0}", HostTargets()[0]);
  }
  // "portable" is the name of both x86's and ARM's oldest.
  Elf64_Ehdr header;
  std::memcpy(&header, artifact.binary().data(), sizeof header);
  if (header.e_machine != kHostMachine)
    Fail(ErrorCode::kMissingTool, "it was compiled for another family of CPUs: tune it here");
}

}  // namespace

std::string DeviceThatRuns(const v1::Artifact& artifact, const std::string& name) try {
  if (artifact.backend() == v1::BACKEND_CPU) {
    RequireCpuThatRuns(artifact);
    return "cpu";
  }
  if (artifact.backend() != v1::BACKEND_CUDA) return "emu:" + artifact.target();
  if constexpr (kHasCuda) return fmt::format("cuda:{}", GpuThatRuns(artifact.target()));
  RefuseWithoutCuda();
} catch (const Error& error) {
  Fail(error.code(), "{}: holds code for {}, which cannot run here: {}", name, artifact.target(),
       error.what());
}

}  // namespace ugtune
