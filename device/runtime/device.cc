#include "device/runtime/device.h"

#include <sys/mman.h>

#include <cstring>

#include "base/error.h"
#include "base/parallel.h"
#include "device/runtime/host_device.h"
#include "device/runtime/launcher.h"
#include "device/runtime/sizes.h"
#include "device/runtime/steps.h"

namespace ugtune {
namespace {

// Less than this is not worth starting a thread for.
constexpr int64_t kWrittenByACore = 4 << 20;

}  // namespace

Span Bindings::Resolve(const v1::Argument& argument) const {
  if (argument.has_tensor_map()) return Resolve(argument.tensor_map().base());
  // No kernel writes a scalar.
  if (argument.has_size())
    return {reinterpret_cast<char*>(const_cast<int64_t*>(&sizes.at(argument.size()))),
            sizeof(int64_t)};
  if (!argument.has_workspace())
    return params.at(argument.has_scalar() ? argument.scalar() : argument.buffer());
  const v1::Argument::Slice& slice = argument.workspace();
  const int64_t offset = slice.has_offset_formula() ? Evaluate(slice.offset_formula(), sizes)
                                                    : static_cast<int64_t>(slice.offset());
  const int64_t bytes = slice.has_bytes_formula() ? Evaluate(slice.bytes_formula(), sizes)
                                                  : static_cast<int64_t>(slice.bytes());
  return offset < kept.bytes ? kept.Part(offset, bytes)
                             : workspace.Part(offset - kept.bytes, bytes);
}

std::shared_ptr<char> HostDevice::Allocate(int64_t bytes) {
  const size_t length = std::max<int64_t>(bytes, 1);
  void* memory = mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) Fail(ErrorCode::kOutOfMemory, "cannot allocate {} bytes", bytes);
  return {static_cast<char*>(memory), [length](char* start) { munmap(start, length); }};
}

void HostDevice::Upload(Span to, const void* from) {
  if (to.bytes > 0) std::memcpy(to.data, from, to.bytes);
}

void HostDevice::Repeat(Span to, Span pattern) {
  ParallelPieces(to.bytes, kWrittenByACore, [&](int64_t first, int64_t length) {
    for (int64_t at = first, bytes = 0; at < first + length; at += bytes) {
      bytes = std::min(first + length - at, pattern.bytes - at % pattern.bytes);
      std::memcpy(to.data + at, pattern.data + at % pattern.bytes, bytes);
    }
  });
}

void HostDevice::Fill(Span to, uint8_t byte) {
  ParallelPieces(to.bytes, kWrittenByACore, [&](int64_t first, int64_t length) {
    std::memset(to.data + first, byte, length);
  });
}

std::unique_ptr<Module> Device::Load(const v1::Artifact& artifact) {
  const bool plain = artifact.pieces().empty() && artifact.parts().empty();
  return plain ? LoadCode(artifact) : LoadSteps(*this, artifact);
}

std::vector<double> Launcher::TimeSteps(Bindings& /*bindings*/) {
  Refuse("steps are timed only on a CPU; on a GPU, use a profiler such as Nsight Systems");
}

std::unique_ptr<Launcher> LoadLauncher(const v1::Artifact& artifact) {
  if (artifact.backend() == v1::BACKEND_CPU) return LoadForCpu(artifact);
  if (artifact.backend() != v1::BACKEND_CUDA)
    Refuse("the emulator's code runs only under `ug-tune run` and `check`");
  if constexpr (kHasCuda) return LoadForGpu(artifact);
  RefuseWithoutCuda();
}

void RefuseWithoutCuda() {
  Fail(ErrorCode::kMissingTool,
       "this ug-tune was built without the CUDA toolkit: install it and build again, or use "
       "--device cpu (or emu, for `run` and `check`)");
}

}  // namespace ugtune
