#pragma once

#include <atomic>
#include <cfenv>
#include <cstdint>
#include <vector>

#include "device/runtime/cpu_entry.h"
#include "device/runtime/threads.h"

namespace ugtune {

// Where threads claim the blocks of one launch after another. Each thread has a seat, and the
// caller has seat 0. A seat's share of the blocks is the same in every call, so its data stays in
// that core's cache. It is claimed in turns, by anyone, so a thread that never comes delays nobody.
class WorkBoard {
 public:
  explicit WorkBoard(int seats) : shares_(seats) {}

  // For the caller, once the last launch is done. There are no more seats than blocks or threads.
  void Post(const CpuWork& work, void* const* arguments, int seats);
  bool IsDone() const { return unfinished_.load(std::memory_order_acquire) == 0; }
  void SleepUntilDone();

  // Runs turns until none is left to claim. It may be called at any time, by one thread a seat.
  void Help(int seat);

  struct alignas(8) Notice {
    uint32_t launch;
    uint16_t seats;
    uint16_t turns_left;
  };
  // Of the latest launch that had this seat.
  Notice NoticeAt(int seat) const { return shares_[seat].notice; }

 private:
  struct alignas(kApartInCache) Share {
    std::atomic<Notice> notice = Notice{0, 0, 0};
  };

  void HelpWith(int share, int seat);

  std::vector<Share> shares_;

  // Only a thread that holds a turn may read these: until it is done, they cannot change.
  alignas(kApartInCache) CpuWork work_;
  void* const* arguments_ = nullptr;
  femode_t float_mode_{};
  int turns_each_ = 0;
  uint32_t launch_ = 0;

  alignas(kApartInCache) std::atomic<uint32_t> unfinished_ = 0;  // Turns.
  std::atomic<bool> caller_sleeps_ = false;
};

}  // namespace ugtune
