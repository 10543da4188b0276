#include "ir/expr/formula.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/util.h"

namespace ugtune {
namespace {

// What multiplies the variable of a term that passes IsScaledVar, outermost first.
std::vector<Expr> ScalesOf(Expr term) {
  std::vector<Expr> scales;
  while (term->op == Op::kMul) {
    const int scale = term->args[0]->vars.empty() ? 0 : 1;
    scales.push_back(term->args[scale]);
    term = term->args[1 - scale];
  }
  return scales;
}

}  // namespace

Node SizeLeaf(const std::vector<Size>& sizes, int position) {
  const Size& size = sizes[position];
  return {
      .op = Op::kSize, .id = position, .integer = size.typical, .ints = {size.least, size.most}};
}

Formula Formula::Apply(Op op, Formula a, Formula b) {
  if (a.IsConst() && b.IsConst()) return Constant(EvaluateInt(op, DType::kI64, a.value, b.value));
  if (a.IsConst() && TraitsOf(op).commutative) std::swap(a, b);
  if ((op == Op::kAdd || op == Op::kSub) && b == Constant(0)) return a;
  if ((op == Op::kMul || op == Op::kDiv) && b == Constant(1)) return a;
  if (op == Op::kMul && b == Constant(0)) return b;
  return {.op = op, .operands = {std::move(a), std::move(b)}};
}

Formula Formula::Of(Expr value) {
  if (!IsFormula(value)) Broken("a `{}` does not follow from sizes", TraitsOf(value->op).name);
  if (value->IsConst()) return Constant(value->integer);
  if (value->op == Op::kSize) return OfSize(value->size());
  if (value->op == Op::kNeg) return Apply(Op::kSub, Constant(0), Of(value->args[0]));
  if (value->op != Op::kAffine) return Apply(value->op, Of(value->args[0]), Of(value->args[1]));
  Formula sum;
  for (size_t i = 0; i < value->args.size(); ++i)
    sum = Apply(Op::kAdd, sum, Apply(Op::kMul, Of(value->args[i]), Constant(value->ints[i])));
  return Apply(Op::kAdd, sum, Constant(value->integer));
}

int64_t Formula::At(const std::vector<int64_t>& values) const {
  if (operands.empty()) return IsConst() ? value : values.at(value);
  return EvaluateInt(op, DType::kI64, operands[0].At(values), operands[1].At(values));
}

int64_t Formula::Typical(const std::vector<Size>& sizes) const {
  return At(Map(sizes, &Size::typical));
}

Interval Formula::Range(const std::vector<Size>& sizes) const {
  Builder builder;
  return ToExpr(builder, sizes)->range;
}

Expr Formula::ToExpr(Builder& builder, const std::vector<Size>& sizes) const {
  if (IsConst()) return builder.Int(value);
  if (op == Op::kSize) {
    const Size& size = sizes.at(value);
    return size.least == size.most ? builder.Int(size.least)
                                   : builder.Intern(SizeLeaf(sizes, static_cast<int>(value)));
  }
  // In order, since operands are sorted by their age.
  const Expr first = operands[0].ToExpr(builder, sizes);
  return builder.Apply(op, {first, operands[1].ToExpr(builder, sizes)});
}

std::string Formula::Text(const std::vector<Size>& sizes) const {
  if (operands.empty()) return IsConst() ? std::to_string(value) : sizes.at(value).name;
  const OpTraits& traits = TraitsOf(op);
  const auto text = [&](int side) {
    const int inner = TraitsOf(operands[side].op).precedence;
    const std::string plain = operands[side].Text(sizes);
    return inner > 0 && inner < traits.precedence + side ? "(" + plain + ")" : plain;
  };
  if (traits.precedence == 0) return fmt::format("{}({}, {})", traits.name, text(0), text(1));
  return fmt::format("{} {} {}", text(0), traits.name, text(1));
}

bool IsScaledVar(Expr term) {
  if (term->op != Op::kMul) return term->op == Op::kVar;
  const int scale = term->args[0]->vars.empty() ? 0 : 1;
  return IsFormula(term->args[scale]) && IsScaledVar(term->args[1 - scale]);
}

std::optional<Formula> StrideOf(const Linear& offset, int var) {
  Formula stride;
  for (const auto& [term, coefficient] : offset.terms) {
    if (!term->Uses(var)) continue;
    if (!IsScaledVar(term)) return std::nullopt;
    Formula step = Formula::Constant(coefficient);
    for (const Expr scale : ScalesOf(term))
      step = Formula::Apply(Op::kMul, step, Formula::Of(scale));
    stride = Formula::Apply(Op::kAdd, stride, step);
  }
  return stride;
}

std::optional<int64_t> LongestStrideOf(const Linear& offset, int var) {
  int64_t stride = 0;
  for (const auto& [term, coefficient] : offset.terms) {
    if (!term->Uses(var)) continue;
    if (!IsScaledVar(term)) return std::nullopt;
    std::vector<int64_t> factors = Map(ScalesOf(term), [](Expr scale) { return scale->range.max; });
    factors.push_back(std::abs(coefficient % INT64_MAX));
    stride = std::max(stride, Product(factors));
  }
  return stride;
}

}  // namespace ugtune
