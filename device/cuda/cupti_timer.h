#pragma once

#include <stdexcept>
#include <string>
#include <vector>

namespace ugtune {

// Why CUPTI gave no time.
class CuptiFailure : public std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Kernel times from CUPTI's activity records. A process can have one at a time. Synchronize before
// each call: CUPTI does not wait for the GPU.
class CuptiTimer {
 public:
  // Throws CuptiFailure if CUPTI is missing or refuses, as it does under a profiler.
  CuptiTimer();
  ~CuptiTimer();
  CuptiTimer(const CuptiTimer&) = delete;
  CuptiTimer& operator=(const CuptiTimer&) = delete;

  // Forgets the kernels that have run so far.
  void Discard();
  // The summed microseconds of `entries`, each of which must have run once since the last call.
  // Throws CuptiFailure if a record is missing, dropped or empty.
  double Collect(const std::vector<std::string>& entries);
};

}  // namespace ugtune
