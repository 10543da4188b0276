// A GPU, for checking and timing. Everything runs on one stream.
#include <algorithm>
#include <array>
#include <optional>
#include <utility>

#include "base/error.h"
#include "base/files.h"
#include "base/util.h"
#include "device/compile/compiler.h"
#include "device/cuda/cuda_device.h"
#include "device/cuda/cuda_utilities.h"
#include "device/cuda/cupti_timer.h"
#include "device/runtime/cuda_driver.h"

namespace ugtune {
namespace {

// L2 does not evict strictly the oldest lines, so the flush is several times its size.
constexpr int64_t kFlushedL2s = 3;
// CUPTI can lose the first few kernels after it starts. More in a row mean that it does not work.
constexpr int kMostLostSamples = 8;
// Programs that share a GPU have it in turns of about 2 ms, so a probe spans a few of those.
constexpr double kProbeUs = 6000;
constexpr int kMostFillsInAProbe = 256;
constexpr int kFillsInAYardstick = 4;

CUdeviceptr Address(Span span) { return reinterpret_cast<CUdeviceptr>(span.data); }

std::string TargetOf(const Driver& cu, CUdevice gpu) {
  const int architecture = 10 * cu.Attribute(gpu, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
                           cu.Attribute(gpu, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
  // The suffix allows the instructions that no later GPU has.
  return fmt::format("sm_{}{}", architecture, architecture == 90 ? "a" : "");
}

class Gpu : public Device {
 public:
  explicit Gpu(int ordinal)
      : device_(cu_.DeviceAt(ordinal)), context_(cu_.PrimaryContext(device_)) {
    cu_.Check(cu_.cuCtxSetCurrent(context_.get()), "creating a context");
  }

  v1::Backend backend() const override { return v1::BACKEND_CUDA; }
  std::string timer() const override { return cupti_ != nullptr ? "cupti" : "events"; }
  std::unique_ptr<Module> LoadCode(const v1::Artifact& artifact) override;

  std::shared_ptr<char> Allocate(int64_t bytes) override {
    CUdeviceptr address = 0;
    cu_.Check(cu_.cuMemAlloc(&address, std::max<int64_t>(bytes, 1)),
              fmt::format("allocating {} bytes", bytes));
    // NOLINTNEXTLINE(performance-no-int-to-ptr): device addresses are only ever offset.
    return {reinterpret_cast<char*>(address), [this, address](char*) { cu_.cuMemFree(address); }};
  }

  void Upload(Span to, const void* from) override {
    if (to.bytes > 0)
      cu_.Check(cu_.cuMemcpyHtoD(Address(to), from, to.bytes), "copying to the GPU");
  }

  // Each copy doubles what is there.
  void Repeat(Span to, Span pattern) override {
    for (int64_t done = 0, bytes = 0; done < to.bytes; done += bytes) {
      const Span from = done == 0 ? pattern : to.Part(0, done);
      bytes = std::min(from.bytes, to.bytes - done);
      cu_.Check(cu_.cuMemcpyDtoDAsync(Address(to) + done, Address(from), bytes, nullptr),
                "copying on the GPU");
    }
  }

  void Fill(Span to, uint8_t byte) override {
    if (to.bytes > 0)
      cu_.Check(cu_.cuMemsetD8Async(Address(to), byte, to.bytes, nullptr), "filling memory");
  }

  std::string_view View(Span span) override {
    if (std::cmp_less(viewed_.size(), span.bytes)) viewed_.resize(span.bytes);
    if (span.bytes > 0)
      cu_.Check(cu_.cuMemcpyDtoH(viewed_.data(), Address(span), span.bytes),
                "copying from the GPU");
    return {viewed_.data(), static_cast<size_t>(span.bytes)};
  }

  // They need NVRTC, which a program that only runs kernels should not.
  GpuUtilities& inspector() override {
    if (!utilities_) utilities_.emplace(*this, cu_, TargetOf(cu_, device_));
    return *utilities_;
  }

  // A kernel's own times cannot show whether it was interrupted. But the same work runs slower in a
  // long burst than in the best of a few short ones, if another program has turns in between.
  double ContentionDuring(const std::function<void()>& timing) override {
    timing();
    if (flush_ == nullptr) return 0;
    const auto each_us = [&](int fills) {
      return BetweenEvents([&] {
               for (int i = 0; i < fills; ++i) Fill({flush_.get(), flush_bytes_}, 0);
             }) /
             fills;
    };
    const double alone_us = std::min(
        {each_us(kFillsInAYardstick), each_us(kFillsInAYardstick), each_us(kFillsInAYardstick)});
    const double fills = std::clamp<double>(kProbeUs / alone_us, 1, kMostFillsInAProbe);
    return std::max(1 - alone_us / each_us(static_cast<int>(fills)), 0.0);
  }

  std::vector<std::string> TakeWarnings() override { return std::exchange(warnings_, {}); }

  const Driver& driver() const { return cu_; }
  // A fault shows only at a later call, so each run ends with this.
  void Synchronize() const { cu_.Check(cu_.cuStreamSynchronize(nullptr), "running the kernel"); }

  // One run of `enqueue`, from a cold L2.
  double Time(const std::vector<std::string>& entries, const std::function<void()>& enqueue) {
    if (flush_ == nullptr) StartTiming();
    for (int lost = 1; cupti_ != nullptr; ++lost) {
      Synchronize();
      cupti_->Discard();
      FlushL2();
      enqueue();
      Synchronize();
      try {
        return cupti_->Collect(entries);
      } catch (const CuptiFailure& failure) {
        if (lost == kMostLostSamples) {
          GiveUpCupti(failure);
        } else if (!std::exchange(has_lost_a_sample_, true)) {
          warnings_.push_back(fmt::format("{}; such samples are taken again", failure.what()));
        }
      }
    }
    // The flush also keeps the GPU busy while the launches are queued, which hides their cost.
    FlushL2();
    return BetweenEvents(enqueue);
  }

 private:
  double BetweenEvents(const std::function<void()>& enqueue) {
    cu_.Check(cu_.cuEventRecord(start_.get(), nullptr), "recording an event");
    enqueue();
    cu_.Check(cu_.cuEventRecord(end_.get(), nullptr), "recording an event");
    Synchronize();
    float milliseconds = 0;
    cu_.Check(cu_.cuEventElapsedTime(&milliseconds, start_.get(), end_.get()), "reading events");
    return milliseconds * 1e3;
  }

  // The write evicts the kernel's data. It leaves dirty lines, whose write-backs the kernel would
  // pay for, so the read evicts those.
  void FlushL2() {
    Fill({flush_.get(), flush_bytes_}, 0);
    inspector().ReadThrough({flush_.get(), flush_bytes_});
  }

  void GiveUpCupti(const CuptiFailure& failure) {
    cupti_.reset();
    warnings_.push_back(fmt::format("{}; timing with events instead", failure.what()));
  }

  void StartTiming() {
    for (std::shared_ptr<CUevent_st>* owner : {&start_, &end_}) {
      CUevent event = nullptr;
      cu_.Check(cu_.cuEventCreate(&event, CU_EVENT_DEFAULT), "creating an event");
      *owner = {event, cu_.cuEventDestroy};
    }
    flush_bytes_ = kFlushedL2s * cu_.Attribute(device_, CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE);
    flush_ = Allocate(flush_bytes_);
    if (EnvironmentVariable("UG_TUNE_TIMER") == "events") return;
    try {
      cupti_ = std::make_unique<CuptiTimer>();
    } catch (const CuptiFailure& failure) {
      GiveUpCupti(failure);
    }
  }

  Driver cu_;
  CUdevice device_;
  std::shared_ptr<CUctx_st> context_;
  std::shared_ptr<CUevent_st> start_;
  std::shared_ptr<CUevent_st> end_;
  std::shared_ptr<char> flush_;
  int64_t flush_bytes_ = 0;
  std::unique_ptr<CuptiTimer> cupti_;
  bool has_lost_a_sample_ = false;
  std::optional<GpuUtilities> utilities_;
  std::vector<char> viewed_;
  std::vector<std::string> warnings_;
};

class GpuModule : public Module {
 public:
  GpuModule(Gpu& gpu, const v1::Artifact& artifact) : gpu_(gpu), cubin_(gpu.driver(), artifact) {}

  void Run(const Bindings& bindings) override {
    cubin_.Enqueue(bindings, nullptr);
    gpu_.Synchronize();
    warm_ = true;
  }

  double Time(const Bindings& bindings) override {
    // Kernels are loaded lazily, by their first launch.
    if (!warm_) Run(bindings);
    std::vector<std::string> entries;
    for (int i = 0; i < cubin_.launches().size(); ++i) {
      if (cubin_.Runs(i, bindings)) entries.push_back(cubin_.launches()[i].entry());
    }
    return gpu_.Time(entries, [&] { cubin_.Enqueue(bindings, nullptr); });
  }

 private:
  Gpu& gpu_;
  Cubin cubin_;
  bool warm_ = false;
};

std::unique_ptr<Module> Gpu::LoadCode(const v1::Artifact& artifact) {
  return std::make_unique<GpuModule>(*this, artifact);
}

}  // namespace

std::unique_ptr<Device> OpenGpu(int ordinal) { return std::make_unique<Gpu>(ordinal); }

std::vector<v1::Device> DescribeGpus() {
  const Driver cu;
  int count = 0;
  int version = 0;
  cu.Check(cu.cuDeviceGetCount(&count), "counting GPUs");
  cu.Check(cu.cuDriverGetVersion(&version), "asking for the driver's version");
  if (count == 0) Fail(ErrorCode::kMissingTool, "no GPU: the driver lists none; {}", kGpuAdvice);
  if (version / 1000 < CUDA_VERSION / 1000) {
    Fail(ErrorCode::kMissingTool,
         "the GPU's driver is for CUDA {}, and this build needs {}: update the driver, or use "
         "--device cpu",
         version / 1000, CUDA_VERSION / 1000);
  }
  std::vector<v1::Device> devices(count);
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    const CUdevice gpu = cu.DeviceAt(ordinal);
    std::array<char, 256> name{};
    size_t memory = 0;
    cu.Check(cu.cuDeviceGetName(name.data(), Count(name), gpu), "describing the GPU");
    cu.Check(cu.cuDeviceTotalMem(&memory, gpu), "describing the GPU");
    v1::Device& device = devices[ordinal];
    device.set_id(fmt::format("cuda:{}", ordinal));
    device.set_backend(v1::BACKEND_CUDA);
    device.set_model(name.data());
    device.set_target(TargetOf(cu, gpu));
    device.set_cores(cu.Attribute(gpu, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT));
    device.set_memory_bytes(memory);
    device.add_cache_bytes(cu.Attribute(gpu, CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE));
    device.set_compiler(NvrtcVersion());
    device.set_driver(fmt::format("CUDA {}.{}", version / 1000, version % 1000 / 10));
  }
  return devices;
}

}  // namespace ugtune
