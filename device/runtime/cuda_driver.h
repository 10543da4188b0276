#pragma once

#include <cuda.h>

#include <functional>

#include "device/runtime/device.h"
#include "device/runtime/library.h"

// NVIDIA's driver API, which is opened at run time.
namespace ugtune {

constexpr std::string_view kGpuAdvice =
    "use --device cpu, or check the GPU and its driver with nvidia-smi";

void* OpenDriver();

struct Driver {
  void* library = OpenDriver();
  UG_IMPORT(cuInit);
  UG_IMPORT(cuGetErrorName);
  UG_IMPORT(cuDriverGetVersion);
  UG_IMPORT(cuDeviceGetCount);
  UG_IMPORT(cuDeviceGet);
  UG_IMPORT(cuDeviceGetName);
  UG_IMPORT(cuDeviceGetAttribute);
  UG_IMPORT(cuDeviceTotalMem);
  UG_IMPORT(cuDevicePrimaryCtxRetain);
  UG_IMPORT(cuDevicePrimaryCtxRelease);
  UG_IMPORT(cuCtxGetCurrent);
  UG_IMPORT(cuCtxSetCurrent);
  UG_IMPORT(cuStreamSynchronize);
  UG_IMPORT(cuStreamIsCapturing);
  UG_IMPORT(cuMemAlloc);
  UG_IMPORT(cuMemFree);
  UG_IMPORT(cuMemAllocAsync);
  UG_IMPORT(cuMemFreeAsync);
  UG_IMPORT(cuMemcpyHtoD);
  UG_IMPORT(cuMemcpyDtoH);
  UG_IMPORT(cuMemcpyDtoDAsync);
  UG_IMPORT(cuMemsetD8Async);
  UG_IMPORT(cuModuleLoadData);
  UG_IMPORT(cuModuleUnload);
  UG_IMPORT(cuModuleGetFunction);
  UG_IMPORT(cuFuncSetAttribute);
  UG_IMPORT(cuLaunchKernel);
  UG_IMPORT(cuEventCreate);
  UG_IMPORT(cuEventDestroy);
  UG_IMPORT(cuEventRecord);
  UG_IMPORT(cuEventElapsedTime);

  Driver();
  std::string NameOf(CUresult result) const;
  void Check(CUresult result, std::string_view doing) const;
  CUdevice DeviceAt(int ordinal) const;
  int Attribute(CUdevice device, CUdevice_attribute attribute) const;
  // Held until the last copy goes.
  std::shared_ptr<CUctx_st> PrimaryContext(CUdevice device) const;
};

// An artifact, loaded into the current context. The driver must outlive it.
class Cubin {
 public:
  Cubin(const Driver& driver, const v1::Artifact& artifact);
  void Enqueue(const Bindings& bindings, CUstream stream) const;
  // Gives `take` what Enqueue would launch. The arguments last until it returns.
  using Take = std::function<void(const v1::Launch&, const CUDA_KERNEL_NODE_PARAMS&)>;
  void ForEachLaunch(const Bindings& bindings, const Take& take) const;
  // True unless the bindings leave this launch out, or give it no blocks.
  bool Runs(int launch, const Bindings& bindings) const;
  const google::protobuf::RepeatedPtrField<v1::Launch>& launches() const { return launches_; }
  CUfunction function(int launch) const { return functions_[launch]; }

 private:
  CUtensorMap Encode(const v1::Argument::TensorMap& map, Span base) const;

  const Driver& cu_;
  // Looked up only for an artifact with tensor maps, since drivers before 12.0 lack it.
  decltype(&cuTensorMapEncodeTiled) encode_ = nullptr;
  google::protobuf::RepeatedPtrField<v1::Launch> launches_;
  int setup_;
  std::shared_ptr<CUmod_st> module_;
  std::vector<CUfunction> functions_;
};

}  // namespace ugtune
