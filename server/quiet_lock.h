#pragma once

#include <chrono>
#include <condition_variable>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <shared_mutex>

namespace ugtune {

// Held alone by a measurement on the CPU, and shared by everything that would disturb one. Neither
// side can starve the other, as sharers can with a std::shared_mutex.
class QuietLock {
 public:
  explicit QuietLock(int most_admitted) : most_admitted_(most_admitted) {}

  void lock();
  void unlock() { held_.unlock(); }
  void lock_shared();
  void unlock_shared() { held_.unlock_shared(); }

  // For a call that compiles outside any job, before it shares the lock: its place, until it lets
  // go. Calls get places in order. They take at most a quarter of a search's time: after a
  // measurement has waited for them, they wait three times as long.
  std::shared_ptr<void> Admit(const std::function<bool()>& cancelled, int most_waiting);

 private:
  using Clock = std::chrono::steady_clock;

  std::mutex turnstile_;  // Held by whoever is next.
  std::shared_mutex held_;

  const int most_admitted_;
  std::mutex mutex_;  // For the rest.
  std::condition_variable changed_;
  std::list<char> line_;
  int admitted_ = 0;
  int waiting_measurements_ = 0;
  Clock::time_point admits_from_;
};

}  // namespace ugtune
