#pragma once

#include <vector>

#include "ir/expr/builder.h"

namespace ugtune {

// Index algebra where some tests are known to hold. A test that bounds a sum, as `h + r < 33` does,
// makes that sum a variable with the narrower range, and the Builder's own rules do the rest.
class Assumptions {
 public:
  explicit Assumptions(Builder& builder) : b_(builder) {}

  // Assumes `test` too. Gives it without the parts that are implied, or false if it cannot hold.
  Expr Add(Expr test);
  // A value that is equal wherever the tests hold. An access is not under them unless its mask says
  // so: it becomes what `access` makes of it, or stays.
  Expr Simplify(Expr value, const std::function<Expr(Expr)>& access = nullptr);
  // The same for one node whose operands are done. Null if it stays as it is.
  Expr SimplifyNode(Expr node);
  Interval RangeOf(Expr index) { return Narrowed(index)->range; }

 private:
  struct Fact {
    Linear sum;
    Interval range;
  };

  // False if the test contradicts the others.
  bool Record(Expr test);
  bool Bound(Linear sum, Interval range);
  Expr Narrowed(Expr value);
  Expr Restored(Expr narrowed);
  Expr WithSmallCoefficients(Expr division);  // Null unless that removes a division.
  Expr Unwrapped(Expr test);

  Builder& b_;
  std::vector<Fact> facts_;  // Longest sum first.
};

bool IsDivision(Expr node);  // Or a remainder, of an index by a positive constant.
int CountDivisions(Expr value);
// True if it depends on memory or on a scalar argument.
bool IsFromData(Expr value);

}  // namespace ugtune
