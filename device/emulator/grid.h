#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "device/emulator/access_counter.h"
#include "device/emulator/clocks.h"
#include "device/emulator/fibers.h"
#include "device/emulator/mbarriers.h"
#include "device/emulator/race_detector.h"
#include "device/emulator/shared_arrays.h"
#include "device/emulator/warpgroups.h"
#include "device/emulator/warps.h"
#include "device/runtime/device.h"

namespace ugtune::emu {

// One launch: it runs the blocks one at a time, and checks and counts their accesses to memory.
// All but Run is called by the running thread.
class Grid {
 public:
  Grid(Device& host, int lanes, const v1::Launch& launch, const Bindings& bindings);

  void Run(const std::function<void()>& kernel, v1::EmulatorCounts& counts);

  int lane() const { return fibers_.current() % fibers_.lanes(); }
  unsigned Geometry(int which) const;
  void CopyArgument(int position, void* value, int bytes);
  void CountFlops(int flops) { flops_ += flops; }

  // `site` is the place in the code; null for an access of no fixed width, which is not counted.
  void Access(const void* address, int64_t bytes, bool writes, const void* site);
  void AtomicAccess(const void* address, int bytes, const void* site);
  // Gives its offset.
  int SharedAccess(const void* address, int bytes, bool writes, const void* site,
                   RaceDetector::Hold hold = RaceDetector::Hold::kNone);

  void StartCopy(void* to, const void* from, int bytes, bool reads, const void* site);
  void CommitCopies() { ++copies_[fibers_.current()].committed; }
  void AwaitCopies(int pending);
  void TensorCopy(void* to, const void* map, const void* mbarrier, std::span<const int> corner);
  void ProxyFence();
  void InitMbarrier(const void* address, int arrivals);
  int MbarrierAt(const void* address) const { return arrays_.OffsetOf(address, sizeof(uint64_t)); }
  void Multiply(const WarpgroupProduct& product, uint32_t* const* registers);

  SharedArrays& arrays() { return arrays_; }
  Warps& warps() { return warps_; }
  Mbarriers& mbarriers() { return mbarriers_; }
  Warpgroups& warpgroups() { return warpgroups_; }

 private:
  // A cp.async arrives only when its thread waits for it.
  struct PendingCopy {
    void* to = nullptr;
    int offset = 0;
    int bytes = 0;
    int64_t group = 0;
    std::array<char, 16> data{};
  };
  struct Copies {
    std::deque<PendingCopy> pending;
    int64_t committed = 0;  // Groups.
  };

  void CheckTensorMaps() const;
  void RunBlock(const std::function<void()>& kernel);
  void CheckAndCount(const void* address, uintptr_t place, int64_t bytes, bool shared, bool writes,
                     const void* site);
  void GlobalAccess(const void* address, int64_t bytes, bool writes, const void* site);
  int ArrayAccess(const SharedArray& array, const void* address, int bytes, bool writes,
                  const void* site, RaceDetector::Hold hold);
  uintptr_t GlobalPlace(int argument, const void* address) const;
  [[noreturn]] void TrapOutOfBounds(const void* address, int64_t bytes, bool writes) const;

  const v1::Launch& launch_;
  std::vector<Span> arguments_;
  Fibers fibers_;
  Clocks clocks_;
  SharedArrays arrays_;
  RaceDetector races_;
  AccessCounter counter_;
  Warps warps_;
  Mbarriers mbarriers_;
  Warpgroups warpgroups_;
  std::vector<Copies> copies_;
  unsigned block_ = 0;
  bool counting_ = false;
  int64_t flops_ = 0;
  int64_t global_bytes_ = 0;
};

// Runs it with the shim's twins bound to it.
void RunWithTwins(Grid& grid, const std::function<void()>& kernel, v1::EmulatorCounts& counts);

}  // namespace ugtune::emu
