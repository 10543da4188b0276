#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "ir/expr/builder.h"

namespace ugtune {

// A size that each call reads from its arguments.
struct Size {
  std::string name;
  int64_t least = 0;
  int64_t most = 0;
  int64_t typical = 0;
  bool operator==(const Size&) const = default;
};

// The fields of a kSize.
Node SizeLeaf(const std::vector<Size>& sizes, int position);

// An integer that follows from run-time sizes. Unlike an Expr, it belongs to no pool.
struct Formula {
  Op op = Op::kConst;  // Or kSize, kAdd, kSub, kMul, kDiv, kMod, kMin or kMax.
  int64_t value = 0;   // The constant, or the size's position.
  std::vector<Formula> operands;

  static Formula Constant(int64_t value) { return {.value = value}; }
  static Formula OfSize(int position) { return {.op = Op::kSize, .value = position}; }
  // Folds constants, and drops a 0 or a 1 that changes nothing.
  static Formula Apply(Op op, Formula a, Formula b);
  // `value` must pass IsFormula.
  static Formula Of(Expr value);

  bool IsConst() const { return op == Op::kConst; }
  int64_t At(const std::vector<int64_t>& values) const;
  int64_t Typical(const std::vector<Size>& sizes) const;
  // Holds every value.
  Interval Range(const std::vector<Size>& sizes) const;
  Expr ToExpr(Builder& builder, const std::vector<Size>& sizes) const;
  std::string Text(const std::vector<Size>& sizes) const;  // In the notation.
  bool operator==(const Formula&) const = default;
};

// A variable, or its product with run-time sizes.
bool IsScaledVar(Expr term);
// As Linear::Stride, where a step may be known only at run time.
std::optional<Formula> StrideOf(const Linear& offset, int var);
// The most that this step comes to, without its sign.
std::optional<int64_t> LongestStrideOf(const Linear& offset, int var);

}  // namespace ugtune
