#pragma once

#include <vector>

#include "ir/gradient/draft.h"

namespace ugtune::gradient {

// Each point of the unknown axes that solves the equations comes from just one point of `free`:
// one where the tests hold, and each value is within its axis. Some axes may be new.
struct IndexSolution {
  AxisValues values;
  Axes free;
  std::vector<Expr> tests;
};

// Solves indices[i] == element[i]. The elements are free of `unknowns`.
IndexSolution SolveIndices(Draft& draft, const std::vector<Expr>& indices,
                           const std::vector<Expr>& element, const Axes& unknowns);

}  // namespace ugtune::gradient
