#include "device/runtime/crew.h"

#include <dlfcn.h>
#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "device/runtime/library.h"

namespace ugtune {
namespace {

// Most waits between launches are shorter. After this long, a thread lets others have its core.
constexpr std::chrono::microseconds kSpinWithoutYielding(30);
// While a call lasts, a helper sleeps only through launches so long that waking is nothing to them.
constexpr std::chrono::microseconds kLingerWithinACall(10'000);

// The list only grows, so it needs no lock that a fork could leave held.
std::atomic<Crew*> newest_crew = nullptr;

}  // namespace

Crew::Crew(const cpu_set_t& cores)
    : board_(CPU_COUNT(&cores)),
      cores_(cores),
      helpers_(CPU_COUNT(&cores)),
      linger_(kLingerWithinACall) {}

bool Crew::IsFor(const cpu_set_t& cores) const {
  return depth_ == ForkDepth() && CPU_EQUAL(&cores_, &cores);
}

Crew& Crew::Take(const cpu_set_t& cores) {
  for (Crew* crew = newest_crew; crew != nullptr; crew = crew->older_) {
    if (!crew->IsFor(cores) || crew->taken_.exchange(true)) continue;
    crew->linger_.store(kLingerWithinACall, std::memory_order_relaxed);
    return *crew;
  }
  Crew* crew = new Crew(cores);
  crew->older_ = newest_crew;
  while (!newest_crew.compare_exchange_weak(crew->older_, crew)) {
  }
  return *crew;
}

void Crew::Release(std::chrono::microseconds linger) {
  linger_.store(linger, std::memory_order_relaxed);
  taken_.store(false, std::memory_order_release);
}

int Crew::CallsOnItsCores() const {
  int calls = 1;
  for (const Crew* crew = newest_crew; crew != nullptr; crew = crew->older_)
    calls += crew != this && crew->taken_ && crew->IsFor(cores_) ? 1 : 0;
  return calls;
}

bool Crew::IsHelper(pid_t thread) {
  for (const Crew* crew = newest_crew; crew != nullptr; crew = crew->older_) {
    if (std::ranges::any_of(crew->helpers_,
                            [&](const Helper& one) { return one.thread == thread; }))
      return true;
  }
  return false;
}

void Crew::Run(const CpuWork& work, void* const* arguments, int seats) {
  board_.Post(work, arguments, seats);
  if (seats > seats_filled_) StartHelpers(seats);
  WakeNext(0, seats);
  board_.Help(0);
  AwaitHelpers(seats);
}

// Where the system refuses a thread, the others take its share.
void Crew::StartHelpers(int seats) {
  KeepLoaded(&newest_crew);
  // The host's signals are for its own threads. A fault's must still reach its handlers.
  sigset_t blocked;
  sigfillset(&blocked);
  for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS})
    sigdelset(&blocked, fault);
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setsigmask_np(&attributes, &blocked);
  pthread_attr_setaffinity_np(&attributes, sizeof(cores_), &cores_);
  pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
  const auto serve = [](void* given) -> void* {
    Helper& helper = *static_cast<Helper*>(given);
    helper.crew->Serve(helper);
  };
  for (; seats_filled_ < seats; ++seats_filled_) {
    Helper& helper = helpers_[seats_filled_];
    helper.crew = this;
    helper.seat = seats_filled_;
    pthread_t thread{};
    if (pthread_create(&thread, &attributes, serve, &helper) != 0) break;
    pthread_setname_np(thread, "ug-tune");
  }
  pthread_attr_destroy(&attributes);
}

void Crew::Serve(Helper& helper) {
  helper.thread = gettid();
  while (true) {
    const WorkBoard::Notice notice = board_.NoticeAt(helper.seat);
    WakeNext(helper.seat, notice.seats);
    board_.Help(helper.seat);
    AwaitLaunchAfter(notice.launch, helper);
  }
}

void Crew::AwaitLaunchAfter(uint32_t launch, Helper& helper) {
  const auto posted = [&] { return board_.NoticeAt(helper.seat).launch != launch; };
  if (SpinBriefly(posted)) return;
  for (const auto start = SteadyClock::now(); !SpinBriefly(posted);) {
    const auto waited = SteadyClock::now() - start;
    if (waited < kSpinWithoutYielding) continue;
    if (waited < linger_.load(std::memory_order_relaxed)) {
      sched_yield();
      continue;
    }
    helper.asleep.exchange(1);
    if (!posted()) SleepWhile(helper.asleep, 1);
    helper.asleep.exchange(0);
  }
}

// Each wakes two, so that the caller makes few system calls.
void Crew::WakeNext(int seat, int seats) {
  for (int next = 2 * seat + 1; next <= 2 * seat + 2 && next < seats; ++next) {
    if (helpers_[next].asleep.exchange(0) != 0) WakeSleeper(helpers_[next].asleep);
  }
}

// Spinning is quickest while the helpers run. If one has lost its core, it may need this one.
void Crew::AwaitHelpers(int seats) {
  const auto done = [&] { return board_.IsDone(); };
  if (SpinBriefly(done)) return;
  int looks = 0;
  for (const auto start = SteadyClock::now(); !SpinBriefly(done);) {
    if (SteadyClock::now() - start > kSpinWithoutYielding &&
        !IsOnACore(helpers_[1 + looks++ % (seats - 1)].thread))
      board_.SleepUntilDone();
  }
}

}  // namespace ugtune
