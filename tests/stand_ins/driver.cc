#include <cuda.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstring>
#include <map>
#include <regex>
#include <utility>

#include "device/compile/compiler.h"
#include "device/devices.h"
#include "device/runtime/tensor_map.h"
#include "tests/stand_ins/stand_in.h"

// NOLINTBEGIN(readability-identifier-naming,performance-no-int-to-ptr): the driver's own types.
struct CUctx_st {};
struct CUevent_st {
  uint64_t at = 0;
  int64_t recorded_in = -1;  // The number of synchronizations before it.
};
struct CUfunc_st {
  enum class Parameter { kScalar, kPointer, kTensorMap };
  CUmodule module = nullptr;
  bool reads_through = false;  // It has been seen to read more than L2 holds, and change nothing.
  ugtune::v1::Artifact artifact;
  std::vector<Parameter> parameters;
  std::vector<size_t> parameter_bytes;
  unsigned most_shared_bytes = 48 << 10;
};
struct CUmod_st {
  std::string target;
  std::string source;
  std::map<std::string, CUfunc_st> functions;
  bool captured = false;
};
// A launch, with a copy of its arguments.
struct CUgraphNode_st {
  CUDA_KERNEL_NODE_PARAMS launch;
  std::vector<CUtensorMap> values;  // That is the largest kind.
};
struct CUgraph_st {
  std::vector<std::shared_ptr<CUgraphNode_st>> nodes;
};
struct CUgraphExec_st {
  std::vector<std::weak_ptr<CUgraphNode_st>> originals;
  std::vector<CUgraphNode_st> nodes;
};

namespace stand_in {
namespace {

constexpr int kL2Bytes = 64 << 10;

using Parameter = CUfunc_st::Parameter;

// What this driver keeps in a CUtensorMap.
struct EncodedMap {
  static constexpr uint64_t kMark = 0x70616d726f736e65;
  uint64_t mark = kMark;
  CUdeviceptr address = 0;
  std::array<char, 112> message{};  // A v1::Argument::TensorMap, after its length.
};
static_assert(sizeof(EncodedMap) == sizeof(CUtensorMap));

// What L2 holds: a kernel's own data, or that of a larger buffer, written or then read.
enum class Cache { kWarm, kDirty, kCold };

struct Gpu {
  bool initialized = false;
  int retained = 0;
  CUresult sticky = CUDA_SUCCESS;   // Fails every call.
  CUresult pending = CUDA_SUCCESS;  // Shows at the next synchronization.
  std::unique_ptr<ugtune::Device> emulator = ugtune::OpenDevice("emu");
  std::map<CUdeviceptr, std::pair<std::shared_ptr<char>, size_t>> allocations;
  Cache cache = Cache::kWarm;
  ugtune::Span flushed;
  std::map<std::string, int> calls;
  uint64_t now = 1;
  int64_t synchronizations = 0;
  std::vector<KernelRecord> running;
  std::vector<KernelRecord> finished;
};

Gpu& gpu() {
  static Gpu* const state = new Gpu;
  return *state;
}

int GpuCount() {
  const char* count = std::getenv("UG_STAND_IN_GPUS");
  return count == nullptr ? 1 : std::stoi(count);
}

void RequireTheStream(CUstream stream) {
  const char* wanted = std::getenv("UG_STAND_IN_STREAM");
  Require(reinterpret_cast<intptr_t>(stream) == (wanted == nullptr ? 0 : std::stoi(wanted)),
          "the caller's stream does everything");
}

thread_local CUcontext current = nullptr;

CUresult Enter(const char* call, bool needs_context = true) {
  Require(gpu().initialized, "cuInit comes first");
  Require(!needs_context || (current != nullptr && gpu().retained > 0),
          "a context must be current");
  return gpu().sticky != CUDA_SUCCESS ? gpu().sticky : static_cast<CUresult>(Injected(call));
}

// From `address` to the end of its allocation, which must hold `bytes` more.
ugtune::Span RestOf(CUdeviceptr address, size_t bytes = 0) {
  auto block = gpu().allocations.upper_bound(address);
  Require(block != gpu().allocations.begin(), "an address must be allocated");
  --block;
  const auto rest = static_cast<int64_t>(block->first + block->second.second - address);
  Require(std::cmp_greater_equal(rest, bytes), "a copy must stay inside its allocation");
  return {reinterpret_cast<char*>(address), rest};
}

// Describes one argument of a launch to the emulator, and gives its memory.
ugtune::Span Bind(Parameter parameter, void** arguments, size_t i, ugtune::v1::Argument& argument) {
  if (parameter == Parameter::kScalar) {
    argument.set_scalar(i);
    return {static_cast<char*>(arguments[i])};
  }
  if (parameter == Parameter::kPointer) {
    argument.set_buffer(i);
    const CUdeviceptr address = *static_cast<CUdeviceptr*>(arguments[i]);
    return address == 0 ? ugtune::Span() : RestOf(address);
  }
  const EncodedMap& encoded = *static_cast<const EncodedMap*>(arguments[i]);
  ugtune::v1::Argument::TensorMap& map = *argument.mutable_tensor_map();
  Require(encoded.mark == EncodedMap::kMark &&
              map.ParseFromArray(&encoded.message[1], encoded.message[0]),
          "a tensor map is encoded, and passed by value");
  map.mutable_base()->set_buffer(i);
  return RestOf(encoded.address);
}

// Gives the bytes that it moved.
int64_t Execute(CUfunc_st& function, void** arguments) {
  ugtune::v1::Launch& launch = *function.artifact.mutable_launches(0);
  launch.clear_arguments();
  ugtune::Bindings bindings;
  for (size_t i = 0; i < function.parameters.size(); ++i)
    bindings.params.push_back(Bind(function.parameters[i], arguments, i, *launch.add_arguments()));
  try {
    const std::unique_ptr<ugtune::Module> module = gpu().emulator->Load(function.artifact);
    module->Run(bindings);
    return static_cast<int64_t>(module->counts().global_bytes());
  } catch (const ugtune::Fault&) {
    gpu().pending = CUDA_ERROR_ILLEGAL_ADDRESS;
    return 0;
  }
}

// Runs a kernel, unless nothing can depend on that, and gives its time.
uint64_t Simulate(CUfunc_st& function, void** arguments) {
  const ugtune::Span flushed = gpu().flushed;
  if (gpu().cache == Cache::kDirty && function.parameters.at(0) == Parameter::kPointer &&
      *static_cast<char**>(arguments[0]) == flushed.data) {
    if (!function.reads_through) {
      const std::string before(flushed.data, flushed.bytes);
      function.reads_through = Execute(function, arguments) > kL2Bytes &&
                               before == std::string_view(flushed.data, flushed.bytes);
    }
    if (function.reads_through) gpu().cache = Cache::kCold;
    return kDirtyKernelNs;
  }
  // Nothing reads what a timed run writes.
  if (gpu().cache == Cache::kCold) return kColdKernelNs;
  Execute(function, arguments);
  return gpu().cache == Cache::kDirty ? kDirtyKernelNs : kWarmKernelNs;
}

size_t BytesOfParameter(const std::string& declaration) {
  const auto has = [&](const char* pattern) {
    return std::regex_search(declaration, std::regex(pattern));
  };
  if (has("ug_tensor_map")) return sizeof(CUtensorMap);
  if (has(R"(\*|\b(long|double) )")) return 8;
  return has(R"(\b(char|bool) )") ? 1 : (has(R"(\bshort )") ? 2 : 4);
}

CUgraphNode_st NodeFor(const CUDA_KERNEL_NODE_PARAMS& launch) {
  Require(launch.gridDimX > 0 && launch.extra == nullptr, "a node is a launch with blocks");
  CUgraphNode_st node = {launch};
  for (const size_t bytes : launch.func->parameter_bytes) {
    const void* value = launch.kernelParams[node.values.size()];
    std::memcpy(&node.values.emplace_back(), value, bytes);
  }
  return node;
}

bool Capturing() { return std::getenv("UG_STAND_IN_CAPTURING") != nullptr; }

}  // namespace

void Require(bool holds, const char* rule) {
  if (holds) return;
  std::fprintf(stderr, "stand-in: a rule was broken: %s\n", rule);
  std::abort();
}

int Injected(const char* call) {
  const char* wanted = std::getenv("UG_STAND_IN_FAIL");
  const int count = ++gpu().calls[call];
  static const std::regex kForm(R"((\w+):(\d+)(\+?):(-?\d+))");
  std::cmatch parts;
  if (wanted == nullptr || !std::regex_match(wanted, parts, kForm) || parts[1] != call) return 0;
  if (parts[3] == "+" ? count < std::stoi(parts[2]) : count != std::stoi(parts[2])) return 0;
  while (parts[4] == "-1") pause();
  return std::stoi(parts[4]);
}

std::vector<KernelRecord> TakeFinished() { return std::exchange(gpu().finished, {}); }

}  // namespace stand_in

using namespace stand_in;

#define ENTER(...) \
  if (const CUresult failure = Enter(__VA_ARGS__); failure != CUDA_SUCCESS) return failure

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
CUresult cuInit(unsigned flags) {
  Require(flags == 0, "cuInit takes 0");
  gpu().initialized = true;
  return static_cast<CUresult>(Injected("cuInit"));
}

CUresult cuGetErrorName(CUresult error, const char** name) {
  *name = error == CUDA_ERROR_ILLEGAL_ADDRESS ? "CUDA_ERROR_ILLEGAL_ADDRESS" : nullptr;
  return *name != nullptr ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuDriverGetVersion(int* version) {
  *version = CUDA_VERSION;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int* count) {
  *count = GpuCount();
  return Enter("cuDeviceGetCount", false);
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  *device = 0;
  return ordinal < GpuCount() ? Enter("cuDeviceGet", false) : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDeviceGetName(char* name, int length, CUdevice /*device*/) {
  std::snprintf(name, length, "Stand-in GPU");
  return Enter("cuDeviceGetName", false);
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice /*device*/) {
  *value = std::map<CUdevice_attribute, int>{{CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 9},
                                             {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 0},
                                             {CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 1},
                                             {CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE, kL2Bytes}}
               .at(attribute);
  return Enter("cuDeviceGetAttribute", false);
}

CUresult cuDeviceTotalMem(size_t* bytes, CUdevice /*device*/) {
  *bytes = size_t{1} << 30;
  return Enter("cuDeviceTotalMem", false);
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice /*device*/) {
  ENTER("cuDevicePrimaryCtxRetain", false);
  static CUctx_st primary;
  *context = &primary;
  ++gpu().retained;
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice /*device*/) {
  Require(--gpu().retained >= 0 && gpu().allocations.empty(), "memory is freed before its context");
  return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext* context) {
  *context = current;
  return Enter("cuCtxGetCurrent", false);
}

CUresult cuCtxSetCurrent(CUcontext context) {
  current = context;
  return Enter("cuCtxSetCurrent", context != nullptr);
}

CUresult cuStreamSynchronize(CUstream /*stream*/) {
  if (gpu().pending != CUDA_SUCCESS) gpu().sticky = gpu().pending;
  gpu().sticky = Enter("cuStreamSynchronize");
  ++gpu().synchronizations;
  gpu().cache = Cache::kWarm;
  for (const KernelRecord& record : std::exchange(gpu().running, {}))
    gpu().finished.push_back(record);
  return gpu().sticky;
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus* status) {
  RequireTheStream(stream);
  *status = Capturing() ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE;
  return Enter("cuStreamIsCapturing");
}

CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) {
  ENTER("cuMemAlloc");
  if (bytes == 0) return CUDA_ERROR_INVALID_VALUE;
  const std::shared_ptr<char> memory = gpu().emulator->Allocate(static_cast<int64_t>(bytes));
  std::memset(memory.get(), 0xcd, bytes);
  *address = reinterpret_cast<CUdeviceptr>(memory.get());
  gpu().allocations[*address] = {memory, bytes};
  return CUDA_SUCCESS;
}

CUresult cuMemFree(CUdeviceptr address) {
  Require(gpu().allocations.erase(address) == 1, "only allocations are freed, once");
  return Enter("cuMemFree");
}

CUresult cuMemAllocAsync(CUdeviceptr* address, size_t bytes, CUstream stream) {
  RequireTheStream(stream);
  return cuMemAlloc(address, bytes);
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream) {
  RequireTheStream(stream);
  return cuMemFree(address);
}

CUresult cuMemcpyHtoD(CUdeviceptr to, const void* from, size_t bytes) {
  ENTER("cuMemcpyHtoD");
  std::memcpy(RestOf(to, bytes).data, from, bytes);
  return CUDA_SUCCESS;
}

CUresult cuMemcpyDtoH(void* to, CUdeviceptr from, size_t bytes) {
  ENTER("cuMemcpyDtoH");
  Require(gpu().running.empty(), "each run is synchronized, so that its fault is its own");
  const char* most = std::getenv("UG_STAND_IN_LARGEST_DOWNLOAD");
  Require(most == nullptr || bytes <= std::stoul(most), "only small answers come back");
  std::memcpy(to, RestOf(from, bytes).data, bytes);
  return CUDA_SUCCESS;
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
  ENTER("cuMemcpyDtoDAsync");
  Require(stream == nullptr, "one stream does everything");
  std::memcpy(RestOf(to, bytes).data, RestOf(from, bytes).data, bytes);
  gpu().cache = Cache::kWarm;
  return CUDA_SUCCESS;
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char byte, size_t bytes, CUstream stream) {
  ENTER("cuMemsetD8Async");
  Require(stream == nullptr, "one stream does everything");
  std::memset(RestOf(to, bytes).data, byte, bytes);
  gpu().cache = bytes >= kL2Bytes && gpu().allocations.contains(to) ? Cache::kDirty : Cache::kWarm;
  gpu().flushed = RestOf(to).Part(0, static_cast<int64_t>(bytes));
  // A driver may run kernels of its own.
  gpu().finished.push_back({"memset8", gpu().now, gpu().now + 777});
  gpu().now += 777;
  static int fills = 0;
  if (std::getenv("UG_STAND_IN_SHARED") != nullptr && ++fills % 64 == 0) gpu().now += 2'000'000;
  return CUDA_SUCCESS;
}

// The stand-in NVRTC's "cubin" is the target's name on one line, then the source.
CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  ENTER("cuModuleLoadData");
  const std::string text = static_cast<const char*>(image);
  const std::string target = text.substr(0, text.find('\n'));
  if (target != kTarget && target != kOlderTarget) return CUDA_ERROR_NO_BINARY_FOR_GPU;
  *module = new CUmod_st{target, text.substr(target.size())};
  return CUDA_SUCCESS;
}

CUresult cuModuleUnload(CUmodule module) {
  Require(!module->captured, "a module outlives the graphs that hold its kernels");
  delete module;
  return Enter("cuModuleUnload");
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  ENTER("cuModuleGetFunction");
  std::smatch header;
  if (!std::regex_search(module->source, header,
                         std::regex(std::string(" ") + name + R"(\(([^)]*)\))")))
    return CUDA_ERROR_NOT_FOUND;
  CUfunc_st& found = *(*function = &module->functions[name]);
  found.module = module;
  const std::regex parameter("[^,]+");
  for (std::sregex_iterator each(header[1].first, header[1].second, parameter), end; each != end;
       ++each) {
    const auto has = [&](const char* text) { return each->str().find(text) != std::string::npos; };
    found.parameters.push_back(has("ug_tensor_map") ? Parameter::kTensorMap
                               : has("*")           ? Parameter::kPointer
                                                    : Parameter::kScalar);
    found.parameter_bytes.push_back(BytesOfParameter(each->str()));
  }
  found.artifact.set_backend(ugtune::v1::BACKEND_EMULATOR);
  found.artifact.set_target(module->target);
  found.artifact.set_source(module->source);
  found.artifact.add_launches()->set_entry(name);
  ugtune::Compile(found.artifact);
  return CUDA_SUCCESS;
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
  ENTER("cuFuncSetAttribute");
  if (attribute != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES || value > 227 << 10)
    return CUDA_ERROR_INVALID_VALUE;
  function->most_shared_bytes = value;
  return CUDA_SUCCESS;
}

CUresult cuTensorMapEncodeTiled(CUtensorMap* out, CUtensorMapDataType type, cuuint32_t rank,
                                void* address, const cuuint64_t* extents, const cuuint64_t* strides,
                                const cuuint32_t* box, const cuuint32_t* steps,
                                CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                CUtensorMapL2promotion /*promotion*/,
                                CUtensorMapFloatOOBfill fill) {
  ENTER("cuTensorMapEncodeTiled");
  if (rank == 0 || strides == nullptr || reinterpret_cast<uintptr_t>(out) % 64 != 0)
    return CUDA_ERROR_INVALID_VALUE;
  Require(interleave == CU_TENSOR_MAP_INTERLEAVE_NONE &&
              fill == CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE &&
              std::all_of(steps, steps + rank, [](cuuint32_t step) { return step == 1; }),
          "a tensor map is dense, with zeros outside");
  ugtune::v1::Argument::TensorMap map;
  map.set_element_bytes(std::map<CUtensorMapDataType, int>{{CU_TENSOR_MAP_DATA_TYPE_UINT8, 1},
                                                           {CU_TENSOR_MAP_DATA_TYPE_UINT16, 2},
                                                           {CU_TENSOR_MAP_DATA_TYPE_UINT32, 4},
                                                           {CU_TENSOR_MAP_DATA_TYPE_TFLOAT32, 4}}
                            .at(type));
  map.set_tf32(type == CU_TENSOR_MAP_DATA_TYPE_TFLOAT32);
  map.set_swizzle_bytes(swizzle == CU_TENSOR_MAP_SWIZZLE_NONE ? 0 : 16 << swizzle);
  map.mutable_extents()->Add(extents, extents + rank);
  map.mutable_strides()->Add(strides, strides + rank - 1);
  map.mutable_box()->Add(box, box + rank);
  EncodedMap encoded = {.address = reinterpret_cast<CUdeviceptr>(address)};
  if (!ugtune::TensorMapFlaw(map, RestOf(encoded.address)).empty()) return CUDA_ERROR_INVALID_VALUE;
  encoded.message[0] = static_cast<char>(map.ByteSizeLong());
  Require(map.SerializeToArray(&encoded.message[1], encoded.message.size() - 1), "a map fits");
  std::memcpy(out, &encoded, sizeof(encoded));
  return CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                        CUstream stream, void** arguments, void** /*extra*/) {
  ENTER("cuLaunchKernel");
  RequireTheStream(stream);
  if (grid_x == 0 || block_x == 0 || block_x > 1024 || grid_y * grid_z * block_y * block_z != 1 ||
      shared_bytes > function->most_shared_bytes) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  ugtune::v1::Launch& launch = *function->artifact.mutable_launches(0);
  launch.mutable_grid()->set_x(grid_x);
  launch.mutable_block()->set_x(block_x);
  launch.set_shared_bytes(shared_bytes);
  function->module->captured |= Capturing();
  if (const int fault = Injected(launch.entry().c_str()))
    gpu().pending = static_cast<CUresult>(fault);
  const uint64_t start = gpu().now + kLaunchNs;
  gpu().now = start + Simulate(*function, arguments);
  gpu().running.push_back({launch.entry(), start, gpu().now});
  return CUDA_SUCCESS;
}

CUresult cuGraphCreate(CUgraph* graph, unsigned flags) {
  ENTER("cuGraphCreate");
  Require(flags == 0, "cuGraphCreate takes 0");
  *graph = new CUgraph_st;
  return CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph graph) {
  delete graph;
  return Enter("cuGraphDestroy");
}

CUresult cuGraphAddKernelNode(CUgraphNode* node, CUgraph graph, const CUgraphNode* after,
                              size_t count, const CUDA_KERNEL_NODE_PARAMS* launch) {
  ENTER("cuGraphAddKernelNode");
  Require(graph->nodes.empty() ? count == 0 : count == 1 && *after == graph->nodes.back().get(),
          "each launch waits for the one before");
  *node = graph->nodes.emplace_back(std::make_shared<CUgraphNode_st>(NodeFor(*launch))).get();
  return CUDA_SUCCESS;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* instance, CUgraph graph,
                                     unsigned long long /*flags*/) {
  ENTER("cuGraphInstantiateWithFlags");
  *instance = new CUgraphExec_st{{graph->nodes.begin(), graph->nodes.end()}};
  for (const auto& node : graph->nodes) (*instance)->nodes.push_back(*node);
  return CUDA_SUCCESS;
}

CUresult cuGraphExecKernelNodeSetParams(CUgraphExec instance, CUgraphNode node,
                                        const CUDA_KERNEL_NODE_PARAMS* launch) {
  ENTER("cuGraphExecKernelNodeSetParams");
  const auto found = std::ranges::find(instance->originals, node,
                                       [](const auto& original) { return original.lock().get(); });
  Require(found != instance->originals.end() && node->launch.func == launch->func,
          "an update names a node that its graph still has, and keeps its function");
  instance->nodes[found - instance->originals.begin()] = NodeFor(*launch);
  return CUDA_SUCCESS;
}

CUresult cuGraphExecDestroy(CUgraphExec instance) {
  delete instance;
  return Enter("cuGraphExecDestroy");
}

CUresult cuGraphLaunch(CUgraphExec instance, CUstream stream) {
  ENTER("cuGraphLaunch");
  Require(!Capturing(), "no graph is launched during a capture");
  for (auto& [launch, values] : instance->nodes) {
    std::vector<void*> arguments;
    for (CUtensorMap& value : values) arguments.push_back(&value);
    const CUresult result =
        cuLaunchKernel(launch.func, launch.gridDimX, launch.gridDimY, launch.gridDimZ,
                       launch.blockDimX, launch.blockDimY, launch.blockDimZ, launch.sharedMemBytes,
                       stream, arguments.data(), nullptr);
    if (result != CUDA_SUCCESS) return result;
  }
  return CUDA_SUCCESS;
}

// For tests, which find it with dlsym.
extern "C" int CallsOfTheStandIn(const char* call) { return gpu().calls[call]; }

CUresult cuEventCreate(CUevent* event, unsigned /*flags*/) {
  ENTER("cuEventCreate");
  *event = new CUevent_st;
  return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent event) {
  delete event;
  return Enter("cuEventDestroy");
}

CUresult cuEventRecord(CUevent event, CUstream /*stream*/) {
  *event = {gpu().now, gpu().synchronizations};
  return Enter("cuEventRecord");
}

CUresult cuEventElapsedTime(float* milliseconds, CUevent start, CUevent end) {
  ENTER("cuEventElapsedTime");
  if (start->recorded_in < 0 || end->recorded_in < 0) return CUDA_ERROR_INVALID_HANDLE;
  if (end->recorded_in == gpu().synchronizations) return CUDA_ERROR_NOT_READY;
  *milliseconds = static_cast<float>(end->at - start->at) / 1e6F;
  return CUDA_SUCCESS;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
// NOLINTEND(readability-identifier-naming,performance-no-int-to-ptr)
