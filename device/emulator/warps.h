#pragma once

#include <array>
#include <string>
#include <vector>

#include "device/emulator/access_counter.h"
#include "device/emulator/clocks.h"
#include "device/emulator/fibers.h"
#include "device/emulator/race_detector.h"
#include "device/emulator/warp_instructions.h"

namespace ugtune::emu {

// What whole warps execute: shuffles, matrix instructions, __syncwarp and the numbered barriers.
// Each is called by the running thread.
class Warps {
 public:
  Warps(Fibers& fibers, Clocks& clocks, RaceDetector& races, AccessCounter& counter);

  void StartBlock() { stopped_.assign(fibers_.warps(), 0); }

  // It orders no access to memory.
  void Execute(WarpInstruction instruction, LaneOperands& operands);
  void SyncWarp();
  void SyncThreads() { Arrive(0, fibers_.size()); }
  void NamedBarrier(int id, int threads);

  void EndThread() { Stop(); }
  // Why threads that sleep here cannot go on.
  std::vector<std::string> Stalls() const;

 private:
  struct Barrier {
    int threads = 0;
    std::vector<int> sleepers;
    Gathering gathering;
  };

  template <typename Then>
  void Together(WarpInstruction instruction, LaneOperands& operands, const Then& then);
  void Arrive(int id, int threads);
  void Stop();
  int LanesOf(int warp) const;

  Fibers& fibers_;
  Clocks& clocks_;
  RaceDetector& races_;
  AccessCounter& counter_;
  Meetings<LaneOperands> meetings_;
  std::vector<WarpInstruction> instructions_;  // By warp.
  std::vector<int> stopped_;                   // By warp: its lanes at a barrier, or at their end.
  std::array<Barrier, 16> barriers_;
};

}  // namespace ugtune::emu
