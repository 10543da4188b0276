#include "ir/gradient/index_solver.h"

#include <algorithm>
#include <cstdlib>
#include <map>
#include <tuple>
#include <utility>

#include "base/util.h"
#include "ir/expr/assumptions.h"
#include "ir/kernel/prover.h"

namespace ugtune::gradient {
namespace {

// times * scale * atom. The scale follows from run-time sizes. Both it and the atom may be 1.
struct Addend {
  Expr atom = nullptr;
  int64_t times = 1;
  Expr scale = nullptr;
};
using Addends = std::vector<Addend>;

class IndexSolver {
 public:
  IndexSolver(Draft& draft, const Axes& unknowns)
      : d_(draft), one_(draft.Int(1)), all_(unknowns), solution_{.free = unknowns} {}

  IndexSolution Run(const std::vector<Expr>& indices, const std::vector<Expr>& element) {
    for (int i = 0; i < Count(indices); ++i) {
      const Expr index = WithoutDivisions(indices[i]);
      equations_.push_back(d_.Apply(Op::kSub, {index, element[i]}));
    }
    while (SolveOne()) {
    }
    for (const Expr equation : equations_) {
      const Addends sum = Split(equation);
      const Addends right = Filter(sum, [](const Addend& part) { return part.times < 0; });
      const Addends left = Filter(sum, [](const Addend& part) { return part.times > 0; });
      if (!sum.empty())
        solution_.tests.push_back(d_.Apply(Op::kEq, {Joined(Negated(right)), Joined(left)}));
    }
    return solution_;
  }

 private:
  static bool IsModest(int64_t number) {
    return number >= -kMostElements && number <= kMostElements;
  }

  void Collect(Addend part, Addends& sum) {
    const Expr node = part.atom;
    const auto collect = [&](Expr atom, int64_t times) { Collect({atom, times, part.scale}, sum); };
    const auto scales = [&](Expr number) {
      int64_t product = 0;
      return number->IsConst() && !__builtin_mul_overflow(number->integer, part.times, &product) &&
             IsModest(product);
    };
    if (node != one_ && scales(node)) return collect(one_, part.times * node->integer);
    if (node->op == Op::kNeg) return collect(node->args[0], -part.times);
    if (node->op == Op::kAdd || node->op == Op::kSub) {
      collect(node->args[0], part.times);
      return collect(node->args[1], node->op == Op::kAdd ? part.times : -part.times);
    }
    for (int i = 0; node->op == Op::kMul && i < 2; ++i) {
      const Expr factor = node->args[i];
      if (scales(factor)) return collect(node->args[1 - i], part.times * factor->integer);
      if (IsFormula(factor) && !factor->IsConst() && !node->vars.empty())
        return Collect({node->args[1 - i], part.times, d_.Mul(part.scale, factor)}, sum);
    }
    const auto same = std::ranges::find_if(
        sum, [&](const Addend& other) { return other.atom == node && other.scale == part.scale; });
    (same == sum.end() ? sum.emplace_back(Addend{node, 0, part.scale}) : *same).times += part.times;
  }

  Addends Split(Expr index) {
    Addends sum;
    Collect({index, 1, one_}, sum);
    return Filter(sum, [](const Addend& part) { return part.times != 0; });
  }

  static Addends Negated(Addends sum) {
    for (Addend& part : sum) part.times = -part.times;
    return sum;
  }

  Expr StepOf(const Addend& part) { return d_.Mul(d_.Int(std::abs(part.times)), part.scale); }

  Expr Joined(Addends sum) {
    std::ranges::stable_sort(
        sum, {}, [&](const Addend& part) { return std::pair(part.times < 0, part.atom == one_); });
    Expr total = d_.Int(0);
    for (const Addend& part : sum) {
      const Expr term = d_.Mul(StepOf(part), part.atom);
      total = d_.Add(total, part.times < 0 ? d_.Neg(term) : term);
    }
    return total;
  }

  // At every point of the axes. `a` may not wrap, nor may `b`.
  bool IsAlwaysLess(Expr a, Expr b) const {
    if (a->range.max < b->range.min) return true;
    Axes axes = all_;
    for (const Expr side : {a, b}) Append(axes, Except(side->vars, axes));
    Prover prover(d_.kernel());
    const Prover::Point point = prover.AnyPoint(axes);
    const Polynomial left = prover.Of(a, point);
    return prover.Less(left, prover.Of(b, point));
  }

  int NewUnknown(const std::string& name, const Formula& length) {
    return solution_.free.emplace_back(d_.NewAxis(name, length));
  }

  // With a == b * quotient + remainder as one more equation, both are unknowns.
  std::pair<Expr, Expr> Divided(Expr a, Expr b) {
    if (divisions_.contains({a, b})) return divisions_[{a, b}];
    Interval range = d_.Apply(Op::kFloorDiv, {a, b})->range;
    // Intervals lose the link between an axis and its length, as in mod(t + 1, T).
    for (int64_t most = 3; most >= 0; --most) {
      if (IsAlwaysLess(a, d_.Mul(d_.Int(most + 1), b)))
        range.max = std::clamp(most, range.min, range.max);
    }
    const std::string name = d_.kernel().axes[a->vars[0]].name;
    const int high = NewUnknown(name + "_high", Formula::Constant(range.max - range.min + 1));
    const Expr quotient = d_.Add(d_.Var(high), d_.Int(range.min));
    const Expr remainder = d_.Var(NewUnknown(name + "_low", Formula::Of(b)));
    const Expr dividend = WithoutDivisions(a);
    equations_.push_back(d_.Apply(Op::kSub, {dividend, d_.Add(d_.Mul(b, quotient), remainder)}));
    return divisions_[{a, b}] = {quotient, remainder};
  }

  Expr WithoutDivisions(Expr index) {
    Addends sum = Split(index);
    for (Addend& part : sum) {
      const Op op = part.atom->op;
      // A temporary may only be a name for an index.
      if (op == Op::kRead && !part.atom->padded() && part.atom->depth < kMostNesting) {
        const Expr value = d_.ValueOf(part.atom->temporary());
        if (!value->IsFold() && !IsFromData(value))
          part.atom = WithoutDivisions(d_.Inlined(part.atom));
      }
      const bool floors = op == Op::kFloorDiv || op == Op::kFloorMod;
      if (!floors && op != Op::kDiv && op != Op::kMod) continue;
      const Expr a = part.atom->args[0];
      const Expr b = part.atom->args[1];
      if (a->vars.empty() || IsFromData(a) || !IsModest(a->range.min) || !IsModest(a->range.max) ||
          !IsFormula(b) || b->range.min < 1 || !IsModest(b->range.max) ||
          (!floors && !IsAlwaysLess(d_.Int(-1), a)))
        continue;
      const auto [quotient, remainder] = Divided(a, b);
      part.atom = op == Op::kDiv || op == Op::kFloorDiv ? quotient : remainder;
    }
    return Joined(sum);
  }

  bool IsUnknown(const Addend& part) const { return Intersects(part.atom->vars, solution_.free); }

  // The parts that are an unknown axis which no other part has, with a step that is never 0.
  Addends Solvable(const Addends& sum) {
    return Filter(sum, [&](const Addend& part) {
      const auto uses_it = [&](const Addend& other) { return other.atom->Uses(part.atom); };
      return part.atom->op == Op::kVar && IsUnknown(part) &&
             std::ranges::count_if(sum, uses_it) == 1 && IsAlwaysLess(d_.Int(0), part.scale);
    });
  }

  bool SolveOne() {
    std::ranges::stable_sort(equations_, {}, [&](Expr equation) {
      return std::ranges::count_if(Split(equation), [&](const Addend& a) { return IsUnknown(a); });
    });
    for (Expr& equation : equations_) {
      const Addends sum = Split(equation);
      const Addends solvable = Solvable(sum);
      if (solvable.empty()) continue;
      const auto length = [&](const Addend& part) { return part.atom->extent(); };
      const auto step = [&](const Addend& part) {
        return std::pair(StepOf(part)->range.max, length(part));
      };
      if (!SolveAsDigit(sum, std::ranges::max(solvable, {}, step), equation))
        SolveFor(sum, std::ranges::max(solvable, {}, length), equation);
      return true;
    }
    return false;
  }

  // What the chosen part, without its sign, is equal to.
  static Addends OtherSide(Addends sum, const Addend& chosen) {
    std::erase_if(sum, [&](const Addend& part) { return part.atom == chosen.atom; });
    return chosen.times > 0 ? Negated(sum) : sum;
  }

  // As for i in `4 * i + j`, where the other unknowns together stay within one of its steps.
  bool SolveAsDigit(const Addends& sum, const Addend& chosen, Expr& equation) {
    Addends known;
    Addends lower;  // step * chosen + lower == known
    for (const Addend& part : OtherSide(sum, chosen)) {
      if (!IsUnknown(part)) {
        known.push_back(part);
        continue;
      }
      if (part.atom->op != Op::kVar || part.scale->range.min < 0) return false;
      lower.push_back({part.atom, -part.times, part.scale});
      if (part.times < 0) continue;
      const Expr last = d_.Add(d_.Length(d_.AxisLength(part.atom->var())), d_.Int(-1));
      lower.push_back(known.emplace_back(Addend{last, part.times, part.scale}));
    }
    if (lower.empty() || !IsAlwaysLess(Joined(lower), StepOf(chosen))) return false;
    Assign(chosen, Joined(known), Joined(lower), equation);
    return true;
  }

  void SolveFor(const Addends& sum, const Addend& chosen, Expr& equation) {
    Assign(chosen, Joined(OtherSide(sum, chosen)), d_.Int(0), equation);
  }

  // The chosen axis is `total` divided by its step. What remains of the equation is the remainder.
  void Assign(const Addend& chosen, Expr total, Expr remainder, Expr& equation) {
    const Expr step = StepOf(chosen);
    total = Joined(Split(total));
    const bool floors = total->range.min < 0;
    Expr value = total;
    equation = remainder;
    if (step != one_) {
      value = d_.Apply(floors ? Op::kFloorDiv : Op::kDiv, {total, step});
      equation = d_.Apply(Op::kSub,
                          {remainder, d_.Apply(floors ? Op::kFloorMod : Op::kMod, {total, step})});
    }
    const int axis = chosen.atom->var();
    for (Expr& other : equations_) other = d_.Substituted(other, {{axis, value}});
    for (auto& [_, earlier] : solution_.values)
      earlier = Joined(Split(d_.Substituted(earlier, {{axis, value}})));
    solution_.values[axis] = value;
    std::erase(solution_.free, axis);
  }

  Draft& d_;
  const Expr one_;
  const Axes all_;
  IndexSolution solution_;
  std::vector<Expr> equations_;  // Each is 0.
  std::map<std::pair<Expr, Expr>, std::pair<Expr, Expr>> divisions_;
};

}  // namespace

IndexSolution SolveIndices(Draft& draft, const std::vector<Expr>& indices,
                           const std::vector<Expr>& element, const Axes& unknowns) {
  return IndexSolver(draft, unknowns).Run(indices, element);
}

}  // namespace ugtune::gradient
