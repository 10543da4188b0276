#include "device/emulator/clocks.h"

#include <algorithm>
#include <utility>

namespace ugtune::emu {

void Clock::Raise(int agent, Tick time) {
  if (agent >= Count(ticks_)) ticks_.resize(agent + 1);
  ticks_[agent] = std::max(ticks_[agent], time);
}

void Clock::RaiseTo(const Clock& other) {
  if (other.ticks_.size() > ticks_.size()) ticks_.resize(other.ticks_.size());
  for (size_t i = 0; i < other.ticks_.size(); ++i) ticks_[i] = std::max(ticks_[i], other.ticks_[i]);
}

void Clock::LowerTo(const Clock& other) {
  for (int agent = 0; agent < Count(ticks_); ++agent)
    ticks_[agent] = std::min(ticks_[agent], other[agent]);
}

void Clocks::StartBlock() {
  block_start_ = ++now_;
  std::ranges::fill(known_, std::make_shared<const Clock>());
}

Clock Clocks::CommonTo(int first, int count) const {
  Clock common = *known_[first];
  for (int thread = first + 1; thread < first + count; ++thread) {
    if (known_[thread] != known_[thread - 1]) common.LowerTo(*known_[thread]);
  }
  return common;
}

bool Clocks::FollowsFence(Observer observer, int thread, Tick time) const {
  return thread == observer.thread ? !InThisBlock(time) || time <= fenced_[thread]
                                   : Follows(observer, FencesOf(thread), time);
}

void Clocks::Release(int thread, Gathering& gathering) {
  if (gathering.last_joined != known_[thread]) {
    gathering.last_joined = known_[thread];
    gathering.clock.RaiseTo(*known_[thread]);
  }
  if (InThisBlock(fenced_[thread])) gathering.clock.Raise(FencesOf(thread), fenced_[thread]);
  gathering.clock.Raise(thread, Advance());
}

void Clocks::Acquire(int thread, Broadcast& broadcast) {
  if (broadcast.last_known != known_[thread]) {
    broadcast.last_known = known_[thread];
    Clock both = *known_[thread];
    both.RaiseTo(*broadcast.clock);
    broadcast.last_result = std::make_shared<const Clock>(std::move(both));
  }
  known_[thread] = broadcast.last_result;
}

void Clocks::Synchronize(int first, int count, Clock news) {
  Gathering gathering = {.clock = std::move(news)};
  for (int thread = first; thread < first + count; ++thread) Release(thread, gathering);
  std::fill_n(known_.begin() + first, count,
              std::make_shared<const Clock>(std::move(gathering.clock)));
}

}  // namespace ugtune::emu
