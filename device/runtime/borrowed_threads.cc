#include "device/runtime/borrowed_threads.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <filesystem>
#include <string>

#include "base/fork.h"
#include "base/util.h"
#include "device/runtime/crew.h"

namespace ugtune {
namespace {

// Both keep the cost of looking near 1%. This one is for each thread that was looked at.
constexpr std::chrono::microseconds kSightingHolds(100);
constexpr std::chrono::milliseconds kBetweenSearches(20);

std::vector<pid_t> OtherThreads() {
  std::vector<pid_t> threads;
  std::error_code error;
  for (std::filesystem::directory_iterator task("/proc/self/task", error), end; task != end;
       task.increment(error))
    threads.push_back(std::stoi(task->path().filename()));
  std::erase(threads, gettid());
  return threads;
}

template <typename Body>
void OnEachThread(const OpenMp& openmp, int threads, const Body& body) {
  auto numbered = [&] { body(openmp.get_thread_num()); };
  openmp.parallel([](void* data) { (*static_cast<decltype(numbered)*>(data))(); }, &numbered,
                  threads, 0);
}

}  // namespace

// A thread that lives for a call or two never searches.
BorrowedThreads::BorrowedThreads() : next_search_(SteadyClock::now() + kBetweenSearches) {}

BorrowedThreads& BorrowedThreads::OfThisThread() {
  thread_local BorrowedThreads threads;
  return threads;
}

bool BorrowedThreads::AreRunning(const OpenMp& openmp, int threads) {
  // In a forked child, GNU's OpenMP waits for ever for the threads that the parent had.
  if (openmp.parallel == nullptr || ForkedWithoutExec()) return false;
  const auto now = SteadyClock::now();
  if (Count(members_) + 1 != threads) {
    if (now < next_search_) return false;
    Identify(openmp, threads);
    next_search_ = SteadyClock::now() + kBetweenSearches;
    if (members_.empty()) return false;
  }
  if (now < running_until_) return true;
  if (const auto idle = std::ranges::find_if_not(members_, IsOnACore); idle != members_.end()) {
    if (now >= next_search_) {
      next_search_ = now + kBetweenSearches;
      if (!IsAlive(*idle)) members_.clear();
    }
    return false;
  }
  running_until_ = now + kSightingHolds * Count(members_);
  return true;
}

// Only a parallel region tells who they are. It is tried once enough threads are seen running.
void BorrowedThreads::Identify(const OpenMp& openmp, int threads) {
  members_.clear();
  const std::vector<pid_t> others = OtherThreads();
  std::erase_if(strangers_, [&](pid_t thread) { return !Contains(others, thread); });
  const std::vector<pid_t> running = Filter(others, [&](pid_t thread) {
    return !Contains(strangers_, thread) && IsOnACore(thread) && !Crew::IsHelper(thread);
  });
  if (Count(running) + 1 < threads) return;
  std::vector<std::atomic<pid_t>> ids(threads);
  OnEachThread(openmp, threads, [&](int number) { ids[number] = gettid(); });
  if (std::all_of(ids.begin() + 1, ids.end(), [&](pid_t id) { return Contains(others, id); })) {
    members_.assign(ids.begin() + 1, ids.end());
    board_ = std::make_unique<WorkBoard>(threads);
    return;
  }
  // The region started them. If they stayed, OpenMP would hang in the host's forked children.
  constexpr int kSoftPause = 1;
  if (openmp.pause_resource_all != nullptr) openmp.pause_resource_all(kSoftPause);
  Append(strangers_, running);
}

// Asking for fewer than all would make OpenMP end the rest.
void BorrowedThreads::Run(const OpenMp& openmp, const CpuWork& work, void* const* arguments,
                          int seats) {
  board_->Post(work, arguments, seats);
  OnEachThread(openmp, Count(members_) + 1,
               [board = board_.get()](int seat) { board->Help(seat); });
}

}  // namespace ugtune
