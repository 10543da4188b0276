#include "codegen/export.h"

#include <fmt/format.h>

#include "base/compiler_flags.h"
#include "base/error.h"
#include "codegen/lower.h"
#include "codegen/print/dialect.h"

namespace ugtune {
namespace {

// What C, C++ or the generated file gives another meaning.
constexpr std::string_view kTakenNames =
    " alignas alignof and asm auto bool break case catch char class const constexpr continue "
    "default"
    " delete do double else enum explicit export extern false float for friend goto if inline int"
    " long main mutable namespace new noexcept not nullptr operator or private protected public"
    " register restrict return short signed sizeof static struct switch template this throw true "
    "try"
    " typedef typename typeof union unsigned using virtual void volatile while xor abort "
    "aligned_alloc"
    " free memcpy memset exp exp2 log log2 sqrt sin cos tanh erf floor pow fma fmod fabs ";

// The kept workspace serves one call at a time; calls that overlap it get their own.
constexpr std::string_view kCpuWorkspace = R"(  static char* kept;
  static char busy;
  const int own = __atomic_test_and_set(&busy, __ATOMIC_ACQUIRE);
  char* const workspace = !own && kept ? kept : (char*)aligned_alloc(256, {0});
  if (!workspace) abort();
{1}  if (own) {{
    free(workspace);
  }} else {{
    kept = workspace;
    __atomic_clear(&busy, __ATOMIC_RELEASE);
  }}
)";

// HIP's runtime has CUDA's names, with another prefix.
constexpr std::string_view kGpuWorkspace = R"(  char* workspace;
  error = {2}MallocAsync((void**)&workspace, {0}, stream);
  if (error != {2}Success) return error;
{1}  const {2}Error_t freed = {2}FreeAsync(workspace, stream);
  if (error == {2}Success) error = freed;
)";

// The runtime finds the driver's function, so nothing has to link with the driver's library.
constexpr std::string_view kEncodeMap = R"(
#include <cuda.h>

static void* ug_launch_find_encoder() {
  void* found = nullptr;
#if CUDART_VERSION >= 12050
  cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &found, 12000, cudaEnableDefault);
#else
  cudaGetDriverEntryPoint("cuTensorMapEncodeTiled", &found, cudaEnableDefault);
#endif
  return found;
}

struct ug_launch_tensor {
  CUtensorMapDataType type;
  CUtensorMapSwizzle swizzle;
  cuuint32_t rank;
  cuuint64_t extents[5], strides[4];
  cuuint32_t box[5];
};

static cudaError_t ug_launch_encode(CUtensorMap* map, char* start, const ug_launch_tensor& tensor) {
  static const auto encode = (decltype(&cuTensorMapEncodeTiled))ug_launch_find_encoder();
  if (!encode) return cudaErrorInsufficientDriver;
  const cuuint32_t steps[5] = {1, 1, 1, 1, 1};
  const CUresult result = encode(map, tensor.type, tensor.rank, start, tensor.extents, tensor.strides,
                                 tensor.box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE, tensor.swizzle,
                                 CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  return result == CUDA_SUCCESS ? cudaSuccess : cudaErrorInvalidValue;
}
)";

// Without it, the wrong flag ends in pages of the assembler's errors.
constexpr std::string_view kOnlyForHopper =
    R"(#if defined(__CUDA_ARCH__) && !defined(__CUDA_ARCH_FEAT_SM90_ALL)
#error "build this file with {}, and for no other architecture"
#endif

)";

// -arch=sm_90a would also ask for PTX that any later GPU can run, which wgmma is not.
std::string NvccFlag(const Target& target) {
  if (!target.Has(kWarpgroups)) return "-arch=" + target.name;
  return fmt::format("-gencode=arch=compute_{0},code=sm_{0}", target.name.substr(3));
}

std::string CCommand(const Target& target) {
  const std::vector<std::string> flags = CompilerFlags(target.features);
  std::string text = "cc -O2 -march=native -fopenmp, and link with -lm";
  if (!flags.empty()) {
    text += fmt::format("\n * To build it on another kind of CPU, replace -march=native by: {}",
                        fmt::join(flags, " "));
  }
  return text;
}

std::string Encoding(const v1::Argument::TensorMap& map, const std::string& name) {
  const v1::Argument& base = map.base();
  const std::string start =
      base.has_workspace() ? fmt::format("workspace + {}", base.workspace().offset() + map.offset())
                           : fmt::format("(char*)arg{} + {}", base.buffer(), map.offset());
  return fmt::format(
      "    if (error == cudaSuccess) error = ug_launch_encode(&{}, {}, "
      "{{CU_TENSOR_MAP_DATA_TYPE_{}, CU_TENSOR_MAP_SWIZZLE_{}, {}, {{{}}}, {{{}}}, {{{}}}}});\n",
      name, start, map.tf32() ? "TFLOAT32" : fmt::format("UINT{}", 8 * map.element_bytes()),
      map.swizzle_bytes() == 0 ? "NONE" : fmt::format("{}B", map.swizzle_bytes()),
      map.extents_size(), fmt::join(map.extents(), ", "), fmt::join(map.strides(), ", "),
      fmt::join(map.box(), ", "));
}

std::string TypeOf(const Param& param) {
  const std::string element = ScalarTypeName(StorageType(param.type));
  return param.scalar ? element : fmt::format("{}{}*", param.output ? "" : "const ", element);
}

std::string Calls(const v1::Artifact& artifact, const Target& target) {
  const bool gpu = target.gpu;
  std::string calls;
  for (const v1::Launch& launch : artifact.launches()) {
    std::string slices;
    std::string encodings;
    std::vector<std::string> arguments;
    for (const v1::Argument& argument : launch.arguments()) {
      if (argument.has_tensor_map()) {
        const std::string name = fmt::format("map{}", arguments.size());
        slices += fmt::format("    CUtensorMap {};\n", name);
        encodings += Encoding(argument.tensor_map(), name);
        arguments.push_back("&" + name);
      } else if (argument.has_workspace()) {
        slices += fmt::format("    char* slice{} = workspace + {};\n", arguments.size(),
                              argument.workspace().offset());
        arguments.push_back(fmt::format("{}slice{}", gpu ? "&" : "", arguments.size()));
      } else {
        arguments.push_back(
            fmt::format("(void*){}arg{}", gpu || argument.has_scalar() ? "&" : "",
                        argument.has_scalar() ? argument.scalar() : argument.buffer()));
      }
    }
    calls += fmt::format("  {{\n{}    void* arguments[] = {{{}}};\n", slices,
                         fmt::join(arguments, ", "));
    if (!gpu) {
      calls += fmt::format("    {}(arguments);\n  }}\n", launch.entry());
      continue;
    }
    if (!target.hip) {
      calls += fmt::format(
          "    if (error == cudaSuccess) error = cudaFuncSetAttribute({}, "
          "cudaFuncAttributeMaxDynamicSharedMemorySize, {});\n",
          launch.entry(), launch.shared_bytes());
    }
    // The call above has made a context current, which the driver's function needs.
    calls += encodings;
    calls += fmt::format(
        "    if (error == {4}Success) error = {4}LaunchKernel((const void*){0}, dim3({2}), "
        "dim3({3}), arguments, {1}, stream);\n  }}\n",
        launch.entry(), launch.shared_bytes(), launch.grid().x(), launch.block().x(),
        target.hip ? "hip" : "cuda");
  }
  return calls;
}

}  // namespace

ExportedCode ExportCode(const Kernel& kernel, const Plan& plan, const std::string& schedule) {
  if (kTakenNames.find(" " + kernel.name + " ") != std::string_view::npos ||
      kernel.name.starts_with("ug_launch")) {
    Refuse("`{}` cannot name a C function; rename the kernel", kernel.name);
  }
  const bool gpu = plan.target.gpu;
  const bool hip = plan.target.hip;
  const std::string api = hip ? "hip" : "cuda";
  const std::string suffix = hip ? ".hip" : (gpu ? ".cu" : ".c");
  v1::Artifact artifact = GenerateCode(plan, true);
  ToCallerOrder(plan.program.positions, artifact);

  std::vector<std::string> parameters;
  std::string description;
  for (const Param& param : kernel.params) {
    description +=
        fmt::format(" *   arg{}  {}: {}{}, {}\n", parameters.size(), param.name, Name(param.type),
                    param.scalar ? "" : fmt::format("[{}]", fmt::join(param.shape, ", ")),
                    param.output ? (param.input ? "updated in place" : "output") : "input");
    parameters.push_back(fmt::format("{} arg{}", TypeOf(param), parameters.size()));
  }
  if (gpu) parameters.push_back(api + "Stream_t stream");
  if (parameters.empty()) parameters.emplace_back("void");
  const std::string prototype = fmt::format("{} {}({})", gpu ? api + "Error_t" : "void",
                                            kernel.name, fmt::join(parameters, ", "));

  std::string body = Calls(artifact, plan.target);
  if (artifact.workspace_bytes() > 0) {
    body = fmt::format(fmt::runtime(gpu ? kGpuWorkspace : kCpuWorkspace),
                       RoundUp(static_cast<int64_t>(artifact.workspace_bytes()), 256), body, api);
  }
  if (gpu) body = fmt::format("  {0}Error_t error = {0}Success;\n{1}  return error;\n", api, body);

  std::string source = artifact.source();
  if (source.find("wgmma.") != std::string::npos || source.find("setmaxnreg.") != std::string::npos)
    source = fmt::format(kOnlyForHopper, NvccFlag(plan.target)) + source;
  if (body.find("ug_launch_encode") != std::string::npos) source += kEncodeMap;

  return {
      .header = fmt::format(
          "/* Generated by ug-tune for {0}. Build {1} with: {2}\n *\n{3} *\n"
          " * Buffers are dense and row-major, do not overlap, and are aligned to {4}. */\n"
          "#pragma once\n{5}\n#ifdef __cplusplus\nextern \"C\"\n#endif\n{6};\n",
          plan.target.name, kernel.name + suffix,
          gpu ? (hip ? "hipcc --offload-arch=" + plan.target.name : "nvcc " + NvccFlag(plan.target))
              : CCommand(plan.target),
          description,
          plan.target.alignment > 1 ? fmt::format("{} bytes", plan.target.alignment)
                                    : "their element's size",
          gpu ? fmt::format("#include <{}_runtime.h>\n", hip ? "hip/hip" : "cuda") : "", prototype),
      .source = fmt::format("/* Generated by ug-tune from this schedule:\n\n{}*/\n#include "
                            "\"{}.h\"\n\n{}{}\n{} {{\n{}}}\n",
                            schedule, kernel.name,
                            gpu ? ""
                                : "void* aligned_alloc(__SIZE_TYPE__, __SIZE_TYPE__);\nvoid "
                                  "free(void*);\nvoid abort(void);\n\n",
                            source, prototype, body),
      .source_suffix = suffix};
}

}  // namespace ugtune
