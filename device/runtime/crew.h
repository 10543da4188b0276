#pragma once

#include <sched.h>
#include <sys/types.h>

#include <atomic>
#include <chrono>
#include <vector>

#include "base/fork.h"
#include "device/runtime/work_board.h"

namespace ugtune {

// The runtime's own threads, which help one call at a time. They are started when a launch first
// has a seat for them, and last as long as the process. A forked child starts its own.
class Crew {
 public:
  // A free crew whose helpers run on these cores, with a seat for each.
  static Crew& Take(const cpu_set_t& cores);
  // Its helpers stay awake for another call so long.
  void Release(std::chrono::microseconds linger);

  // How many calls share its cores now, with its own.
  int CallsOnItsCores() const;
  static bool IsHelper(pid_t thread);

  // Returns when the work is done. It waits only for helpers that have claimed some.
  void Run(const CpuWork& work, void* const* arguments, int seats);

 private:
  struct alignas(kApartInCache) Helper {
    Crew* crew = nullptr;
    int seat = 0;
    std::atomic<pid_t> thread = 0;
    std::atomic<uint32_t> asleep = 0;
  };

  explicit Crew(const cpu_set_t& cores);

  bool IsFor(const cpu_set_t& cores) const;
  void StartHelpers(int seats);
  [[noreturn]] void Serve(Helper& helper);
  void AwaitLaunchAfter(uint32_t launch, Helper& helper);
  void WakeNext(int seat, int seats);
  void AwaitHelpers(int seats);

  WorkBoard board_;
  const cpu_set_t cores_;
  const int depth_ = ForkDepth();
  Crew* older_ = nullptr;
  std::vector<Helper> helpers_;  // By seat, so the first is not used.

  alignas(kApartInCache) std::atomic<bool> taken_ = true;
  std::atomic<std::chrono::microseconds> linger_;
  int seats_filled_ = 1;
};

}  // namespace ugtune
