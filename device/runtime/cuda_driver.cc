#include "device/runtime/cuda_driver.h"

#include <dlfcn.h>

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/util.h"
#include "device/runtime/sizes.h"
#include "device/runtime/tensor_map.h"

namespace ugtune {
namespace {

constexpr uint32_t kSharedBytesWithoutOptIn = 48 << 10;

CUtensorMapDataType DataTypeOf(const v1::Argument::TensorMap& map) {
  switch (map.element_bytes()) {
    case 1: return CU_TENSOR_MAP_DATA_TYPE_UINT8;
    case 2: return CU_TENSOR_MAP_DATA_TYPE_UINT16;
    default: return map.tf32() ? CU_TENSOR_MAP_DATA_TYPE_TFLOAT32 : CU_TENSOR_MAP_DATA_TYPE_UINT32;
  }
}

CUtensorMapSwizzle SwizzleOf(const v1::Argument::TensorMap& map) {
  switch (map.swizzle_bytes()) {
    case 32: return CU_TENSOR_MAP_SWIZZLE_32B;
    case 64: return CU_TENSOR_MAP_SWIZZLE_64B;
    case 128: return CU_TENSOR_MAP_SWIZZLE_128B;
    default: return CU_TENSOR_MAP_SWIZZLE_NONE;
  }
}

}  // namespace

void* OpenDriver() {
  void* library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr)
    Fail(ErrorCode::kMissingTool, "no GPU: NVIDIA's driver (libcuda.so.1) is not installed; {}",
         kGpuAdvice);
  return library;
}

Driver::Driver() {
  if (const CUresult result = cuInit(0); result != CUDA_SUCCESS)
    Fail(ErrorCode::kMissingTool, "no GPU: the driver answered {}; {}", NameOf(result), kGpuAdvice);
}

std::string Driver::NameOf(CUresult result) const {
  const char* name = nullptr;
  cuGetErrorName(result, &name);
  return name != nullptr ? name : fmt::format("error {}", static_cast<int>(result));
}

void Driver::Check(CUresult result, std::string_view doing) const {
  if (result == CUDA_SUCCESS) return;
  const std::string message = fmt::format("{} while {}", NameOf(result), doing);
  if (result == CUDA_ERROR_OUT_OF_MEMORY) throw Error(ErrorCode::kOutOfMemory, message);
  // These are the kernel's doing, and last until the process ends.
  const int code = result;
  if (code == 700 || code == 702 || (code >= 714 && code <= 719)) throw Fault(message);
  throw Error(ErrorCode::kInternal, message);
}

CUdevice Driver::DeviceAt(int ordinal) const {
  CUdevice device = 0;
  Check(cuDeviceGet(&device, ordinal), "opening the GPU");
  return device;
}

int Driver::Attribute(CUdevice device, CUdevice_attribute attribute) const {
  int value = 0;
  Check(cuDeviceGetAttribute(&value, attribute, device), "describing the GPU");
  return value;
}

std::shared_ptr<CUctx_st> Driver::PrimaryContext(CUdevice device) const {
  CUcontext context = nullptr;
  Check(cuDevicePrimaryCtxRetain(&context, device), "creating a context");
  return {context, [this, device](CUcontext) { cuDevicePrimaryCtxRelease(device); }};
}

Cubin::Cubin(const Driver& driver, const v1::Artifact& artifact)
    : cu_(driver), launches_(artifact.launches()), setup_(static_cast<int>(artifact.setup())) {
  if (launches_.empty()) return;
  CUmodule module = nullptr;
  cu_.Check(cu_.cuModuleLoadData(&module, artifact.binary().data()),
            "loading the cubin for " + artifact.target());
  module_ = {module, cu_.cuModuleUnload};
  for (const v1::Launch& launch : launches_) {
    CUfunction& function = functions_.emplace_back();
    cu_.Check(cu_.cuModuleGetFunction(&function, module, launch.entry().c_str()),
              "finding " + launch.entry());
    if (std::ranges::any_of(launch.arguments(), &v1::Argument::has_tensor_map)) {
      encode_ =
          reinterpret_cast<decltype(encode_)>(RequireSymbol(cu_.library, "cuTensorMapEncodeTiled"));
    }
    if (launch.shared_bytes() <= kSharedBytesWithoutOptIn) continue;
    cu_.Check(cu_.cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                     static_cast<int>(launch.shared_bytes())),
              "asking for shared memory");
  }
}

CUtensorMap Cubin::Encode(const v1::Argument::TensorMap& map, Span base) const {
  static constexpr std::array<cuuint32_t, kMostTensorRank> kEveryElement = {1, 1, 1, 1, 1};
  // The driver wants an array even where there is no stride.
  static constexpr cuuint64_t kNoStride = 0;
  // The driver would say no more than "invalid value".
  if (const std::string flaw = TensorMapFlaw(map, base); !flaw.empty())
    Broken("cannot encode a tensor map: {}", flaw);
  const int rank = map.extents_size();
  CUtensorMap encoded;
  cu_.Check(encode_(&encoded, DataTypeOf(map), rank, base.data + map.offset(), map.extents().data(),
                    rank > 1 ? map.strides().data() : &kNoStride, map.box().data(),
                    kEveryElement.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, SwizzleOf(map),
                    CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
            "encoding a tensor map");
  return encoded;
}

bool Cubin::Runs(int launch, const Bindings& bindings) const {
  return bindings.Runs(launch, setup_) && BlocksOf(launches_[launch], bindings.sizes) > 0;
}

// A launch copies its arguments, into a graph too, so no map has to outlive this call.
void Cubin::Enqueue(const Bindings& bindings, CUstream stream) const {
  ForEachLaunch(bindings, [&](const v1::Launch& launch, const CUDA_KERNEL_NODE_PARAMS& node) {
    const CUresult result = cu_.cuLaunchKernel(
        node.func, node.gridDimX, node.gridDimY, node.gridDimZ, node.blockDimX, node.blockDimY,
        node.blockDimZ, node.sharedMemBytes, stream, node.kernelParams, nullptr);
    if (result != CUDA_SUCCESS) cu_.Check(result, "launching " + launch.entry());
  });
}

void Cubin::ForEachLaunch(const Bindings& bindings, const Take& take) const {
  for (int i = 0; i < launches_.size(); ++i) {
    if (!Runs(i, bindings)) continue;
    const v1::Launch& launch = launches_[i];
    std::vector<char*> values(launch.arguments_size());
    std::vector<void*> arguments(values.size());
    std::vector<CUtensorMap> maps;
    maps.reserve(std::ranges::count_if(launch.arguments(), &v1::Argument::has_tensor_map));
    for (int n = 0; n < Count(values); ++n) {
      const v1::Argument& argument = launch.arguments(n);
      const Span span = bindings.Resolve(argument);
      values[n] = span.data;
      if (argument.has_tensor_map()) {
        const v1::Argument::TensorMap& map = argument.tensor_map();
        arguments[n] = &maps.emplace_back(
            HasFormulas(map) ? Encode(TensorMapAt(map, bindings.sizes), span) : Encode(map, span));
      } else {
        arguments[n] = argument.has_scalar() || argument.has_size()
                           ? values[n]
                           : static_cast<void*>(&values[n]);
      }
    }
    take(launch, {.func = functions_[i],
                  .gridDimX = BlocksOf(launch, bindings.sizes),
                  .gridDimY = launch.grid().y(),
                  .gridDimZ = launch.grid().z(),
                  .blockDimX = launch.block().x(),
                  .blockDimY = launch.block().y(),
                  .blockDimZ = launch.block().z(),
                  .sharedMemBytes = launch.shared_bytes(),
                  .kernelParams = arguments.data()});
  }
}

}  // namespace ugtune
