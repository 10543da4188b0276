// A GPU, for checking and timing. Everything runs on one stream.
#include <array>
#include <cstdlib>

#include "base/error.h"
#include "base/util.h"
#include "device/backends.h"
#include "device/cuda_driver.h"
#include "device/cupti_timer.h"

namespace ugtune {
namespace {

CUdeviceptr Address(Span span) { return reinterpret_cast<CUdeviceptr>(span.data); }

class Gpu : public Device {
 public:
  explicit Gpu(int ordinal)
      : device_(cu_.DeviceAt(ordinal)), context_(cu_.PrimaryContext(device_)) {
    cu_.Check(cu_.cuCtxSetCurrent(context_.get()), "creating a context");
  }

  v1::Backend backend() const override { return v1::BACKEND_CUDA; }
  std::string timer() const override { return cupti_ != nullptr ? "cupti" : "events"; }
  std::unique_ptr<Module> Load(const v1::Artifact& artifact) override;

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

  void Copy(Span to, Span from) override {
    if (to.bytes > 0)
      cu_.Check(cu_.cuMemcpyDtoDAsync(Address(to), Address(from), to.bytes, nullptr),
                "copying on the GPU");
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

  const Driver& driver() const { return cu_; }
  // A fault shows only at a later call, so each run ends with this.
  void Synchronize() const { cu_.Check(cu_.cuStreamSynchronize(nullptr), "running the kernel"); }

  // One run of `enqueue`, from a cold L2.
  double Time(const std::vector<std::string>& entries, const std::function<void()>& enqueue) {
    if (flush_ == nullptr) StartTiming();
    if (cupti_ != nullptr) {
      Synchronize();
      cupti_->Collect({});
      Fill({flush_.get(), flush_bytes_}, 0);
      enqueue();
      Synchronize();
      if (const std::optional<double> time_us = cupti_->Collect(entries)) return *time_us;
      cupti_.reset();
    }
    // The flush also keeps the GPU busy while the launches are queued, which hides their cost.
    Fill({flush_.get(), flush_bytes_}, 0);
    cu_.Check(cu_.cuEventRecord(start_.get(), nullptr), "recording an event");
    enqueue();
    cu_.Check(cu_.cuEventRecord(end_.get(), nullptr), "recording an event");
    Synchronize();
    float milliseconds = 0;
    cu_.Check(cu_.cuEventElapsedTime(&milliseconds, start_.get(), end_.get()), "reading events");
    return milliseconds * 1e3;
  }

 private:
  void StartTiming() {
    for (std::shared_ptr<CUevent_st>* owner : {&start_, &end_}) {
      CUevent event = nullptr;
      cu_.Check(cu_.cuEventCreate(&event, CU_EVENT_DEFAULT), "creating an event");
      *owner = {event, cu_.cuEventDestroy};
    }
    flush_bytes_ = int64_t{2} * cu_.Attribute(device_, CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE);
    flush_ = Allocate(flush_bytes_);
    const char* wanted = std::getenv("UG_TUNE_TIMER");
    if (wanted == nullptr || std::string_view(wanted) != "events") cupti_ = CuptiTimer::Start();
  }

  Driver cu_;
  CUdevice device_;
  std::shared_ptr<CUctx_st> context_;
  std::shared_ptr<CUevent_st> start_;
  std::shared_ptr<CUevent_st> end_;
  std::shared_ptr<char> flush_;
  int64_t flush_bytes_ = 0;
  std::unique_ptr<CuptiTimer> cupti_;
  std::vector<char> viewed_;
};

class GpuModule : public Module {
 public:
  GpuModule(Gpu& gpu, const v1::Artifact& artifact) : gpu_(gpu), cubin_(gpu.driver(), artifact) {
    for (const v1::Launch& launch : artifact.launches()) entries_.push_back(launch.entry());
  }

  void Run(const Bindings& bindings) override {
    cubin_.Enqueue(bindings, nullptr);
    gpu_.Synchronize();
    warm_ = true;
  }

  double Time(const Bindings& bindings) override {
    // Kernels are loaded lazily, by their first launch.
    if (!warm_) Run(bindings);
    return gpu_.Time(entries_, [&] { cubin_.Enqueue(bindings, nullptr); });
  }

 private:
  Gpu& gpu_;
  Cubin cubin_;
  std::vector<std::string> entries_;
  bool warm_ = false;
};

std::unique_ptr<Module> Gpu::Load(const v1::Artifact& artifact) {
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
    device.set_target(fmt::format("sm_{}{}",
                                  cu.Attribute(gpu, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR),
                                  cu.Attribute(gpu, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)));
    device.set_cores(cu.Attribute(gpu, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT));
    device.set_memory_bytes(memory);
    device.add_cache_bytes(cu.Attribute(gpu, CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE));
    device.set_compiler(NvrtcVersion());
    device.set_driver(fmt::format("CUDA {}.{}", version / 1000, version % 1000 / 10));
  }
  return devices;
}

}  // namespace ugtune
