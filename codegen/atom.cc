#include "codegen/atom.h"

#include <algorithm>

#include "codegen/plan.h"

namespace ugtune {
namespace {

// A warp is 8 groups of 4 lanes.
constexpr LayoutDigit kGroup = {true, 8, 4};
constexpr LayoutDigit kInGroup = {true, 4, 1};
constexpr LayoutDigit SlotBit(int bit) { return {false, 2, 1 << bit}; }

bool Holds(const Atom& atom, const Target& target, Expr value) {
  if (value->type != DType::kF32) return false;
  if (atom.type == DType::kF32) return target.tf32;
  if (value->op != Op::kCast) return false;
  const Expr source = value->args[0];
  const int64_t exact = atom.type == DType::kF16 ? 2048 : 256;
  return source->type == atom.type ||
         (IsInteger(source->type) && source->range.Within({-exact, exact}));
}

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

std::vector<Factor> FactorsOf(const Layout& layout, const Dim& dim) {
  std::vector<Factor> factors;
  for (const LayoutDigit& digit : layout) {
    const Role in_registers = digit.stride == 1 ? Role::kVector : Role::kUnroll;
    factors.push_back({dim, digit.of_lane ? Role::kLane : in_registers, digit.size});
  }
  return factors;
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

std::optional<int> RowFactorOf(const Stage& sum, const Dim& rows, const Dim& columns) {
  const auto [product, counts] = TermOf(sum);
  if (counts != nullptr && DependsOn(counts, rows) && DependsOn(counts, columns))
    return std::nullopt;
  for (const int a : {0, 1}) {
    if (!DependsOn(product->args[a], columns) && !DependsOn(product->args[1 - a], rows)) return a;
  }
  return std::nullopt;
}

const Atom* AtomFor(const Program& program, const std::vector<int>& stages, const Target& target,
                    int64_t depth) {
  for (const Atom& atom : Atoms()) {
    const auto computes = [&](int id) {
      const Stage& stage = program.stages[id];
      const auto holds = [&](Expr factor) { return Holds(atom, target, factor); };
      return stage.reduced.empty() ||
             (SumsProducts(stage) && std::ranges::all_of(TermOf(stage).value->args, holds));
    };
    const bool present = atom.since == 0 ? target.dots_bf16 : atom.since <= target.architecture;
    if (present && (depth == 0 || depth == atom.depth()) &&
        !program.stages[stages[0]].reduced.empty() && std::ranges::all_of(stages, computes))
      return &atom;
  }
  return nullptr;
}

}  // namespace ugtune
