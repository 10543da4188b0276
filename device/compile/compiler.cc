#include "device/compile/compiler.h"

#include <fmt/format.h>

#include <algorithm>
#include <iterator>
#include <sstream>

#include "base/compiler_flags.h"
#include "base/cpu_targets.h"
#include "base/error.h"
#include "base/files.h"
#include "base/host_cpu.h"
#include "base/process.h"
#include "base/utf8.h"
#include "base/util.h"
#include "device/runtime/device.h"
#include "emulator_shim_text.h"

namespace ugtune {
namespace {

using Words = std::vector<std::string>;

// As make reads it: a program, perhaps with flags.
Words CommandIn(const char* variable, const char* usual) {
  std::istringstream text(EnvironmentVariable(variable));
  const Words words{std::istream_iterator<std::string>(text), {}};
  return words.empty() ? Words{usual} : words;
}

Features FeaturesOf(std::string_view target) {
  if (CpuTargetNamed(target) == nullptr) Refuse("`{}` is not a CPU's target", target);
  return CpuTargetNamed(target)->features;
}

// Compiles and links apart: linking with -fsanitize would bring the sanitizer's own runtime.
std::string BuildSharedObject(const Words& compiler, const Words& compile_flags,
                              const Words& link_flags, const std::string& source,
                              std::string_view advice) {
  const TempFolder folder;
  const auto run = [&](const Words& flags, const Words& files) {
    Words command = compiler;
    Append(command, flags);
    Append(command, files);
    const std::optional<CommandResult> result = RunCommand(command);
    if (!result) {
      Fail(ErrorCode::kMissingTool,
           "the compiler `{}` was not found: {}, and run `ug-tune stop` so that the daemon sees "
           "the change",
           command[0], advice);
    }
    if (!result->failure.empty())
      Broken("`{}` failed ({}):\n{}", command[0], result->failure,
             AsUtf8(result->output.substr(0, 2000)));
  };
  const auto file = [&](const char* name) { return (folder.path() / name).string(); };
  WriteFile(file("source"), source);
  run(compile_flags, {"-pipe", "-fPIC", "-c", file("source"), "-o", file("kernel.o")});
  run(link_flags, {"-shared", "-nostartfiles", file("kernel.o"), "-lm", "-o", file("kernel.so")});
  return ReadFile(file("kernel.so"));
}

std::string BuildForCpu(const std::string& source, std::string_view target) {
  const Features features = FeaturesOf(target);
  Words flags = {"-xc", "-O2", "-fopenmp", "-fno-math-errno", "-ffp-contract=off"};
  Append(flags, CompilerFlags(features));
  if (features != 0 && HostHas(features)) flags.emplace_back("-mtune=native");
  try {
    return BuildSharedObject(CommandIn("CC", "cc"), flags, {"-fopenmp", "-fno-lto"},
                             FeatureTests(features) + source,
                             "install a C compiler (apt install gcc) or set CC");
  } catch (const Error&) {
    if (CCompilerBuilds(target) || !CCompilerBuilds("portable")) throw;
    Fail(ErrorCode::kMissingTool,
         "the C compiler ({}) is too old for {}, or is for another architecture: set CC to one "
         "that builds for it, and run `ug-tune stop` so that the daemon sees the change",
         CCompilerVersion(), target);
  }
}

void WithNvrtc(v1::Artifact& artifact, std::string* ptx) {
  if constexpr (kHasCuda) return CompileWithNvrtc(artifact, ptx);
  RefuseWithoutCuda();
}

}  // namespace

void Compile(v1::Artifact& artifact) {
  if (!artifact.pieces().empty()) {
    for (v1::Artifact::Piece& piece : *artifact.mutable_pieces()) {
      piece.mutable_artifact()->set_backend(artifact.backend());
      Compile(*piece.mutable_artifact());
    }
  } else if (artifact.backend() == v1::BACKEND_CUDA) {
    WithNvrtc(artifact, nullptr);
  } else if (artifact.backend() == v1::BACKEND_CPU) {
    artifact.set_binary(BuildForCpu(artifact.source(), artifact.target()));
  } else {
    std::string source = kEmulatorShim + artifact.source();
    for (const v1::Launch& launch : artifact.launches())
      source += fmt::format("\nUG_EMULATE({})", launch.entry());
    const Words flags = {
        "-xc++",           "-std=c++17", "-O1", "-fsanitize=thread", "-ffp-contract=off",
        "-fno-exceptions", "-fno-inline"};
    artifact.set_binary(
        BuildSharedObject(CommandIn("CXX", "c++"), flags, {}, source,
                          "the emulator needs a C++ compiler (apt install g++) or CXX set"));
  }
}

std::string CompileToPtx(v1::Artifact& artifact) {
  std::string ptx;
  WithNvrtc(artifact, &ptx);
  return ptx;
}

bool CCompilerBuilds(std::string_view target) {
  const TempFolder folder;
  const std::string source = (folder.path() / "source.c").string();
  WriteFile(source, FeatureTests(FeaturesOf(target)));
  Words command = CommandIn("CC", "cc");
  Append(command, CompilerFlags(FeaturesOf(target)));
  Append(command, {"-E", source});
  const std::optional<CommandResult> result = RunCommand(command);
  return result && result->failure.empty();
}

std::string CCompilerVersion() {
  Words command = CommandIn("CC", "cc");
  const Words flags(
      std::ranges::find(command, '-', [](const std::string& word) { return word[0]; }),
      command.end());
  command.emplace_back("--version");
  const std::optional<CommandResult> result = RunCommand(command);
  std::string version = result ? result->output.substr(0, result->output.find('\n')) : "";
  if (!version.empty() && !flags.empty())
    version += fmt::format(", with {}", fmt::join(flags, " "));
  return AsUtf8(version);
}

}  // namespace ugtune
