#include "codegen/target/atom.h"

#include "base/util.h"

namespace ugtune {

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
  static const std::vector<Atom> kAtoms = [] {
    std::vector<Atom> atoms = GpuAtoms();
    Append(atoms, CpuAtoms());
    return atoms;
  }();
  return kAtoms;
}

}  // namespace ugtune
