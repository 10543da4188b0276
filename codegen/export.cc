#include "codegen/export.h"

#include <fmt/format.h>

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

std::string TypeOf(const Param& param) {
  const std::string element = ScalarTypeName(StorageType(param.type));
  return param.scalar ? element : fmt::format("{}{}*", param.output ? "" : "const ", element);
}

std::string Calls(const v1::Artifact& artifact, const Target& target) {
  const bool gpu = target.gpu;
  std::string calls;
  for (const v1::Launch& launch : artifact.launches()) {
    std::string slices;
    std::vector<std::string> arguments;
    for (const v1::Argument& argument : launch.arguments()) {
      if (argument.has_workspace()) {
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

  return {
      .header = fmt::format(
          "/* Generated by ug-tune for {0}. Build {1} with: {2}\n *\n{3} *\n"
          " * Buffers are dense and row-major, do not overlap, and are aligned to {4}. */\n"
          "#pragma once\n{5}\n#ifdef __cplusplus\nextern \"C\"\n#endif\n{6};\n",
          plan.target.name, kernel.name + suffix,
          gpu ? (hip ? "hipcc --offload-arch=" : "nvcc -arch=") + plan.target.name
              : "cc -O2 -march=native -fopenmp, and link with -lm",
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
                            artifact.source(), prototype, body),
      .source_suffix = suffix};
}

}  // namespace ugtune
