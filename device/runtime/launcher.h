#pragma once

#include <memory>
#include <vector>

#include "device/runtime/device.h"

namespace ugtune {

// An artifact, loaded to run on someone else's buffers. Many threads may launch it at once.
class Launcher {
 public:
  virtual ~Launcher() = default;
  // With too small a workspace in `bindings`, it brings its own. On a GPU it only queues the work,
  // on `stream`, in the primary context of `gpu`; if that is negative, in the thread's current one.
  virtual void Launch(Bindings& bindings, void* stream, int gpu) = 0;
  // Launches it on a CPU, and gives the microseconds of each step. A setup step that is not run
  // takes 0.
  virtual std::vector<double> TimeSteps(Bindings& bindings);
  // The same code, for calls that all have the same constants. It runs each setup just once.
  virtual std::unique_ptr<Launcher> Keeping() const = 0;
};

std::unique_ptr<Launcher> LoadLauncher(const v1::Artifact& artifact);
// The two that it chooses between.
std::unique_ptr<Launcher> LoadForCpu(const v1::Artifact& artifact);
std::unique_ptr<Launcher> LoadForGpu(const v1::Artifact& artifact);

}  // namespace ugtune
