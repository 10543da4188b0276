#include "device/runtime/host_settings.h"

#include <dlfcn.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <limits>
#include <vector>

#include "base/cgroup.h"
#include "device/runtime/library.h"
#include "device/runtime/threads.h"

namespace ugtune {
namespace {

// Each is a few thousand times what looking takes.
constexpr std::chrono::milliseconds kAffinityHolds(1);
constexpr std::chrono::milliseconds kLibrariesHold(200);
constexpr std::chrono::milliseconds kQuotaHolds(2000);

std::atomic<const OpenMp*> kernels_openmp = nullptr;
std::atomic<const OpenMp*> hosts_openmp = nullptr;
std::atomic<int (*)()> torch_get_num_threads = nullptr;
std::atomic<int> quota_cores = std::numeric_limits<int>::max();

// True for one caller in each period.
bool IsDue(std::atomic<SteadyClock::time_point>& next, SteadyClock::duration period) {
  SteadyClock::time_point due = next;
  const auto now = SteadyClock::now();
  return now >= due && next.compare_exchange_strong(due, now + period);
}

template <typename Function>
void FindIn(void* library, const char* name, Function*& function) {
  function = reinterpret_cast<Function*>(dlsym(library, name));
}

void NoteOpenMpIn(void* library, std::atomic<const OpenMp*>& noted) {
  const void* symbol = noted == nullptr ? dlsym(library, "omp_get_max_active_levels") : nullptr;
  if (symbol == nullptr) return;
  KeepLoaded(symbol);
  const OpenMp* none = nullptr;
  if (const auto* found = new OpenMp(library); !noted.compare_exchange_strong(none, found))
    delete found;
}

const OpenMp* NotedOpenMp() { return hosts_openmp != nullptr ? hosts_openmp : kernels_openmp; }

// A program may import PyTorch at any time.
void FindHostsLibraries() {
  NoteOpenMpIn(RTLD_DEFAULT, hosts_openmp);
  if (hosts_openmp == nullptr || torch_get_num_threads != nullptr) return;
  if (void* torch = dlopen("libtorch_cpu.so", RTLD_LAZY | RTLD_NOLOAD))
    torch_get_num_threads = reinterpret_cast<int (*)()>(dlsym(torch, "_ZN2at15get_num_threadsEv"));
}

cpu_set_t CoresOfThisThread(const OpenMp* openmp) {
  cpu_set_t cores;
  CPU_ZERO(&cores);
  // Under OMP_PROC_BIND, OpenMP ties this thread to one of its places, and means all to be used.
  const bool bound =
      openmp != nullptr && openmp->get_num_places != nullptr && openmp->get_proc_bind() != 0;
  std::vector<int> ids;
  for (int place = 0; bound && place < openmp->get_num_places(); ++place) {
    ids.resize(openmp->get_place_num_procs(place));
    openmp->get_place_proc_ids(place, ids.data());
    for (const int id : ids) CPU_SET(id, &cores);
  }
  if (CPU_COUNT(&cores) == 0) sched_getaffinity(0, sizeof(cores), &cores);
  return cores;
}

}  // namespace

OpenMp::OpenMp(void* library) : is_the_hosts(library == RTLD_DEFAULT) {
  FindIn(library, "omp_get_max_threads", get_max_threads);
  FindIn(library, "omp_get_thread_limit", get_thread_limit);
  FindIn(library, "omp_in_parallel", in_parallel);
  FindIn(library, "omp_get_max_active_levels", get_max_active_levels);
  FindIn(library, "omp_set_max_active_levels", set_max_active_levels);
  FindIn(library, "omp_get_thread_num", get_thread_num);
  FindIn(library, "GOMP_parallel", parallel);
  FindIn(library, "omp_get_proc_bind", get_proc_bind);
  FindIn(library, "omp_get_num_places", get_num_places);
  FindIn(library, "omp_get_place_num_procs", get_place_num_procs);
  FindIn(library, "omp_get_place_proc_ids", get_place_proc_ids);
  FindIn(library, "omp_pause_resource_all", pause_resource_all);
}

void NoteOpenMpOf(void* library) {
  // Its threads outlive the kernel that started them.
  if (const void* symbol = dlsym(library, "omp_get_max_threads")) KeepLoaded(symbol);
  NoteOpenMpIn(library, kernels_openmp);
  NoteOpenMpIn(RTLD_DEFAULT, hosts_openmp);
}

const HostSettings& HostSettings::Current() {
  static std::atomic<SteadyClock::time_point> libraries_due;
  static std::atomic<SteadyClock::time_point> quota_due;
  thread_local HostSettings settings;
  thread_local SteadyClock::time_point due;
  const auto now = SteadyClock::now();
  if (now < due && settings.openmp == NotedOpenMp()) return settings;
  due = now + kAffinityHolds;
  if (IsDue(libraries_due, kLibrariesHold)) FindHostsLibraries();
  if (IsDue(quota_due, kQuotaHolds)) quota_cores = ReadCgroupLimits().cores;
  // PyTorch passes its setting on to a thread's OpenMP when that thread first asks.
  if (const auto ask = torch_get_num_threads.load()) ask();
  settings.openmp = NotedOpenMp();
  settings.cores = CoresOfThisThread(settings.openmp);
  settings.usable_cores = std::clamp(CPU_COUNT(&settings.cores), 1, quota_cores.load());
  return settings;
}

int HostSettings::ThreadsAllowed() const {
  if (openmp == nullptr) return std::numeric_limits<int>::max();
  if (openmp->in_parallel() != 0) return 1;
  return std::min(openmp->get_max_threads(), openmp->get_thread_limit());
}

}  // namespace ugtune
