#include "server/inherited_state.h"

#include <pthread.h>
#include <sched.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <string>
#include <string_view>
#include <vector>

namespace ugtune {
namespace {

// Linux's usual size, which ir/kernel/limits.h assumes.
constexpr rlim_t kLeastStackBytes = 8 << 20;
constexpr rlim_t kWantedDescriptors = 65536;

void RaiseSoftLimit(int resource, rlim_t wanted) {
  rlimit limit{};
  if (getrlimit(resource, &limit) != 0 || limit.rlim_cur >= wanted) return;
  limit.rlim_cur = std::min(wanted, limit.rlim_max);
  setrlimit(resource, &limit);
}

void UnsetOpenMpVariables() {
  std::vector<std::string> names;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    if (text.starts_with("OMP_") || text.starts_with("GOMP_") || text.starts_with("KMP_"))
      names.emplace_back(text.substr(0, text.find('=')));
  }
  for (const std::string& name : names) unsetenv(name.c_str());
}

}  // namespace

void RepairInheritedState() {
  std::signal(SIGCHLD, SIG_DFL);
  RaiseSoftLimit(RLIMIT_NOFILE, kWantedDescriptors);
  RaiseSoftLimit(RLIMIT_STACK, kLeastStackBytes);
  // The C library read that limit at the start, and takes 2 MiB for none.
  pthread_attr_t threads;
  if (pthread_getattr_default_np(&threads) != 0) return;
  size_t bytes = 0;
  pthread_attr_getstacksize(&threads, &bytes);
  pthread_attr_setstacksize(&threads, std::max<size_t>(bytes, kLeastStackBytes));
  pthread_setattr_default_np(&threads);
  pthread_attr_destroy(&threads);
}

void DropInheritedState() {
  for (int signal = 1; signal < SIGRTMIN; ++signal) std::signal(signal, SIG_DFL);
  // The system keeps this within the cgroup's cores.
  cpu_set_t all;
  std::memset(&all, 0xff, sizeof(all));
  sched_setaffinity(0, sizeof(all), &all);
  // A user may not be allowed to raise these again.
  const sched_param usual{};
  sched_setscheduler(0, SCHED_OTHER, &usual);
  setpriority(PRIO_PROCESS, 0, 0);
  for (const int resource : {RLIMIT_AS, RLIMIT_DATA, RLIMIT_CPU, RLIMIT_FSIZE, RLIMIT_NPROC})
    RaiseSoftLimit(resource, RLIM_INFINITY);
  UnsetOpenMpVariables();
}

}  // namespace ugtune
