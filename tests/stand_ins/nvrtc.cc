// Hands the source on as the "cubin", which the stand-in driver can run. The real NVRTC has tests
// of its own.
#include <nvrtc.h>

#include <cstring>

#include "tests/stand_ins/stand_in.h"

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name,bugprone-reserved-identifier,readability-identifier-naming)
struct _nvrtcProgram {
  std::string source;
  std::string cubin;
  std::string log;
};

namespace {

nvrtcResult SizeOf(const std::string& text, size_t* size) {
  *size = text.size() + 1;
  return NVRTC_SUCCESS;
}

nvrtcResult Copy(const std::string& text, char* out) {
  std::memcpy(out, text.c_str(), text.size() + 1);
  return NVRTC_SUCCESS;
}

}  // namespace

nvrtcResult nvrtcVersion(int* major, int* minor) {
  *major = 13;
  *minor = 99;
  return NVRTC_SUCCESS;
}

const char* nvrtcGetErrorString(nvrtcResult /*result*/) { return "an injected error"; }

nvrtcResult nvrtcCreateProgram(nvrtcProgram* program, const char* source, const char* /*name*/,
                               int /*headers*/, const char* const* /*texts*/,
                               const char* const* /*names*/) {
  *program = new _nvrtcProgram{source};
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcDestroyProgram(nvrtcProgram* program) {
  delete *program;
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcCompileProgram(nvrtcProgram program, int count, const char* const* options) {
  bool uncached = false;
  for (const std::string& option : std::vector<std::string>(options, options + count)) {
    uncached |= option == "--no-cache";
    if (option.starts_with("-arch=")) program->cubin = option.substr(6) + "\n" + program->source;
  }
  stand_in::Require(uncached && !program->cubin.empty(),
                    "NVRTC gets --no-cache and an architecture");
  program->log = "0 bytes spill stores, Used 32 registers";
  return static_cast<nvrtcResult>(stand_in::Injected("nvrtcCompileProgram"));
}

nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram program, size_t* size) {
  return SizeOf(program->log, size);
}
nvrtcResult nvrtcGetProgramLog(nvrtcProgram program, char* log) { return Copy(program->log, log); }
nvrtcResult nvrtcGetCUBINSize(nvrtcProgram program, size_t* size) {
  return SizeOf(program->cubin, size);
}
nvrtcResult nvrtcGetCUBIN(nvrtcProgram program, char* cubin) { return Copy(program->cubin, cubin); }
nvrtcResult nvrtcGetPTXSize(nvrtcProgram program, size_t* size) {
  return SizeOf(program->source, size);
}
nvrtcResult nvrtcGetPTX(nvrtcProgram program, char* ptx) { return Copy(program->source, ptx); }
// NOLINTEND(readability-inconsistent-declaration-parameter-name,bugprone-reserved-identifier,readability-identifier-naming)
