#pragma once

#include "device/runtime/cuda_driver.h"
#include "device/runtime/inspector.h"

namespace ugtune {

// The source of the small kernels below, as an artifact for `target` that is yet to be compiled.
v1::Artifact UtilityKernels(const std::string& target);

// What a GPU does around its candidates, with kernels of our own. The device must outlive it, and
// its context must be current.
class GpuUtilities : public Inspector {
 public:
  GpuUtilities(Device& gpu, const Driver& driver, const std::string& target);

  std::vector<int64_t> Find(const Scan& scan) override;
  std::string Gather(Span buffer, int element_bytes, const std::vector<int64_t>& elements) override;

  // Queues a read of all of `buffer`, which must hold zeros, in a multiple of 16 bytes.
  void ReadThrough(Span buffer);

 private:
  template <typename... Arguments>
  void Launch(std::string_view entry, int64_t blocks, Arguments... arguments);
  Span Scratch(int64_t bytes);
  std::string_view Await(Span answer);

  Device& gpu_;
  const Driver& cu_;
  Cubin cubin_;
  std::shared_ptr<char> scratch_;
  int64_t scratch_bytes_ = 0;
};

}  // namespace ugtune
