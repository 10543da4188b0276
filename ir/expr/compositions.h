#pragma once

#include "ir/expr/builder.h"

namespace ugtune {

// `isnan`, or a function of OpKind::kComposition, in other operators. Null for any other `op`.
// The Builder calls it, so only a Kernel holds such a function. With one operand, `b` is `a`.
Expr Composed(Builder& builder, Op op, Expr a, Expr b);

}  // namespace ugtune
