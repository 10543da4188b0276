#pragma once

#include <sys/types.h>

#include <memory>
#include <vector>

#include "device/runtime/host_settings.h"
#include "device/runtime/work_board.h"

namespace ugtune {

// The OpenMP threads that the host keeps for the calling thread. After each of PyTorch's operators
// they spin for milliseconds, and a crew would have to fight them for the cores. So while they
// spin, they do the work. OpenMP waits for every one of them, so they must all be seen running
// first.
class BorrowedThreads {
 public:
  static BorrowedThreads& OfThisThread();

  // `threads` counts the caller.
  bool AreRunning(const OpenMp& openmp, int threads);
  // Only if they are.
  void Run(const OpenMp& openmp, const CpuWork& work, void* const* arguments, int seats);

 private:
  BorrowedThreads();

  void Identify(const OpenMp& openmp, int threads);

  std::vector<pid_t> members_;
  std::vector<pid_t> strangers_;  // Threads that were once taken for members.
  std::unique_ptr<WorkBoard> board_;
  SteadyClock::time_point running_until_;
  SteadyClock::time_point next_search_;
};

}  // namespace ugtune
