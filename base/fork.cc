#include "base/fork.h"

#include <pthread.h>

#include <fstream>
#include <mutex>
#include <sstream>
#include <string>

namespace ugtune {
namespace {

std::atomic<int> fork_depth = 0;
std::mutex fork_mutex;

// NOLINTNEXTLINE(bugprone-throwing-static-initialization): it only registers the handlers.
[[maybe_unused]] const int kWatchesForks =
    pthread_atfork([] { fork_mutex.lock(); }, [] { fork_mutex.unlock(); },
                   [] {
                     ++fork_depth;
                     fork_mutex.unlock();
                   });

bool KernelSaysForked() {
  constexpr unsigned kForkedButDidNotExec = 0x40;  // PF_FORKNOEXEC
  std::string line;
  std::getline(std::ifstream("/proc/self/stat"), line);
  // The flags are the seventh field after the program's name, which may hold anything.
  std::istringstream fields(line.substr(line.rfind(')') + 1));
  std::string skipped;
  for (int i = 0; i < 6; ++i) fields >> skipped;
  unsigned flags = 0;
  return fields >> flags && (flags & kForkedButDidNotExec) != 0;
}

}  // namespace

int ForkDepth() { return fork_depth.load(std::memory_order_relaxed); }

bool ForkedWithoutExec() {
  // Not a static's initializer, whose lock a fork could leave held.
  static std::atomic<int> known = -1;
  if (ForkDepth() > 0) return true;
  if (known < 0) known = KernelSaysForked() ? 1 : 0;
  return known == 1;
}

NoForks::NoForks() { fork_mutex.lock(); }

NoForks::~NoForks() { fork_mutex.unlock(); }

}  // namespace ugtune
