#pragma once

#include <map>
#include <vector>

#include "ir/kernel/kernel.h"
#include "ir/kernel/polynomial.h"

namespace ugtune {

// Proves what holds of a kernel's integers at every run-time size, where intervals lose the link
// between an axis and its length. It may fail to prove a truth, but proves no falsehood.
//
// A value is a polynomial in unknowns: sizes, axes, and whatever else is no sum or product. A proof
// replaces them, from the outside in, by their worst bounds.
class Prover {
 public:
  using Point = std::map<int, Polynomial>;  // The values of some axes.

  explicit Prover(const Kernel& kernel);

  // Any point of these axes, whatever the earlier points. From here on, none of them is empty.
  Point AnyPoint(const std::vector<int>& axes);
  void AssumePositive(const Formula& length);

  Polynomial Of(const Formula& formula);
  // `point` has all of its free axes.
  Polynomial Of(Expr integer, const Point& point);
  // False if it follows from the sizes alone.
  bool Varies(const Polynomial& value) const;

  bool AtMost(const Polynomial& a, const Polynomial& b);
  bool Less(const Polynomial& a, const Polynomial& b) { return AtMost(a + 1, b); }
  bool Equal(const Polynomial& a, const Polynomial& b) { return AtMost(a, b) && AtMost(b, a); }
  bool Differ(const Polynomial& a, const Polynomial& b);

  // One digit of a flat position.
  struct Digit {
    Polynomial stride;
    Polynomial length;
  };
  // As Strided::IsNested, in any order of the digits. Their lengths must be assumed positive.
  bool AreNested(std::vector<Digit> digits);

 private:
  struct Unknown {
    // kSize; kVar, below its one operand; kSelect, either of its two; kLoad, which is any `source`
    // that has just a range, at the point of its operands; or the operator that gives it.
    Op op = Op::kSize;
    std::vector<Polynomial> operands;
    Interval range;
    Expr source = nullptr;
    bool varies = false;
  };

  Polynomial Add(Unknown unknown);
  Polynomial Apply(Op op, const Polynomial& a, const Polynomial& b, Interval range);
  Polynomial Below(const Formula& length);
  Polynomial Convert(Expr node, const Point& point);
  Polynomial Opaque(Expr node, const Point& point);
  Polynomial Temporary(Expr read, const Point& point);
  Polynomial Fold(Expr fold, Point point);

  bool NonNegative(Polynomial value);
  // Whether factor * unknown + rest >= 0 at a lower or an `upper` bound of the unknown.
  bool HoldsAtBound(const Polynomial& factor, const Unknown& unknown, const Polynomial& rest,
                    bool upper);

  const Kernel& kernel_;
  std::vector<Size> sizes_;
  std::vector<Unknown> unknowns_;  // The sizes come first, and each after its operands.
  std::vector<Polynomial> facts_;  // None is negative.
  int steps_left_ = 0;
  int nodes_left_ = 0;
};

}  // namespace ugtune
