#include "ir/ug/index_solver.h"

#include <algorithm>

#include "base/util.h"
#include "ir/expr/assumptions.h"
#include "ir/kernel/kernel.h"

namespace ugtune::ug {
namespace {

// In node evaluations: about half a second for one question, and two in all.
constexpr int64_t kWorkForOneQuestion = 60'000'000;
constexpr int64_t kWorkForOneKernel = 240'000'000;

constexpr int64_t kMostPointsForARange = 1 << 20;

// Tests and terms that share variables with each other, and with no others.
struct Group {
  std::vector<int> vars;
  Expr test = nullptr;
  Linear sum;
};

std::vector<Group> Separate(Builder& b, Expr test, const Linear& sum) {
  std::vector<Group> groups;
  const auto add = [&](Group joined) {
    std::erase_if(groups, [&](const Group& other) {
      if (!Intersects(other.vars, joined.vars)) return false;
      for (const int var : other.vars) AddUnique(joined.vars, var);
      joined.test = b.And(joined.test, other.test);
      joined.sum.Add(other.sum);
      return true;
    });
    groups.push_back(std::move(joined));
  };
  for (const Expr part : Conjuncts(test)) add({part->vars, part});
  for (const auto& term : sum.terms) add({term.first->vars, b.Bool(true), {{term}}});
  return groups;
}

bool IsIndexArithmetic(Expr node) {
  return !IsFloat(node->type) && (node->IsConst() || node->op == Op::kVar || IsPointwise(node->op));
}

bool CanEvaluate(Expr value) { return std::ranges::all_of(Reachable({value}), IsIndexArithmetic); }

}  // namespace

bool IndexSolver::Enumerate(
    Expr test, Expr value,
    const std::function<bool(int64_t, const std::map<int, int64_t>&)>& visit) {
  const std::vector<Expr> nodes = Reachable({test, value});
  absl::flat_hash_map<Expr, int64_t> values;
  std::map<int, int64_t> point;
  for (const Expr node : nodes) values[node] = node->integer;
  struct Step {
    Expr node;
    int64_t* result;
    std::vector<const int64_t*> args;
  };
  std::vector<Step> steps;
  std::vector<std::pair<int64_t*, int64_t>> counters;
  for (const Expr node : nodes) {
    if (node->IsConst()) continue;
    Step& step = steps.emplace_back(Step{node, &values.at(node)});
    for (const Expr arg : node->args) step.args.push_back(&values.at(arg));
    if (node->op != Op::kVar) continue;
    counters.emplace_back(&point[node->var()], node->integer);
    step.args = {counters.back().first};
  }
  const int64_t& holds = values.at(test);
  const int64_t& result = values.at(value);
  const int64_t limit = std::min(work_ + kWorkForOneQuestion, kWorkForOneKernel);
  while ((work_ += Count(steps) + 1) < limit) {
    for (const auto& [node, out, args] : steps) {
      if (node->op == Op::kAffine) {
        uint64_t sum = node->integer;
        for (size_t i = 0; i < args.size(); ++i)
          sum += static_cast<uint64_t>(node->ints[i]) * *args[i];
        *out = static_cast<int64_t>(sum);
      } else if (node->op == Op::kSelect) {
        *out = *args[*args[0] != 0 ? 1 : 2];
      } else if (node->op == Op::kVar || node->op == Op::kCast) {
        *out = Wrap(*args[0], node->type);
      } else {
        *out = EvaluateInt(node->op, node->args[0]->type, *args[0], *args.back());
      }
    }
    if (holds != 0 && !visit(result, point)) return true;
    const auto carries = [](const auto& counter) {
      *counter.first = *counter.first + 1 == counter.second ? 0 : *counter.first + 1;
      return *counter.first == 0;
    };
    if (std::all_of(counters.begin(), counters.end(), carries)) return true;
  }
  return false;
}

IndexSolver::Finding IndexSolver::Find(Expr test) {
  test = Assumptions(b_).Add(test);
  if (test->IsConst(0)) return {Answer::kNever};
  Finding finding = {Answer::kSometimes};
  // What depends on data may hold anywhere.
  Expr on_indices = b_.Bool(true);
  for (const Expr part : Conjuncts(test)) {
    if (CanEvaluate(part)) {
      on_indices = b_.And(on_indices, part);
    } else {
      finding.answer = Answer::kUnknown;
    }
  }
  for (const Group& group : Separate(b_, on_indices, {})) {
    bool found = false;
    const bool finished = Enumerate(group.test, group.test, [&](int64_t, const auto& point) {
      for (const auto& [var, value] : point) finding.point[var] = b_.Int(value);
      found = true;
      return false;
    });
    if (finished && !found) return {Answer::kNever};
    if (!found) finding.answer = Answer::kUnknown;
  }
  return finding;
}

std::optional<IndexSolver::Reach> IndexSolver::ReachOf(Expr index, Expr test) {
  const Linear sum = Linear::Of(index);
  Reach reach = {{sum.constant, sum.constant}};
  for (const Group& group : Separate(b_, test, sum)) {
    const Expr part = b_.Sum(group.sum);
    Assumptions assumed(b_);
    if (assumed.Add(group.test)->IsConst(0)) return std::nullopt;
    Interval range = assumed.RangeOf(part);
    const bool plain = std::ranges::all_of(
        group.sum.terms, [](const auto& term) { return term.first->op == Op::kVar; });
    if (!plain || !group.test->IsConst()) {
      Interval seen = {INT64_MAX, INT64_MIN};
      const auto note = [&](int64_t value, const auto&) {
        return (seen = Hull(seen, {value, value})) != range;
      };
      const auto extents = Map(NodesOf(Op::kVar, {part, group.test}), &Node::extent);
      // A wide range only asks for a longer buffer, so this leaves most of the budget to Find.
      const bool affordable =
          Product(extents) <= kMostPointsForARange && work_ < kWorkForOneQuestion;
      const bool exact = affordable && CanEvaluate(part) && CanEvaluate(group.test) &&
                         Enumerate(group.test, part, note);
      if (exact && seen.min > seen.max) return std::nullopt;
      if (exact) range = seen;
      reach.exact &= exact;
    }
    if (__builtin_add_overflow(reach.range.min, range.min, &reach.range.min) ||
        __builtin_add_overflow(reach.range.max, range.max, &reach.range.max))
      return Reach{{}, false};
  }
  return reach;
}

Expr IndexSolver::Widened(Expr value) {
  if (value->type != DType::kI32 || !IsPointwise(value->op) || value->op == Op::kCast ||
      value->op == Op::kSelect)
    return b_.Cast(DType::kI64, value);
  if (const auto found = widened_.find(value); found != widened_.end()) return found->second;
  const std::vector<Expr> args = Map(value->args, [&](Expr arg) { return Widened(arg); });
  Expr wide = b_.Apply(value->op, args);
  // ug has no remainder, so people write x - x / n * n.
  if (value->op == Op::kSub && value->args[1]->op == Op::kMul) {
    const std::vector<Expr>& factors = value->args[1]->args;
    if (factors[0]->op == Op::kDiv && factors[0]->args == std::vector{value->args[0], factors[1]} &&
        factors[1]->range.min > 0)
      wide = b_.Apply(Op::kMod, {args[0], Widened(factors[1])});
  }
  if (!wide->range.Within(LimitsOf(DType::kI32))) wide = b_.Cast(DType::kI64, value);
  return widened_[value] = wide;
}

}  // namespace ugtune::ug
