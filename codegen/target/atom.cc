#include "codegen/target/atom.h"

namespace ugtune {
namespace {

// A warp is 8 groups of 4 lanes.
constexpr LayoutDigit kGroup = {true, 8, 4};
constexpr LayoutDigit kInGroup = {true, 4, 1};
constexpr LayoutDigit SlotBit(int bit) { return {false, 2, 1 << bit}; }

}  // namespace

int64_t ExtentOf(const Layout& layout) {
  int64_t extent = 1;
  for (const LayoutDigit& digit : layout) extent *= digit.size;
  return extent;
}

Expr PositionIn(Builder& builder, const Layout& layout, Expr lane, Expr slot) {
  Expr position = builder.Int(0);
  for (const LayoutDigit& digit : layout) {
    position = builder.Add(
        builder.Mul(position, digit.size),
        builder.Mod(builder.Div(digit.of_lane ? lane : slot, digit.stride), digit.size));
  }
  return position;
}

int Fragment::Slots() const {
  int slots = 1;
  for (const Layout& layout : {outer, inner}) {
    for (const LayoutDigit& digit : layout) slots *= digit.of_lane ? 1 : digit.size;
  }
  return slots;
}

const std::vector<Atom>& Atoms() {
  static const Fragment kSums = {{SlotBit(1), kGroup}, {kInGroup, SlotBit(0)}};
  static const Fragment kDeepA = {{SlotBit(1), kGroup}, {SlotBit(2), kInGroup, SlotBit(0)}};
  static const Fragment kDeepB = {{kGroup}, {SlotBit(1), kInGroup, SlotBit(0)}};
  static const Fragment kShallowB = {{kGroup}, {kInGroup, SlotBit(0)}};
  static const Fragment kWideA = {{SlotBit(0), kGroup}, {SlotBit(1), kInGroup}};
  static const Fragment kWideB = {{kGroup}, {SlotBit(0), kInGroup}};
  static const Fragment kPair = {{}, {SlotBit(0)}};
  static const std::vector<Atom> kAtoms = {
      {"m16n8k16", "f16", DType::kF16, 80, 1, kDeepA, kDeepB, kSums},
      {"m16n8k16", "bf16", DType::kBF16, 80, 1, kDeepA, kDeepB, kSums},
      {"m16n8k8", "f16", DType::kF16, 75, 1, kSums, kShallowB, kSums},
      {"m16n8k8", "tf32", DType::kF32, 80, 0.5, kWideA, kWideB, kSums},
      {"dot", "bf16", DType::kBF16, 0, 2, kPair, kPair, {}},
  };
  return kAtoms;
}

}  // namespace ugtune
