#pragma once

#include <absl/container/flat_hash_map.h>

#include <functional>
#include <map>
#include <utility>
#include <vector>

#include "ir/expr/expr.h"

namespace ugtune {

// An i64 value as constant + sum of coefficient * term. Arithmetic wraps.
struct Linear {
  std::vector<std::pair<Expr, int64_t>> terms;
  int64_t constant = 0;

  static Linear Of(Expr value);
  Linear& Add(const Linear& other, int64_t scale = 1);
  // The terms that `keep` accepts, with no constant.
  Linear Where(const std::function<bool(Expr term, int64_t coefficient)>& keep) const;
  // The step for one step of variable `var`; nothing if it also appears inside another term.
  std::optional<int64_t> Stride(int var) const;
};

// Makes expressions in normal form: constants folded, commutative operands sorted, i64 sums as
// kAffine, and whatever the operands' ranges decide decided. No rule changes a result's bits,
// but for the sign of a zero. Scalar operands of a vector operation are splatted.
class Builder {
 public:
  Expr Int(int64_t value, DType type = DType::kI64);
  Expr Real(double value, DType type);
  Expr Number(int64_t value, DType type);  // Of any type.
  Expr Bool(bool value) { return Int(value ? 1 : 0, DType::kBool); }
  Expr Identity(Op reduction, DType type);
  Expr Var(int id, int64_t extent);

  Expr Apply(Op op, std::vector<Expr> args);
  Expr Add(Expr a, Expr b) { return Apply(Op::kAdd, {a, b}); }
  Expr Sub(Expr a, Expr b) { return Apply(Op::kSub, {a, b}); }
  Expr Mul(Expr a, Expr b) { return Apply(Op::kMul, {a, b}); }
  Expr And(Expr a, Expr b) { return Apply(Op::kAnd, {a, b}); }
  Expr Or(Expr a, Expr b) { return Apply(Op::kOr, {a, b}); }
  Expr Min(Expr a, Expr b) { return Apply(Op::kMin, {a, b}); }
  Expr Max(Expr a, Expr b) { return Apply(Op::kMax, {a, b}); }
  Expr Less(Expr a, Expr b) { return Apply(Op::kLt, {a, b}); }
  Expr AtMost(Expr a, Expr b) { return Apply(Op::kLe, {a, b}); }
  Expr Not(Expr a) { return Apply(Op::kNot, {a}); }
  Expr Neg(Expr a) { return Apply(Op::kNeg, {a}); }
  Expr Select(Expr test, Expr a, Expr b) { return Apply(Op::kSelect, {test, a, b}); }
  Expr Add(Expr a, int64_t b) { return Add(a, Number(b, a->type)); }
  Expr Mul(Expr a, int64_t b) { return Mul(a, Number(b, a->type)); }
  Expr Div(Expr a, int64_t b) { return Apply(Op::kDiv, {a, Number(b, a->type)}); }
  Expr Mod(Expr a, int64_t b) { return Apply(Op::kMod, {a, Number(b, a->type)}); }
  Expr Less(Expr a, int64_t b) { return Apply(Op::kLt, {a, Number(b, a->type)}); }
  Expr Equals(Expr a, int64_t b) { return Apply(Op::kEq, {a, Number(b, a->type)}); }
  Expr Sum(Linear sum);
  Expr Reduce(Op op, Expr term, Expr var) { return Intern(Reduction(op, term, {var})); }
  Expr Cast(DType type, Expr value);
  Expr Bitcast(DType type, Expr value);
  Expr Load(int buffer, DType type, Expr index, Expr mask, int lanes = 1);
  Expr Load(int buffer, DType type, Expr index) { return Load(buffer, type, index, Bool(true)); }
  Expr Read(int stage, DType type, std::vector<Expr> indices, Expr mask);

  Expr Splat(Expr value, int lanes);
  Expr Pack(std::vector<Expr> values);
  Expr Extract(Expr vector, int lane);
  Expr Shuffle(Expr a, Expr b, std::vector<int64_t> lanes);

  // `like`, which may be from another builder, with new operands.
  Expr Rebuild(Expr like, std::vector<Expr> args);
  Expr Intern(Node node) { return pool_.Intern(std::move(node)); }
  int size() const { return pool_.size(); }

 private:
  // Each gives null where it has no rule.
  Expr Fold(Op op, const std::vector<Expr>& args);
  Expr SimplifyLogic(Op op, const std::vector<Expr>& args);
  Expr SimplifyArithmetic(Op op, const std::vector<Expr>& args);
  Expr SimplifyIndex(Op op, const std::vector<Expr>& args);
  Expr Distribute(Expr a, Expr b);
  Expr DivideIndex(Op op, Expr value, int64_t divisor);
  Expr CompareIndex(Expr a, Expr b, bool or_equal);
  bool JoinQuotientAndRemainder(Linear& sum);

  ExprPool pool_;
};

// Rebuilds expressions bottom-up through a Builder, each node once. Where `rule` gives a node's
// replacement, that is used as it is; the rule may call the rewriter on the node's operands.
class Rewriter {
 public:
  using Rule = std::function<Expr(Expr node, Rewriter& self)>;
  Rewriter(Builder& builder, Rule rule) : builder_(builder), rule_(std::move(rule)) {}

  Expr operator()(Expr node);
  std::vector<Expr> operator()(const std::vector<Expr>& nodes);

 private:
  Builder& builder_;
  Rule rule_;
  absl::flat_hash_map<Expr, Expr> done_;
};

// A rewriter that replaces variables, by id.
Rewriter Substitution(Builder& builder, std::map<int, Expr> values);

// The operands of a tree of `&`; none for `true`.
std::vector<Expr> Conjuncts(Expr test);

}  // namespace ugtune
