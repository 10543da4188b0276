#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <unordered_map>
#include <vector>

#include "ir/kernel/kernel.h"
#include "ir/reference/error_bound.h"
#include "ir/reference/sum_rules.h"

namespace ugtune {

// The point that comes `number`th, in row-major order, of those below `extents`.
std::vector<int64_t> PointAt(const std::vector<int64_t>& extents, int64_t number);

// Evaluates single output elements of a Kernel as received, with an error bound for each. It uses
// nothing of the canonical form or the lowering, so it can judge both.
class Reference {
 public:
  // `inputs` has a pointer for each parameter, null for a pure output. They and the kernel must
  // outlive this object. With `tf32`, the bounds allow for that format in sums of f32 products.
  // With `periods`, each input holds only that many elements, and the rest repeat those.
  Reference(const Kernel& kernel, std::vector<const void*> inputs, bool tf32 = false,
            std::vector<int64_t> periods = {});

  // An evaluator for another thread, which knows what this one has found. This one must not be
  // used until all its branches are gone.
  Reference Branch() const;

  // What an output statement stores at `point`, which has a value for each of its axes. A long
  // reduction runs on all cores, and its result does not depend on how many those are.
  Bounded Evaluate(const Statement& statement, const std::vector<int64_t>& point);

  // The node evaluations so far: a measure of time that is the same on every machine.
  int64_t work() const { return work_; }

 private:
  // An expression is evaluated at many points at once, to spread the cost of walking it.
  // A column has one value for each point, or a single one that holds for all.
  using Column = std::vector<Bounded>;
  struct Batch {
    std::vector<std::vector<int64_t>> axes;  // Columns, by axis.
    std::unordered_map<Expr, Column> known;
  };

  explicit Reference(const Reference* trunk);

  const Column& Values(Expr node, Batch& batch);
  // For an operand that is truncated, rounded or compared.
  Column Deciding(Expr node, Batch& batch);
  Column Compute(Expr node, Batch& batch);
  Column Access(Expr node, Batch& batch);
  Bounded Element(Expr access, const std::vector<int64_t>& indices, int64_t flat);
  Bounded At(Expr node, const std::vector<int>& axes, const std::vector<int64_t>& point);
  Bounded Fold(Expr node, const std::vector<int64_t>& point);
  // Both fold the terms from `first` until `end`.
  BoundedFold FoldOnAllCores(Expr node, const std::vector<int64_t>& point, int64_t first,
                             int64_t end);
  BoundedFold FoldHere(Expr node, const std::vector<int64_t>& point, int64_t first, int64_t end);
  void AddTerms(Expr node, Batch& batch, size_t rows, BoundedFold& fold);

  // Reductions and temporaries, by the flat position of their point.
  using Memory = std::unordered_map<int64_t, Bounded>;
  template <typename Table, typename Key>
  const Bounded* Recall(Table Reference::* table, Key key, int64_t flat) const;

  const Kernel& kernel_;
  std::vector<const void*> inputs_;
  bool tf32_;
  std::vector<int64_t> periods_;
  std::shared_ptr<const SumRules> rules_;
  const Reference* trunk_ = nullptr;
  std::unordered_map<Expr, Memory> folds_;
  std::map<int, Memory> temporaries_;
  int64_t work_ = 0;
};

// After how many terms those of `reduction` provably repeat, in row-major order of its axes, if
// each parameter's elements repeat after `input_periods`. If they do not, the number of terms.
int64_t TermPeriod(const Kernel& kernel, Expr reduction, const std::vector<int64_t>& input_periods);

}  // namespace ugtune
