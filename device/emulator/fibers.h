#pragma once

#include <boost/context/fiber.hpp>
#include <cstdint>
#include <exception>
#include <functional>
#include <memory>
#include <vector>

#include "base/util.h"
#include "device/runtime/device.h"

namespace ugtune::emu {

// A block's threads. One runs at a time, until it sleeps or ends.
class Fibers {
 public:
  Fibers(Device& host, int threads, int lanes);

  // Runs `body` in each thread, until all have ended or sleep, and throws what one of them throws.
  // The first warp that can go on always does, or with `backwards` the last. So a producer is as
  // far ahead of its consumers as it can be, or as far behind.
  void Run(const std::function<void()>& body, bool backwards);

  // Goes on when it has been woken, which may be before this call.
  void Sleep() { scheduler_ = std::move(scheduler_).resume(); }
  void Wake(int thread) { awake_[thread / lanes_] |= uint64_t{1} << thread % lanes_; }
  void WakeAll(int first, int count);

  int size() const { return Count(fibers_); }
  int lanes() const { return lanes_; }  // Of a warp.
  int warps() const { return Count(awake_); }
  int current() const { return current_; }
  int ended() const { return ended_; }
  Span StackOf(int thread) const { return {stacks_.get() + thread * kStackBytes, kStackBytes}; }

 private:
  // No power of two, or the tops of all stacks would share a few sets of the cache.
  static constexpr int64_t kStackBytes = (256 << 10) + 1216;

  boost::context::fiber Start(int thread, const std::function<void()>& body);
  int NextWarp(bool backwards) const;

  int lanes_;
  std::shared_ptr<char> stacks_;
  std::vector<boost::context::fiber> fibers_;
  std::vector<uint64_t> awake_;  // By warp, a bit for each lane.
  boost::context::fiber scheduler_;
  std::exception_ptr failure_;
  int current_ = 0;
  int ended_ = 0;
};

// Where each run of `size` threads gathers, for an instruction that they execute together.
template <typename Operands>
class Meetings {
 public:
  Meetings(Fibers& fibers, int size)
      : fibers_(fibers),
        size_(size),
        groups_(CeilDiv(fibers.size(), size), {std::vector<Operands*>(size)}) {}

  // The last to come calls `execute` with the operands of all.
  template <typename Execute>
  void Join(Operands& operands, const Execute& execute) {
    const int member = fibers_.current() % size_;
    Group& group = groups_[fibers_.current() / size_];
    group.operands[member] = &operands;
    if (++group.present == size_) {
      group.present = 0;
      execute(group.operands);
      fibers_.WakeAll(fibers_.current() - member, size_);
    }
    fibers_.Sleep();
  }

  int groups() const { return Count(groups_); }
  int PresentIn(int group) const { return groups_[group].present; }

 private:
  struct Group {
    std::vector<Operands*> operands;
    int present = 0;
  };

  Fibers& fibers_;
  int size_;
  std::vector<Group> groups_;
};

}  // namespace ugtune::emu
