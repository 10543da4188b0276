#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "device/check/test_case.h"
#include "device/runtime/device.h"
#include "device/runtime/inspector.h"

namespace ugtune {

// One kernel's buffers on a device, on which any number of artifacts are checked and timed. Each
// flavor of input takes its turn in the same buffers. The device and the kernel must outlive it.
class Harness {
 public:
  struct Options {
    uint64_t seed = 0;
    int alignment = 1;   // In the emulator, buffers have no more than this.
    bool checks = true;  // If not, no reference is computed, and Check may not be called.
    bool tf32 = false;   // Allows for products in that format.
  };
  Harness(Device& device, const Kernel& kernel, const Options& options);

  // Says what is wrong with the module's results, if anything. Each run starts from inputs that
  // are restored from the host, and poisoned outputs, so nothing that ran before can sway it.
  std::optional<std::string> Check(Module& module, int64_t workspace_bytes);
  // One sample, on the random inputs.
  double Time(Module& module, int64_t workspace_bytes);
  // Says which buffer's guard zones have been written to, if any. It takes microseconds.
  std::optional<std::string> BrokenGuard();

 private:
  struct Block {
    std::shared_ptr<char> memory;
    Span span;
  };
  struct Buffer {
    Block guarded;  // What kernels get.
    Block period;   // For an input: the elements that it repeats.
    // For an output that is written in part: those elements, as a Scan takes them.
    std::vector<uint8_t> written_on_host;
    Block written;
  };

  Block Allocate(int64_t bytes);
  Block AllocateGuarded(int64_t bytes, int alignment);
  void RaiseGuards(Span span);
  bool GuardsHold(Span span);
  void LoadInputs(const TestCase& test);
  // Restores the buffers that are updated in place, and gives everything to run on.
  Bindings Bind(const TestCase& test, int64_t workspace_bytes);
  void RunPoisoned(Module& module, const TestCase& test, int64_t workspace_bytes, uint8_t poison);
  // Against how the last run found the buffer.
  Scan ScanOf(int param, Scan::For wanted, uint8_t poison) const;
  std::optional<std::string> CheckOn(TestCase& test, Module& module, int64_t workspace_bytes);
  std::optional<std::string> CheckValues(TestCase& test, int param);
  std::optional<std::string> MissedWrite(const TestCase& test, Module& module,
                                         int64_t workspace_bytes);

  Device& device_;
  const Kernel& kernel_;
  std::vector<std::unique_ptr<TestCase>> tests_;
  const TestCase* loaded_ = nullptr;
  std::vector<Buffer> buffers_;  // By parameter.
  Block workspace_;
  Span used_workspace_;
};

}  // namespace ugtune
