#pragma once

#include <cstdint>
#include <vector>

#include "device/runtime/device.h"

namespace ugtune::emu {

// One thread's operands of wgmma. Their addresses are taken, so they are words of its stack, and
// each ordinary access to them is seen.
class ProductRegisters {
 public:
  explicit ProductRegisters(Span stack) : stack_(stack) {}

  void Reset() { *this = ProductRegisters(stack_); }
  void Touch(const void* address, int64_t bytes, bool writes) {
    if (fences_ > 0) TouchWords(address, bytes, writes);
  }

  void Fence() { ++fences_; }
  // These give a register's value to a product of `group`. Only products with the same `place` for
  // a sum can be queued on it.
  uint32_t TakeFactor(uint32_t* address, int group) { return Take(address, group, kFactor); }
  uint32_t TakeSum(uint32_t* address, int group, int place);
  void SetSum(const uint32_t* address, uint32_t value) { WordAt(address).value = value; }
  // Ends the groups before this one.
  void Retire(int group);
  bool pending() const { return !pending_.empty(); }

 private:
  static constexpr int kIdle = -2;
  static constexpr int kFactor = -1;
  struct Word {
    uint32_t value = 0;
    int touched_after = 0;  // Fences.
    int group = 0;
    int place = kIdle;
  };

  Word& WordAt(const void* address);
  void TouchWords(const void* address, int64_t bytes, bool writes);
  uint32_t Take(uint32_t* address, int group, int place);

  Span stack_;
  std::vector<Word> words_;  // From the top of the stack down.
  std::vector<uint32_t*> pending_;
  int fences_ = 0;
};

}  // namespace ugtune::emu
