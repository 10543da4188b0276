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

  struct Test {
    Expr test = nullptr;
    bool voids_if = false;
    bool operator==(const Test&) const = default;
  };
  struct Sum {
    SumDepth depth;
    bool masked = false;      // A test on the indices may make terms void.
    std::vector<Test> voids;  // These surely do.
    // Those of them that compare the summed axes with data. Other reductions have these too.
    std::vector<Test> bounds;
  };
  // For a reduction or a scan.
  const Sum& Of(Expr fold) const { return sums_.at(fold); }
  // For any number of these, added in one chain.
  Sum OfTerms(Expr term) const;

  // True for a cast to 16 bits in a running sum, whose operand may be rescaled only afterwards.
  bool RoundsBeforeRescaling(Expr cast) const { return early_roundings_.contains(cast); }
  // Beside such a cast, exp(x) may be taken as exp2(x * log2(e)).
  bool RelaxesExp() const { return !early_roundings_.empty(); }
  bool HasArgmax() const { return has_argmax_; }

 private:
  // The nodes under `root`, those of temporaries too. `enter` can leave a node's operands out.
  std::vector<Expr> Under(Expr root, const std::function<bool(Expr)>& enter) const;
  std::vector<Expr> OutsideReductions(Expr root) const;
  bool IsOfIndices(Expr value) const;
  bool IsIndexMask(Expr select) const;
  bool IsBoundFromData(Expr test, const std::vector<int>& over) const;
  void FindMasks(Expr reduction, Sum& sum) const;
  void FindEarlyRoundings(Expr term);
  Sum Describe(Expr fold) const;

  const Kernel& kernel_;
  absl::flat_hash_map<Expr, Sum> sums_;
  absl::flat_hash_set<Expr> early_roundings_;
  bool has_argmax_ = false;
};

}  // namespace ugtune
