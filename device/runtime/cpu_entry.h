#pragma once

#include <cstdint>

namespace ugtune {

// What a CPU launch has to do. Generated code fills it in as `ug_launch_work`.
struct CpuWork {
  // Runs the blocks in [first, last), with the scratch memory of `thread`. Results depend neither
  // on that number nor on where the ranges end. Calls that overlap need different numbers.
  void (*run)(void* const* arguments, int64_t first, int64_t last, int thread) = nullptr;
  int64_t blocks = 0;
  int threads = 1;   // The most that it has scratch memory for.
  int balanced = 0;  // Its blocks differ in their work.
};

// One launch's functions, in loaded code.
struct CpuEntry {
  // Runs it on OpenMP's threads.
  void (*whole)(void* const* arguments) = nullptr;
  // Null in code from before generator 4.
  void (*describe)(void* const* arguments, CpuWork* work) = nullptr;
};

}  // namespace ugtune
