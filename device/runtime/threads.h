#pragma once

#include <sys/types.h>

#include <atomic>
#include <chrono>
#include <cstdint>

// What Linux offers for waiting on threads.
namespace ugtune {

using SteadyClock = std::chrono::steady_clock;

// Two lines, since a core fetches them in pairs.
constexpr int kApartInCache = 128;

// Whether a thread of this process is on a core right now. It costs two system calls.
bool IsOnACore(pid_t thread);
bool IsAlive(pid_t thread);

// Sleeps if `word` holds `value`, until it is woken. It may also return for no reason.
void SleepWhile(std::atomic<uint32_t>& word, uint32_t value);
void WakeSleeper(std::atomic<uint32_t>& word);

// Spins for a microsecond or so, or until `done` holds. Gives whether it does.
template <typename Done>
bool SpinBriefly(const Done& done) {
  for (int i = 0; i < 32; ++i) {
    if (done()) return true;
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#endif
  }
  return false;
}

}  // namespace ugtune
