#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "codegen/schedule.h"
#include "codegen/target.h"

// Matrix instructions, as data: a warp computes C += A * B, each lane holding a fragment of each.
// A CPU's dot instruction has depth alone, and each lane of a vector does its own.
namespace ugtune {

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
// The same layout as plain factors of `dim`.
std::vector<Factor> FactorsOf(const Layout& layout, const Dim& dim);

// For A: rows and depth. For B: columns and depth. For C: rows and columns.
struct Fragment {
  Layout outer;
  Layout inner;

  int Slots() const;
};

struct Atom {
  std::string_view shape;    // As PTX spells it.
  std::string_view format;   // Of A and B, likewise. C is f32.
  DType type = DType::kF16;  // In which A and B are held.
  int since = 0;             // The first GPU architecture that has it; 0 for the CPU.
  double rate = 1;           // Its multiply-adds a second, over those of f16, or on a CPU of f32.
  Fragment a;
  Fragment b;
  Fragment c;

  int64_t depth() const { return ExtentOf(a.inner); }
};

// Fastest first.
const std::vector<Atom>& Atoms();

// Which factor of the products in `sum` is A, leaving out the columns, if the other leaves out the
// rows, and the mask of its void terms leaves out one of the two.
std::optional<int> RowFactorOf(const Stage& sum, const Dim& rows, const Dim& columns);

// The fastest atom, of this depth if that is not 0, that can compute every reduction among
// `stages`. Each must sum products of two values that the atom's format holds. Null if none can.
const Atom* AtomFor(const Program& program, const std::vector<int>& stages, const Target& target,
                    int64_t depth = 0);

}  // namespace ugtune
