#include <cuda.h>
#include <dlfcn.h>
#include <nvrtc.h>

#include <filesystem>
#include <regex>

#include "base/error.h"
#include "base/util.h"
#include "device/compile/compiler.h"
#include "device/compile/toolkit.h"
#include "device/runtime/library.h"

namespace ugtune {
namespace {

struct Nvrtc {
  void* library = OpenToolkitLibrary("nvrtc", CUDA_VERSION / 1000);
  UG_IMPORT(nvrtcVersion);
  UG_IMPORT(nvrtcGetErrorString);
  UG_IMPORT(nvrtcCreateProgram);
  UG_IMPORT(nvrtcDestroyProgram);
  UG_IMPORT(nvrtcCompileProgram);
  UG_IMPORT(nvrtcGetProgramLogSize);
  UG_IMPORT(nvrtcGetProgramLog);
  UG_IMPORT(nvrtcGetCUBINSize);
  UG_IMPORT(nvrtcGetCUBIN);
  UG_IMPORT(nvrtcGetPTXSize);
  UG_IMPORT(nvrtcGetPTX);
  int major = 0;
  int minor = 0;

  Nvrtc() {
    Check(nvrtcVersion(&major, &minor));
    // NVRTC opens its builtins by bare name and does not look beside itself, so they go in first.
    const std::filesystem::path self = FileOf(reinterpret_cast<void*>(nvrtcVersion));
    dlopen((self.parent_path() / fmt::format("libnvrtc-builtins.so.{}.{}", major, minor)).c_str(),
           RTLD_NOW);
  }

  void Check(nvrtcResult result) const {
    if (result != NVRTC_SUCCESS) Broken("NVRTC failed: {}", nvrtcGetErrorString(result));
  }

  static const Nvrtc& Get() {
    static const Nvrtc nvrtc;
    return nvrtc;
  }
};

// The largest number that stands where `pattern` has its group.
uint32_t Largest(const std::string& log, const char* pattern) {
  const std::regex expression(pattern);
  uint32_t largest = 0;
  for (std::sregex_iterator match(log.begin(), log.end(), expression), end; match != end; ++match)
    largest = std::max<uint32_t>(largest, std::stoul((*match)[1]));
  return largest;
}

}  // namespace

std::string NvrtcVersion() {
  return fmt::format("NVRTC {}.{}", Nvrtc::Get().major, Nvrtc::Get().minor);
}

void CompileWithNvrtc(v1::Artifact& artifact, std::string* ptx) {
  const Nvrtc& nvrtc = Nvrtc::Get();
  nvrtcProgram program = nullptr;
  nvrtc.Check(nvrtc.nvrtcCreateProgram(&program, artifact.source().c_str(), "kernel.cu", 0, nullptr,
                                       nullptr));
  const std::unique_ptr<nvrtcProgram, decltype(nvrtc.nvrtcDestroyProgram)> owner(
      &program, nvrtc.nvrtcDestroyProgram);
  const auto fetch = [&](auto size_of, auto get) {
    size_t size = 0;
    nvrtc.Check(size_of(program, &size));
    std::string bytes(size, '\0');
    if (size > 0) nvrtc.Check(get(program, bytes.data()));
    return bytes;
  };

  const std::string architecture = "-arch=" + artifact.target();
  std::vector options = {architecture.c_str(), "--std=c++17", "--ptxas-options=-v"};
  // From 12.9, NVRTC otherwise starts the driver for its cache, whose hits lack ptxas's report.
  if (std::pair(nvrtc.major, nvrtc.minor) >= std::pair(12, 9))
    Append(options, {"--no-cache", "--minimal"});
  const nvrtcResult result = nvrtc.nvrtcCompileProgram(program, Count(options), options.data());
  const std::string log = fetch(nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog);
  if (result != NVRTC_SUCCESS)
    Broken("NVRTC failed ({}):\n{}", nvrtc.nvrtcGetErrorString(result),
           log.substr(0, 2000).c_str());
  if (ptx != nullptr) {
    *ptx = fetch(nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX);
    std::erase(*ptx, '\0');
  } else {
    artifact.set_binary(fetch(nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN));
    if (artifact.binary().empty()) Broken("NVRTC gave no cubin for {}", artifact.target());
  }
  artifact.set_registers(Largest(log, R"(Used (\d+) registers)"));
  artifact.set_spill_bytes(Largest(log, R"((\d+) bytes spill stores)"));
  artifact.set_serialized(
      std::regex_search(log, std::regex("Potential Performance Loss: (wgmma|'setmaxnreg')")));
}

}  // namespace ugtune
