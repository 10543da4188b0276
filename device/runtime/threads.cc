#include "device/runtime/threads.h"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <ctime>

namespace ugtune {
namespace {

// Negative if there is no such thread. The clock's number is what pthread_getcpuclockid gives.
int64_t NanosecondsRunBy(pid_t thread) {
  constexpr unsigned kOneThreadsExactTime = 6;
  timespec time{};
  const auto clock =
      static_cast<clockid_t>(~static_cast<unsigned>(thread) << 3 | kOneThreadsExactTime);
  if (thread == 0 || clock_gettime(clock, &time) != 0) return -1;
  return time.tv_sec * 1'000'000'000 + time.tv_nsec;
}

}  // namespace

bool IsOnACore(pid_t thread) {
  const int64_t before = NanosecondsRunBy(thread);
  return NanosecondsRunBy(thread) > before;
}

bool IsAlive(pid_t thread) { return NanosecondsRunBy(thread) >= 0; }

// std::atomic's own wait spins and yields first, and shares its state with unrelated words.
void SleepWhile(std::atomic<uint32_t>& word, uint32_t value) {
  syscall(SYS_futex, &word, FUTEX_WAIT_PRIVATE, value, nullptr);
}

void WakeSleeper(std::atomic<uint32_t>& word) { syscall(SYS_futex, &word, FUTEX_WAKE_PRIVATE, 1); }

}  // namespace ugtune
