#pragma once

#include <atomic>
#include <memory>

// A forked child has its parent's memory, and none of its other threads.
namespace ugtune {

// How many forks lie between this process and the one that loaded this code.
int ForkDepth();

// Also true if the fork came before this code was loaded.
bool ForkedWithoutExec();

// A T that a forked child gets anew. The parent's is never used or destroyed there, since its locks
// may be held, and its threads are gone. Any thread may use it.
template <typename T>
class PerProcess {
 public:
  PerProcess() = default;
  PerProcess(const PerProcess&) = delete;
  PerProcess& operator=(const PerProcess&) = delete;
  ~PerProcess() {
    if (const Held* held = held_; IsOurs(held)) delete held;
  }

  T& operator*() const {
    Held* held = held_;
    while (!IsOurs(held)) {
      auto fresh = std::make_unique<Held>();
      if (held_.compare_exchange_strong(held, fresh.get())) held = fresh.release();
    }
    return held->value;
  }
  T* operator->() const { return &**this; }

 private:
  struct Held {
    int depth = ForkDepth();
    T value{};
  };

  static bool IsOurs(const Held* held) { return held != nullptr && held->depth == ForkDepth(); }

  mutable std::atomic<Held*> held_ = nullptr;
};

// While one lives, a fork by another thread waits: for short work that a child must not find half
// done. They exclude each other too, and do not nest.
class NoForks {
 public:
  NoForks();
  ~NoForks();
  NoForks(const NoForks&) = delete;
  NoForks& operator=(const NoForks&) = delete;
};

}  // namespace ugtune
