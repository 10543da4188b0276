#pragma once

#include <unordered_set>

#include "ir/canonical/multiply_adds.h"
#include "ir/canonical/program.h"
#include "ir/expr/builder.h"
#include "ir/kernel/kernel.h"

// When a division of floats may become a product with a reciprocal, and how.
namespace ugtune {

// The forms of the divisions whose last bit matters: they are truncated, rounded or compared.
// 41 * (1 / 41) is below 1.
std::unordered_set<uint64_t> ExactQuotients(const Kernel& kernel, MultiplyAdds& forms);

// True if no division's last bit matters, and each has an operand that is approximate already.
bool HasOnlyRoughQuotients(const Program& program);

// a / b within 4 ulp, with no division that depends on `a`, unless `b` is a literal with no usable
// reciprocal. If `exact`, that is any but a power of two.
Expr TimesReciprocal(Builder& builder, Expr a, Expr b, bool exact = false);

}  // namespace ugtune
