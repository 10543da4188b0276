#include "ir/ug/conditions.h"

#include <cstdint>
#include <cstdlib>

#include "base/util.h"
#include "ir/expr/assumptions.h"

namespace ugtune::ug {
namespace {

// Each level may double the work.
constexpr int kDeepestCondition = 12;

// Whether sign * value >= bound, where the sign is 1 or -1.
Expr Reaches(Builder& b, Expr value, int64_t sign, int64_t bound) {
  const Interval small = {-kMostElements, kMostElements};
  if (value->depth <= kDeepestCondition && value->range.Within(small) &&
      Interval{bound, bound}.Within(small)) {
    if (value->op == Op::kAffine && value->args.size() == 1 && std::abs(value->ints[0]) == 1 &&
        value->args[0]->range.Within(small))
      return Reaches(b, value->args[0], sign * value->ints[0], bound - sign * value->integer);
    if (value->op == Op::kMin || value->op == Op::kMax) {
      const Expr first = Reaches(b, value->args[0], sign, bound);
      const Expr second = Reaches(b, value->args[1], sign, bound);
      return (value->op == Op::kMin) == (sign > 0) ? b.And(first, second) : b.Or(first, second);
    }
    if (value->op == Op::kDiv && IsDivision(value) && value->args[0]->range.min >= 0) {
      const int64_t divisor = value->args[1]->integer;
      if (Product({std::abs(bound) + 1, divisor}) <= kMostElements)
        return Reaches(b, value->args[0], sign, bound * divisor - (sign > 0 ? 0 : divisor - 1));
    }
  }
  return sign > 0 ? b.AtMost(b.Int(bound), value) : b.AtMost(value, b.Int(-bound));
}

Expr IndexIsNotZero(Builder& b, Expr value) {
  const bool is_exact_product = value->op == Op::kMul && value->range != Interval{};
  if (is_exact_product && value->depth <= kDeepestCondition) {
    const Expr first = IndexIsNotZero(b, value->args[0]);
    return b.And(first, IndexIsNotZero(b, value->args[1]));
  }
  if (value->range.min >= 0) return Reaches(b, value, 1, 1);
  return value->range.max <= 0 ? Reaches(b, value, -1, 1) : b.Cast(DType::kBool, value);
}

}  // namespace

Expr IsNotZero(Trace& trace, Expr value) {
  return IsFloat(value->type) ? trace.builder.Cast(DType::kBool, value)
                              : IndexIsNotZero(trace.builder, trace.solver.Widened(value));
}

}  // namespace ugtune::ug
