#include <fmt/format.h>

#include "base/util.h"
#include "codegen/target/atom.h"

namespace ugtune {
namespace {

// A warp is 8 groups of 4 lanes.
constexpr LayoutDigit kGroup = {true, 8, 4};
constexpr LayoutDigit kInGroup = {true, 4, 1};
constexpr LayoutDigit kWarp = {true, 4, kWarpThreads};
constexpr LayoutDigit kByte = {false, 4, 1};  // Of a register.
constexpr LayoutDigit SlotBit(int bit) { return {false, 2, 1 << bit}; }

std::vector<Atom> WarpAtoms() {
  using enum DType;
  const Fragment sums = {{SlotBit(1), kGroup}, {kInGroup, SlotBit(0)}};
  const Fragment deep_a = {{SlotBit(1), kGroup}, {SlotBit(2), kInGroup, SlotBit(0)}};
  const Fragment deep_b = {{kGroup}, {SlotBit(1), kInGroup, SlotBit(0)}};
  const Fragment shallow_b = {{kGroup}, {kInGroup, SlotBit(0)}};
  const Fragment wide_a = {{SlotBit(0), kGroup}, {SlotBit(1), kInGroup}};
  const Fragment wide_b = {{kGroup}, {SlotBit(0), kInGroup}};
  const Fragment byte_a = {{SlotBit(2), kGroup}, {SlotBit(3), kInGroup, kByte}};
  const Fragment byte_b = {{kGroup}, {SlotBit(2), kInGroup, kByte}};
  return {
      {"m16n8k32", "s8", kI8, kI32, kAmpereMma, 2, byte_a, byte_b, sums, kWarpThreads},
      {"m16n8k16", "f16", kF16, kF32, kAmpereMma, 1, deep_a, deep_b, sums, kWarpThreads},
      {"m16n8k16", "bf16", kBF16, kF32, kAmpereMma, 1, deep_a, deep_b, sums, kWarpThreads},
      {"m16n8k8", "f16", kF16, kF32, kTuringMma, 1, sums, shallow_b, sums, kWarpThreads},
      {"m16n8k8", "tf32", kF32, kF32, kAmpereMma, 0.5, wide_a, wide_b, sums, kWarpThreads},
  };
}

// wgmma holds its registers as four warps would that each ran `atom` on a row of tiles.
Atom OfWarpgroup(Atom atom, int columns) {
  for (Fragment* fragment : {&atom.a, &atom.c})
    fragment->outer.insert(fragment->outer.begin(), kWarp);
  if (columns > 8) atom.c.inner.insert(atom.c.inner.begin(), {false, columns / 8, 4});
  atom.b = {};
  atom.shape = fmt::format("m64n{}k{}", columns, atom.depth());
  atom.needs = kWarpgroups;
  atom.threads = kWarpgroupThreads;
  return atom;
}

}  // namespace

std::vector<Atom> GpuAtoms() {
  std::vector<Atom> atoms;
  for (const Atom& atom : WarpAtoms()) {
    for (int columns = kMostAtomColumns; columns > 0 && atom.needs == kAmpereMma; columns -= 8) {
      if (IsFloat(atom.type) || columns <= 32 || columns % 16 == 0)
        atoms.push_back(OfWarpgroup(atom, columns));
    }
  }
  Append(atoms, WarpAtoms());
  return atoms;
}

}  // namespace ugtune
