#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <unordered_map>
#include <vector>

#include "ir/kernel/kernel.h"
#include "ir/reference/error_bound.h"
#include "ir/reference/sum_rules.h"

namespace ugtune {

class ScatteredOutput;

// The point that comes `number`th, in row-major order, of those below `extents`.
std::vector<int64_t> PointAt(const std::vector<int64_t>& extents, int64_t number);

// Evaluates single output elements of a Kernel as received, with an error bound for each. It uses
// nothing of the canonical form or the lowering, so it can judge both.
class Reference {
 public:
  // The kernel's sizes must be fixed, and its inputs dense.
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
  // For one that scatters, see ScatteredOutput.
  Bounded Evaluate(const Statement& statement, const std::vector<int64_t>& point);
  // The same, but where an argmax could go several ways, a value for each. Any of them is right.
  std::vector<Bounded> Outcomes(const Statement& statement, const std::vector<int64_t>& point);

  // The node evaluations so far: a measure of time that is the same on every machine.
  int64_t work() const { return work_; }

 private:
  friend class ScatterTerms;
  friend class ScatteredOutput;

  // An expression is evaluated at many points at once, to spread the cost of walking it.
  // A column has one value for each point, or a single one that holds for all.
  using Column = std::vector<Bounded>;
  struct Batch {
    std::vector<std::vector<int64_t>> axes;  // Columns, by axis.
    std::unordered_map<Expr, Column> known;
  };
  static constexpr int64_t kBatchPoints = 1024;
  template <typename T>
  static const T& Row(const std::vector<T>& column, size_t row) {
    return column[column.size() == 1 ? 0 : row];
  }

  // The terms of a fold at one point of its free axes: a box of the axes that it runs over.
  struct Terms {
    Expr node = nullptr;
    std::vector<int64_t> point;
    std::vector<int> over;
    std::vector<int64_t> origin;
    std::vector<int64_t> extents;
  };

  explicit Reference(const Reference* trunk);

  const Column& Values(Expr node, Batch& batch);
  // For an operand that is truncated, rounded or compared.
  Column Deciding(Expr node, Batch& batch);
  Column Compute(Expr node, Batch& batch);
  Column Access(Expr node, Batch& batch);
  Bounded Element(Expr access, const std::vector<int64_t>& indices, int64_t flat);
  Bounded Input(int param, int64_t element) const;
  Bounded Final(int param, int64_t element);
  Batch BatchAt(const std::vector<int>& axes, const std::vector<int64_t>& point) const;
  Batch BatchOf(const Terms& terms, int64_t first, int64_t rows) const;
  Bounded At(Expr node, const std::vector<int>& axes, const std::vector<int64_t>& point);
  static Bounded AsStored(DType type, const Bounded& value);

  // Each takes a value for each of the node's free axes.
  Terms TermsAt(Expr node, const std::vector<int64_t>& point) const;
  int64_t FlatPoint(Expr node, const std::vector<int64_t>& point) const;
  Bounded Fold(Expr node, const std::vector<int64_t>& point);
  Bounded RunningFold(Expr scan, std::vector<int64_t> point);
  // The positions that an argmax or argmin may give, or one that is unknown.
  const Column& Winners(Expr node, const std::vector<int64_t>& point);

  // Leaves out the terms that bounds from data make void.
  void KeepLive(Terms& terms);
  // Both fold the terms from `first` until `end`.
  BoundedFold FoldOnAllCores(const Terms& terms, int64_t first, int64_t end);
  BoundedFold FoldHere(const Terms& terms, int64_t first, int64_t end);
  void AddTerms(Expr node, Batch& batch, size_t rows, BoundedFold& fold);
  // For each block of a scan's row, the fold of those before it.
  const std::vector<BoundedFold>& Carries(const Terms& row);

  // The values of `node` at one point, for each way that its open choices of an integer can go.
  // `chosen` has that point, and the choices made so far.
  void Explore(Expr node, Batch chosen, Column& found);
  Column WaysOf(Expr choice, Batch& batch);

  using Task = std::function<void(Reference& reference, int64_t first, int64_t length)>;
  // Runs `task` on each piece of [`first`, `end`), on all cores.
  void OnBranches(int64_t first, int64_t end, int64_t piece, const Task& task);
  // Likewise from 0, but the first piece runs here, and finds what they all share.
  void InPieces(int64_t count, int64_t piece, const Task& task);

  // What has been found for each key, by the flat position of its point.
  template <typename Key, typename Value>
  using Memory = std::unordered_map<Key, std::unordered_map<int64_t, Value>>;
  template <typename Key, typename Value>
  const Value* Recall(Memory<Key, Value> Reference::* table, Key key, int64_t flat) const {
    if (const auto memory = (this->*table).find(key); memory != (this->*table).end()) {
      if (const auto found = memory->second.find(flat); found != memory->second.end())
        return &found->second;
    }
    return trunk_ == nullptr ? nullptr : trunk_->Recall(table, key, flat);
  }

  const Kernel& kernel_;
  std::vector<const void*> inputs_;
  bool tf32_;
  std::vector<int64_t> periods_;
  std::shared_ptr<const SumRules> rules_;
  const Reference* trunk_ = nullptr;
  Memory<int, Bounded> temporaries_;
  Memory<Expr, Bounded> folds_;
  Memory<Expr, Column> winners_;
  Memory<Expr, Column> scanned_blocks_;
  Memory<Expr, std::vector<BoundedFold>> carries_;
  Memory<int, Bounded> finals_;
  Memory<int, std::shared_ptr<const ScatteredOutput>> scattered_;  // Each at position 0.
  int64_t work_ = 0;
};

// After how many terms those of `reduction` provably repeat, in row-major order of its axes, if
// each parameter's elements repeat after `input_periods`. If they do not, the number of terms.
int64_t TermPeriod(const Kernel& kernel, Expr reduction, const std::vector<int64_t>& input_periods);

}  // namespace ugtune
