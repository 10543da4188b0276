#pragma once

#include "ir/builder.h"

namespace ugtune {

// exp, exp2, log, log2, tanh or erf of an f32 scalar or vector, in plain arithmetic, so that every
// width gives the same bits. Null for any other operator. Good to 4 ulp: scripts/check-math tries
// every input.
Expr ExpandMath(Builder& builder, Op op, Expr x);

}  // namespace ugtune
