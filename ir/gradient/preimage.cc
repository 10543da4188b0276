#include "ir/gradient/preimage.h"

#include <algorithm>
#include <utility>

#include "base/util.h"
#include "ir/expr/assumptions.h"
#include "ir/gradient/index_solver.h"

namespace ugtune::gradient {
namespace {

// How many times the points, and the elements, a search may visit. Tests that come from strides
// make void terms, which cost little, while each term of a comparison is paid for.
constexpr double kMostStridedSteps = 32;
constexpr double kMostComparedSteps = 2;

void CollectFactors(Expr value, std::vector<Expr>& factors) {
  if (value->op != Op::kMul) return factors.push_back(value);
  for (const Expr factor : value->args) CollectFactors(factor, factors);
}

}  // namespace

Preimage::Preimage(Draft& draft, const std::vector<Expr>& indices, const Axes& axes,
                   const Axes& target)
    : draft_(draft) {
  // While they are solved, the element's axes must differ from the points'.
  Axes taken = axes;
  Append(taken, target);
  AxisValues renamed;
  std::vector<Expr> element;
  for (const int axis : target) {
    element.push_back(draft.Var(taken.emplace_back(draft.Twin(axis, taken))));
    renamed[taken.back()] = draft.Var(axis);
  }
  IndexSolution solution = SolveIndices(draft, indices, element, axes);
  Append(taken, solution.free);
  std::ranges::sort(solution.free);
  for (const int axis : solution.free) {
    searched_.push_back(Contains(target, axis) ? taken.emplace_back(draft.Twin(axis, taken))
                                               : axis);
    renamed[axis] = draft.Var(searched_.back());
    if (Contains(axes, axis)) values_[axis] = renamed[axis];
  }
  bool compares = false;
  for (const Expr test : solution.tests) {
    tests_.push_back(draft.Substituted(test, renamed));
    compares |= IsFromData(test) && Intersects(test->vars, solution.free);
  }
  for (const auto& [axis, solved] : solution.values) {
    const Expr value = draft.Substituted(solved, renamed);
    const std::vector<Expr> range = draft.RangeTests(value, draft.AxisLength(axis));
    if (!Contains(axes, axis)) {
      Append(tests_, range);
      continue;
    }
    values_[axis] = value;
    if (value->op != Op::kVar || draft.AxisLength(value->var()) != draft.AxisLength(axis))
      moved_.push_back(axis);
    if (!range.empty()) unsure_.push_back(axis);
  }
  const auto points = [&](const Axes& over) {
    return static_cast<double>(Product(draft.kernel().Extents(over)));
  };
  costly_ = points(target) * points(searched_) >
            (compares ? kMostComparedSteps : kMostStridedSteps) * (points(axes) + points(target));
}

bool Preimage::ComparesWithData() const { return std::ranges::any_of(tests_, IsFromData); }

std::vector<Expr> Preimage::Tests() const {
  std::vector<Expr> tests = tests_;
  for (const int axis : unsure_)
    Append(tests, draft_.RangeTests(values_.at(axis), draft_.AxisLength(axis)));
  return tests;
}

Expr Preimage::Padded(const std::string& name, Expr value) const {
  if (value->op == Op::kNeg) return draft_.Neg(Padded(name, value->args[0]));
  if (value->op == Op::kCast) return draft_.Cast(value->type, Padded(name, value->args[0]));
  const auto ends_with = [&](int axis) {
    const int dim = IndexOf(value->args, draft_.Var(axis));
    return dim >= 0 && draft_.ShapeOf(value)[dim] == draft_.AxisLength(axis);
  };
  if (!value->IsAccess() || value->padded() || !std::ranges::all_of(unsure_, ends_with)) {
    Axes axes = value->vars;
    Append(axes, Except(unsure_, axes));
    value = draft_.Define(name, axes, value);
  }
  const Expr fill = unsure_.empty() ? nullptr : draft_.Zero(value->type);
  const std::vector<Expr> indices = At(value)->args;
  return value->op == Op::kLoad ? draft_.Load(value->buffer(), indices, fill)
                                : draft_.Read(value->temporary(), indices, fill);
}

Expr Preimage::Term(const std::string& name, Expr value, Expr test) const {
  if (value->op == Op::kNeg) return draft_.Neg(Term(name, value->args[0], test));
  const Expr passes = draft_.All({draft_.All(tests_), At(test)});
  if (moved_.empty()) return draft_.Where(passes, At(value));
  std::vector<Expr> factors = {value};
  if (!searched_.empty()) CollectFactors(value, factors = {});
  Expr moving = draft_.Number(1, value->type);
  Expr steady = moving;
  for (const Expr factor : factors) {
    Expr& product = Intersects(factor->vars, moved_) || searched_.empty() ? moving : steady;
    product = product->IsConst(1) ? factor : draft_.Mul(product, factor);
  }
  const Expr padded = Padded(name, moving);
  return draft_.Where(passes, steady->IsConst(1) ? padded : draft_.Mul(padded, At(steady)));
}

Axes AxesOver(Draft& draft, const std::vector<Formula>& shape,
              const std::vector<std::vector<Expr>>& index_lists) {
  Axes axes;
  for (int dim = 0; dim < Count(shape); ++dim) {
    Axes used;
    for (const std::vector<Expr>& indices : index_lists) Append(used, indices[dim]->vars);
    const auto fits = [&](int axis) { return draft.AxisLength(axis) == shape[dim]; };
    if (const Axes fitting = Filter(used, fits); !fitting.empty()) {
      const Axes free = Except(fitting, axes);
      axes.push_back(free.empty() ? draft.Twin(fitting[0], axes) : free[0]);
      continue;
    }
    const std::vector<Axis>& all = draft.kernel().axes;
    const auto longest = std::ranges::max_element(used, {}, [&](int a) { return all[a].extent; });
    axes.push_back(draft.NewAxis(used.empty() ? "at" : all[*longest].name + "_in", shape[dim]));
  }
  return axes;
}

}  // namespace ugtune::gradient
