// Launches in the caller's own contexts and streams.
#include <algorithm>
#include <atomic>
#include <bit>
#include <list>
#include <map>
#include <mutex>
#include <optional>

#include "base/util.h"
#include "device/runtime/cuda_driver.h"
#include "device/runtime/cuda_graphs.h"
#include "device/runtime/launcher.h"
#include "device/runtime/steps.h"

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

// Ends each value in the context that is its key.
template <typename Value>
void ClearInContexts(const Driver& cu, std::map<CUcontext, Value>& values) {
  CUcontext before = nullptr;
  // At a program's exit, the driver may have gone first.
  if (values.empty() || cu.cuCtxGetCurrent(&before) != CUDA_SUCCESS) return;
  for (auto value = values.begin(); value != values.end(); value = values.erase(value))
    cu.cuCtxSetCurrent(value->first);
  cu.cuCtxSetCurrent(before);
}

char* PointerTo(CUdeviceptr address) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): device addresses are only ever offset.
  return reinterpret_cast<char*>(address);
}

using Contexts = std::map<int, std::shared_ptr<CUctx_st>>;

// A caller's graph holds the functions that it captured, and nothing tells when the last has gone.
void KeepForGood(Contexts contexts, std::map<CUcontext, Cubins> cubins) {
  static std::mutex mutex;
  static auto* const kept = new std::list<std::pair<Contexts, std::map<CUcontext, Cubins>>>;
  const std::lock_guard lock(mutex);
  kept->emplace_back(std::move(contexts), std::move(cubins));
}

// An artifact, loaded into each context that has launched it.
class GpuCodes {
 public:
  explicit GpuCodes(const v1::Artifact& artifact)
      : outline_(WithoutCode(artifact)), codes_(Map(CodesOf(artifact), [](const v1::Artifact* one) {
          v1::Artifact code = *one;
          code.clear_source();
          return code;
        })) {}

  ~GpuCodes() {
    if (captured_) {
      KeepForGood(std::move(primaries_), std::move(cubins_));
    } else {
      ClearInContexts(cu_, cubins_);
    }
  }

  const Driver& driver() const { return cu_; }
  const v1::Artifact& outline() const { return outline_; }
  void MarkCaptured() { captured_ = true; }

  CUcontext Primary(int gpu) {
    const std::lock_guard lock(mutex_);
    std::shared_ptr<CUctx_st>& context = primaries_[gpu];
    if (context == nullptr) context = cu_.PrimaryContext(cu_.DeviceAt(gpu));
    return context.get();
  }

  const Cubins& LoadedIn(CUcontext context) {
    const std::lock_guard lock(mutex_);
    Cubins& cubins = cubins_[context];
    if (cubins.empty())
      cubins = Map(codes_, [&](const v1::Artifact& code) { return Cubin(cu_, code); });
    return cubins;
  }

 private:
  const Driver cu_;
  const v1::Artifact outline_;
  const std::vector<v1::Artifact> codes_;
  std::mutex mutex_;
  Contexts primaries_;
  std::map<CUcontext, Cubins> cubins_;
  std::atomic<bool> captured_ = false;
};

// The calls of one launcher in one context, which must be current.
class CallsInContext {
 public:
  CallsInContext(GpuCodes& codes, CUcontext context, bool keeps)
      : cu_(codes.driver()),
        outline_(codes.outline()),
        cubins_(codes.LoadedIn(context)),
        keeps_(keeps),
        plain_(outline_, false),
        keeping_(outline_, true) {}

  void Launch(Bindings& bindings, CUstream stream, bool capturing) {
    const std::lock_guard lock(mutex_);
    if (keeps_ && keeping_.Resize(bindings.sizes)) is_set_up_ = kept_.Lend(keeping_);
    // A capture runs nothing, so a setup that is still missing must be part of it.
    const bool keeps = keeps_ && (is_set_up_ || !capturing);
    StepPlan& plan = keeps ? keeping_ : plain_;
    plan.Resize(bindings.sizes);
    std::shared_ptr<char> workspace;
    if (const int64_t bytes = plan.workspace_bytes(); bindings.workspace.bytes < bytes) {
      workspace = WorkspaceOn(stream, bytes, capturing);
      bindings.workspace = {workspace.get(), bytes};
    }
    const auto enqueue = [&](const StepPlan::Step& step) {
      cubins_[step.code].Enqueue(step.bindings, stream);
    };
    if (keeps && !is_set_up_) {
      // Later calls may be on other streams.
      const auto finish = [&] { cu_.Check(cu_.cuStreamSynchronize(stream), "packing constants"); };
      kept_.Complete(plan, bindings,
                     {[&](int64_t bytes) { return Allocate(bytes); }, enqueue, finish});
      is_set_up_ = true;
    }
    plan.Bind(bindings);
    if (outline_.parts().empty() || capturing) {
      std::ranges::for_each(plan.steps(), enqueue);
      return;
    }
    if (!graphs_) graphs_.emplace(cu_, cubins_);
    graphs_->Launch(plan, stream);
  }

 private:
  // Freeing it waits for the work that uses it.
  std::shared_ptr<char> Allocate(int64_t bytes) const {
    CUdeviceptr address = 0;
    cu_.Check(cu_.cuMemAlloc(&address, std::max<int64_t>(bytes, 1)), "allocating memory");
    return {PointerTo(address), [free = cu_.cuMemFree, address](char*) { free(address); }};
  }

  // A graph keeps one for the first stream that it runs on, whose calls cannot overlap.
  std::shared_ptr<char> WorkspaceOn(CUstream stream, int64_t bytes, bool capturing) {
    if (!outline_.parts().empty() && !capturing && stream != CU_STREAM_PER_THREAD &&
        own_stream_.value_or(stream) == stream) {
      own_stream_ = stream;
      if (own_ == nullptr || own_bytes_ < bytes) {
        own_.reset();
        own_bytes_ = static_cast<int64_t>(
            std::min(std::bit_ceil<uint64_t>(bytes), outline_.workspace_bytes()));
        own_ = Allocate(own_bytes_ = std::max(own_bytes_, bytes));
      }
      return own_;
    }
    CUdeviceptr address = 0;
    cu_.Check(cu_.cuMemAllocAsync(&address, bytes, stream), "allocating the workspace");
    return {PointerTo(address),
            [this, address, stream](char*) { cu_.cuMemFreeAsync(address, stream); }};
  }

  const Driver& cu_;
  const v1::Artifact& outline_;
  const Cubins& cubins_;
  const bool keeps_;
  std::mutex mutex_;
  StepPlan plain_;
  StepPlan keeping_;
  Kept kept_;
  bool is_set_up_ = false;  // For the sizes of `keeping_`.
  std::optional<CUstream> own_stream_;
  std::shared_ptr<char> own_;
  int64_t own_bytes_ = 0;
  std::optional<CudaGraphs> graphs_;
};

class GpuLauncher : public Launcher {
 public:
  GpuLauncher(std::shared_ptr<GpuCodes> codes, bool keeps)
      : codes_(std::move(codes)), cu_(codes_->driver()), keeps_(keeps) {}
  ~GpuLauncher() override { ClearInContexts(cu_, calls_); }

  void Launch(Bindings& bindings, void* handle, int gpu) override {
    CUcontext current = nullptr;
    cu_.Check(cu_.cuCtxGetCurrent(&current), "finding the current context");
    CUcontext context = gpu < 0 && current != nullptr ? current : codes_->Primary(std::max(gpu, 0));
    const ContextScope scope(cu_, current, context);
    auto* const stream = static_cast<CUstream>(handle);
    CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
    cu_.Check(cu_.cuStreamIsCapturing(stream, &capture), "asking about the stream");
    const bool capturing = capture != CU_STREAM_CAPTURE_STATUS_NONE;
    if (capturing) codes_->MarkCaptured();
    CallsIn(context).Launch(bindings, stream, capturing);
  }

  std::unique_ptr<Launcher> Keeping() const override {
    return std::make_unique<GpuLauncher>(codes_, true);
  }

 private:
  CallsInContext& CallsIn(CUcontext context) {
    const std::lock_guard lock(mutex_);
    return calls_.try_emplace(context, *codes_, context, keeps_).first->second;
  }

  const std::shared_ptr<GpuCodes> codes_;
  const Driver& cu_;
  const bool keeps_;
  std::mutex mutex_;
  std::map<CUcontext, CallsInContext> calls_;
};

}  // namespace

std::unique_ptr<Launcher> LoadForGpu(const v1::Artifact& artifact) {
  return std::make_unique<GpuLauncher>(std::make_shared<GpuCodes>(artifact), false);
}

}  // namespace ugtune
