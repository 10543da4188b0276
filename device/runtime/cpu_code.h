#pragma once

#include <vector>

#include "device/runtime/cpu_entry.h"
#include "device/runtime/device.h"
#include "device/runtime/library.h"

namespace ugtune {

// A launch with its arguments, for a Team to run.
struct CpuCall {
  CpuEntry entry;
  std::vector<void*> arguments;
};

// The loaded code of a CPU's artifact that has no pieces.
class CpuCode {
 public:
  // Refuses code that this CPU cannot run.
  explicit CpuCode(const v1::Artifact& artifact);

  // One for each launch.
  const std::vector<CpuEntry>& entries() const { return entries_; }
  // The launches that `bindings` runs.
  std::vector<CpuCall> Bind(const Bindings& bindings) const;

 private:
  SharedObject code_;
  google::protobuf::RepeatedPtrField<v1::Launch> launches_;
  int setup_;
  std::vector<CpuEntry> entries_;
};

}  // namespace ugtune
