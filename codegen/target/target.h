#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "base/cpu_targets.h"

namespace ugtune {

// GPUs move up to this many bytes in one access, and shared memory has this many in a row of banks.
constexpr int kChunkBytes = 16;
constexpr int kBankRowBytes = 128;

// The room that a buffer takes in shared memory or scratch.
constexpr int64_t LocalRoom(int64_t bytes) { return (bytes + 63) / 64 * 64; }

// What code generation needs to know about a device.
struct Target {
  std::string name;  // One of kCpuTargets, "sm_NN" or "gfxNNN".
  bool gpu = false;
  Features features = 0;
  int cores = 1;      // CPU threads that may be used, or multiprocessors.
  int alignment = 1;  // Promised for every buffer, in bytes.

  int vector_bytes = 16;
  int vector_registers = 16;
  int64_t l1_bytes = 32 << 10;
  int64_t l2_bytes = 512 << 10;

  bool hip = false;      // An AMD GPU.
  int architecture = 0;  // The NN of sm_NN.
  bool tf32 = false;     // Products of f32 may drop to that format.
  int warp = 32;
  int most_block_threads = 1024;
  int64_t most_shared_bytes = 48 << 10;

  bool Has(Features needs) const { return Includes(features, needs); }

  // With typical values for what the name does not fix. Refuses an unknown name.
  static Target Named(std::string_view name);
};

}  // namespace ugtune
