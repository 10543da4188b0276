#pragma once

#include <absl/container/flat_hash_map.h>

#include <cstdint>
#include <functional>
#include <vector>

#include "ir/expr/builder.h"
#include "ir/expr/formula.h"

namespace ugtune::cut {

// The pool of the cutter's expressions. They are a Kernel's nodes, except that i64 arithmetic is in
// a Builder's normal form, in which views cancel. Axes have no names: there is the first of each
// length, the second, and so on, so equal layers give equal nodes.
class IndexSpace {
 public:
  explicit IndexSpace(std::vector<Size> sizes);

  Builder& builder() { return b_; }
  Expr Of(const Formula& formula) { return formula.ToExpr(b_, sizes_); }

  // The first axis of this length that is not `taken`, which it joins.
  Expr TakeAxis(Expr length, std::vector<Expr>& taken);
  // The first axes that are as long as these.
  std::vector<Expr> FirstAxesLike(const std::vector<Expr>& axes);
  Expr LengthOf(Expr axis) const { return lengths_[axis->var()]; }
  std::vector<Expr> LengthsOf(const std::vector<Expr>& axes) const;
  // The free axes of these, in the order in which they appear.
  static std::vector<Expr> AxesIn(const std::vector<Expr>& values);

  // At the sizes by which the cutter judges.
  double Estimate(const Formula& formula) const;
  double Points(const std::vector<Expr>& axes) const;

  // `like` with other operands.
  Expr Make(Node like, std::vector<Expr> args);
  Expr Make(Op op, DType type, std::vector<Expr> args) {
    return Make({.op = op, .type = type}, std::move(args));
  }
  // Rebuilds `root` bottom-up. `rule` gets each node with its new operands, and may give null.
  using Rule = std::function<Expr(Expr node, const std::vector<Expr>& args)>;
  Expr Rewrite(Expr root, const Rule& rule);
  // Replaces all of `axes` at once, folded ones too.
  Expr Substitute(Expr root, const std::vector<Expr>& axes, const std::vector<Expr>& values);
  std::vector<Expr> Substitute(const std::vector<Expr>& roots, const std::vector<Expr>& axes,
                               const std::vector<Expr>& values);

  // True only if 0 <= index < length, at every size.
  bool IsBelow(Expr index, Expr length);
  // high * length + low, which undoes a division by `length`.
  Expr Join(Expr high, Expr low, Expr length);
  Expr Flat(const std::vector<Expr>& indices, const std::vector<Expr>& lengths);
  // True only if the indices reach each element of that shape just once, as their axes run.
  bool IsReshape(const std::vector<Expr>& indices, const std::vector<Expr>& lengths);

 private:
  Expr Divide(Op op, Expr value, Expr divisor);
  // The axis of `term` times a formula, if that times `divisor` is `term`.
  Expr ExactQuotient(Expr term, Expr divisor);

  Builder b_;
  std::vector<Size> sizes_;
  std::vector<int64_t> usual_sizes_;
  std::vector<Expr> lengths_;  // By axis, as is the next.
  std::vector<double> estimates_;
  absl::flat_hash_map<Expr, std::vector<Expr>> axes_;  // By length.
};

// True if these are short enough, written out, to be put in place of axes. Each view can double
// them.
bool AreShort(const std::vector<Expr>& indices);

}  // namespace ugtune::cut
