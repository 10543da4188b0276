#include "device/emulator/mbarriers.h"

#include <algorithm>
#include <memory>

#include "device/emulator/trap.h"

namespace ugtune::emu {
namespace {

constexpr int kMbarrierCountLimit = 1 << 20;

}  // namespace

void Mbarriers::Init(int offset, int arrivals) {
  if (offset % 8 != 0) Trap("misaligned mbarrier at {}", offset);
  if (arrivals < 1 || arrivals >= kMbarrierCountLimit)
    Trap("an mbarrier cannot count {} arrivals", arrivals);
  const int agent = clocks_.PhasesOf(Count(barriers_));
  barriers_[offset] = {.offset = offset,
                       .agent = agent,
                       .initialiser = fibers_.current(),
                       .initialised_at = clocks_.now(),
                       .arrivals = arrivals,
                       .lacking = arrivals};
}

void Mbarriers::Fence() {
  for (auto& [offset, barrier] : barriers_) {
    if (barrier.initialiser == fibers_.current() && barrier.fenced_at == 0)
      barrier.fenced_at = clocks_.now();
  }
}

Mbarriers::Mbarrier& Mbarriers::At(int offset) {
  const auto found = barriers_.find(offset);
  if (found == barriers_.end() ||
      !clocks_.Follows(clocks_.Of(fibers_.current()), found->second.initialiser,
                       found->second.initialised_at)) {
    Trap("the mbarrier at {} is used before it is known to be initialised", offset);
  }
  return found->second;
}

// Only a wait can tell of that, though another thread's will do.
bool Mbarriers::FollowsPhaseStart(const Mbarrier& barrier, int thread, Tick began_at) const {
  return clocks_.Follows(clocks_.Of(thread), barrier.agent, began_at);
}

void Mbarriers::Arrive(int offset, int expected_bytes) {
  Mbarrier& barrier = At(offset);
  if (expected_bytes < 0 || barrier.expected_bytes + expected_bytes >= kMbarrierCountLimit)
    Trap("an mbarrier cannot expect {} bytes", barrier.expected_bytes + expected_bytes);
  if (barrier.lacking == 0) {
    Trap("the mbarrier at {} gets an arrival too many: its phase expects {} bytes, and has {}",
         offset, barrier.expected_bytes, barrier.copied_bytes);
  }
  if (!FollowsPhaseStart(barrier, fibers_.current(), barrier.began_at)) {
    Trap("skipped phase: an arrival on the mbarrier at {} follows no wait for its phase {}", offset,
         barrier.phase - 1);
  }
  barrier.expected_bytes += expected_bytes;
  --barrier.lacking;
  clocks_.Release(fibers_.current(), barrier.gathering);
  CompleteIfDue(barrier);
}

int Mbarriers::StartCopy(int offset) {
  const Mbarrier& barrier = At(offset);
  if (barrier.fenced_at == 0 ||
      !clocks_.Follows(clocks_.Of(fibers_.current()), barrier.initialiser, barrier.fenced_at))
    Trap("a tensor copy uses the mbarrier at {} with no fence after its initialisation", offset);
  if (!FollowsPhaseStart(barrier, fibers_.current(), barrier.began_at)) {
    Trap("wrong byte count: phase {} of the mbarrier at {} can end without this tensor copy",
         barrier.phase - 1, offset);
  }
  return barrier.agent;
}

void Mbarriers::EndCopy(int offset, int bytes) {
  Mbarrier& barrier = At(offset);
  barrier.copied_bytes += bytes;
  barrier.copied_at = clocks_.now();
  CompleteIfDue(barrier);
}

void Mbarriers::CompleteIfDue(Mbarrier& barrier) {
  if (barrier.lacking > 0 || barrier.copied_bytes < barrier.expected_bytes) return;
  if (barrier.copied_bytes > barrier.expected_bytes) {
    Trap("wrong byte count: the mbarrier at {} expects {} bytes, and gets {}", barrier.offset,
         barrier.expected_bytes, barrier.copied_bytes);
  }
  Clock& gathered = barrier.gathering.clock;
  for (const auto& [thread, time] : barrier.passed) {
    if (gathered[thread] < time) {
      Trap(
          "skipped phase: phase {} of the mbarrier at {} can end before thread {} has seen it "
          "begin",
          barrier.phase, barrier.offset, thread);
    }
  }
  barrier.passed.clear();
  barrier.previous_began_at = std::exchange(barrier.began_at, clocks_.Advance());
  gathered.Raise(barrier.agent, barrier.began_at);
  barrier.completed = {.clock = std::make_shared<const Clock>(std::move(gathered))};
  barrier.gathering = {};
  barrier.lacking = barrier.arrivals;
  barrier.expected_bytes = barrier.copied_bytes = 0;
  ++barrier.phase;
  for (const int thread : std::exchange(barrier.sleepers, {})) {
    Pass(barrier, thread);
    fibers_.Wake(thread);
  }
}

void Mbarriers::Pass(Mbarrier& barrier, int thread) {
  if (!FollowsPhaseStart(barrier, thread, barrier.previous_began_at)) {
    Trap(
        "skipped phase: thread {} waits for phase {} of the mbarrier at {}, but not for the one "
        "before",
        thread, barrier.phase - 1, barrier.offset);
  }
  if (barrier.phase > 0) clocks_.Acquire(thread, barrier.completed);
  barrier.awaited_until = barrier.began_at;
  barrier.passed.emplace_back(thread, clocks_.now());
}

void Mbarriers::Wait(int offset, int parity) {
  if (parity != 0 && parity != 1) Trap("a wait's parity is 0 or 1, not {}", parity);
  Mbarrier& barrier = At(offset);
  if (barrier.phase % 2 != parity) return Pass(barrier, fibers_.current());
  barrier.sleepers.push_back(fibers_.current());
  fibers_.Sleep();
}

void Mbarriers::EndBlock() {
  for (const auto& [offset, barrier] : barriers_) {
    if (barrier.copied_at > barrier.awaited_until)
      Trap("the block ends with a tensor copy pending on the mbarrier at {}", offset);
  }
  barriers_.clear();
}

std::vector<std::string> Mbarriers::Stalls() const {
  std::vector<std::string> stalls;
  for (const auto& [offset, barrier] : barriers_) {
    std::string& text = stalls.emplace_back(
        fmt::format("the mbarrier at {} is in phase {}, with {} of {} arrivals and {} of {} bytes",
                    offset, barrier.phase, barrier.arrivals - barrier.lacking, barrier.arrivals,
                    barrier.copied_bytes, barrier.expected_bytes));
    if (!barrier.sleepers.empty()) {
      text += fmt::format(", and holds up {} threads from {} on", barrier.sleepers.size(),
                          std::ranges::min(barrier.sleepers));
    }
  }
  return stalls;
}

}  // namespace ugtune::emu
