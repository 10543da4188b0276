#pragma once

#include <cstdint>

#include "ir/op.h"

namespace ugtune {

// A value computed in higher precision, with how far a correct kernel may be from it.
// An infinite error allows anything. An integer or bool is either exact or unknown.
struct Bounded {
  double real = 0;
  int64_t integer = 0;
  double error = 0;
};

// `type` is the operands' type.
Bounded ApplyBounded(Op op, DType type, const Bounded& a, const Bounded& b);
Bounded SelectBounded(DType type, const Bounded& test, const Bounded& a, const Bounded& b);
Bounded CastBounded(DType to, DType from, const Bounded& value);

// A term of a sum, if it may be the product of two factors that were rounded to tf32.
Bounded WithTf32Error(Bounded term);

// A reduction whose terms a kernel may combine in any order.
class BoundedFold {
 public:
  BoundedFold(Op op, DType type);
  void Add(const Bounded& term);
  // As if the other's terms had been added here.
  void Merge(BoundedFold other);
  Bounded Result() const;

 private:
  Op op_;
  DType type_;
  Bounded folded_;
  // For a sum of floats.
  long double sum_ = 0;
  double magnitude_ = 0;
  double nonzero_terms_ = 0;
  bool all_integers_ = true;
  // For a product of floats.
  double doublings_ = 0;
  double halvings_ = 0;
};

// True if element `index` of `array` is a result that `expected` allows.
bool Allows(const Bounded& expected, const void* array, int64_t index, DType type);

}  // namespace ugtune
