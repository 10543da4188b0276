#pragma once

#include <vector>

#include "ir/graph/flow.h"

namespace ugtune::cut {

// What the choice of parts needs to know of a value. Other values are named by position, or -1.
struct Traits {
  std::vector<Expr> reads;
  // What it multiplies, or each of its terms does, also through temporaries of the same size.
  std::vector<Expr> factors;
  double points = 1;  // Its elements, at the usual sizes.
  double work = 1;    // The same, times the terms of each.
  int weight = 0;     // Its operators and accesses, outside indices.
  // Of one element, with that of the operands that serve nothing else. As in OpTraits.
  int cost = 0;

  bool product = false;   // A sum that uses an operand for several of its elements.
  bool constant = false;  // It is the same in every call.
  // Cheap arithmetic on parameters that is smaller as it is: a mask, or quantised weights.
  bool unpacks = false;
  bool spreads = false;    // It is a view, or cheap and much larger than its operands.
  bool transient = false;  // It is a `recompute(...)`, or as large as one that it follows from.
  bool decides = false;    // It goes on to be truncated, rounded or compared.

  int tail_of = -1;  // A product of its size that serves it alone.
  int row_of = -1;   // A fold of its size that it is, or follows from.
  // A softmax is found by these.
  int scores = -1;        // A product of its size, or its terms' size, that it follows from.
  int statistic_of = -1;  // The scores of a maximum that it follows from.
  bool exponential = false;

  // The scores, if it is a softmax of them, or a product that takes one.
  int SoftmaxOf() const { return exponential && scores == statistic_of ? scores : -1; }
};

// False for a sum or a product, whose order is free. An extreme is one of its terms.
inline bool KeepsBits(Expr node) {
  return !node->IsFold() || node->reduction() == Op::kMax || node->reduction() == Op::kMin;
}

std::vector<Traits> FindTraits(Flow& flow);

}  // namespace ugtune::cut
