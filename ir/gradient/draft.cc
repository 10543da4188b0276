#include "ir/gradient/draft.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/util.h"
#include "ir/kernel/prover.h"
#include "ir/kernel/sizes.h"

namespace ugtune::gradient {
namespace {

void AddConjuncts(Expr test, std::vector<Expr>& tests) {
  if (test->op != Op::kAnd) return AddUnique(tests, test);
  for (const Expr part : test->args) AddConjuncts(part, tests);
}

}  // namespace

Axes Except(Axes axes, const Axes& others) {
  std::erase_if(axes, [&](int axis) { return Contains(others, axis); });
  return axes;
}

std::vector<Expr> IndicesOf(Expr access) {
  return {access->args.begin(), access->args.end() - (access->padded() ? 1 : 0)};
}

std::pair<bool, bool> ProvenEnds(const Kernel& kernel, Expr index, const Formula& length) {
  const bool low = index->range.min >= 0;
  const bool high = index->range.max < length.Range(kernel.sizes).min;
  if (low && high) return {true, true};
  Prover prover(kernel);
  const Polynomial value = prover.Of(index, prover.AnyPoint(index->vars));
  return {low || prover.AtMost({}, value), high || prover.Less(value, prover.Of(length))};
}

Draft::Draft(Kernel& kernel, const Kernel& source) : KernelBuilder(kernel), kernel_(kernel) {
  kernel = {.name = source.name,
            .params = source.params,
            .sizes = source.sizes,
            .axes = source.axes,
            .deterministic = source.deterministic};
  for (Param& param : kernel.params) {
    largest_buffer_ = std::max(largest_buffer_, param.elements());
    param.constant = false;
  }
}

int Draft::NewAxis(std::string name, const Formula& length) {
  SetLength(kernel_.axes.emplace_back(Axis{std::move(name)}), length, kernel_.sizes);
  return Count(kernel_.axes) - 1;
}

int Draft::Twin(int axis, const Axes& taken) {
  if (!Contains(taken, axis)) return axis;
  Axes& twins = twins_[axis];
  if (const Axes free = Except(twins, taken); !free.empty()) return free[0];
  return twins.emplace_back(NewAxis(kernel_.axes[axis].name, AxisLength(axis)));
}

std::vector<Formula> Draft::ShapeOf(Expr access) const {
  if (access->op == Op::kLoad) return LengthsOf(kernel_.params[access->buffer()]);
  return Map(kernel_.statements[access->temporary()].axes,
             [&](int axis) { return AxisLength(axis); });
}

Expr Draft::Number(double value, DType type) const {
  if (!IsFloat(type)) return Intern({.type = type, .integer = static_cast<int64_t>(value)});
  return Intern({.type = type, .real = RoundTo(value, ComputeType(type))});
}

Expr Draft::Cast(DType type, Expr value) const {
  if (value->type == type) return value;
  if (value->IsConst(0)) return Zero(type);
  return Intern({.op = Op::kCast, .type = type, .args = {value}});
}

Expr Draft::Wide(Expr value) const {
  return IsNarrowFloat(value->type) ? Cast(DType::kF32, value) : value;
}

Expr Draft::Neg(Expr a) const {
  if (a->op == Op::kNeg) return a->args[0];
  if (a->IsConst(0)) return a;
  return a->IsConst() && IsFloat(a->type) ? Number(-a->real, a->type) : Apply(Op::kNeg, {a});
}

Expr Draft::Add(Expr a, Expr b) const {
  if (a->IsConst(0) || b->IsConst(0)) return a->IsConst(0) ? b : a;
  if (b->op == Op::kNeg) return Apply(Op::kSub, {a, b->args[0]});
  return a->op == Op::kNeg ? Apply(Op::kSub, {b, a->args[0]}) : Apply(Op::kAdd, {a, b});
}

Expr Draft::Mul(Expr a, Expr b) const {
  if (a->IsConst(1) || b->IsConst(1)) return a->IsConst(1) ? b : a;
  if (a->op == Op::kNeg) return Neg(Mul(a->args[0], b));
  return b->op == Op::kNeg ? Neg(Mul(a, b->args[0])) : Apply(Op::kMul, {a, b});
}

Expr Draft::Div(Expr a, Expr b) const {
  if (b->IsConst(1)) return a;
  return a->op == Op::kNeg ? Neg(Div(a->args[0], b)) : Apply(Op::kDiv, {a, b});
}

Expr Draft::Sub(Expr a, Expr b) const {
  return a->op == Op::kNeg && b->op == Op::kNeg ? Neg(Sub(Neg(a), Neg(b)))
                                                : Apply(Op::kSub, {a, b});
}

Expr Draft::Not(Expr test) const {
  if (test->IsConst()) return Bool(test->IsConst(0));
  return test->op == Op::kNot ? test->args[0] : Apply(Op::kNot, {test});
}

Expr Draft::All(const std::vector<Expr>& tests) const {
  std::vector<Expr> parts;
  for (const Expr test : tests) AddConjuncts(test, parts);
  std::erase(parts, Bool(true));
  Expr all = nullptr;
  for (const Expr part : parts) all = all == nullptr ? part : Apply(Op::kAnd, {all, part});
  return all == nullptr ? Bool(true) : all;
}

Expr Draft::Select(Expr test, Expr a, Expr b) const {
  if (test->IsConst() || a == b) return test->IsConst(0) ? b : a;
  if (a->op == Op::kNeg && b->IsConst(0)) return Neg(Select(test, a->args[0], b));
  if (a->op == Op::kSelect && a->args[2] == b)
    return Select(All({test, a->args[0]}), a->args[1], b);
  if (test->op == Op::kNot) return Apply(Op::kSelect, {test->args[0], b, a});
  return Apply(Op::kSelect, {test, a, b});
}

Expr Draft::Define(std::string name, Axes axes, Expr value, bool minor) {
  if (value->depth > kMostDepth || kernel_.pool->size() > kMostNodes) {
    Refuse("the gradient of `{}` is over {} operators deep, or has over {} nodes", kernel_.name,
           kMostDepth, kMostNodes);
  }
  const bool is_just_it = axes.size() == value->vars.size() && value->IsComputed();
  const int id = AddTemporary(std::move(axes), value);
  kernel_.statements[id].name = std::move(name);
  if (minor) minor_.insert(id);
  if (is_just_it) known_.try_emplace(value, ReadInPlace(id));
  return ReadInPlace(id);
}

Expr Draft::Known(Expr value) const {
  const auto found = known_.find(value);
  return found == known_.end() ? value : found->second;
}

Expr Draft::Fold(std::string name, Op op, Op reduction, Expr term, const Axes& over) {
  if (over.empty()) return term;
  Node node = Reduction(reduction, term, kernel_.AxisValues(over));
  node.op = op;
  const Expr fold = Intern(std::move(node));
  return known_.contains(fold) ? Known(fold) : Define(std::move(name), fold->vars, fold, true);
}

Expr Draft::Named(std::string name, Expr value) {
  if (value->op == Op::kNeg) return Neg(Named(std::move(name), value->args[0]));
  const bool is_widened = value->op == Op::kCast && !value->args[0]->IsComputed();
  return value->IsComputed() && !is_widened ? Define(std::move(name), value->vars, value) : value;
}

Expr Draft::Sum(const std::string& name, Expr term, const Axes& over) {
  if (over.empty() || term->IsConst(0)) return term;
  const std::vector<Expr>& args = term->args;
  if (term->op == Op::kNeg) return Neg(Sum(name, args[0], over));
  const auto moves = [&](Expr node) { return Intersects(node->vars, over); };
  if (term->op == Op::kSelect && args[2]->IsConst(0) && !moves(args[0]))
    return Where(args[0], Sum(name, args[1], over));
  // With no terms, a factor outside the sum could make a NaN of its 0.
  if (std::ranges::all_of(
          over, [&](int axis) { return AxisLength(axis).Range(kernel_.sizes).min > 0; })) {
    if (term->op == Op::kDiv && !moves(args[1])) return Div(Sum(name, args[0], over), args[1]);
    if (term->op == Op::kMul && !moves(args[1])) return Mul(Sum(name, args[0], over), args[1]);
    if (term->op == Op::kMul && !moves(args[0])) return Mul(args[0], Sum(name, args[1], over));
  }
  return Fold(name, Op::kReduce, Op::kAdd, term, over);
}

Expr Draft::Any(const std::string& name, Expr test, const Axes& over) {
  const Axes used = Filter(over, [&](int axis) { return test->Uses(axis); });
  return used.empty() ? test : Fold(name, Op::kReduce, Op::kMax, test, used);
}

Expr Draft::Rebuilt(Expr like, std::vector<Expr> args) const {
  Node node = *like;
  node.args = std::move(args);
  return kernel_.pool->Intern(std::move(node),
                              like->op == Op::kRead ? ValueOf(like->temporary()) : nullptr);
}

Expr Draft::Rewritten(Expr root, const std::function<Expr(Expr)>& rule) const {
  absl::flat_hash_map<Expr, Expr> done;
  const auto visit = [&](const auto& self, Expr node) -> Expr {
    if (const auto found = done.find(node); found != done.end()) return found->second;
    Expr result = rule(node);
    if (result == nullptr)
      result = Rebuilt(node, Map(node->args, [&](Expr arg) { return self(self, arg); }));
    return done[node] = result;
  };
  return visit(visit, root);
}

Expr Draft::Substituted(Expr value, const AxisValues& values) const {
  return Rewritten(value, [&](Expr node) -> Expr {
    if (std::ranges::none_of(node->vars, [&](int axis) { return values.contains(axis); }))
      return node;
    return node->op == Op::kVar ? values.at(node->var()) : nullptr;
  });
}

Expr Draft::Inlined(Expr read) {
  const Statement temporary = kernel_.statements[read->temporary()];
  const Expr value = temporary.value;
  if (value->op == Op::kScan || value->op == Op::kArgReduce) return nullptr;
  AxisValues values;
  for (int i = 0; i < Count(temporary.axes); ++i) values[temporary.axes[i]] = read->args[i];
  if (!value->IsFold()) return Substituted(value, values);
  Axes taken = read->vars;
  Axes over;
  for (const int axis : value->folded()) {
    over.push_back(taken.emplace_back(Twin(axis, taken)));
    values[axis] = Var(over.back());
  }
  return Fold(temporary.name, Op::kReduce, value->reduction(), Substituted(value->args[0], values),
              over);
}

std::vector<Expr> Draft::RangeTests(Expr index, const Formula& length) const {
  const auto [low, high] = ProvenEnds(kernel_, index, length);
  std::vector<Expr> tests;
  if (!low) tests.push_back(Apply(Op::kLe, {Int(0), index}));
  if (!high) tests.push_back(Apply(Op::kLt, {index, Length(length)}));
  return tests;
}

std::vector<Expr> Draft::RangeTests(Expr access) const {
  const std::vector<Formula> shape = ShapeOf(access);
  std::vector<Expr> tests;
  for (int dim = 0; dim < Count(shape); ++dim)
    Append(tests, RangeTests(access->args[dim], shape[dim]));
  return tests;
}

}  // namespace ugtune::gradient
