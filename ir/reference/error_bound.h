#pragma once

#include <cmath>
#include <cstdint>

#include "ir/expr/op.h"

namespace ugtune {

// A value computed in higher precision, with how far a correct kernel may be from it.
// An infinite error allows anything. An integer or bool is either exact or unknown.
struct Bounded {
  double real = 0;
  int64_t integer = 0;
  double error = 0;

  bool IsFinite() const { return std::isfinite(real) && std::isfinite(error); }
};

// `type` is the operands' type.
Bounded ApplyBounded(Op op, DType type, const Bounded& a, const Bounded& b);
Bounded SelectBounded(DType type, const Bounded& test, const Bounded& a, const Bounded& b);
Bounded CastBounded(DType to, DType from, const Bounded& value);

// A quotient that is truncated, rounded or compared: correctly rounded, if its operands are exact.
Bounded DecidingQuotient(DType type, const Bounded& a, const Bounded& b);
// A cast to 16 bits that may see the value at any scale.
Bounded RoundedAtAnyScale(DType to, Bounded value);
// `power`, if it may be multiplied by a rounded log2(e).
Bounded WithBaseTwoError(Bounded power);
// A term of a sum, if it may be the product of two factors that were rounded to tf32.
Bounded WithTf32Error(Bounded term);

// The roundings between a term of a sum of floats and the total.
struct SumDepth {
  double each = 1;  // For each term: more than one where the sums inside it may join this one.
  double most = INFINITY;
};

// A reduction whose terms a kernel may combine in any order.
class BoundedFold {
 public:
  BoundedFold(Op op, DType type, SumDepth depth = {});
  void Add(const Bounded& term);
  // In place of Add, for a void term that is not finite.
  void Skip() { skipped_ = true; }
  // As if the other's terms had been added here.
  void Merge(BoundedFold other);
  Bounded Result() const;

 private:
  Op op_;
  DType type_;
  Bounded folded_;
  // For a sum of floats.
  SumDepth depth_;
  long double sum_ = 0;
  double magnitude_ = 0;
  double nonzero_terms_ = 0;
  bool all_integers_ = true;
  bool has_nan_ = false;
  bool skipped_ = false;
  // For a product of floats.
  double doublings_ = 0;
  double halvings_ = 0;
};

// True if element `index` of `array` is a result that `expected` allows.
bool Allows(const Bounded& expected, const void* array, int64_t index, DType type);

}  // namespace ugtune
