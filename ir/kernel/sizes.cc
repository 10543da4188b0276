#include "ir/kernel/sizes.h"

#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <memory>

#include "base/error.h"
#include "base/util.h"
#include "ir/kernel/layout.h"
#include "ir/kernel/writes.h"

namespace ugtune {
namespace {

// Copies a kernel for narrower ranges of its sizes. The nodes' ranges follow from those, so the
// copy has a pool of its own.
class Resizer {
 public:
  Resizer(Kernel kernel, std::vector<Size> sizes)
      : kernel_(std::move(kernel)),
        old_pool_(std::exchange(kernel_.pool, std::make_shared<ExprPool>())) {
    kernel_.sizes = std::move(sizes);
    for (int i = 0; i < Count(kernel_.sizes); ++i)
      values_.push_back(Settled(Formula::OfSize(i), kernel_.sizes));
  }

  Kernel Resize() && {
    for (int i = 0; i < Count(kernel_.params); ++i) {
      Resize(kernel_.params[i]);
      NormalizeStrides(kernel_, i);
    }
    for (Axis& axis : kernel_.axes)
      SetLength(axis, Substituted(axis.Length(), values_), kernel_.sizes);
    for (Statement& statement : kernel_.statements) {
      statement.value = Copy(statement.value);
      for (Expr& index : statement.indices) index = Copy(index);
      if (statement.output >= 0) statement.written = ElementsWritten(kernel_, statement);
    }
    return std::move(kernel_);
  }

 private:
  void Resize(Param& param) const {
    std::vector<Formula> lengths = LengthsOf(param);
    for (Formula& length : lengths) length = Substituted(length, values_);
    SetShape(param, lengths, kernel_.sizes);
    for (Formula& stride : param.strides) stride = Substituted(stride, values_);
    if (param.low_formula) param.low_formula = Substituted(*param.low_formula, values_);
    if (param.high_formula) param.high_formula = Substituted(*param.high_formula, values_);
    SetTypicalRange(param, kernel_.sizes);
  }

  Expr Copy(Expr node) {
    if (const auto found = copies_.find(node); found != copies_.end()) return found->second;
    const Expr copy = Rebuilt(node);
    return copies_[node] = copy;
  }

  Expr Rebuilt(Expr node) {
    ExprPool& pool = *kernel_.pool;
    if (node->op == Op::kVar) return kernel_.AxisValue(node->var());
    if (node->op == Op::kSize) {
      const Formula& value = values_[node->size()];
      return pool.Intern(value.IsConst() ? Node{.integer = value.value}
                                         : SizeLeaf(kernel_.sizes, node->size()));
    }
    Node copy = *node;
    for (Expr& arg : copy.args) arg = Copy(arg);
    if (node->op == Op::kRead)
      return pool.Intern(std::move(copy), kernel_.statements[node->temporary()].value);
    // A size that is now fixed becomes the literal that it would have been.
    const bool literal =
        IsUnroundedCast(node) || (node->op == Op::kCast && node->type == DType::kF32);
    if (literal && IsFormula(copy.args[0]) && !node->args[0]->IsConst()) {
      const Formula size = Formula::Of(copy.args[0]);
      if (size.IsConst())
        return pool.Intern({.type = node->type, .real = static_cast<float>(size.value)});
    }
    return pool.Intern(std::move(copy));
  }

  Kernel kernel_;
  std::shared_ptr<ExprPool> old_pool_;
  std::vector<Formula> values_;
  absl::flat_hash_map<Expr, Expr> copies_;
};

}  // namespace

Kernel AtSizes(const Kernel& kernel, const std::vector<int64_t>& values) {
  if (values.size() != kernel.sizes.size()) {
    Refuse("`{}` has {} run-time sizes, but {} are given", kernel.name, kernel.sizes.size(),
           values.size());
  }
  if (values.empty()) return kernel;
  std::vector<Size> sizes = kernel.sizes;
  for (size_t i = 0; i < sizes.size(); ++i) {
    Size& size = sizes[i];
    if (values[i] < size.least || values[i] > size.most) {
      Refuse("size `{}` is {}, outside its range of {}..{}", size.name, values[i], size.least,
             size.most + 1);
    }
    size.least = size.most = size.typical = values[i];
  }
  Kernel fixed = Resizer(kernel, std::move(sizes)).Resize();
  fixed.sizes.clear();
  return fixed;
}

Kernel Narrowed(const Kernel& kernel, int size, const Size& range) {
  std::vector<Size> sizes = kernel.sizes;
  Size& old = sizes.at(size);
  if (range.least > range.most || range.least < old.least || range.most > old.most) {
    Refuse("{}..{} is no part of the range of `{}`, which is {}..{}", range.least, range.most + 1,
           old.name, old.least, old.most + 1);
  }
  old = {old.name, range.least, range.most, std::clamp(range.typical, range.least, range.most)};
  return Resizer(kernel, std::move(sizes)).Resize();
}

Kernel Narrowed(Kernel kernel, const std::vector<Size>& ranges) {
  for (int i = 0; i < Count(ranges); ++i) {
    if (ranges[i] != kernel.sizes[i]) kernel = Narrowed(kernel, i, ranges[i]);
  }
  return kernel;
}

bool Holds(const std::vector<Size>& sizes, const std::vector<int64_t>& values) {
  return std::ranges::equal(sizes, values, [](const Size& size, int64_t value) {
    return value >= size.least && value <= size.most;
  });
}

std::pair<int, int> HomeOf(const Kernel& kernel, int size) {
  for (int param = 0; param < Count(kernel.params); ++param) {
    for (const auto& [dim, length] : kernel.params[param].lengths) {
      if (kernel.params[param].input && length == Formula::OfSize(size)) return {param, dim};
    }
  }
  return {-1, -1};
}

Formula Substituted(const Formula& formula, const std::vector<Formula>& sizes) {
  if (formula.operands.empty()) return formula.IsConst() ? formula : sizes[formula.value];
  return Formula::Apply(formula.op, Substituted(formula.operands[0], sizes),
                        Substituted(formula.operands[1], sizes));
}

Formula Settled(const Formula& formula, const std::vector<Size>& sizes) {
  if (formula.IsConst()) return formula;
  const Interval range = formula.Range(sizes);
  return range.min == range.max ? Formula::Constant(range.min) : formula;
}

std::vector<Formula> LengthsOf(const Param& param) {
  std::vector<Formula> lengths;
  for (int dim = 0; dim < Count(param.shape); ++dim) lengths.push_back(param.Length(dim));
  return lengths;
}

void SetLength(Axis& axis, const Formula& length, const std::vector<Size>& sizes) {
  const Formula settled = Settled(length, sizes);
  axis.extent = settled.IsConst() ? settled.value : settled.Range(sizes).max;
  axis.length = settled.IsConst() ? std::nullopt : std::optional(settled);
}

void SetShape(Param& param, const std::vector<Formula>& lengths, const std::vector<Size>& sizes) {
  param.shape.clear();
  param.lengths.clear();
  for (const Formula& length : lengths) {
    Axis dimension;
    SetLength(dimension, length, sizes);
    if (dimension.length) param.lengths[Count(param.shape)] = *dimension.length;
    param.shape.push_back(dimension.extent);
  }
}

void SetTypicalRange(Param& param, const std::vector<Size>& sizes) {
  const auto set = [&](std::optional<Formula>& formula, double& end) {
    if (formula) end = static_cast<double>(formula->Typical(sizes));
    if (formula && formula->IsConst()) formula.reset();
  };
  // `in 1..T` is empty where T is 0. The end that is fixed holds.
  const bool high_follows = param.high_formula.has_value();
  set(param.low_formula, param.low);
  set(param.high_formula, param.high);
  if (high_follows) param.high = std::max(param.low, param.high);
  param.low = std::min(param.low, param.high);
}

}  // namespace ugtune
