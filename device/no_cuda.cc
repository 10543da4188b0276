// Stands in for the CUDA device in a build without the toolkit.
#include "base/error.h"
#include "device/backends.h"

namespace ugtune {
namespace {

[[noreturn]] void NotBuilt() {
  Fail(ErrorCode::kMissingTool,
       "this ug-tune was built without the CUDA toolkit: install it and build again, or use "
       "--device cpu (or emu, for `run` and `check`)");
}

}  // namespace

std::unique_ptr<Device> OpenGpu(int /*ordinal*/) { NotBuilt(); }
std::vector<v1::Device> DescribeGpus() { NotBuilt(); }
std::unique_ptr<Launcher> LoadForGpu(const v1::Artifact& /*artifact*/) { NotBuilt(); }
void CompileWithNvrtc(v1::Artifact& /*artifact*/, std::string* /*ptx*/) { NotBuilt(); }
std::string NvrtcVersion() { NotBuilt(); }

}  // namespace ugtune
