#pragma once

#include "ir/canonical/program.h"

// A term of a sum is void where a `select` on the indices, or on a bound for them, makes it zero:
// as a factor, or through exp(-inf). It then adds nothing, even if its other factors are NaN.
namespace ugtune {

// True for an ordering of integers that reads memory, but not along one of its axes: `t < n[b]`.
bool IsBound(Expr test);

// Makes each select's orderings of axes and data `axes + clamped data < constant`, which cannot
// wrap, and which loops can be solved from.
void ClampBounds(Program& program);
// A sum that is negative just where such a test holds. It takes fewer steps, and more bits.
Expr UnclampedExcess(Builder& builder, Expr test);

// False where a mask makes `value` -inf.
Expr AboveMinusInfinity(const Program& program, Expr value);

// Makes each sum's term select(where it is not void, term, 0). Plain arithmetic is right from then
// on, and skipping what that test rules out changes no result.
void MaskVoidTerms(Program& program);

struct Term {
  Expr value = nullptr;
  Expr counts = nullptr;  // A test of indices and bounds. Null for everywhere.
};
Term TermOf(const Stage& stage);
bool SumsProducts(const Stage& stage);

// `!test`, in the form `terms < constant` if `test` has it.
Expr Opposite(Builder& builder, Expr test);

}  // namespace ugtune
