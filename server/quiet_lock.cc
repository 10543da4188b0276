#include "server/quiet_lock.h"

#include <algorithm>

#include "base/error.h"
#include "base/util.h"

namespace ugtune {
namespace {

constexpr int kPauseOverWait = 3;
constexpr std::chrono::seconds kLongestPause(10);
constexpr std::chrono::milliseconds kAdmissionPoll(20);

}  // namespace

void QuietLock::lock() {
  const Clock::time_point start = Clock::now();
  std::unique_lock lock(mutex_);
  const bool waits_for_calls = admitted_ > 0;
  ++waiting_measurements_;
  lock.unlock();
  {
    const std::lock_guard next(turnstile_);
    held_.lock();
  }
  lock.lock();
  --waiting_measurements_;
  if (!waits_for_calls) return;
  const Clock::time_point now = Clock::now();
  admits_from_ = std::max(admits_from_, now) +
                 std::min<Clock::duration>(kPauseOverWait * (now - start), kLongestPause);
}

void QuietLock::lock_shared() {
  const std::lock_guard next(turnstile_);
  held_.lock_shared();
}

std::shared_ptr<void> QuietLock::Admit(const std::function<bool()>& cancelled, int most_waiting) {
  std::unique_lock lock(mutex_);
  const auto place = line_.emplace(line_.end());
  while (place != line_.begin() || admitted_ == most_admitted_ || waiting_measurements_ > 0 ||
         Clock::now() < admits_from_) {
    const bool too_many = std::next(place) == line_.end() && Count(line_) > most_waiting;
    if (too_many || cancelled()) {
      line_.erase(place);
      if (!too_many) Fail(ErrorCode::kCancelled, "cancelled while waiting for a compiler");
      Fail(ErrorCode::kExhausted, "{} calls are waiting for a compiler: ask again later",
           most_waiting);
    }
    changed_.wait_for(lock, kAdmissionPoll);
  }
  line_.erase(place);
  ++admitted_;
  changed_.notify_all();
  return {this, [this](void*) {
            const std::lock_guard leaving(mutex_);
            --admitted_;
            changed_.notify_all();
          }};
}

}  // namespace ugtune
