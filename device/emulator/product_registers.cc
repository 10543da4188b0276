#include "device/emulator/product_registers.h"

#include "device/emulator/shared_arrays.h"
#include "device/emulator/trap.h"

namespace ugtune::emu {
namespace {

// A NaN, and far from any integer sum. It shows a read that the compiler did not instrument.
constexpr uint32_t kPoisonedSum = 0x7fedcba9;

}  // namespace

ProductRegisters::Word& ProductRegisters::WordAt(const void* address) {
  const size_t index =
      (stack_.data + stack_.bytes - 1 - static_cast<const char*>(address)) / sizeof(uint32_t);
  if (index >= words_.size()) words_.resize(index + 1);
  return words_[index];
}

void ProductRegisters::TouchWords(const void* address, int64_t bytes, bool writes) {
  for (int64_t at = 0; at < bytes; at += sizeof(uint32_t)) {
    Word& word = WordAt(static_cast<const char*>(address) + at);
    if (word.place != kIdle) {
      Trap("{} of wgmma is {} before the wait for its group",
           word.place == kFactor ? "a factor" : "a sum", writes ? "written" : "read");
    }
    word.touched_after = fences_;
  }
}

uint32_t ProductRegisters::Take(uint32_t* address, int group, int place) {
  if (!Holds(stack_, address, sizeof(*address))) Trap("an operand of wgmma is not a register");
  Word& word = WordAt(address);
  if (word.touched_after == fences_)
    Trap("wgmma takes a register with no wgmma fence since its last use");
  if (word.place == kIdle) {
    word.value = *address;
    word.place = place;
    pending_.push_back(address);
  } else if (word.place != place) {
    Trap("wgmma takes a register that a pending one uses in another shape or place");
  }
  word.group = group;
  return word.value;
}

uint32_t ProductRegisters::TakeSum(uint32_t* address, int group, int place) {
  const uint32_t value = Take(address, group, place);
  *address = kPoisonedSum;
  return value;
}

void ProductRegisters::Retire(int group) {
  std::erase_if(pending_, [&](uint32_t* address) {
    Word& word = WordAt(address);
    if (word.group >= group) return false;
    if (word.place != kFactor) *address = word.value;
    word.place = kIdle;
    return true;
  });
}

}  // namespace ugtune::emu
