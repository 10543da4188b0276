#include "codegen/target/atom.h"

namespace ugtune {
namespace {

// A warp is 8 groups of 4 lanes.
constexpr LayoutDigit kGroup = {true, 8, 4};
constexpr LayoutDigit kInGroup = {true, 4, 1};
constexpr LayoutDigit SlotBit(int bit) { return {false, 2, 1 << bit}; }

}  // namespace

std::vector<Atom> GpuAtoms() {
  using enum DType;
  const Fragment sums = {{SlotBit(1), kGroup}, {kInGroup, SlotBit(0)}};
  const Fragment deep_a = {{SlotBit(1), kGroup}, {SlotBit(2), kInGroup, SlotBit(0)}};
  const Fragment deep_b = {{kGroup}, {SlotBit(1), kInGroup, SlotBit(0)}};
  const Fragment shallow_b = {{kGroup}, {kInGroup, SlotBit(0)}};
  const Fragment wide_a = {{SlotBit(0), kGroup}, {SlotBit(1), kInGroup}};
  const Fragment wide_b = {{kGroup}, {SlotBit(0), kInGroup}};
  return {
      {"m16n8k16", "f16", kF16, kF32, kAmpereMma, 1, deep_a, deep_b, sums, 32},
      {"m16n8k16", "bf16", kBF16, kF32, kAmpereMma, 1, deep_a, deep_b, sums, 32},
      {"m16n8k8", "f16", kF16, kF32, kTuringMma, 1, sums, shallow_b, sums, 32},
      {"m16n8k8", "tf32", kF32, kF32, kAmpereMma, 0.5, wide_a, wide_b, sums, 32},
  };
}

}  // namespace ugtune
