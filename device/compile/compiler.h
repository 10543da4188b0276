#pragma once

#include <string>
#include <string_view>

#include "ugtune/v1/artifact.pb.h"

namespace ugtune {

// Builds the artifact's source for its backend and target, and sets its binary: with $CC for the
// CPU, NVRTC for CUDA, and $CXX for the emulator. A compiler that is missing, or cannot build
// for the target, is ErrorCode::kMissingTool.
void Compile(v1::Artifact& artifact);

// Sets the artifact's figures too.
std::string CompileToPtx(v1::Artifact& artifact);

// The first line of `$CC --version`, and any flags in $CC; empty if there is no such program.
std::string CCompilerVersion();

// Whether $CC is for the architecture of this CPU target, and knows all its features.
bool CCompilerBuilds(std::string_view target);

// With the CUDA toolkit only. It sets the figures, and the binary or else a given `ptx`.
void CompileWithNvrtc(v1::Artifact& artifact, std::string* ptx);
std::string NvrtcVersion();

}  // namespace ugtune
