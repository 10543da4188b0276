#include "codegen/export.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <functional>

#include "base/compiler_flags.h"
#include "base/error.h"
#include "codegen/export_names.h"
#include "codegen/lower.h"
#include "codegen/print/dialect.h"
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

std::string InC(const Formula& formula) {
  if (formula.operands.empty())
    return fmt::format("{}{}", formula.IsConst() ? "" : "size", formula.value);
  const Formula& right = formula.operands[1];
  const std::string a = InC(formula.operands[0]);
  const std::string b = InC(right);
  std::string_view name = TraitsOf(formula.op).name;
  if ((formula.op == Op::kDiv || formula.op == Op::kMod) && (!right.IsConst() || right.value == 0))
    name = formula.op == Op::kDiv ? "div" : "mod";
  return name.size() == 1 ? fmt::format("({} {} {})", a, name, b)
                          : fmt::format("ug_launch_{}({}, {})", name, a, b);
}

// A field of an artifact, whose formula is empty unless it replaces the plain value.
std::string InC(const v1::Formula& formula, uint64_t plain) {
  return formula.kind() == v1::Formula::KIND_UNSPECIFIED ? std::to_string(plain)
                                                         : InC(FormulaOf(formula));
}

template <typename Formulas, typename Plain>
std::string ListInC(const Formulas& formulas, const Plain& plain) {
  if (formulas.empty()) return fmt::format("{}", fmt::join(plain, ", "));
  const auto text = [](const v1::Formula& formula) {
    return "(cuuint64_t)" + InC(FormulaOf(formula));
  };
  return fmt::format("{}", fmt::join(Map(formulas, text), ", "));
}

std::string StartOf(const v1::Argument::Slice& slice) {
  return "workspace + " + InC(slice.offset_formula(), slice.offset());
}

std::string Encoding(const v1::Argument::TensorMap& map, const std::string& name) {
  const v1::Argument& base = map.base();
  const std::string start = fmt::format(
      "{} + {}",
      base.has_workspace() ? StartOf(base.workspace()) : fmt::format("(char*)arg{}", base.buffer()),
      InC(map.offset_formula(), map.offset()));
  return fmt::format(
      "    if (error == cudaSuccess) error = ug_launch_encode(&{}, {}, "
      "{{CU_TENSOR_MAP_DATA_TYPE_{}, CU_TENSOR_MAP_SWIZZLE_{}, {}, {{{}}}, {{{}}}, {{{}}}}});\n",
      name, start, map.tf32() ? "TFLOAT32" : fmt::format("UINT{}", 8 * map.element_bytes()),
      map.swizzle_bytes() == 0 ? "NONE" : fmt::format("{}B", map.swizzle_bytes()),
      map.extents_size(), ListInC(map.extent_formulas(), map.extents()),
      ListInC(map.stride_formulas(), map.strides()), fmt::join(map.box(), ", "));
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
        slices += fmt::format("    char* slice{} = {};\n", arguments.size(),
                              StartOf(argument.workspace()));
        arguments.push_back(fmt::format("{}slice{}", gpu ? "&" : "", arguments.size()));
      } else if (argument.has_size()) {
        // The entry's type for it need not be int64_t itself.
        slices += fmt::format("    {} value{} = size{};\n", ScalarTypeName(DType::kI64),
                              arguments.size(), argument.size());
        arguments.push_back(fmt::format("&value{}", arguments.size()));
      } else {
        arguments.push_back(
            fmt::format("(void*){}arg{}", gpu || argument.has_scalar() ? "&" : "",
                        argument.has_scalar() ? argument.scalar() : argument.buffer()));
      }
    }
    const std::string blocks = InC(launch.blocks(), launch.grid().x());
    calls += fmt::format("  {}{{\n{}    void* arguments[] = {{{}}};\n",
                         launch.has_blocks() ? fmt::format("if ({} > 0) ", blocks) : "", slices,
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
        launch.entry(), launch.shared_bytes(), blocks, launch.block().x(),
        target.hip ? "hip" : "cuda");
  }
  return calls;
}

// That the run-time sizes are in these ranges, where that does not follow from those `known`.
std::string InRanges(const std::vector<Size>& sizes, const std::vector<Size>* known) {
  std::vector<std::string> tests;
  for (int i = 0; i < Count(sizes); ++i) {
    if (known == nullptr || sizes[i].least > known->at(i).least)
      tests.push_back(fmt::format("size{} >= {}", i, sizes[i].least));
    if (known == nullptr || sizes[i].most < known->at(i).most)
      tests.push_back(fmt::format("size{} <= {}", i, sizes[i].most));
  }
  return tests.empty() ? "1" : fmt::format("{}", fmt::join(tests, " && "));
}

// Runs the statements of the first piece that holds the sizes.
std::string Dispatching(const Kernel& kernel, std::span<const Plan> pieces,
                        const std::vector<std::string>& statements) {
  if (pieces.size() == 1) return statements[0];
  std::string text = "  ";
  for (int i = 0; i < Count(pieces); ++i) {
    if (i + 1 < Count(pieces))
      text += fmt::format("if ({}) ", InRanges(pieces[i].program.sizes, &kernel.sizes));
    text += "{\n";
    for (const char character : statements[i]) {
      if (text.back() == '\n') text += "  ";
      text += character;
    }
    text += i + 1 < Count(pieces) ? "  } else " : "  }\n";
  }
  return text;
}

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

std::string KernelPrototype(const Kernel& kernel, const Target& target,
                            const ArgumentNames& names) {
  const std::string api = target.hip ? "hip" : "cuda";
  std::vector<std::string> parameters;
  for (const Param& param : kernel.params)
    parameters.push_back(TypeOf(param) + " " + names.params[parameters.size()]);
  for (const std::string& size : names.sizes) parameters.push_back("int64_t " + size);
  if (target.gpu) parameters.push_back(api + "Stream_t stream");
  if (parameters.empty()) parameters.emplace_back("void");
  return fmt::format("{} {}({})",
                     target.gpu ? api + "Error_t" : (kernel.sizes.empty() ? "void" : "int"),
                     kernel.name, fmt::join(parameters, ", "));
}

ExportedFunction WorkspaceFunction(const Kernel& kernel, std::span<const Plan> pieces,
                                   const std::vector<v1::Artifact>& artifacts) {
  const auto answer = [](const v1::Artifact& artifact) {
    return fmt::format("  return {};\n", InC(artifact.workspace(), artifact.workspace_bytes()));
  };
  return {
      "/* The scratch memory that a call allocates for itself, or -1 if a size is out of range. "
      "*/\n",
      std::bind_front(WorkspacePrototype, std::cref(kernel)),
      fmt::format("  if (!({})) return -1;\n{}", InRanges(kernel.sizes, nullptr),
                  Dispatching(kernel, pieces, Map(artifacts, answer)))};
}

ExportedFunction KernelFunction(const Kernel& kernel, std::span<const Plan> pieces,
                                const std::vector<v1::Artifact>& artifacts) {
  const Target& target = pieces[0].target;
  const std::string api = target.hip ? "hip" : "cuda";
  const bool fixed = kernel.sizes.empty();
  std::string body = Dispatching(
      kernel, pieces, Map(artifacts, [&](const v1::Artifact& one) { return Calls(one, target); }));
  if (const uint64_t most = std::ranges::max(Map(artifacts, &v1::Artifact::workspace_bytes));
      most > 0) {
    const std::string bytes = fixed ? std::to_string(RoundUp(static_cast<int64_t>(most), 256))
                                    : "needed / 256 * 256 + 256";
    body = fmt::format(fmt::runtime(target.gpu ? kGpuWorkspace : kCpuWorkspace), bytes, body, api);
  }
  if (target.gpu)
    body = fmt::format("  {0}Error_t error = {0}Success;\n{1}  return error;\n", api, body);
  const auto prototype = std::bind_front(KernelPrototype, std::cref(kernel), target);
  if (fixed) return {"", prototype, body};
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

}  // namespace

ExportedCode ExportCode(const Kernel& kernel, std::span<const Plan> pieces,
                        const std::string& schedule) {
  const Target& target = pieces[0].target;
  const std::string suffix = target.hip ? ".hip" : (target.gpu ? ".cu" : ".c");
  std::vector<v1::Artifact> artifacts = GenerateOneFile(pieces);
  for (int i = 0; i < Count(pieces); ++i) ToCallerOrder(pieces[i].program.positions, artifacts[i]);

  for (const v1::Artifact& artifact : artifacts) RequireFunctionName(kernel.name, artifact.source());

  std::vector<ExportedFunction> functions = {KernelFunction(kernel, pieces, artifacts)};
  std::string includes;
  if (target.gpu)
    includes = fmt::format("#include <{}_runtime.h>\n", target.hip ? "hip/hip" : "cuda");
  if (!kernel.sizes.empty()) {
    functions.push_back(WorkspaceFunction(kernel, pieces, artifacts));
    includes += "#include <stdint.h>\n";
  }
  std::string declarations;
  std::string definitions;
  for (const auto& [comment, prototype, body] : functions) {
    declarations +=
        fmt::format("\n{}#ifdef __cplusplus\nextern \"C\"\n#endif\n{};\n", comment, prototype(HeaderNames(kernel)));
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

}  // namespace ugtune
