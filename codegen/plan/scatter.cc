#include "codegen/plan/scatter.h"

#include <algorithm>
#include <cstdlib>
#include <map>

#include "base/util.h"

namespace ugtune {
namespace {

// The `unknown` axes that the value of `index` gives away, if it gives away all that it has: each
// must then step over all the finer ones, as digits do.
Dim AxesToldBy(Expr index, const Dim& unknown) {
  std::multimap<__int128, Expr> by_step;
  for (const auto& [term, coefficient] : Linear::Of(index).terms) {
    if (!Intersects(term->vars, unknown)) continue;
    if (term->op != Op::kVar) return {};
    by_step.emplace(std::max(__int128{coefficient}, -__int128{coefficient}), term);
  }
  Dim told;
  __int128 span = 0;
  for (const auto& [step, axis] : by_step) {
    if (step <= span) return {};
    span += step * (axis->extent() - 1);
    if (span > INT64_MAX) return {};  // Indices wrap.
    told.push_back(axis->var());
  }
  return told;
}

}  // namespace

Dim DistinctAxes(const Stage& stage, const Dim& axes) {
  Dim unknown = axes;
  // What one index tells may settle another, as `b` does for `t` in `y[b, start[b] + t]`.
  for (size_t round = 0; round < axes.size(); ++round) {
    for (const Expr index : stage.stores[0].indices) {
      for (const int axis : AxesToldBy(index, unknown)) std::erase(unknown, axis);
    }
  }
  return Filter(axes, [&](int axis) { return !Contains(unknown, axis); });
}

bool MayGoInAnyOrder(const Program& program, const Store& store) {
  return !program.deterministic || (store.adds && IsInteger(store.value->type));
}

Dim AxisOfDimension(const Store& store, int dimension) {
  const Expr index = store.indices[dimension];
  return index->op == Op::kVar ? Dim{index->var()} : Dim{};
}

int64_t ElementsFrom(const Program& program, const Store& store, int first) {
  const std::vector<int64_t>& shape = program.params[store.param].shape;
  return Product({shape.begin() + first, shape.end()});
}

int OwnedDimension(const Program& program, const Stage& stage) {
  const Store& store = stage.stores[0];
  const std::vector<int64_t>& shape = program.params[store.param].shape;
  const Dim distinct = DistinctAxes(stage, stage.axes);
  int longest = -1;
  for (int dimension = 0; dimension < Count(shape); ++dimension) {
    const bool collides = !std::ranges::includes(distinct, store.indices[dimension]->vars);
    if (collides && (longest < 0 || shape[dimension] > shape[longest])) longest = dimension;
  }
  return longest;
}

}  // namespace ugtune
