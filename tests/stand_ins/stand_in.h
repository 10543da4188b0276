#pragma once

#include <cstdint>
#include <string>
#include <vector>

// Stand-ins for NVIDIA's driver, CUPTI and NVRTC, for tests with no GPU. They abort on a call that
// breaks the documented order. UG_STAND_IN_FAIL=CALL:N:CODE makes a process's Nth CALL give CODE.
// `N+` means all from the Nth on. As CALL, a kernel's name faults its Nth launch, and CODE -1
// hangs. While UG_STAND_IN_CAPTURING is set, launches go into a graph that is never destroyed.
// UG_STAND_IN_LARGEST_DOWNLOAD limits the bytes of one copy to the host.
// With UG_STAND_IN_SHARED, another program now and then has the GPU for 2 ms.
// Kernels really run, in the emulator of the program that loads these; their times are made up.
namespace stand_in {

constexpr const char* kTarget = "sm_90a";
constexpr const char* kOlderTarget = "sm_90";
// Far apart, so that a test can tell which of these a reported time is.
constexpr uint64_t kColdKernelNs = 50'000;
constexpr uint64_t kWarmKernelNs = 5'000;
constexpr uint64_t kDirtyKernelNs = 70'000;  // Cold, but L2 is full of lines to write back.
constexpr uint64_t kLaunchNs = 3'000;        // Seen by events, and not by CUPTI.

struct KernelRecord {
  std::string name;
  uint64_t start = 0;
  uint64_t end = 0;
};

void Require(bool holds, const char* rule);
// The code to fail this call with, or 0.
int Injected(const char* call);
// The kernels that have finished since the last call.
std::vector<KernelRecord> TakeFinished();

}  // namespace stand_in
