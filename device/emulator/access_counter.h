#pragma once

#include <array>
#include <cstdint>
#include <unordered_map>
#include <vector>

#include "ugtune/v1/artifact.pb.h"

namespace ugtune::emu {

// Groups one block's accesses into warp requests, and counts their sectors and bank conflicts.
// A request is the lanes' n-th visit to one place in the code since the last barrier.
class AccessCounter {
 public:
  struct Access {
    const void* site = nullptr;
    uintptr_t address = 0;
    int bytes = 0;
    int lane = 0;
    bool shared = false;
    bool writes = false;
  };

  explicit AccessCounter(int warps) : sites_(warps) {}

  void Add(int warp, const Access& access);
  // What a tensor copy reads of one row.
  void AddRow(uintptr_t address, int bytes);
  // What a tensor copy or wgmma moves through the banks. Their layouts have no conflicts.
  void AddTile(int bytes);
  // When all the lanes of a warp have reached a barrier, or their end.
  void EndWarp(int warp);
  void EndBlock();
  // Adds what it has counted, times `scale`.
  void AddTo(v1::EmulatorCounts& counts, double scale) const;

 private:
  struct Site {
    std::array<size_t, 32> visits{};
    std::vector<std::vector<Access>> requests;
  };
  // The bytes wanted of each sector, as bits.
  using Sectors = std::unordered_map<uintptr_t, uint32_t>;
  struct Tally {
    int64_t sectors = 0;
    int64_t bytes = 0;
    void Add(uint32_t wanted);
  };

  void CountSectors(const std::vector<Access>& request);
  void CountBanks(const std::vector<Access>& request);

  std::vector<std::unordered_map<uintptr_t, Site>> sites_;  // By warp.
  Sectors loaded_;
  Tally requested_;
  Tally fetched_;
  int64_t passes_ = 0;
  int64_t load_conflicts_ = 0;
  int64_t store_conflicts_ = 0;
};

}  // namespace ugtune::emu
