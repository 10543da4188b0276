#pragma once

#include <cstdint>
#include <vector>

#include "ir/reference/scatter_terms.h"

namespace ugtune {

// What the statements that scatter leave in one output.
class ScatteredOutput {
 public:
  // It takes one pass over their indices. The reference's kernel must outlive this object.
  ScatteredOutput(Reference& reference, int param);

  const std::vector<ScatterTerms>& statements() const { return statements_; }
  // The values that a flat element may have, any of which is right. None if no term goes there.
  std::vector<Bounded> Outcomes(Reference& reference, int64_t element) const;

 private:
  // What the terms are added to.
  Bounded Start(Reference& reference, int64_t element) const;
  std::vector<Bounded> Stores(Reference& reference, int64_t element) const;
  std::vector<Bounded> IntegerSums(Reference& reference, int64_t element) const;
  std::vector<Bounded> FloatSum(Reference& reference, int64_t element) const;
  void ForEachTerm(Reference& reference, int64_t element, bool added,
                   const std::function<void(const Bounded& term, bool sure)>& visit) const;

  int param_;
  DType type_;
  std::vector<ScatterTerms> statements_;
  SumRules::Sum sum_;  // Of all that add.
};

}  // namespace ugtune
