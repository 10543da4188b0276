#pragma once

#include <string>

#include "ir/gradient/draft.h"

// The chain rule for each operator. `gradient` is that of the node, and is over its axes.
namespace ugtune::gradient {

struct Share {
  Expr value = nullptr;     // Null if the operand gets nothing.
  Expr test = nullptr;      // If there is one, the operand gets nothing where it fails.
  bool keeps_zero = false;  // It is 0 where the gradient is, even beside a NaN.
};

// What goes to one operand of a pointwise node.
Share ShareOfOperand(Draft& draft, Expr node, int operand, Expr gradient);

// What goes to each term of a reduction, a cumsum or a cumprod. New temporaries get this name.
Share ShareOfTerm(Draft& draft, const std::string& name, Expr fold, Expr gradient);

// For a cummax or a cummin, a read of the term that it gives.
Expr LeadingTerm(Draft& draft, const std::string& name, Expr scan);

// A scan from the end of the axis.
Expr ScanBackwards(Draft& draft, const std::string& name, Op reduction, Expr term, int axis);

}  // namespace ugtune::gradient
