#pragma once

#include <string>

namespace ugtune {

// Opens the CUDA library `name`, as in "nvrtc", for good. It takes version `major`, or else an
// older one from 12 on. It looks on the loader's path, in $CUDA_HOME and the usual folder, and
// then in pip's wheels, for $UG_TUNE_PYTHON and for the Python on the PATH. If it is nowhere, that
// is ErrorCode::kMissingTool.
void* OpenToolkitLibrary(const std::string& name, int major);

}  // namespace ugtune
