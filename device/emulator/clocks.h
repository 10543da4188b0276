#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "base/util.h"

// Vector clocks, which tell what a thread can rely on having happened, whatever order the threads
// really ran in. An agent is what does things in sequence: a thread, its proxy fences, a warp's
// wgmma instructions, or an mbarrier's phases with their copies.
namespace ugtune::emu {

using Tick = int64_t;

// For each agent, the time up to which its deeds are known.
class Clock {
 public:
  Tick operator[](int agent) const { return agent < Count(ticks_) ? ticks_[agent] : 0; }
  void Raise(int agent, Tick time);
  void RaiseTo(const Clock& other);
  void LowerTo(const Clock& other);

 private:
  std::vector<Tick> ticks_;
};

// Threads that know the same share one clock, so most joins are a comparison of pointers.
using SharedClock = std::shared_ptr<const Clock>;

// What the threads that came to a barrier knew.
struct Gathering {
  Clock clock;
  SharedClock last_joined;
};

// A clock that threads learn one by one.
struct Broadcast {
  SharedClock clock;
  SharedClock last_known;
  SharedClock last_result;
};

// The point of view of a thread, or of a whole warpgroup.
struct Observer {
  const Clock* known = nullptr;
  int thread = -1;
};

class Clocks {
 public:
  Clocks(int threads, int warps) : warps_(warps), known_(threads), fenced_(threads) {}

  // All that came before is known to everyone.
  void StartBlock();
  bool InThisBlock(Tick time) const { return time >= block_start_; }

  Tick now() const { return now_; }
  Tick Advance() { return now_++; }

  // A thread's number is its agent.
  bool IsThread(int agent) const { return agent < Count(known_); }
  int ProductsOf(int warp) const { return 2 * Count(known_) + warp; }
  int PhasesOf(int mbarrier) const { return ProductsOf(warps_) + mbarrier; }

  Observer Of(int thread) const { return {known_[thread].get(), thread}; }
  Clock CommonTo(int first, int count) const;
  bool Follows(Observer observer, int agent, Tick time) const {
    return !InThisBlock(time) || agent == observer.thread || time <= (*observer.known)[agent];
  }
  // Whether it follows a proxy fence that `thread` made after `time`.
  bool FollowsFence(Observer observer, int thread, Tick time) const;

  void ProxyFence(int thread) { fenced_[thread] = Advance(); }
  void Release(int thread, Gathering& gathering);
  void Acquire(int thread, Broadcast& broadcast);
  // For a thread that released into `clock`, and has slept since.
  void Adopt(int thread, const SharedClock& clock) { known_[thread] = clock; }
  // Each of these threads learns what all of them know, and `news`.
  void Synchronize(int first, int count, Clock news = {});

 private:
  int FencesOf(int thread) const { return Count(known_) + thread; }

  int warps_;
  std::vector<SharedClock> known_;
  std::vector<Tick> fenced_;
  Tick now_ = 0;
  Tick block_start_ = 0;
};

}  // namespace ugtune::emu
