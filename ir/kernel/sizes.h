#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "ir/kernel/kernel.h"

namespace ugtune {

// The kernel of fixed sizes that this one is at these values of its run-time sizes. Refuses a value
// that is out of its range.
Kernel AtSizes(const Kernel& kernel, const std::vector<int64_t>& values);

// The kernel with `range`, which must lie within the old one, for run-time size number `size`. The
// name stays, and the typical value is clamped. A size that is left with one value becomes a
// constant wherever it is used, but keeps its place in Kernel::sizes.
Kernel Narrowed(const Kernel& kernel, int size, const Size& range);
// The same for every size.
Kernel Narrowed(Kernel kernel, const std::vector<Size>& ranges);

// True if each value is in its range.
bool Holds(const std::vector<Size>& sizes, const std::vector<int64_t>& values);

// The input and its dimension from which a call reads a run-time size, or {-1, -1}.
std::pair<int, int> HomeOf(const Kernel& kernel, int size);

// A size beside an f16 or bf16 stays an f32, as a literal does. Its cast is marked by an `integer`
// of 1, and does not round.
inline bool IsUnroundedCast(Expr node) { return node->op == Op::kCast && node->integer == 1; }

// With each size replaced by the formula at its position.
Formula Substituted(const Formula& formula, const std::vector<Formula>& sizes);
// A constant, if the sizes' ranges leave it one value.
Formula Settled(const Formula& formula, const std::vector<Size>& sizes);

std::vector<Formula> LengthsOf(const Param& param);
// These set the fields that follow from the formulas.
void SetLength(Axis& axis, const Formula& length, const std::vector<Size>& sizes);
void SetShape(Param& param, const std::vector<Formula>& lengths, const std::vector<Size>& sizes);
void SetTypicalRange(Param& param, const std::vector<Size>& sizes);

}  // namespace ugtune
