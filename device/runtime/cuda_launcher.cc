// Launches in the caller's own contexts and streams.
#include <atomic>
#include <list>
#include <map>
#include <mutex>

#include "device/runtime/cuda_driver.h"
#include "device/runtime/launcher.h"
#include "device/runtime/sizes.h"

namespace ugtune {
namespace {

// Makes a context current, and puts the thread's own back at the end.
class ContextScope {
 public:
  ContextScope(const Driver& driver, CUcontext before, CUcontext wanted)
      : cu_(driver), before_(before), changes_(before != wanted) {
    if (changes_) cu_.Check(cu_.cuCtxSetCurrent(wanted), "entering the GPU's context");
  }
  ~ContextScope() {
    if (changes_) cu_.cuCtxSetCurrent(before_);
  }
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;

 private:
  const Driver& cu_;
  CUcontext before_;
  bool changes_;
};

using Contexts = std::map<int, std::shared_ptr<CUctx_st>>;
using Cubins = std::map<CUcontext, Cubin>;

// A graph holds the functions that it captured, and nothing tells when the last graph has gone.
void KeepForGood(Contexts contexts, Cubins cubins) {
  static std::mutex mutex;
  static auto* const kept = new std::list<std::pair<Contexts, Cubins>>;
  const std::lock_guard lock(mutex);
  kept->emplace_back(std::move(contexts), std::move(cubins));
}

class GpuLauncher : public Launcher {
 public:
  explicit GpuLauncher(v1::Artifact artifact) : artifact_(std::move(artifact)) {
    artifact_.clear_source();
  }

  ~GpuLauncher() override {
    if (captured_) {
      KeepForGood(std::move(primaries_), std::move(cubins_));
      return;
    }
    CUcontext before = nullptr;
    // At a program's exit, the driver may have gone first.
    if (cu_.cuCtxGetCurrent(&before) != CUDA_SUCCESS) return;
    for (auto loaded = cubins_.begin(); loaded != cubins_.end(); loaded = cubins_.erase(loaded))
      cu_.cuCtxSetCurrent(loaded->first);
    cu_.cuCtxSetCurrent(before);
  }

  void Launch(Bindings& bindings, void* handle, int gpu) override {
    CUcontext current = nullptr;
    cu_.Check(cu_.cuCtxGetCurrent(&current), "finding the current context");
    CUcontext context = gpu < 0 && current != nullptr ? current : Primary(std::max(gpu, 0));
    const ContextScope scope(cu_, current, context);
    auto* const stream = static_cast<CUstream>(handle);
    CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
    cu_.Check(cu_.cuStreamIsCapturing(stream, &capture), "asking about the stream");
    if (capture != CU_STREAM_CAPTURE_STATUS_NONE) captured_ = true;
    std::shared_ptr<char> workspace;
    const int64_t bytes = WorkspaceBytes(artifact_, bindings.sizes);
    if (bytes > 0 && bindings.workspace.data == nullptr) {
      CUdeviceptr address = 0;
      cu_.Check(cu_.cuMemAllocAsync(&address, bytes, stream), "allocating the workspace");
      // NOLINTNEXTLINE(performance-no-int-to-ptr): device addresses are only ever offset.
      workspace = {reinterpret_cast<char*>(address),
                   [this, address, stream](char*) { cu_.cuMemFreeAsync(address, stream); }};
      bindings.workspace.data = workspace.get();
    }
    LoadedIn(context).Enqueue(bindings, stream);
  }

 private:
  CUcontext Primary(int gpu) {
    const std::lock_guard lock(mutex_);
    std::shared_ptr<CUctx_st>& context = primaries_[gpu];
    if (context == nullptr) context = cu_.PrimaryContext(cu_.DeviceAt(gpu));
    return context.get();
  }

  const Cubin& LoadedIn(CUcontext context) {
    const std::lock_guard lock(mutex_);
    return cubins_.try_emplace(context, cu_, artifact_).first->second;
  }

  const Driver cu_;
  v1::Artifact artifact_;
  std::mutex mutex_;
  Contexts primaries_;
  Cubins cubins_;
  std::atomic<bool> captured_ = false;
};

}  // namespace

std::unique_ptr<Launcher> LoadForGpu(const v1::Artifact& artifact) {
  return std::make_unique<GpuLauncher>(artifact);
}

}  // namespace ugtune
