#include "ir/ug/inverse.h"

#include <algorithm>

#include "base/util.h"
#include "ir/expr/assumptions.h"

namespace ugtune::ug {
namespace {

// Splitting one variable can put a division on another, without end.
constexpr int kMostTrades = 24;

}  // namespace

Inverse::Inverse(Trace& trace, const Access& store, const std::vector<int>& pinned)
    : trace_(trace),
      b_(trace.builder),
      originals_(trace.VarsOf(store)),
      index_(store.index),
      guard_(store.guard) {
  std::erase_if(originals_, [&](int var) { return Contains(pinned, var); });
  Point fresh;
  for (const int var : originals_) {
    point_[var] = trace.Var(var);
    fresh[var] = NewVar(trace.extents[var]);
  }
  Replace(fresh);
  for (int trades = 0; trades < kMostTrades && (NarrowToGuard() || SplitAtDivision());) ++trades;
  FindDigits();
}

Expr Inverse::NewVar(int64_t extent) {
  const Expr var = trace_.NewVar(extent);
  if (extent > 1) own_.push_back(var->var());
  return var;
}

void Inverse::Replace(const Point& values) {
  Rewriter substitute = Substitution(b_, values);
  for (auto& [var, value] : point_) value = substitute(value);
  index_ = substitute(index_);
  guard_ = substitute(guard_);
  std::erase_if(own_, [&](int var) { return values.contains(var); });
}

bool Inverse::IsOwn(Expr term) const { return term->op == Op::kVar && Contains(own_, term->var()); }

// Makes one variable of two that `sum` has as neighbouring digits.
bool Inverse::Merge(Expr sum) {
  const Linear own = Linear::Of(sum).Where([&](Expr term, int64_t) { return IsOwn(term); });
  for (const auto& [outer, large] : own.terms) {
    for (const auto& [inner, small] : own.terms) {
      if (__int128{small} * inner->extent() != large) continue;
      const Expr both = NewVar(outer->integer * inner->extent());
      Replace({{outer->var(), b_.Div(both, inner->extent())},
               {inner->var(), b_.Mod(both, inner->extent())}});
      return true;
    }
  }
  return false;
}

bool Inverse::NarrowToGuard() {
  for (const Expr test : Conjuncts(guard_)) {
    if (test->op != Op::kLt || test->args[0]->type != DType::kI64 || !test->args[1]->IsConst())
      continue;
    const Linear sum = Linear::Of(test->args[0]);
    if (sum.terms.size() != 1 || !IsOwn(sum.terms[0].first)) {
      // A merge helps if the index has the same two digits, as with a flat thread number.
      const Linear in_index = Linear::Of(index_).Where(
          [&](Expr term, int64_t) { return Intersects(term->vars, test->vars); });
      const auto has_it_whole = [&](const auto& term) {
        return IsDivision(term.first) ||
               (Count(in_index.terms) == Count(sum.terms) &&
                __int128{term.second} * sum.terms[0].second ==
                    __int128{in_index.terms[0].second} * sum.Stride(term.first->var()).value_or(0));
      };
      if (std::ranges::all_of(in_index.terms, has_it_whole) && Merge(test->args[0])) return true;
      continue;
    }
    const Expr var = sum.terms[0].first;
    Assumptions assumed(b_);
    assumed.Add(test);
    const Interval range = assumed.RangeOf(var);
    if (range == var->range) continue;
    Replace({{var->var(), b_.Add(NewVar(range.max - range.min + 1), range.min)}});
    return true;
  }
  return false;
}

bool Inverse::SplitAtDivision() {
  for (const Expr node : Reachable({index_})) {
    if (!IsDivision(node)) continue;
    const Expr whole = node->args[0];
    const int64_t divisor = node->args[1]->integer;
    if (!IsOwn(whole)) {
      if (Merge(whole)) return true;
      continue;
    }
    const Expr high = NewVar(CeilDiv(whole->integer, divisor));
    const Expr split = b_.Add(b_.Mul(high, divisor), NewVar(divisor));
    Replace({{whole->var(), split}});
    guard_ = b_.And(guard_, b_.Less(split, whole->integer));
    return true;
  }
  return false;
}

void Inverse::FindDigits() {
  const Linear index = Linear::Of(index_);
  std::vector<std::pair<Expr, int64_t>> candidates;
  for (const int var : own_) {
    const int64_t stride = index.Stride(var).value_or(0);
    candidates.emplace_back(trace_.Var(var),
                            stride < -kMostElements || stride > kMostElements ? 0 : stride);
  }
  std::ranges::sort(candidates, {}, [](const auto& digit) {
    return std::pair(std::abs(digit.second), -digit.first->integer);
  });
  __int128 reach = 0;
  for (const auto& [var, stride] : candidates) {
    if (std::abs(stride) <= reach) {
      free_.push_back(var);
      continue;
    }
    reach += __int128{std::abs(stride)} * (var->extent() - 1);
    digits_.insert(digits_.begin(), {var, stride});
  }
}

Inverse::Run Inverse::AnyAt(Expr element) const {
  // A digit with a negative stride counts down from its last value.
  Point lowest;
  for (const auto& [var, stride] : digits_)
    lowest[var->var()] = b_.Int(stride < 0 ? var->extent() - 1 : 0);
  Expr rest = b_.Sub(element, Substitution(b_, lowest)(index_));
  Expr exists = b_.AtMost(b_.Int(0), rest);
  Point digits;
  for (const auto& [var, stride] : digits_) {
    const Expr steps = b_.Div(rest, std::abs(stride));
    rest = b_.Mod(rest, std::abs(stride));
    exists = b_.And(exists, b_.Less(steps, var->extent()));
    digits[var->var()] = stride < 0 ? b_.Sub(lowest[var->var()], steps) : steps;
  }
  Rewriter substitute = Substitution(b_, digits);
  Run run = {b_.And(b_.And(exists, b_.Equals(rest, 0)), substitute(guard_)), point_};
  for (auto& [var, value] : run.point) value = substitute(value);
  return run;
}

// A free variable that neither the index nor the guard uses just repeats the store.
Point Inverse::LastOfIdleVars() const {
  Point last;
  for (const Expr var : free_) {
    if (!index_->Uses(var) && !guard_->Uses(var)) last[var->var()] = b_.Int(var->extent() - 1);
  }
  return last;
}

int64_t Inverse::SearchedPoints() const {
  const Point idle = LastOfIdleVars();
  int64_t points = 1;
  for (const Expr var : free_)
    points = Product({points, idle.contains(var->var()) ? 1 : var->extent()});
  return points;
}

Inverse::Run Inverse::LastAt(Expr element) const {
  Run run = AnyAt(element);
  const Point idle = LastOfIdleVars();
  for (auto& [var, value] : run.point) value = Substitution(b_, idle)(value);
  const auto searched = Filter(free_, [&](Expr var) { return !idle.contains(var->var()); });
  if (searched.empty()) return run;

  Expr number = b_.Int(0);
  for (const int var : originals_)
    number = b_.Add(b_.Mul(number, trace_.extents[var]), run.point[var]);
  const Expr last = trace_.Reduce(Op::kMax, b_.Select(run.exists, number, b_.Int(-1)), searched);
  run.exists = b_.AtMost(b_.Int(0), last);
  Expr rest = b_.Max(last, b_.Int(0));
  for (auto var = originals_.rbegin(); var != originals_.rend(); ++var) {
    run.point[*var] = b_.Mod(rest, trace_.extents[*var]);
    rest = b_.Div(rest, trace_.extents[*var]);
  }
  return run;
}

std::optional<Inverse::Lattice> Inverse::AsLattice() const {
  const Linear index = Linear::Of(index_);
  if (!guard_->IsConst(1) || index.terms.size() != digits_.size()) return std::nullopt;
  Lattice lattice = {.elements = {.offset = index.constant}, .point = point_};
  for (const auto& [var, stride] : digits_) {
    lattice.vars.push_back(var);
    lattice.elements.extents.push_back(var->extent());
    lattice.elements.strides.push_back(stride);
  }
  for (auto& [var, value] : lattice.point) value = Substitution(b_, LastOfIdleVars())(value);
  return lattice;
}

}  // namespace ugtune::ug
