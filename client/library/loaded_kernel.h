#pragma once

#include <span>

#include "device/runtime/launcher.h"
#include "ir/expr/dtype.h"
#include "ug_tune/ug_tune.h"
#include "ugtune/v1/tuner.pb.h"

namespace ugtune {

// One schedule of a kernel in the caller's process. It checks all that it can of the arguments.
class LoadedKernel {
 public:
  // A result with no key stands for the default schedule.
  explicit LoadedKernel(const v1::Result& result);

  const ug_tune::Info& info() const { return info_; }
  void Launch(std::span<const ug_tune::Argument> arguments,
              const ug_tune::LaunchOptions& options) const;

 private:
  struct Slot {
    DType type = DType::kF32;
    int64_t bytes = 0;
  };

  void RefuseOverlaps(const std::vector<Span>& spans) const;
  Span BufferAt(int i, const ug_tune::Argument& argument) const;
  Span ScalarAt(int i, const ug_tune::Argument& argument, int64_t& storage) const;

  ug_tune::Info info_;
  std::vector<Slot> slots_;
  std::unique_ptr<Launcher> launcher_;
};

}  // namespace ugtune
