#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include "base/util.h"
#include "ir/expr/builder.h"
#include "tests/support/support.h"

namespace ugtune::test {
namespace {

constexpr std::array<int64_t, 3> kExtents = {4, 7, 24};

Expr RandomIndex(ExprPool& pool, int depth) {
  const auto constant = [&] {
    return pool.Intern(
        {.integer = *rc::gen::element<int64_t>(-7, -1, 0, 1, 2, 3, 4, 6, 8, 12, 28, INT64_MAX)});
  };
  if (depth == 0) {
    const int var = *rc::gen::resize(100, rc::gen::inRange(0, 4));
    return var == 3 ? constant()
                    : pool.Intern({.op = Op::kVar, .id = var, .integer = kExtents.at(var)});
  }
  const Op op = *rc::gen::element(Op::kAdd, Op::kAdd, Op::kAdd, Op::kSub, Op::kMul, Op::kMul,
                                  Op::kDiv, Op::kMod, Op::kMin, Op::kMax, Op::kLt, Op::kLe,
                                  Op::kAnd, Op::kShr, Op::kFloorDiv, Op::kFloorMod);
  const Expr a = RandomIndex(pool, depth - 1);
  const bool floored = op == Op::kFloorDiv || op == Op::kFloorMod;
  const Expr b =
      op == Op::kMul || op == Op::kDiv || op == Op::kMod || (floored && *rc::gen::arbitrary<bool>())
          ? constant()
          : RandomIndex(pool, depth - 1);
  if (!IsComparison(op)) return pool.Intern({.op = op, .args = {a, b}});
  return pool.Intern(
      {.op = Op::kSelect,
       .args = {pool.Intern({.op = op, .type = DType::kBool, .args = {a, b}}), a, constant()}});
}

int64_t ValueAt(Expr node, const std::vector<int64_t>& point) {
  if (node->IsConst()) return node->integer;
  if (node->op == Op::kVar) return point[node->var()];
  if (node->op == Op::kSelect)
    return ValueAt(node->args[ValueAt(node->args[0], point) != 0 ? 1 : 2], point);
  if (node->op != Op::kAffine)
    return EvaluateInt(node->op, DType::kI64, ValueAt(node->args[0], point),
                       ValueAt(node->args.back(), point));
  uint64_t sum = node->integer;
  for (size_t i = 0; i < node->args.size(); ++i)
    sum += static_cast<uint64_t>(node->ints[i]) * ValueAt(node->args[i], point);
  return static_cast<int64_t>(sum);
}

RC_GTEST_PROP(IndexAlgebraTest, SimplifyingKeepsEveryValueInsideItsRange, ()) {
  ExprPool pool;
  Builder builder;
  const Expr raw = RandomIndex(pool, 4);
  const Expr simple = Rewriter(builder, [](Expr, Rewriter&) { return nullptr; })(raw);
  for (int64_t n = 0; n < kExtents[0] * kExtents[1] * kExtents[2]; ++n) {
    const std::vector<int64_t> point = {n % kExtents[0], n / kExtents[0] % kExtents[1],
                                        n / kExtents[0] / kExtents[1]};
    const int64_t value = ValueAt(raw, point);
    RC_ASSERT(ValueAt(simple, point) == value);
    RC_ASSERT(value >= std::max(raw->range.min, simple->range.min) &&
              value <= std::min(raw->range.max, simple->range.max));
    RC_ASSERT(value % simple->multiple == 0);
  }
}

TEST(IndexAlgebraTest, RangesRemoveDivisions) {
  Builder b;
  const Expr row = b.Var(0, 100);
  const Expr column = b.Var(1, 32);
  const Expr flat = b.Add(b.Mul(row, 32), column);
  EXPECT_EQ(b.Div(flat, 32), row);
  EXPECT_EQ(b.Mod(flat, 32), column);
  EXPECT_EQ(b.Add(b.Mul(b.Div(flat, 56), 56), b.Mod(flat, 56)), flat);
}

TEST(IndexAlgebraTest, TheLanesOfAnAlignedVectorShareOneGuard) {
  Builder b;
  const Expr start = b.Mul(b.Var(0, 100), 4);
  EXPECT_EQ(b.Less(start, 200), b.Less(b.Add(start, 3), 200));
  EXPECT_NE(b.Less(start, 201), b.Less(b.Add(start, 3), 201));
}

RC_GTEST_PROP(StridedTest, DisjointSetsShareNoElementAndPointsInvert, ()) {
  const auto random_set = [] {
    const auto number = [](int64_t low, int64_t high) {
      return *rc::gen::resize(100, rc::gen::inRange(low, high));
    };
    return Strided{{number(1, 5), number(1, 4)}, {number(-9, 13), number(-3, 4)}, number(40, 52)};
  };
  const Strided a = random_set();
  const Strided b = random_set();
  for (int64_t i = 0; i < a.count(); ++i) {
    const std::vector<int64_t> point = {i / a.extents[1], i % a.extents[1]};
    if (a.IsNested()) RC_ASSERT(a.PointOf(a.ElementAt(point)) == point);
    for (int64_t j = 0; j < b.count() && a.DisjointFrom(b); ++j)
      RC_ASSERT(a.ElementAt(point) != b.ElementAt({j / b.extents[1], j % b.extents[1]}));
  }
}

}  // namespace
}  // namespace ugtune::test
