#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include <functional>
#include <vector>

#include "ir/kernel/kernel.h"
#include "ir/reference/error_bound.h"

// What the notation lets a schedule do to a kernel's sums of floats, for the reference to allow.
namespace ugtune {

class SumRules {
 public:
  explicit SumRules(const Kernel& kernel);

  struct Sum {
    SumDepth depth;
    bool masked = false;  // A test on the indices may make terms void.
  };
  // The default for any other reduction.
  Sum Of(Expr reduction) const;

  // True for a cast to 16 bits in a running sum, whose operand may be rescaled only afterwards.
  bool RoundsBeforeRescaling(Expr cast) const { return early_roundings_.contains(cast); }
  // Beside such a cast, exp(x) may be taken as exp2(x * log2(e)).
  bool RelaxesExp() const { return !early_roundings_.empty(); }

  // For each of `rows` points, whether `term` is surely void there. `holds` evaluates a test.
  std::vector<bool> VoidRows(Expr term, size_t rows,
                             const std::function<bool(Expr test, size_t row)>& holds) const;

 private:
  // The nodes under `root`, those of temporaries too. `enter` can leave a node's operands out.
  std::vector<Expr> Under(Expr root, const std::function<bool(Expr)>& enter) const;
  std::vector<Expr> OutsideReductions(Expr root) const;
  bool IsOfIndices(Expr value) const;
  bool IsIndexMask(Expr select) const;
  void FindEarlyRoundings(Expr term);
  Sum Describe(Expr sum) const;

  const Kernel& kernel_;
  absl::flat_hash_map<Expr, Sum> sums_;
  absl::flat_hash_set<Expr> early_roundings_;
  absl::flat_hash_set<Expr> index_masks_;
};

}  // namespace ugtune
