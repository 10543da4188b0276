#pragma once

#include <filesystem>
#include <memory>

#include "device/runtime/launcher.h"
#include "ugtune/v1/tuner.pb.h"

namespace ugtune {

// Where ug-tuned and its worker lie: beside this library's folder.
std::filesystem::path ProgramsOfThisLibrary();

// Runs CUDA source on the host's memory, for tests with no GPU. The emulator is not in this
// library, so each call copies its buffers to a worker process and back.
std::unique_ptr<Launcher> LoadForEmulator(const v1::Result& result);

}  // namespace ugtune
