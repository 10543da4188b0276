#include "ir/kernel/prover.h"

#include <array>
#include <random>

#include "ir/kernel/sizes.h"
#include "tests/support/support.h"

namespace ugtune::test {
namespace {

// Kernels of integers that are small enough to try at every size and point.
class SmallKernels {
 public:
  explicit SmallKernels(int seed) : random_(seed) {}

  static std::string With(const std::string& shape, const std::string& body) {
    return fmt::format(
        "size T = 2 in 0..6, U = 2 in 1..5\nkernel k(x: f32[T, U]) -> (y: f32[{}]) {{\n{}\n}}",
        shape, body);
  }

  std::string Axes() {
    const std::string first = Length();
    return fmt::format("axis i: {}, j: {}\n", first, Length());
  }

  std::string Length() {
    return Pick({"T", "U", "T", "U", "3", "T / 2", "T + U", "T * U", "max(T - 2, 0)", "min(T, U)",
                 "(T + 1) / 2", "T % U"});
  }

  std::string Integer(int depth, bool may_read) {
    if (depth == 0 || random_() % 6 == 0) return Pick({"i", "j", "i", "T", "U", "1", "2", "3"});
    std::string form =
        Pick({"({} + {})", "({} - {})", "({} - {})", "({} * {})", "({} / {})", "({} % {})",
              "min({}, {})", "max({}, {})", "mod({}, {})", "floordiv({}, {})", "({} & {})",
              "abs({})", "({} >> 1)", "({} / 2)", "select(i < j, {}, {})", "i64(i8({} * 40))"});
    if (may_read && random_() % 4 == 0)
      form = Pick({"t[i]", "pad(t[{}], {})", "argmax[j]({})", "cummax[i]({})", "sum[j]({})"});
    const std::string first = Integer(depth - 1, may_read);
    return fmt::format(fmt::runtime(form), first, Integer(depth - 1, may_read));
  }

  std::string AffineIndex() {
    std::string index = Pick({"0", "0", "1", "T", "U", "T / 2"});
    for (const char* axis : {"i", "j"})
      index += fmt::format(" + {} * {}", Pick({"0", "0", "1", "1", "2", "-1", "T", "U"}), axis);
    return index;
  }

 private:
  std::string Pick(const std::vector<const char*>& choices) {
    return choices[random_() % choices.size()];
  }

  std::mt19937 random_;
};

int64_t SmallValue(const Kernel& kernel, Expr node, std::array<int64_t, 2> point) {
  const auto operand = [&](int i) { return SmallValue(kernel, node->args[i], point); };
  if (node->IsFold()) {
    const int axis = node->args[1]->var();
    const int64_t count = node->op == Op::kScan ? point[axis] + 1 : kernel.axes[axis].extent;
    int64_t result = IntIdentity(node->reduction(), DType::kI64);
    int64_t position = 0;
    for (point[axis] = 0; point[axis] < count; ++point[axis]) {
      if (operand(0) > result) position = point[axis];
      result = EvaluateInt(node->reduction(), DType::kI64, result, operand(0));
    }
    return node->op == Op::kArgReduce ? position : result;
  }
  switch (node->op) {
    case Op::kConst: return node->integer;
    case Op::kVar: return point[node->var()];
    case Op::kCast: return Wrap(operand(0), node->type);
    case Op::kSelect: return operand(operand(0) != 0 ? 1 : 2);
    case Op::kRead: {
      const int64_t index = operand(0);
      if (index < 0 || index >= kernel.axes[0].extent) return operand(1);
      return SmallValue(kernel, kernel.statements[0].value, {index, 0});
    }
    default: return EvaluateInt(node->op, DType::kI64, operand(0), operand(Count(node->args) - 1));
  }
}

std::vector<Kernel> AtEverySmallSize(const Kernel& kernel) {
  std::vector<Kernel> kernels;
  for (int64_t t = 0; t < 6; ++t) {
    for (int64_t u = 1; u < 5; ++u) kernels.push_back(AtSizes(kernel, {t, u}));
  }
  return kernels;
}

std::vector<int64_t> SmallValues(const Kernel& kernel, const Statement& statement, Expr value) {
  const auto extent = [&](int axis) {
    return Contains(statement.axes, axis) ? kernel.axes[axis].extent : 1;
  };
  std::vector<int64_t> values;
  for (int64_t i = 0; i < extent(0); ++i) {
    for (int64_t j = 0; j < extent(1); ++j) values.push_back(SmallValue(kernel, value, {i, j}));
  }
  return values;
}

TEST(ProverTest, NeverProvesABoundThatSomeSizeBreaks) {
  int tight = 0;
  const int runs = PropertyRuns(400);
  for (int seed = 0; seed < runs; ++seed) {
    SmallKernels maker(seed);
    std::string body = maker.Axes();
    body += "t[i] = max[j](" + maker.Integer(1, false) + ")\n";
    body += "v[i, j] = " + maker.Integer(3, true);
    const Kernel kernel = Parse(SmallKernels::With("", body));
    std::vector<int64_t> values;
    for (const Kernel& fixed : AtEverySmallSize(kernel))
      Append(values, SmallValues(fixed, fixed.statements[1], fixed.statements[1].value));
    if (values.empty()) continue;
    const auto [least, most] = std::ranges::minmax(values);
    Prover prover(kernel);
    const Polynomial value = prover.Of(kernel.statements[1].value, prover.AnyPoint({0, 1}));
    ASSERT_FALSE(prover.Less(Polynomial::Constant(least), value)) << body;
    ASSERT_FALSE(prover.Less(value, Polynomial::Constant(most))) << body;
    tight += prover.AtMost(Polynomial::Constant(least), value) ? 1 : 0;
  }
  EXPECT_GT(tight, runs / 2);
}

TEST(ProverTest, AcceptedWritesAreInRangeAndDistinctAtEverySize) {
  int accepted = 0;
  const int runs = PropertyRuns(1000);
  for (int seed = 0; seed < runs; ++seed) {
    SmallKernels maker(seed);
    std::string body = maker.Axes();
    // An axis counts wherever it is named, so one with no stride is left out.
    for (int i = 0; i <= seed % 2; ++i) body += "y[" + maker.AffineIndex() + "] = 1\n";
    for (size_t at = body.find(" + 0 * "); at != std::string::npos; at = body.find(" + 0 * "))
      body.erase(at, 8);
    const std::string shape = maker.Length() + (seed % 3 == 0 ? "" : " + 2 * T * U + 2");
    Kernel kernel;
    try {
      kernel = Parse(SmallKernels::With(shape, body));
    } catch (const Error& error) {
      ASSERT_EQ(error.code(), ErrorCode::kInvalidInput) << body;
      continue;
    }
    ++accepted;
    for (const Kernel& fixed : AtEverySmallSize(kernel)) {
      std::vector<int> writes(fixed.params[1].elements());
      for (const Statement& statement : fixed.statements) {
        ASSERT_TRUE(!statement.WritesAny() || statement.written.IsNested()) << PrintKernel(fixed);
        for (const int64_t index : SmallValues(fixed, statement, statement.indices[0])) {
          ASSERT_TRUE(index >= 0 && index < Count(writes)) << PrintKernel(kernel);
          ASSERT_EQ(++writes[index], 1) << PrintKernel(kernel);
        }
      }
      ASSERT_EQ(fixed.WritesAllOf(1), !Contains(writes, 0)) << PrintKernel(fixed);
      ASSERT_TRUE(!kernel.WritesAllOf(1) || fixed.WritesAllOf(1)) << PrintKernel(kernel);
    }
  }
  EXPECT_GT(accepted, runs / 30);
}

}  // namespace
}  // namespace ugtune::test
