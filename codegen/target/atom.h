#pragma once

#include <array>
#include <string>
#include <string_view>
#include <vector>

#include "base/instruction_sets.h"
#include "ir/expr/builder.h"

// Matrix instructions, as data: a warp computes C += A * B, each lane holding a fragment of each.
// A CPU's dot instruction has depth alone, and each lane of a vector does its own.
namespace ugtune {

constexpr int kWarpThreads = 32;
constexpr int kWarpgroupThreads = 128;
constexpr int64_t kMostAtomColumns = 256;
// Each of AMX's registers is a square of 32-bit words. Two are needed for the factors.
constexpr int kTileSide = 16;
constexpr int kTileRegisters = 8;
constexpr int kMostTilesOfSums = kTileRegisters - 2;

// One digit of a row or column number: (lane or slot) / stride % size. A lane's slots are the
// elements of its fragment, in the order of their registers.
struct LayoutDigit {
  bool of_lane = false;
  int size = 1;
  int stride = 1;
};
using Layout = std::vector<LayoutDigit>;  // Most significant first.

int64_t ExtentOf(const Layout& layout);
Expr PositionIn(Builder& builder, const Layout& layout, Expr lane, Expr slot);

// For A: rows and depth. For B: columns and depth. For C: rows and columns.
struct Fragment {
  Layout outer;
  Layout inner;

  int Slots() const;
};

struct Atom {
  std::string shape;         // As PTX spells it.
  std::string_view format;   // Of A and B, likewise.
  DType type = DType::kF16;  // In which A and B are held.
  DType sums = DType::kF32;
  Features needs = 0;
  double rate = 1;  // Its multiply-adds a second, over those of f16, or on a CPU of f32.
  Fragment a;
  Fragment b;
  Fragment c;
  int threads = 1;  // That execute it together.
  // For a dot of integers, the values that its first and second factors may have.
  std::array<Interval, 2> ranges{};
  int temporaries = 0;  // The vector registers that it needs, if it is a sequence of instructions.

  int64_t rows() const { return ExtentOf(c.outer); }
  int64_t columns() const { return ExtentOf(c.inner); }
  int64_t depth() const { return ExtentOf(a.inner); }
  bool IsDot() const { return c.inner.empty(); }
  // AMX's: one thread holds all three matrices in tile registers.
  bool IsTiles() const { return threads == 1 && !IsDot(); }
  // It then runs asynchronously, and takes B, and perhaps A, from panels in shared memory. B has no
  // fragment, and a lane is one of the warpgroup's threads.
  bool IsWarpgroups() const { return threads == kWarpgroupThreads; }
};

// Fastest first.
const std::vector<Atom>& Atoms();
// Its two halves.
std::vector<Atom> GpuAtoms();
std::vector<Atom> CpuAtoms();

}  // namespace ugtune
