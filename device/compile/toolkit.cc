#include "device/compile/toolkit.h"

#include <dlfcn.h>

#include <filesystem>
#include <sstream>

#include "base/error.h"
#include "base/files.h"
#include "base/process.h"

namespace ugtune {
namespace {

using Folders = std::vector<std::filesystem::path>;

constexpr int kOldestToolkit = 12;

// The empty one stands for the loader's path.
Folders ToolkitFolders() {
  Folders folders = {""};
  for (const std::string& root :
       {EnvironmentVariable("CUDA_HOME"), std::string("/usr/local/cuda")}) {
    for (const char* folder : {"lib64", "lib", "extras/CUPTI/lib64"}) {
      if (!root.empty()) folders.push_back(std::filesystem::path(root) / folder);
    }
  }
  return folders;
}

// CUDA 13's wheels share one folder, and each of CUDA 12's has its own.
Folders WheelFolders(const std::string& python, const std::string& name, int major) {
  std::optional<CommandResult> result;
  try {
    result = RunCommand({python, "-c", "import sys; print(*sys.path, sep='\\n')"});
  } catch (const Error&) {
    return {};
  }
  Folders folders;
  std::istringstream lines(result ? result->output : "");
  for (std::string line; std::getline(lines, line);) {
    // Never the current folder, which comes first, as an empty line.
    if (!line.starts_with('/')) continue;
    for (int version = major; version > kOldestToolkit; --version)
      folders.emplace_back(fmt::format("{}/nvidia/cu{}/lib", line, version));
    folders.emplace_back(fmt::format("{}/nvidia/cuda_{}/lib", line, name));
  }
  return folders;
}

void* OpenNewest(const Folders& folders, const std::string& name, int major) {
  for (int version = major; version >= kOldestToolkit; --version) {
    for (const std::filesystem::path& folder : folders) {
      const std::filesystem::path path = folder / fmt::format("lib{}.so.{}", name, version);
      if (void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL)) return library;
    }
  }
  return nullptr;
}

}  // namespace

void* OpenToolkitLibrary(const std::string& name, int major) {
  if (void* library = OpenNewest(ToolkitFolders(), name, major)) return library;
  for (const std::string& python :
       std::vector<std::string>{EnvironmentVariable("UG_TUNE_PYTHON"), "python3", "python"}) {
    if (python.empty()) continue;
    if (void* library = OpenNewest(WheelFolders(python, name, major), name, major)) return library;
  }
  Fail(ErrorCode::kMissingTool,
       "lib{0}.so.{1} was not found: run `pip install nvidia-cuda-{0}{2}`, or install the CUDA "
       "toolkit and set CUDA_HOME to it; then run `ug-tune stop`",
       name, major, major == kOldestToolkit ? "-cu12" : "");
}

}  // namespace ugtune
