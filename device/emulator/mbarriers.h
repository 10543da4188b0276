#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "device/emulator/clocks.h"
#include "device/emulator/fibers.h"

namespace ugtune::emu {

// A block's mbarriers, by their offsets in shared memory. Each call is the running thread's.
// A wait names only a parity, so it traps unless just one phase can be meant, in any order.
class Mbarriers {
 public:
  Mbarriers(Fibers& fibers, Clocks& clocks) : fibers_(fibers), clocks_(clocks) {}

  void Init(int offset, int arrivals);
  // Shows the copy engine those that this thread has initialised.
  void Fence();
  void Arrive(int offset, int expected_bytes);
  void Wait(int offset, int parity);
  // A copy's writes are those of the agent that this gives, and come between the two calls.
  int StartCopy(int offset);
  void EndCopy(int offset, int bytes);

  void EndBlock();
  // The state of each.
  std::vector<std::string> Stalls() const;

 private:
  struct Mbarrier {
    int offset = 0;
    int agent = 0;
    int initialiser = 0;
    Tick initialised_at = 0;
    Tick fenced_at = 0;
    int arrivals = 0;  // Of each phase.
    int lacking = 0;
    int64_t expected_bytes = 0;
    int64_t copied_bytes = 0;
    int phase = 0;
    Gathering gathering;
    Broadcast completed;
    Tick began_at = 0;  // This phase, and the one before it.
    Tick previous_began_at = 0;
    Tick copied_at = 0;
    Tick awaited_until = 0;
    std::vector<int> sleepers;
    std::vector<std::pair<int, Tick>> passed;  // The waits that succeeded in this phase.
  };

  Mbarrier& At(int offset);
  bool FollowsPhaseStart(const Mbarrier& barrier, int thread, Tick began_at) const;
  void Pass(Mbarrier& barrier, int thread);
  void CompleteIfDue(Mbarrier& barrier);

  Fibers& fibers_;
  Clocks& clocks_;
  std::map<int, Mbarrier> barriers_;
};

}  // namespace ugtune::emu
