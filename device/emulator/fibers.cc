#include "device/emulator/fibers.h"

#include <bit>

namespace ugtune::emu {
namespace {

// The stacks are reused from block to block.
struct GivenStack {
  boost::context::stack_context stack;
  boost::context::stack_context allocate() const { return stack; }
  void deallocate(boost::context::stack_context& /*stack*/) const {}
};

}  // namespace

Fibers::Fibers(Device& host, int threads, int lanes)
    : lanes_(lanes),
      stacks_(host.Allocate(threads * kStackBytes)),
      fibers_(threads),
      awake_(CeilDiv(threads, lanes)) {}

void Fibers::WakeAll(int first, int count) {
  for (int thread = first; thread < first + count; ++thread) Wake(thread);
}

boost::context::fiber Fibers::Start(int thread, const std::function<void()>& body) {
  const GivenStack given = {{kStackBytes, StackOf(thread).data + kStackBytes}};
  return {std::allocator_arg, given, [this, &body](boost::context::fiber&& scheduler) {
            scheduler_ = std::move(scheduler);
            try {
              body();
              ++ended_;
            } catch (const std::exception&) {
              failure_ = std::current_exception();
            }
            return std::move(scheduler_);
          }};
}

int Fibers::NextWarp(bool backwards) const {
  for (int i = 0; i < warps(); ++i) {
    const int warp = backwards ? warps() - 1 - i : i;
    if (awake_[warp] != 0) return warp;
  }
  return -1;
}

void Fibers::Run(const std::function<void()>& body, bool backwards) {
  ended_ = 0;
  for (int thread = 0; thread < size(); ++thread) fibers_[thread] = Start(thread, body);
  WakeAll(0, size());
  for (int warp = NextWarp(backwards); warp >= 0; warp = NextWarp(backwards)) {
    for (uint64_t turn = awake_[warp]; turn != 0; turn &= turn - 1) {
      const int lane = std::countr_zero(turn);
      current_ = warp * lanes_ + lane;
      awake_[warp] &= ~(uint64_t{1} << lane);
      fibers_[current_] = std::move(fibers_[current_]).resume();
      if (failure_) std::rethrow_exception(failure_);
    }
  }
}

}  // namespace ugtune::emu
