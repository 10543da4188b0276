// Every operator, reduction and cast, on every pair of each type's edge values.
#include <fmt/format.h>

#include <cmath>

#include "base/util.h"
#include "ir/reference/reference.h"
#include "tests/support/support.h"

namespace ugtune::test {
namespace {

constexpr int kEdges = 20;

std::vector<std::string> TypeNames() {
  return {"f16", "bf16", "f32", "f64", "i8", "u8", "i16", "i32", "u32", "i64", "bool"};
}

std::string EdgeValues(DType type) {
  std::string bytes(size_t{kEdges} * SizeOf(type), '\0');
  const Interval limits = LimitsOf(type);
  const double largest = IsFloat(type) ? LargestFinite(type) : 0;
  const std::array<double, kEdges> reals = {
      0,   -0.0, 1,      -1,      0.5,    -2.5,    3,        1e-3,     127.5,     -129,
      256, 7.25, 0x1p31, -0x1p31, 0x1p63, largest, -largest, INFINITY, -INFINITY, NAN};
  const std::array<int64_t, kEdges> integers = {0,
                                                1,
                                                -1,
                                                2,
                                                -2,
                                                3,
                                                7,
                                                -7,
                                                8,
                                                31,
                                                32,
                                                33,
                                                63,
                                                64,
                                                65,
                                                255,
                                                limits.min,
                                                limits.max,
                                                limits.min + 1,
                                                16777217};
  for (int i = 0; i < kEdges; ++i) {
    IsFloat(type) ? StoreReal(bytes.data(), i, type, reals.at(i))
                  : StoreInt(bytes.data(), i, StorageType(type),
                             type == DType::kBool ? i % 2 : Wrap(integers.at(i), type));
  }
  return bytes;
}

Kernel EveryOperatorOn(DType type) {
  std::vector<std::string> outputs;
  std::string body;
  const auto add = [&](std::string_view result, const std::string& value) {
    body += fmt::format("y{}[i, j] = {}\n", outputs.size(), value);
    outputs.push_back(fmt::format("y{}: {}[N, N]", outputs.size(), result));
  };
  for (int number = static_cast<int>(Op::kAdd); number <= static_cast<int>(Op::kIsNan); ++number) {
    const auto op = static_cast<Op>(number);
    if (op >= Op::kSelect && op < Op::kMaximum) continue;
    const OpTraits& traits = TraitsOf(op);
    if (!Accepts(op, type)) continue;
    // A divisor that serves many points may be inverted, so each point has its own.
    add(IsComparison(op) ? "bool" : Name(type),
        traits.precedence > 0
            ? fmt::format("x[i] {} x[(i + j) % N]", traits.name)
            : fmt::format("{}({}x[j])", traits.name, traits.arity == 2 ? "x[i], " : ""));
    if (op == Op::kAdd || op == Op::kMul || op == Op::kMin || op == Op::kMax)
      add(Name(type), fmt::format("{}[k](x[select(k == 0, i, j)])", ReductionName(op)));
  }
  add(Name(type), "select(x[i] > x[j], x[j], pad(x[i + j], x[0]))");
  for (const std::string& to : TypeNames()) add(to, to + "(x[j])");
  return Parse(
      fmt::format("size N = {}\nkernel k(x: {}[N]) -> ({}) {{\naxis i: N, j: N, k: 2\n{}}}", kEdges,
                  Name(type), fmt::join(outputs, ", "), body));
}

class OperatorTest : public ::testing::TestWithParam<std::string> {};
INSTANTIATE_TEST_SUITE_P(All, OperatorTest, ::testing::ValuesIn(TypeNames()),
                         [](const auto& info) { return info.param; });

TEST_P(OperatorTest, MatchesTheReferenceAtEdgeValuesOnEveryTarget) {
  const DType type = DTypeNamed(GetParam()).value_or(DType::kF32);
  const Kernel kernel = EveryOperatorOn(type);
  const std::string edges = EdgeValues(type);
  std::vector<const void*> inputs(kernel.params.size(), edges.data());
  Reference reference(kernel, inputs);
  std::vector<Target> targets = RunnableCpuTargets();
  Append(targets, {Target::Named("neon"), Target::Named("sm_90"), Target::Named("gfx90a")});
  for (const Target& target : targets) {
    const std::vector<std::string> results =
        Execute(kernel, target, {edges}, {{"vectors", 1}, {"rows", 1}});
    for (const Statement& statement : kernel.statements) {
      int judged = 0;
      for (int n = 0; n < kEdges * kEdges; ++n) {
        const Bounded expected = reference.Evaluate(statement, {n / kEdges, n % kEdges});
        judged += std::isinf(expected.error) ? 0 : 1;
        ASSERT_TRUE(Allows(expected, results[statement.output].data(), n,
                           kernel.params[statement.output].type))
            << fmt::format("{}[{}, {}] on {}\n{}", statement.name, n / kEdges, n % kEdges,
                           target.name, PrintKernel(kernel));
      }
      EXPECT_GT(judged, kEdges * kEdges / 2) << statement.name;
    }
  }
}

TEST(DivisionTest, AGpuTakesTheQuickOneOnlyWhereNothingIsExactOrDecides) {
  const auto is_quick = [](const std::string& value) {
    const Kernel kernel = Parse(
        "kernel k(a: f32[99], b: f32[99]) -> (y: f32[99]) {\naxis i: 99\ny[i] = " + value + "\n}");
    ExpectScheduleRight(kernel, Target::Named("sm_80"));
    return CodeOf(kernel, Target::Named("sm_80")).source().find("div.full") != std::string::npos;
  };
  EXPECT_TRUE(is_quick("a[i] / (1 + exp(100 * b[i]))"));
  EXPECT_FALSE(is_quick("a[i] / b[i]"));
  EXPECT_FALSE(is_quick("a[i] / exp(b[i]) + b[i] / a[i]"));
  EXPECT_FALSE(is_quick("floor(a[i] / exp(b[i]))"));
}

}  // namespace
}  // namespace ugtune::test
