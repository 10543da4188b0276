#include "device/runtime/work_board.h"

#include <algorithm>

namespace ugtune {
namespace {

// Few enough that claiming costs nothing. The first evens out a thread that comes late, and the
// second rows of unequal lengths too.
constexpr int kTurnsOfAShare = 4;
constexpr int kTurnsOfABalancedShare = 16;

}  // namespace

void WorkBoard::Post(const CpuWork& work, void* const* arguments, int seats) {
  work_ = work;
  arguments_ = arguments;
  fegetmode(&float_mode_);
  turns_each_ = static_cast<int>(std::min<int64_t>(
      work.blocks / seats, work.balanced != 0 ? kTurnsOfABalancedShare : kTurnsOfAShare));
  unfinished_.store(seats * turns_each_, std::memory_order_relaxed);
  const Notice notice = {++launch_, static_cast<uint16_t>(seats),
                         static_cast<uint16_t>(turns_each_)};
  // Downwards, so that a thread that sees its notice can wake those of higher seats.
  for (int seat = seats - 1; seat >= 0; --seat)
    shares_[seat].notice.store(notice, std::memory_order_release);
}

void WorkBoard::SleepUntilDone() {
  caller_sleeps_ = true;
  for (uint32_t left = unfinished_; left > 0; left = unfinished_) SleepWhile(unfinished_, left);
  caller_sleeps_ = false;
}

void WorkBoard::Help(int seat) {
  const int seats = NoticeAt(seat).seats;
  for (int i = 0; i < seats; ++i) HelpWith((seat + i) % seats, seat);
}

// A late thread may find a later launch here, which is as good if it has this seat.
void WorkBoard::HelpWith(int share, int seat) {
  std::atomic<Notice>& posted = shares_[share].notice;
  uint32_t done = 0;
  femode_t own_mode;
  for (Notice seen = posted; seen.turns_left > 0 && seat < seen.seats;) {
    Notice rest = seen;
    --rest.turns_left;
    if (!posted.compare_exchange_weak(seen, rest)) continue;
    // If the caller flushes denormals, the bits must not depend on who claims a turn.
    if (done++ == 0 && seat > 0) {
      fegetmode(&own_mode);
      fesetmode(&float_mode_);
    }
    const int64_t turns = int64_t{seen.seats} * turns_each_;
    const int64_t turn = int64_t{share + 1} * turns_each_ - seen.turns_left;
    work_.run(arguments_, work_.blocks * turn / turns, work_.blocks * (turn + 1) / turns, seat);
    seen = rest;
  }
  if (done == 0) return;
  if (seat > 0) fesetmode(&own_mode);
  if (unfinished_.fetch_sub(done) == done && caller_sleeps_) WakeSleeper(unfinished_);
}

}  // namespace ugtune
