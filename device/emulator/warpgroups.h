#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "device/emulator/clocks.h"
#include "device/emulator/fibers.h"
#include "device/emulator/product_registers.h"
#include "device/emulator/race_detector.h"
#include "device/emulator/shared_arrays.h"
#include "device/emulator/warpgroup_product.h"

namespace ugtune::emu {

// The instructions that four warps execute together: wgmma, with its fences and groups, and
// setmaxnreg. Each is called by the running thread.
class Warpgroups {
 public:
  Warpgroups(Fibers& fibers, Clocks& clocks, const SharedArrays& arrays, RaceDetector& races);

  void StartBlock();
  // An access to the thread's own stack.
  void Touch(const void* address, int64_t bytes, bool writes) {
    registers_[fibers_.current()].Touch(address, bytes, writes);
  }
  void EndThread();
  // Why threads that sleep here cannot go on.
  std::vector<std::string> Stalls() const;

  void Fence();
  // `registers` are A's, if it is in them, and then the sums.
  void Multiply(const WarpgroupProduct& product, uint32_t* const* registers);
  void Commit();
  void Wait(int pending);
  void SetRegisters(int count, bool grows);

 private:
  struct Instruction {
    enum class Kind { kFence, kMultiply, kCommit, kWait, kShrink, kGrow };
    Kind kind = Kind::kFence;
    int count = 0;
    WarpgroupProduct product;
    bool operator==(const Instruction&) const = default;
  };
  struct Operands {
    Instruction instruction;
    uint32_t* const* registers = nullptr;
  };
  struct Group {
    std::vector<Tick> commits;
    int registers = 0;  // Of each thread.
    int wanted = 0;     // If it waits for more.
  };

  template <typename Execute>
  void Together(Operands operands, const Execute& execute);
  void Issue(const std::vector<Operands*>& threads);
  void GrantRegisters();
  int group() const { return fibers_.current() / kWarpgroupLanes; }

  Fibers& fibers_;
  Clocks& clocks_;
  const SharedArrays& arrays_;
  RaceDetector& races_;
  Meetings<Operands> meetings_;
  std::vector<Group> groups_;
  std::vector<ProductRegisters> registers_;
  int spare_registers_ = 0;  // For each thread of one warpgroup.
};

}  // namespace ugtune::emu
