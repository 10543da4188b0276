#include "ir/kernel/writes.h"

#include <algorithm>
#include <optional>
#include <set>
#include <string>
#include <utility>

#include "base/util.h"
#include "ir/expr/assumptions.h"
#include "ir/expr/builder.h"
#include "ir/kernel/prover.h"
#include "ir/kernel/sizes.h"

namespace ugtune {
namespace {

// True if its `written` is not the whole truth.
bool WritesBySizes(const Kernel& kernel, const Statement& statement) {
  if (kernel.sizes.empty()) return false;
  const auto has_length = [&](int axis) { return kernel.axes[axis].length.has_value(); };
  return !kernel.params[statement.output].lengths.empty() ||
         std::ranges::any_of(statement.axes, has_length) ||
         !NodesOf(Op::kSize, statement.indices).empty();
}

// The values of one index where each size is at its most. Nothing unless that is affine.
std::optional<Strided> LargestIndex(const Kernel& kernel, const Statement& statement, int dim) {
  if (statement.indices[dim]->reads_memory) return std::nullopt;
  Builder builder;
  Rewriter simplify(builder, [&](Expr node, Rewriter&) -> Expr {
    if (node->op == Op::kSize) return builder.Int(node->range.max);
    if (node->IsFold()) return node;
    return node->op == Op::kVar ? builder.Var(node->var(), node->extent()) : nullptr;
  });
  const Linear sum = Linear::Of(simplify(statement.indices[dim]));
  const std::vector<int>& axes = statement.axes;
  Strided result = {kernel.Extents(axes), std::vector<int64_t>(axes.size()), sum.constant};
  for (const auto& [term, coefficient] : sum.terms) {
    if (term->op != Op::kVar) return std::nullopt;
    result.strides[IndexOf(axes, term->var())] = coefficient;
  }
  return result;
}

// A digit for each axis of `point`. Nothing unless `position` is affine in them.
std::optional<std::vector<Prover::Digit>> DigitsOf(const Kernel& kernel, Prover& prover,
                                                   const Prover::Point& point,
                                                   Polynomial position) {
  std::vector<Prover::Digit> digits;
  for (const auto& [axis, value] : point) {
    auto [stride, rest] = position.Split(value.terms.begin()->first[0]);
    if (prover.Varies(stride)) return std::nullopt;
    digits.push_back({std::move(stride), prover.Of(kernel.axes[axis].Length())});
    position = std::move(rest);
  }
  return prover.Varies(position) ? std::nullopt : std::optional(std::move(digits));
}

bool IsNameTaken(const Kernel& kernel, const std::string& name) {
  const auto has_it = [&](const auto& item) { return item.name == name; };
  return std::ranges::any_of(kernel.sizes, has_it) || std::ranges::any_of(kernel.params, has_it) ||
         std::ranges::any_of(kernel.axes, has_it) || std::ranges::any_of(kernel.statements, has_it);
}

Statement ZeroEverywhere(Kernel& kernel, int output) {
  const Param& param = kernel.params[output];
  Statement zeros = {
      .name = param.name, .value = kernel.pool->Intern({.type = param.type}), .output = output};
  for (const Formula& length : LengthsOf(param)) {
    int axis = 0;
    while (axis < Count(kernel.axes) &&
           (kernel.axes[axis].Length() != length || Contains(zeros.axes, axis)))
      ++axis;
    if (axis == Count(kernel.axes)) {
      std::string name = param.name + "_" + std::to_string(zeros.axes.size());
      while (IsNameTaken(kernel, name)) name += '_';
      SetLength(kernel.axes.emplace_back(Axis{name}), length, kernel.sizes);
    }
    zeros.axes.push_back(axis);
  }
  zeros.indices = kernel.AxisValues(zeros.axes);
  zeros.written = ElementsWritten(kernel, zeros);
  return zeros;
}

// The statements write distinct elements, so it is enough to count them.
bool WriteAllOf(const Kernel& kernel, int param, const std::vector<const Statement*>& writers) {
  Prover prover(kernel);
  Polynomial count;
  for (const Statement* statement : writers) {
    if (statement->scatters || !statement->WritesAny()) continue;
    Polynomial points = Polynomial::Constant(statement->written.count());
    if (!kernel.sizes.empty()) {
      points = Polynomial::Constant(1);
      for (const int axis : statement->axes)
        points = points * prover.Of(kernel.axes[axis].Length());
    }
    count = count + points;
  }
  Polynomial elements = Polynomial::Constant(1);
  for (const Formula& length : LengthsOf(kernel.params[param]))
    elements = elements * prover.Of(length);
  return kernel.params[param].elements() == 0 || prover.AtMost(elements, count);
}

}  // namespace

bool IsAffine(const Kernel& kernel, const Statement& statement, int dim) {
  if (!LargestIndex(kernel, statement, dim)) return false;
  if (!WritesBySizes(kernel, statement)) return true;
  Prover prover(kernel);
  const Prover::Point point = prover.AnyPoint(statement.axes);
  return DigitsOf(kernel, prover, point, prover.Of(statement.indices[dim], point)).has_value();
}

Strided ElementsWritten(const Kernel& kernel, const Statement& statement) {
  Strided written = {kernel.Extents(statement.axes), std::vector<int64_t>(statement.axes.size())};
  if (statement.scatters || written.count() == 0) return written;
  const std::vector<int64_t>& shape = kernel.params[statement.output].shape;
  for (int dim = 0; dim < Count(shape); ++dim) {
    const Strided index = LargestIndex(kernel, statement, dim).value();
    written.offset = written.offset * shape[dim] + index.offset;
    for (size_t axis = 0; axis < index.strides.size(); ++axis)
      written.strides[axis] = written.strides[axis] * shape[dim] + index.strides[axis];
  }
  return written;
}

bool WritesOnce(const Kernel& kernel, const Statement& statement) {
  if (!statement.WritesAny()) return true;
  if (!WritesBySizes(kernel, statement)) return statement.written.IsNested();
  Prover prover(kernel);
  const Prover::Point point = prover.AnyPoint(statement.axes);
  Polynomial flat;
  for (int dim = 0; dim < Count(statement.indices); ++dim) {
    const Formula length = kernel.params[statement.output].Length(dim);
    prover.AssumePositive(length);  // It holds an index.
    flat = flat * prover.Of(length) + prover.Of(statement.indices[dim], point);
  }
  const auto digits = DigitsOf(kernel, prover, point, flat);
  return digits && prover.AreNested(*digits);
}

bool WriteApart(const Kernel& kernel, const Statement& a, const Statement& b) {
  if (!a.WritesAny() || !b.WritesAny()) return true;
  const int rank = Count(a.indices);
  for (int dim = 0; dim < rank; ++dim) {
    const Interval ours = a.indices[dim]->range;
    const Interval theirs = b.indices[dim]->range;
    if (ours.max < theirs.min || theirs.max < ours.min) return true;
  }
  const bool fixed = !WritesBySizes(kernel, a) && !WritesBySizes(kernel, b);
  if (fixed && !a.scatters && !b.scatters && a.written.DisjointFrom(b.written)) return true;
  // Unless an index names a size, its values at the largest sizes include those at any other.
  for (int dim = 0; dim < rank; ++dim) {
    const std::vector<Expr> indices = {a.indices[dim], b.indices[dim]};
    if (std::ranges::any_of(indices, IsFromData) || !NodesOf(Op::kSize, indices).empty()) continue;
    const std::optional<Strided> ours = LargestIndex(kernel, a, dim);
    const std::optional<Strided> theirs = LargestIndex(kernel, b, dim);
    if (ours && theirs && ours->DisjointFrom(*theirs)) return true;
  }
  Prover prover(kernel);
  const Prover::Point ours = prover.AnyPoint(a.axes);
  const Prover::Point theirs = prover.AnyPoint(b.axes);
  for (int dim = 0; dim < rank; ++dim) {
    const Polynomial index = prover.Of(a.indices[dim], ours);
    if (prover.Differ(index, prover.Of(b.indices[dim], theirs))) return true;
  }
  return false;
}

void StartAddedOutputsAtZero(Kernel& kernel) {
  std::set<int> added;
  for (const Statement& statement : kernel.statements) {
    if (statement.adds) added.insert(statement.output);
  }
  for (const int output : added) {
    if (kernel.params[output].input || kernel.WritesAllOf(output)) continue;
    for (Statement& statement : kernel.statements) {
      if (statement.output != output) continue;
      statement.scatters = statement.adds = true;
      statement.written = ElementsWritten(kernel, statement);
    }
    Statement zeros = ZeroEverywhere(kernel, output);
    kernel.statements.push_back(std::move(zeros));
  }
}

bool Kernel::WritesAllOf(int param) const {
  std::vector<const Statement*> writers;
  for (const Statement& statement : statements) {
    if (statement.output == param) writers.push_back(&statement);
  }
  return WriteAllOf(*this, param, writers);
}

std::vector<bool> WhollyWritten(const Kernel& kernel) {
  std::vector<std::vector<const Statement*>> writers(kernel.params.size());
  for (const Statement& statement : kernel.statements) {
    if (statement.output >= 0) writers[statement.output].push_back(&statement);
  }
  std::vector<bool> whole(writers.size());
  for (int param = 0; param < Count(whole); ++param)
    whole[param] = kernel.params[param].output && WriteAllOf(kernel, param, writers[param]);
  return whole;
}

}  // namespace ugtune
