#pragma once

#include <deque>
#include <functional>
#include <mutex>
#include <utility>

#include "base/error.h"
#include "base/util.h"

namespace ugtune {

// Takes a job's messages to its call's thread. Sending blocks when a client stops reading, and a
// job that did so itself would hold its device, and could not be cancelled.
template <typename Message>
class Outbox {
 public:
  explicit Outbox(double patience_s) : patience_s_(patience_s) {}

  // Throws, which ends the job, once a message has lain here for too long.
  void Put(const Message& message) {
    const std::lock_guard lock(mutex_);
    if (!unsent_.empty() && unsent_.front().second.Seconds() > patience_s_)
      Fail(ErrorCode::kCancelled, "its client has read nothing for {} s", patience_s_);
    unsent_.emplace_back(message, Stopwatch());
  }

  void SendAll(const std::function<void(const Message&)>& send) {
    for (std::unique_lock lock(mutex_); !unsent_.empty(); lock.lock()) {
      const Message message = std::move(unsent_.front().first);
      unsent_.pop_front();
      lock.unlock();
      send(message);
    }
  }

 private:
  const double patience_s_;
  std::mutex mutex_;
  std::deque<std::pair<Message, Stopwatch>> unsent_;
};

}  // namespace ugtune
