#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "device/device.h"
#include "device/test_case.h"

namespace ugtune {

// One kernel's buffers on a device, on which any number of artifacts are checked and timed.
// The device and the kernel must outlive it.
class Harness {
 public:
  struct Options {
    uint64_t seed = 0;
    int alignment = 1;   // In the emulator, buffers have no more than this.
    bool checks = true;  // If not, no reference is computed, and only Time may be called.
    bool tf32 = false;   // Allows for products in that format.
  };
  Harness(Device& device, const Kernel& kernel, const Options& options);

  // Says what is wrong with the module's results, if anything. Each run starts from restored
  // inputs and poisoned outputs, between guard zones.
  std::optional<std::string> Check(Module& module, int64_t workspace_bytes);
  // One sample, on the random inputs.
  double Time(Module& module, int64_t workspace_bytes);

 private:
  struct Guarded {
    std::shared_ptr<char> memory;
    Span whole;
    Span span;
  };
  struct Round {
    std::unique_ptr<TestCase> test;
    std::vector<Guarded> inputs;
    std::vector<size_t> fingerprints;
  };

  Guarded Allocate(int64_t bytes, int alignment);
  bool GuardsHold(const Guarded& buffer, int64_t used);
  size_t Fingerprint(const Guarded& buffer);
  // Restores the buffers that are updated in place, and gives everything to run on.
  Bindings Bind(const Round& round, int64_t workspace_bytes);
  void RunPoisoned(Module& module, const Round& round, int64_t workspace_bytes, uint8_t poison);
  std::optional<std::string> CheckRound(Module& module, Round& round, int64_t workspace_bytes);
  std::optional<std::string> CheckOutput(int param, Round& round,
                                         std::vector<int64_t>& maybe_unwritten);

  Device& device_;
  const Kernel& kernel_;
  std::vector<Round> rounds_;
  std::vector<Guarded> outputs_;
  std::vector<std::vector<bool>> written_;  // For each output; empty if all of it is.
  Guarded workspace_;
};

}  // namespace ugtune
