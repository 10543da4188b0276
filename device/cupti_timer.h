#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace ugtune {

// Kernel times from CUPTI's activity records. A process can have one at a time.
class CuptiTimer {
 public:
  // Null if CUPTI is missing or refuses, as it does under a profiler.
  static std::unique_ptr<CuptiTimer> Start();
  ~CuptiTimer();
  CuptiTimer(const CuptiTimer&) = delete;
  CuptiTimer& operator=(const CuptiTimer&) = delete;

  // The summed microseconds of the kernels that ran since the last call, which must be exactly
  // `entries`, apart from the driver's own. Nothing if a record is missing, dropped or empty.
  // Synchronize first: a flush does not wait for the GPU.
  std::optional<double> Collect(const std::vector<std::string>& entries);

 private:
  CuptiTimer() = default;
};

}  // namespace ugtune
