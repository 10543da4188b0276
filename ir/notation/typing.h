#pragma once

#include <optional>
#include <vector>

#include "ir/kernel/kernel.h"
#include "ir/notation/scope.h"

namespace ugtune {

// Turns the expressions of one statement into typed nodes of `kernel`, and proves their reads in
// range. `target` and `axes` are the statement's own. Every error names its line and column.
class ExpressionTyper {
 public:
  ExpressionTyper(Kernel& kernel, const Scope& scope, const syntax::Tree& target,
                  std::vector<int> axes)
      : kernel_(kernel), scope_(scope), target_(target), bound_(std::move(axes)) {}

  // `context` is the type that an expression made of literals takes.
  Expr Value(const syntax::Tree& tree, std::optional<DType> context);
  Expr Index(const syntax::Tree& tree);
  // Refuses index `position` of an access, unless it is provably below `length` at every size.
  void ProveInRange(const syntax::Tree& access, int position, Expr index,
                    const Formula& length) const;

 private:
  // What an expression says about its type before it is typed. A larger number says more.
  enum class Literals { kIntegers = 0, kReals = 1, kHasOwnType = 2 };
  Literals Classify(const syntax::Tree& tree);

  Expr Typed(const syntax::Tree& tree, DType context);
  Expr Literal(const Token& token, bool negated, DType type);
  Expr RunTimeSize(const Token& name, const Formula& size, DType type);
  Expr Named(const Token& name, DType context);
  void RefuseRecurrence(const syntax::Tree& read) const;
  // `tree` is a read, or `after` around one.
  Expr Access(const syntax::Tree& tree, const syntax::Tree* fill);
  Expr Call(const syntax::Tree& tree, DType context);
  Expr Fold(const syntax::Tree& tree, DType context);
  Expr Operation(Op op, const syntax::Tree& tree, DType context);
  Expr Widened(Expr value) const;

  Kernel& kernel_;
  const Scope& scope_;
  const syntax::Tree& target_;
  std::vector<int> bound_;  // The axes that have a value here.
  bool in_index_ = false;
};

void RequireRank(const syntax::Tree& access, size_t rank);
// The axis that `tree` names; refuses anything else.
int AxisNamed(const syntax::Tree& tree, const Scope& scope);

}  // namespace ugtune
