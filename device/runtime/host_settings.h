#pragma once

#include <sched.h>

// What the program around a kernel, and the system around that, say about threads.
namespace ugtune {

// The functions of an OpenMP runtime, be it GNU's, LLVM's or Intel's.
struct OpenMp {
  explicit OpenMp(void* library);

  // The program's own, as PyTorch's is; or else just the one that kernels link.
  bool is_the_hosts;
  int (*get_max_threads)();
  int (*get_thread_limit)();
  int (*in_parallel)();
  int (*get_max_active_levels)();
  void (*set_max_active_levels)(int);
  int (*get_thread_num)();
  // An old runtime lacks these.
  void (*parallel)(void (*body)(void*), void* data, unsigned threads, unsigned flags);
  int (*get_proc_bind)();
  int (*get_num_places)();
  int (*get_place_num_procs)(int place);
  void (*get_place_proc_ids)(int place, int* cores);
  int (*pause_resource_all)(int kind);
};

// For each kernel that is loaded. If it links an OpenMP runtime, that stays loaded.
void NoteOpenMpOf(void* library);

struct HostSettings {
  const OpenMp* openmp = nullptr;  // Null if none is loaded.
  cpu_set_t cores{};               // Where this thread's helpers may run.
  int usable_cores = 1;            // Fewer than those, under a CPU quota.

  // This thread's. A change of affinity shows within a millisecond, and of a quota within seconds.
  static const HostSettings& Current();

  // What OMP_NUM_THREADS, omp_set_num_threads and torch.set_num_threads allow a call right now.
  int ThreadsAllowed() const;
};

}  // namespace ugtune
