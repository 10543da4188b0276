#pragma once

#include <string>
#include <vector>

#include "ir/gradient/draft.h"

namespace ugtune::gradient {

// The points at which some indices give one element. Indices are solved for axes where they can be,
// and what is left of the axes must be searched.
class Preimage {
 public:
  // The points are those of `axes`, and the element is at `target`, which has an axis for each
  // index. The two may share axes.
  Preimage(Draft& draft, const std::vector<Expr>& indices, const Axes& axes, const Axes& target);

  const Axes& searched() const { return searched_; }
  // True if searching would take far longer than going through the points once.
  bool IsCostly() const { return costly_; }
  bool ComparesWithData() const;

  // The rest are in terms of `target` and `searched`.
  Expr At(Expr value) const { return draft_.Substituted(value, values_); }
  // Together, true at the points.
  std::vector<Expr> Tests() const;
  // `value` at the points that pass `test`, and 0 elsewhere. A product of reads stays one.
  Expr Term(const std::string& name, Expr value, Expr test) const;

 private:
  Expr Padded(const std::string& name, Expr value) const;

  Draft& draft_;
  AxisValues values_;
  Axes searched_;
  Axes moved_;   // Those whose values are no plain axes of their own lengths.
  Axes unsure_;  // Those of them whose values may be out of range.
  std::vector<Expr> tests_;
  bool costly_ = false;
};

// Axes over an array of this shape: those of these indices, where they fit.
Axes AxesOver(Draft& draft, const std::vector<Formula>& shape,
              const std::vector<std::vector<Expr>>& index_lists);

}  // namespace ugtune::gradient
