#include "codegen/export.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <functional>

#include "base/compiler_flags.h"
#include "base/error.h"
#include "codegen/export_calls.h"
#include "codegen/export_names.h"
#include "codegen/export_steps.h"
#include "codegen/lower.h"
#include "ir/kernel/sizes.h"
#include "ir/message/formula_message.h"

namespace ugtune {
namespace {

// The kept workspace serves one call at a time; calls that overlap it get their own.
constexpr std::string_view kCpuWorkspace = R"(  static char* kept;
  static __SIZE_TYPE__ kept_bytes;
  static char busy;
  const __SIZE_TYPE__ bytes = {0};
  const int own = __atomic_test_and_set(&busy, __ATOMIC_ACQUIRE);
  if (!own && kept_bytes < bytes) {{
    free(kept);
    kept_bytes = bytes > 2 * kept_bytes ? bytes : 2 * kept_bytes;
    kept = (char*)aligned_alloc(256, kept_bytes);
  }}
  char* const workspace = own ? (char*)aligned_alloc(256, bytes) : kept;
  if (!workspace) abort();
{1}  if (own) {{
    free(workspace);
  }} else {{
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

// The operators of formulas that C lacks, or leaves undefined for a divisor of 0.
constexpr std::array<std::pair<std::string_view, std::string_view>, 4> kSizeOperators = {
    {{"min", "a < b ? a : b"},
     {"max", "a > b ? a : b"},
     {"div", "b ? a / b : 0"},
     {"mod", "b ? a % b : 0"}}};

// The header's line for each argument.
std::string ArgumentLines(const Kernel& kernel) {
  const auto list = [&](const std::vector<Formula>& formulas) {
    const auto text = [&](const Formula& formula) { return formula.Text(kernel.sizes); };
    return fmt::format("[{}]", fmt::join(Map(formulas, text), ", "));
  };
  const ArgumentNames names = HeaderNames(kernel);
  std::string lines;
  for (int i = 0; i < Count(kernel.params); ++i) {
    const Param& param = kernel.params[i];
    lines += fmt::format(
        " *   {}: {}{}, {}{}\n", names.params[i], Name(param.type),
        param.scalar ? "" : list(LengthsOf(param)),
        param.output ? (param.input ? "updated in place" : "output") : "input",
        param.strides.empty() ? "" : ", with the strides " + list(param.strides) + " in elements");
  }
  for (int i = 0; i < Count(kernel.sizes); ++i) {
    const Size& size = kernel.sizes[i];
    lines += fmt::format(" *   {}: from {} to {}\n", names.sizes[i], size.least, size.most);
  }
  return lines;
}

// A function of the header, with the statements that the source file gives it.
struct ExportedFunction {
  std::string comment;
  std::function<std::string(const ArgumentNames&)> prototype;
  std::string body;
};

std::string WorkspacePrototype(const Kernel& kernel, const ArgumentNames& names) {
  return fmt::format("int64_t {}_workspace_bytes(int64_t {})", kernel.name,
                     fmt::join(names.sizes, ", int64_t "));
}

std::string ApiOf(const Target& target) { return target.hip ? "hip" : "cuda"; }

// One that is `bound` runs after the setup function.
std::string KernelPrototype(const Kernel& kernel, const Target& target, bool bound,
                            const ArgumentNames& names) {
  const std::string api = ApiOf(target);
  std::vector<std::string> parameters;
  if (bound) parameters.emplace_back("const void* ug_packed");
  for (int i = 0; i < Count(kernel.params); ++i)
    parameters.push_back(TypeOf(kernel.params[i]) + " " + names.params[i]);
  for (const std::string& size : names.sizes) parameters.push_back("int64_t " + size);
  if (target.gpu) parameters.push_back(api + "Stream_t stream");
  if (parameters.empty()) parameters.emplace_back("void");
  return fmt::format("{} {}{}({})",
                     target.gpu ? api + "Error_t" : (kernel.sizes.empty() ? "void" : "int"),
                     kernel.name, bound ? "_bound" : "", fmt::join(parameters, ", "));
}

// `answer` returns the bytes.
ExportedFunction WorkspaceFunction(const Kernel& kernel, const std::string& answer) {
  return {
      "/* The scratch memory that a call allocates for itself, or -1 if a size is out of range. "
      "*/\n",
      std::bind_front(WorkspacePrototype, std::cref(kernel)),
      fmt::format("  if (!({})) return -1;\n{}", InRanges(kernel.sizes, nullptr), answer)};
}

// Gives `body` a workspace, unless `bytes` is empty. With run-time sizes, they may use `needed`.
ExportedFunction KernelFunction(const Kernel& kernel, const Target& target, bool bound,
                                const std::string& bytes, std::string body) {
  const std::string api = ApiOf(target);
  if (!bytes.empty())
    body = fmt::format(fmt::runtime(target.gpu ? kGpuWorkspace : kCpuWorkspace), bytes, body, api);
  if (target.gpu)
    body = fmt::format("  {0}Error_t error = {0}Success;\n{1}  return error;\n", api, body);
  const auto prototype = std::bind_front(KernelPrototype, std::cref(kernel), target, bound);
  if (kernel.sizes.empty()) return {"", prototype, body};
  const std::string refusal = target.gpu ? api + "ErrorInvalidValue" : "-1";
  return {
      fmt::format("/* If a size is out of range, it does nothing and gives {}{}. */\n", refusal,
                  target.gpu ? "" : ", else 0"),
      prototype,
      fmt::format(
          "  const int64_t needed = {}_workspace_bytes({});\n  if (needed < 0) return {};\n{}{}",
          kernel.name, fmt::join(NumberedNames(kernel).sizes, ", "), refusal, body,
          target.gpu ? "" : "  return 0;\n")};
}

std::vector<ExportedFunction> FunctionsOf(const Kernel& kernel, std::span<const Plan> pieces,
                                          const std::vector<v1::Artifact>& artifacts) {
  const Target& target = pieces[0].target;
  const auto of_each = [&](const auto& statements) {
    return Dispatching(kernel, pieces, Map(artifacts, statements));
  };
  std::string bytes;
  if (const uint64_t most = std::ranges::max(Map(artifacts, &v1::Artifact::workspace_bytes));
      most > 0) {
    bytes = kernel.sizes.empty() ? std::to_string(RoundUp(static_cast<int64_t>(most), 256))
                                 : "needed / 256 * 256 + 256";
  }
  const auto calls = [&](const v1::Artifact& one) { return Calls(one, target); };
  std::vector functions = {KernelFunction(kernel, target, false, bytes, of_each(calls))};
  const auto answer = [](const v1::Artifact& one) {
    return fmt::format("  return {};\n", InC(one.workspace(), one.workspace_bytes()));
  };
  if (!kernel.sizes.empty()) functions.push_back(WorkspaceFunction(kernel, of_each(answer)));
  return functions;
}

ExportedFunction SetupFunction(const Kernel& kernel, const Target& target, const StepsInC& steps) {
  const std::string api = ApiOf(target);
  const auto prototype = [&kernel, api, gpu = target.gpu](const ArgumentNames& names) {
    std::string parameters = "void* ug_packed";
    for (int i = 0; i < Count(kernel.params); ++i) {
      if (kernel.params[i].constant)
        parameters += fmt::format(", {} {}", TypeOf(kernel.params[i]), names.params[i]);
    }
    return fmt::format("{} {}_setup({}{})", gpu ? api + "Error_t" : "void", kernel.name, parameters,
                       gpu ? ", " + api + "Stream_t stream" : "");
  };
  return {fmt::format("/* Packs the constants into {}_packed_bytes() bytes{}, aligned to 256. */\n",
                      kernel.name, target.gpu ? " on the GPU" : ""),
          prototype,
          target.gpu ? fmt::format("  {0}Error_t error = {0}Success;\n{1}  return error;\n", api,
                                   fmt::format(kGpuWorkspace, steps.setup_bytes, steps.setup, api))
                     : fmt::format("  char* const workspace = (char*)aligned_alloc(256, {});\n"
                                   "  if (!workspace) abort();\n{}  free(workspace);\n",
                                   steps.setup_bytes, steps.setup)};
}

std::vector<ExportedFunction> FunctionsOf(const Kernel& kernel, const Target& target,
                                          const StepsInC& steps) {
  const auto call = [&](bool bound) {
    const StepsInC::Call& run = bound ? steps.bound : steps.whole;
    return KernelFunction(kernel, target, bound, run.bytes + " / 256 * 256 + 256", run.statement);
  };
  std::vector functions = {call(false)};
  if (!kernel.sizes.empty())
    functions.push_back(WorkspaceFunction(kernel, "  return " + steps.whole.bytes + ";\n"));
  if (std::ranges::none_of(kernel.params, &Param::constant)) return functions;
  functions.push_back(
      {"", [&](const ArgumentNames&) { return "int64_t " + kernel.name + "_packed_bytes(void)"; },
       fmt::format("  return {};\n", steps.packed_bytes)});
  functions.push_back(SetupFunction(kernel, target, steps));
  functions.push_back(call(true));
  functions.back().comment = fmt::format(
      "/* As {0}, but it reads what {0}_setup packed, and takes the same constants. */\n",
      kernel.name);
  return functions;
}

// The entries, with all that `definitions` needs before it.
std::string SourceBefore(const std::string& definitions, const std::vector<v1::Artifact>& artifacts,
                         const Target& target) {
  std::string source = target.gpu ? ""
                                  : "void* aligned_alloc(__SIZE_TYPE__, __SIZE_TYPE__);\nvoid "
                                    "free(void*);\nvoid abort(void);\n\n";
  for (const v1::Artifact& artifact : artifacts) source += artifact.source();
  if (source.find("wgmma.") != std::string::npos || source.find("setmaxnreg.") != std::string::npos)
    source = fmt::format(kOnlyForHopper, NvccFlag(target)) + source;
  if (definitions.find("ug_launch_encode") != std::string::npos) source += kEncodeMap;
  for (const auto& [name, value] : kSizeOperators) {
    if (definitions.find(fmt::format("ug_launch_{}(", name)) == std::string::npos) continue;
    source += fmt::format("\nstatic int64_t ug_launch_{}(int64_t a, int64_t b) {{ return {}; }}\n",
                          name, value);
  }
  return source;
}

// `helpers` are the static functions that those call.
ExportedCode FilesOf(const Kernel& kernel, const Target& target,
                     const std::vector<v1::Artifact>& artifacts, const std::string& helpers,
                     const std::vector<ExportedFunction>& functions, const std::string& schedule) {
  for (const v1::Artifact& artifact : artifacts)
    RequireFunctionName(kernel.name, artifact.source());
  const std::string suffix = target.hip ? ".hip" : (target.gpu ? ".cu" : ".c");
  std::string includes;
  if (target.gpu)
    includes = fmt::format("#include <{}_runtime.h>\n", target.hip ? "hip/hip" : "cuda");
  if (!kernel.sizes.empty() || !helpers.empty()) includes += "#include <stdint.h>\n";
  std::string declarations;
  std::string definitions = helpers;
  for (const auto& [comment, prototype, body] : functions) {
    declarations += fmt::format("\n{}#ifdef __cplusplus\nextern \"C\"\n#endif\n{};\n", comment,
                                prototype(HeaderNames(kernel)));
    definitions += fmt::format("\n{} {{\n{}}}\n", prototype(NumberedNames(kernel)), body);
  }

  const bool dense =
      std::ranges::all_of(kernel.params, [](const Param& param) { return param.strides.empty(); });
  return {
      .header = fmt::format(
          "/* Generated by ug-tune for {}. Build {} with: {}\n *\n{} *\n"
          " * Buffers{} are dense and row-major, do not overlap, and are aligned to {}. */\n"
          "#pragma once\n{}",
          target.name, kernel.name + suffix,
          target.gpu
              ? (target.hip ? "hipcc --offload-arch=" + target.name : "nvcc " + NvccFlag(target))
              : CCommand(target),
          ArgumentLines(kernel), dense ? "" : ", but for those strides,",
          target.alignment > 1 ? fmt::format("{} bytes", target.alignment) : "their element's size",
          includes + ShieldedFromMacros(kernel, declarations)),
      .source = fmt::format(
          "/* Generated by ug-tune from this schedule:\n\n{}*/\n#include \"{}.h\"\n\n{}{}",
          schedule, kernel.name, SourceBefore(definitions, artifacts, target), definitions),
      .source_suffix = suffix};
}

std::vector<v1::Artifact> InCallerOrder(std::span<const Plan> plans) {
  std::vector<v1::Artifact> artifacts = GenerateOneFile(plans);
  for (int i = 0; i < Count(plans); ++i) ToCallerOrder(plans[i].program.positions, artifacts[i]);
  return artifacts;
}

}  // namespace

ExportedCode ExportCode(const Kernel& kernel, std::span<const Plan> pieces,
                        const std::string& schedule) {
  if (std::ranges::none_of(kernel.params, &Param::constant)) {
    const std::vector<v1::Artifact> artifacts = InCallerOrder(pieces);
    return FilesOf(kernel, pieces[0].target, artifacts, "", FunctionsOf(kernel, pieces, artifacts),
                   schedule);
  }
  v1::Artifact outline;
  v1::Artifact::Step& step = *outline.add_steps();
  step.set_name(kernel.name);
  for (int i = 0; i < Count(kernel.params); ++i) step.add_operands()->set_parameter(i);
  for (int i = 0; i < Count(kernel.sizes); ++i) *step.add_sizes() = MessageOf(Formula::OfSize(i));
  return ExportGraph(kernel, outline, {{kernel, pieces}}, schedule);
}

ExportedCode ExportGraph(const Kernel& kernel, const v1::Artifact& outline,
                         const std::vector<PlannedPart>& parts, const std::string& schedule) {
  std::vector<Plan> plans;
  for (const PlannedPart& part : parts)
    plans.insert(plans.end(), part.pieces.begin(), part.pieces.end());
  const Target& target = plans[0].target;
  const std::vector<v1::Artifact> artifacts = InCallerOrder(plans);
  const StepsInC steps = WriteSteps(kernel, outline, parts, artifacts);
  return FilesOf(kernel, target, artifacts, steps.helpers, FunctionsOf(kernel, target, steps),
                 schedule);
}

}  // namespace ugtune
