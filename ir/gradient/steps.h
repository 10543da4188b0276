#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "ir/gradient/draft.h"

// The steps of Differentiate, in order.
namespace ugtune::gradient {

struct Forward {
  std::vector<Statement> outputs;  // Their values have not been rounded to 16 bits.
  std::set<int> recomputed;  // The temporaries whose reductions the source put in `recompute`.
  // Those that hold a root of a reduction for each row, as a normalisation's scale is.
  std::set<int> scales;
};
Forward ReadForward(const Kernel& source, Draft& draft);

// True where a statement with `=` writes the element at `target`.
Expr IsOverwritten(Draft& draft, const std::vector<Statement>& stores, const Axes& target);

// The maxima that these values do not depend on, as softmax does not on the one that it subtracts.
std::set<int> IdleShifts(const Draft& draft, const std::vector<Expr>& values);

struct Backward {
  std::vector<Statement> outputs;
  // The maxima that are compared with their own terms, which must be computed with the same bits.
  std::set<int> compared;
};
// Both maps are from a parameter to that of its gradient.
Backward Reverse(Draft& draft, const Forward& forward, const std::map<int, int>& given,
                 const std::map<int, int>& wanted);

// The temporaries that these values need, and that `enter` accepts or that one of those reads.
std::set<int> TemporariesUnder(const Draft& draft, const std::vector<Expr>& values,
                               const std::function<bool(int)>& enter = nullptr);

// Gives the readers of each large sum, such as attention's scores, a copy in `recompute` for each
// direction in which they go through it. Then it is never stored. With `in_one_pass`, a reader
// that needs the total of a row gets a copy too, so that a GPU need not hold whole rows.
void RecomputeLargeSums(Draft& draft, const std::vector<Statement>& outputs,
                        const std::set<int>& chosen, const std::set<int>& compared,
                        bool in_one_pass);

// A kernel with these of the draft's parameters, in this order, and with what its outputs need.
Kernel WriteKernel(const Draft& draft, const std::string& name,
                   const std::vector<std::pair<int, Param>>& params,
                   const std::vector<Statement>& outputs);

// The values and the indices.
std::vector<Expr> RootsOf(const std::vector<Statement>& statements);
// `name`, or that with a number. It joins `taken`.
std::string TakeName(const std::string& name, std::set<std::string>& taken);

}  // namespace ugtune::gradient
