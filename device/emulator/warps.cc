#include "device/emulator/warps.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "device/emulator/trap.h"

namespace ugtune::emu {
namespace {

constexpr const char* kPartOfAWarp =
    "only part of a warp reached a shuffle, a matrix instruction or __syncwarp";

}  // namespace

Warps::Warps(Fibers& fibers, Clocks& clocks, RaceDetector& races, AccessCounter& counter)
    : fibers_(fibers),
      clocks_(clocks),
      races_(races),
      counter_(counter),
      meetings_(fibers, fibers.lanes()),
      instructions_(fibers.warps()) {}

int Warps::LanesOf(int warp) const {
  return std::min(fibers_.lanes(), fibers_.size() - warp * fibers_.lanes());
}

template <typename Then>
void Warps::Together(WarpInstruction instruction, LaneOperands& operands, const Then& then) {
  const int warp = fibers_.current() / fibers_.lanes();
  if (meetings_.PresentIn(warp) > 0 && instructions_[warp] != instruction) Trap("{}", kPartOfAWarp);
  instructions_[warp] = instruction;
  meetings_.Join(operands, then);
}

void Warps::Execute(WarpInstruction instruction, LaneOperands& operands) {
  Together(instruction, operands, instruction);
}

void Warps::SyncWarp() {
  LaneOperands none;
  Together(nullptr, none, [&](const WarpOperands& lanes) {
    clocks_.Synchronize(fibers_.current() - fibers_.current() % Count(lanes), Count(lanes));
  });
}

void Warps::NamedBarrier(int id, int threads) {
  if (id < 0 || id >= Count(barriers_) || threads <= 0 || threads % fibers_.lanes() != 0)
    Trap("there is no barrier {} for {} threads", id, threads);
  Arrive(id, threads);
}

void Warps::Stop() {
  const int warp = fibers_.current() / fibers_.lanes();
  if (++stopped_[warp] == LanesOf(warp)) counter_.EndWarp(warp);
}

void Warps::Arrive(int id, int threads) {
  Barrier& barrier = barriers_[id];
  if (!barrier.sleepers.empty() && barrier.threads != threads)
    Trap("barrier {} is for both {} and {} threads", id, barrier.threads, threads);
  barrier.threads = threads;
  barrier.sleepers.push_back(fibers_.current());
  clocks_.Release(fibers_.current(), barrier.gathering);
  Stop();
  if (Count(barrier.sleepers) == threads) {
    const SharedClock clock =
        std::make_shared<const Clock>(std::exchange(barrier.gathering, {}).clock);
    std::vector<int> present(fibers_.warps());
    for (const int thread : barrier.sleepers) {
      ++present[thread / fibers_.lanes()];
      clocks_.Adopt(thread, clock);
      fibers_.Wake(thread);
    }
    for (int warp = 0; warp < fibers_.warps(); ++warp) {
      if (present[warp] == 0) continue;
      if (present[warp] != LanesOf(warp)) Trap("only part of a warp reached barrier {}", id);
      stopped_[warp] = 0;
    }
    barrier.sleepers.clear();
    if (threads == fibers_.size()) races_.ForgetReads();
  }
  fibers_.Sleep();
}

std::vector<std::string> Warps::Stalls() const {
  std::vector<std::string> stalls;
  for (int warp = 0; warp < fibers_.warps(); ++warp) {
    if (meetings_.PresentIn(warp) > 0) {
      stalls.push_back(
          fmt::format("{}: {} lanes of warp {}", kPartOfAWarp, meetings_.PresentIn(warp), warp));
    }
  }
  for (int id = 0; id < Count(barriers_); ++id) {
    const Barrier& barrier = barriers_[id];
    if (barrier.sleepers.empty()) continue;
    if (barrier.threads > fibers_.size() - fibers_.ended() && fibers_.ended() > 0)
      stalls.emplace_back("some threads left before a barrier that others wait at");
    stalls.push_back(fmt::format("barrier {} has {} of {} threads", id, barrier.sleepers.size(),
                                 barrier.threads));
  }
  return stalls;
}

}  // namespace ugtune::emu
