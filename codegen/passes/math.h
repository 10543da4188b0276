#pragma once

#include "ir/expr/builder.h"

namespace ugtune {

// A transcendental function of f32 scalars or vectors, in plain arithmetic, so that every width
// gives the same bits. Null for any other operator. Good to 4 ulp: scripts/check-math tries every
// input.
Expr ExpandMath(Builder& builder, Op op, const std::vector<Expr>& args);

}  // namespace ugtune
