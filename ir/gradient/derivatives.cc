#include "ir/gradient/derivatives.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/error.h"
#include "base/util.h"
#include "ir/expr/assumptions.h"

namespace ugtune::gradient {
namespace {

// Lets the rules be written as formulas.
struct Term {
  const Draft& draft;
  Expr node;

  operator Expr() const { return node; }
  Term Like(Expr other) const { return {draft, other}; }
  Term Like(double number) const { return Like(draft.Number(number, node->type)); }
  Term Call(Op op) const { return Like(draft.Apply(op, {node})); }
  Term Call(Op op, Expr second) const { return Like(draft.Apply(op, {node, second})); }
  Expr Is(double number) const { return Call(Op::kEq, Like(number)); }
  // 0 where the test holds.
  Term Unless(Expr test) const { return Like(draft.Select(test, Like(0.0), node)); }

  Term operator-() const { return Like(draft.Neg(node)); }
  Term operator+(const Term& b) const { return Like(draft.Add(node, b)); }
  Term operator-(const Term& b) const { return Like(draft.Sub(node, b)); }
  Term operator*(const Term& b) const { return Like(draft.Mul(node, b)); }
  Term operator/(const Term& b) const { return Like(draft.Div(node, b)); }
};

bool IsLiteralBound(Expr value) { return value->vars.empty() && !IsFromData(value); }
bool IsFiniteScale(Expr value) {
  return value->IsConst() && std::isfinite(value->real) && value->real != 0;
}

// Against a literal, max and min are PyTorch's relu and clamp. Otherwise equals take half each.
Share OfChoice(Expr node, const Term& own, const Term& other, const Term& g) {
  const Draft& d = g.draft;
  const bool greater = node->op == Op::kMax || node->op == Op::kMaximum;
  const bool passes_nan = node->op == Op::kMaximum || node->op == Op::kMinimum;
  const auto beats = [&](const Term& a, const Term& b) {
    return greater ? b.Call(Op::kLt, a) : a.Call(Op::kLt, b);
  };
  if (!passes_nan && IsLiteralBound(other)) {
    // The result may be saved, and rounding does not take it across 0.
    return {g, beats(other.node->IsConst(0) ? g.Like(d.Known(node)) : own, other), true};
  }
  return {d.Select(own.Call(Op::kEq, other), g.Like(0.5) * g, g),
          passes_nan ? d.Not(beats(other, own)) : own.Call(Op::kEq, node).node, true};
}

Share OfPower(int operand, const Term& a, const Term& b, const Term& y, const Term& g) {
  if (operand == 1) {
    const Expr flat = g.draft.All({a.Is(0), b.Like(0.0).Call(Op::kLe, b)});
    return {g * (y * a.Call(Op::kLog)).Unless(flat)};
  }
  if (!b.node->IsConst()) return {g * (b * a.Call(Op::kPow, b - b.Like(1))).Unless(b.Is(0))};
  const double power = b.node->real;
  if (power == 0 || power == 1) return {power == 0 ? nullptr : g.node};
  return {b * g * (power == 2 ? a : a.Call(Op::kPow, b.Like(power - 1)))};
}

// The product of the terms that are not 0, and how many are, give that of all but one.
struct NonZeros {
  NonZeros(Draft& draft, const std::string& name, Expr fold) {
    const Term term = {draft, fold->args[0]};
    is_zero = term.Is(0);
    safe = draft.Select(is_zero, term.Like(1), term);
    product = draft.Fold(name + "_nonzero", fold->op, Op::kMul, safe, fold->folded());
    zeros = draft.Fold(name + "_zeros", fold->op, Op::kAdd, draft.Cast(DType::kI32, is_zero),
                       fold->folded());
  }

  Expr is_zero = nullptr;
  Expr safe = nullptr;
  Expr product = nullptr;
  Expr zeros = nullptr;
};

Expr ReadAlong(Draft& draft, const std::string& name, Expr value, int axis, Expr index, Expr fill) {
  Axes axes = value->vars;
  AddUnique(axes, axis);
  const Expr read = draft.Define(name, axes, value);
  return draft.Read(read->temporary(), draft.Substituted(read, {{axis, index}})->args, fill);
}

}  // namespace

Share ShareOfOperand(Draft& draft, Expr node, int operand, Expr gradient) {
  const Term g = {draft, gradient};
  const Term y = g.Like(draft.Known(node));
  const Term a = g.Like(node->args[0]);
  const Term b = g.Like(node->args.back());
  const Term other = operand == 0 ? b : a;
  const auto number = [&](double value) { return g.Like(value); };
  switch (node->op) {
    case Op::kCast: return {draft.Cast(ComputeType(a.node->type), g), nullptr, true};
    case Op::kAdd: return {g, nullptr, true};
    case Op::kSub: return {operand == 0 ? g : -g, nullptr, true};
    case Op::kNeg: return {-g, nullptr, true};
    case Op::kSelect: return {g, operand == 1 ? a.node : draft.Not(a), true};
    case Op::kMul:
      if (a.node == b.node) return {operand == 0 ? (number(2) * g * a).node : nullptr};
      return {g * other, nullptr, IsFiniteScale(other)};
    case Op::kDiv:
      return operand == 0 ? Share{g / b, nullptr, IsFiniteScale(b)} : Share{-g * y / b};
    case Op::kMod: return {operand == 0 ? g : -g * (a / b).Call(Op::kTrunc)};
    case Op::kFloorMod: return {operand == 0 ? g : -g * a.Call(Op::kFloorDiv, b)};
    case Op::kExp: return {g * y};
    case Op::kExp2: return {g * y * number(std::numbers::ln2)};
    case Op::kExpm1: return {g * (y + number(1))};
    case Op::kLog: return {g / a};
    case Op::kLog2: return {g / (a * number(std::numbers::ln2))};
    case Op::kLog1p: return {g / (a + number(1))};
    case Op::kSqrt: return {g / (number(2) * y)};
    case Op::kRsqrt: return {number(-0.5) * g * (y * y * y)};
    case Op::kSin: return {g * a.Call(Op::kCos)};
    case Op::kCos: return {-g * a.Call(Op::kSin)};
    case Op::kTanh: return {g * (number(1) - y * y)};
    case Op::kSigmoid: return {g * (y * (number(1) - y))};
    case Op::kErf: return {g * (number(2 * std::numbers::inv_sqrtpi) * (-(a * a)).Call(Op::kExp))};
    case Op::kAbs:
      return {g.Like(draft.Where(number(0).Call(Op::kLt, a), g)) -
                  g.Like(draft.Where(a.Call(Op::kLt, number(0)), g)),
              nullptr, true};
    case Op::kPow: return OfPower(operand, a, b, y, g);
    case Op::kAtan2: {
      const Term square = a * a + b * b;
      return {(operand == 0 ? g : -g) * (other / square).Unless(square.Is(0))};
    }
    case Op::kMin:
    case Op::kMax:
    case Op::kMinimum:
    case Op::kMaximum: return OfChoice(node, operand == 0 ? a : b, other, g);
    default: break;
  }
  if (!IsRounding(node->op) && node->op != Op::kFloorDiv)
    Refuse("`{}` has no gradient", TraitsOf(node->op).name);
  return {};
}

Share ShareOfTerm(Draft& draft, const std::string& name, Expr fold, Expr gradient) {
  const Term g = {draft, gradient};
  const Term term = g.Like(fold->args[0]);
  const Axes over = fold->folded();
  const bool scans = fold->op == Op::kScan;
  const auto suffixes = [&](Expr value) {
    return g.Like(ScanBackwards(draft, "d_" + name, Op::kAdd, value, over[0]));
  };
  if (fold->reduction() == Op::kAdd) return {scans ? suffixes(g) : g, nullptr, true};
  if (fold->reduction() != Op::kMul) {
    const Expr wins = term.Call(Op::kEq, draft.Known(fold));
    const Expr ties = draft.Sum(name + "_ties", draft.Cast(DType::kI32, wins), over);
    return {draft.Named("d_" + name, g / g.Like(draft.Cast(fold->type, ties))), wins};
  }
  const NonZeros parts(draft, name, fold);
  const Term zeros = g.Like(parts.zeros);
  const Term whole = g * g.Like(parts.product);
  if (!scans) {
    const Expr no_other_zero = zeros.Call(Op::kEq, draft.Cast(DType::kI32, parts.is_zero));
    return {draft.Where(no_other_zero, whole / g.Like(parts.safe))};
  }
  return {draft.Select(parts.is_zero, suffixes(draft.Where(zeros.Is(1), whole)),
                       suffixes(draft.Where(zeros.Is(0), whole)) / g.Like(parts.safe))};
}

// Of equals, the last leads.
Expr LeadingTerm(Draft& draft, const std::string& name, Expr scan) {
  const int axis = scan->folded()[0];
  const Expr leads = draft.Apply(Op::kEq, {scan->args[0], draft.Known(scan)});
  const Expr leader = draft.Fold(name + "_leader", Op::kScan, Op::kMax,
                                 draft.Select(leads, draft.Var(axis), draft.Int(-1)), {axis});
  return ReadAlong(draft, name + "_term", scan->args[0], axis, leader, draft.Zero(scan->type));
}

Expr ScanBackwards(Draft& draft, const std::string& name, Op reduction, Expr term, int axis) {
  const Formula last = Formula::Apply(Op::kSub, draft.AxisLength(axis), Formula::Constant(1));
  const AxisValues mirrored = {
      {axis, draft.Apply(Op::kSub, {draft.Length(last), draft.Var(axis)})}};
  const Expr scan = draft.Fold(name + "_reversed", Op::kScan, reduction,
                               draft.Substituted(draft.Named(name, term), mirrored), {axis});
  return draft.Substituted(scan, mirrored);
}

}  // namespace ugtune::gradient
