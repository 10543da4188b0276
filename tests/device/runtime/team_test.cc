// The runtime's threads, on launches that are written here so that sanitizers see their accesses.
#include "device/runtime/team.h"

#include <dlfcn.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sched.h>
#include <unistd.h>

#include <atomic>
#include <cfenv>
#include <chrono>
#include <filesystem>
#include <functional>
#include <random>
#include <set>
#include <thread>
#include <vector>

#include "base/parallel.h"
#include "base/util.h"
#include "device/runtime/crew.h"
#include "device/runtime/host_settings.h"
#include "device/runtime/library.h"
#include "device/runtime/work_board.h"
#include "tests/support/forked.h"

namespace ugtune::test {
namespace {

// Notes who runs each block. Nothing but the runtime orders these accesses.
class NotedLaunch {
 public:
  NotedLaunch(int blocks, int threads, bool balanced = false)
      : runs(blocks),
        runners(blocks),
        work{RunBlocks, blocks, threads, balanced ? 1 : 0},
        scratch_(threads) {}

  void RunOn(Team& team) { team.Run({nullptr, Describe}, arguments()); }
  void* const* arguments() { return &(self_ = this); }
  bool EachRanOnce() const { return std::ranges::count(runs, 1) == Count(runs); }

  std::vector<int> runs;
  std::vector<pid_t> runners;
  std::function<void(int64_t block, int seat)> in_block;
  const CpuWork work;

 private:
  static void Describe(void* const* arguments, CpuWork* described) {
    *described = static_cast<NotedLaunch*>(arguments[0])->work;
  }
  static void RunBlocks(void* const* arguments, int64_t first, int64_t last, int seat) {
    NotedLaunch& launch = *static_cast<NotedLaunch*>(arguments[0]);
    for (int64_t block = first; block < last; ++block) {
      launch.scratch_.at(seat) = block;
      if (launch.in_block) launch.in_block(block, seat);
      launch.runs.at(launch.scratch_[seat]) += 1;
      launch.runners[block] = gettid();
    }
  }

  std::vector<int64_t> scratch_;
  void* self_ = nullptr;
};

bool Eventually(const std::function<bool()>& holds) {
  for (const Stopwatch clock; clock.Seconds() < 60; std::this_thread::yield()) {
    if (holds()) return true;
  }
  return false;
}

// The caller dawdles, so that any helper gets a block.
std::set<pid_t> RunnersOfACall(Team::Limit limit = Team::Limit::kHost) {
  NotedLaunch launch(8, 2);
  launch.in_block = [](int64_t, int seat) {
    if (seat == 0) std::this_thread::sleep_for(std::chrono::milliseconds(2));
  };
  Team team(limit);
  launch.RunOn(team);
  EXPECT_TRUE(launch.EachRanOnce());
  return {launch.runners.begin(), launch.runners.end()};
}

class TeamTest : public testing::Test {
 protected:
  void SetUp() override {
    if (UsableCores() < 2) GTEST_SKIP() << "it needs two cores";
  }

  // As `import torch` loads it. Gives one of its functions.
  template <typename Function>
  static Function* FromHostsOpenMp(const char* name) {
    void* library = dlopen("libgomp.so.1", RTLD_NOW | RTLD_GLOBAL);
    EXPECT_TRUE(Eventually([] {
      const OpenMp* openmp = HostSettings::Current().openmp;
      return openmp != nullptr && openmp->is_the_hosts;
    }));
    return reinterpret_cast<Function*>(RequireSymbol(library, name));
  }
  // An operator of the host's. Gives the thread that helped.
  static pid_t RunHostsRegion() {
    FromHostsOpenMp<void(int)>("omp_set_num_threads")(2);
    static std::atomic<pid_t> helper;
    FromHostsOpenMp<void(void (*)(void*), void*, unsigned, unsigned)>("GOMP_parallel")(
        [](void*) {
          if (gettid() != getpid()) helper = gettid();
        },
        nullptr, 0, 0);
    return helper;
  }
};

TEST(WorkBoardTest, TheCallerTakesTheSharesOfThreadsThatNeverCome) {
  WorkBoard board(8);
  NotedLaunch launch(101, 8);
  board.Post(launch.work, launch.arguments(), 8);
  EXPECT_FALSE(board.IsDone());
  board.Help(0);
  EXPECT_TRUE(board.IsDone());
  EXPECT_TRUE(launch.EachRanOnce());
}

TEST(WorkBoardTest, ALateThreadLeavesALaunchThatHasNoScratchForIt) {
  WorkBoard board(4);
  NotedLaunch wide(16, 4);
  board.Post(wide.work, wide.arguments(), 4);
  board.Help(0);
  NotedLaunch narrow(16, 2);
  board.Post(narrow.work, narrow.arguments(), 2);
  board.Help(3);
  EXPECT_THAT(narrow.runs, testing::Each(0));
  board.Help(1);
  EXPECT_TRUE(board.IsDone());
  EXPECT_TRUE(narrow.EachRanOnce());
}

// Cores that this machine lacks give more seats than it could run at once.
TEST(CrewTest, RunsEachBlockOnceWhenHelpersComeAndGo) {
  constexpr int kSeats = 7;
  cpu_set_t cores = HostSettings::Current().cores;
  for (int core = CPU_SETSIZE - 1; CPU_COUNT(&cores) < kSeats; --core) CPU_SET(core, &cores);
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): tests repeat.
  for (int call = 0; call < 100; ++call) {
    Crew& crew = Crew::Take(cores);
    for (int i = 0; i < 10; ++i) {
      const int seats = 2 + static_cast<int>(random() % (kSeats - 1));
      NotedLaunch launch(seats + static_cast<int>(random() % 200), seats, random() % 2 == 0);
      launch.in_block = [sleeper = static_cast<int64_t>(random() % 400)](int64_t block, int) {
        if (block == sleeper) std::this_thread::sleep_for(std::chrono::microseconds(100));
      };
      crew.Run(launch.work, launch.arguments(), seats);
      ASSERT_TRUE(launch.EachRanOnce());
    }
    crew.Release(std::chrono::microseconds(call % 2 * 100));
    if (call % 4 == 0) std::this_thread::sleep_for(std::chrono::microseconds(300));
  }
}

TEST_F(TeamTest, AThreadThatIsStuckHoldsUpOnlyTheTurnThatItClaimed) {
  NotedLaunch launch(8, 2);
  std::atomic<int> by_caller = 0;
  std::atomic<bool> stuck = false;
  launch.in_block = [&](int64_t, int seat) {
    if (seat > 0) stuck = true;
    EXPECT_TRUE(Eventually([&] { return seat == 0 ? stuck.load() : by_caller == 7; }));
    if (seat == 0) ++by_caller;
  };
  Team team(Team::Limit::kMachine);
  launch.RunOn(team);
  EXPECT_TRUE(launch.EachRanOnce());
}

TEST_F(TeamTest, ManyThreadsMayCallAtOnce) {
  std::vector<std::jthread> callers(4);
  for (std::jthread& caller : callers) {
    caller = std::jthread([] {
      for (int call = 0; call < 300; ++call) {
        NotedLaunch launch(1 + call % 40, 1 + call % 5);
        Team team;
        launch.RunOn(team);
        ASSERT_TRUE(launch.EachRanOnce());
      }
    });
  }
}

TEST_F(TeamTest, HelpersRoundAsTheCallerDoes) {
  ASSERT_TRUE(Eventually([] { return RunnersOfACall().size() == 2; }));
  std::fesetround(FE_UPWARD);
  std::atomic<bool> helped = false;
  NotedLaunch launch(8, 2);
  launch.in_block = [&](int64_t, int seat) {
    if (seat > 0) helped = true;
    EXPECT_TRUE(Eventually([&] { return helped.load(); }));
    EXPECT_EQ(std::fegetround(), FE_UPWARD);
  };
  Team team(Team::Limit::kMachine);
  launch.RunOn(team);
  std::fesetround(FE_TONEAREST);
}

TEST_F(TeamTest, KeepsToTheCallersAffinity) {
  std::jthread([] {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    ASSERT_EQ(sched_setaffinity(0, sizeof(one), &one), 0);
    EXPECT_THAT(RunnersOfACall(), testing::ElementsAre(gettid()));
  }).join();
}

TEST_F(TeamTest, FollowsOpenMpsSettingExceptToTakeATime) {
  const auto set_threads = FromHostsOpenMp<void(int)>("omp_set_num_threads");
  std::jthread([&] {
    set_threads(1);
    EXPECT_THAT(RunnersOfACall(), testing::ElementsAre(gettid()));
    EXPECT_TRUE(Eventually([] { return RunnersOfACall(Team::Limit::kMachine).size() == 2; }));
    set_threads(2);
    EXPECT_TRUE(Eventually([] { return RunnersOfACall().size() == 2; }));
  }).join();
}

TEST_F(TeamTest, BorrowsTheHostsThreadsWhileTheySpin) {
  EXPECT_TRUE(Eventually([] {
    const pid_t hosts = RunHostsRegion();
    return RunnersOfACall().contains(hosts);
  }));
}

TEST_F(TeamTest, ABusyThreadOfTheHostLeavesNoOpenMpThreadsBehind) {
  const auto set_threads = FromHostsOpenMp<void(int)>("omp_set_num_threads");
  const auto others = [] {
    int count = 0;
    for (const auto& task : std::filesystem::directory_iterator("/proc/self/task"))
      count += Crew::IsHelper(std::stoi(task.path().filename())) ? 0 : 1;
    return count;
  };
  const std::jthread busy([](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
    }
  });
  std::jthread([&] {
    set_threads(2);
    const int before = others();
    for (int call = 0; call < 40; ++call) RunnersOfACall();
    EXPECT_TRUE(Eventually([&] { return others() <= before; }));
  }).join();
}

TEST_F(TeamTest, AForkedChildGetsThreadsOfItsOwn) {
  ASSERT_TRUE(Eventually([] { return RunnersOfACall().size() == 2; }));
  RunHostsRegion();
  EXPECT_EQ(InAForkedChild([] {
              for (int call = 0; call < 10; ++call) RunnersOfACall();
              EXPECT_TRUE(Eventually([] { return RunnersOfACall().size() == 2; }));
            }),
            "");
}

}  // namespace
}  // namespace ugtune::test
