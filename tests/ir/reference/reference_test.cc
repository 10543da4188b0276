// The reference's shortcuts for work that depends on data, against the same said without them.
#include "ir/reference/reference.h"

#include <fmt/format.h>

#include <cmath>

#include "base/util.h"
#include "device/check/test_case.h"
#include "ir/reference/scattered_output.h"
#include "tests/support/support.h"

namespace ugtune::test {
namespace {

// Of the last statement, which has one axis.
std::vector<Bounded> EveryValue(Reference& reference, const Kernel& kernel) {
  const Statement& statement = kernel.statements.back();
  std::vector<Bounded> values;
  for (int64_t i = 0; i < statement.written.count(); ++i)
    values.push_back(reference.Evaluate(statement, {i}));
  return values;
}

TEST(ReferenceTest, BoundsFromDataLeaveOutJustTheVoidTerms) {
  const std::vector<int64_t> offsets = {
      0, 3, 3, 17, 9, -1, 40, INT64_MAX, 41, INT64_MIN, 199, 5, 8, INT64_MIN + 3, INT64_MAX - 2, 2};
  std::vector<int> terms;
  for (int i = 0; i < 200; ++i) terms.push_back(static_cast<int>(Mix(i) % 1000));
  const auto sums = [&](const std::string& test) {
    const Kernel kernel = Parse(fmt::format(
        "kernel k(at: i64[16], x: i32[40, 5]) -> (y: i32[15]) {{\naxis r: 15, p: 40, s: 5\n"
        "y[r] = sum[p, s](select({}, x[p, s], 0) * 3)\n}}",
        test));
    Reference reference(kernel, {offsets.data(), terms.data(), nullptr});
    std::vector<int64_t> values = Map(EveryValue(reference, kernel), &Bounded::integer);
    return std::pair(values, reference.work());
  };
  for (const std::string test :
       {"at[r] <= p & p < at[r + 1]", "!(p < at[r] | at[r + 1] <= p)", "!(p <= at[r])",
        "5 * p + s < at[r]", "at[r] - 2 * p > s & s != 2", "p - at[r] < 4", "-p <= at[r] - 20",
        "i32(p) < i32(at[r])", "p + at[r] < at[r + 1]"}) {
    const auto [values, work] = sums(test);
    // No bound is seen through this.
    const auto [expected, whole_work] = sums("(" + test + ") ^ false");
    EXPECT_EQ(values, expected) << test;
    EXPECT_LT(work, whole_work) << test;
  }
}

TEST(ReferenceTest, ManyRowsOfALargeSparseProductAreSampledOnEveryFlavor) {
  const Kernel kernel = Parse(R"(size R = 100000, N = 400000
    kernel k(ptr: i32[R + 1], col: i32[N] in 0..R, v: f32[N], x: f32[R]) -> (y: f32[R]) {
      axis r: R, p: N
      y[r] = sum[p](select(i64(ptr[r]) <= p & p < i64(ptr[r + 1]), v[p] * pad(x[col[p]], 0), 0))
    })");
  for (const Flavor* flavor : FlavorsFor(kernel)) {
    if (flavor->steering == Steering::kDrawn) continue;
    TestCase test(kernel, *flavor, 1, false);
    test.ComputeSamples(0.3);
    EXPECT_GT(test.sample(4).places.size(), 2000) << flavor->name;
  }
}

TEST(ReferenceTest, AScanIsItsMaskedReductionAndTakesLinearTime) {
  std::vector<float> x;
  for (int i = 0; i < 700; ++i) x.push_back(static_cast<float>(Mix(i) % 2001) / 1000 - 1);
  const auto values = [&](const char* value) {
    const Kernel kernel = Parse(fmt::format(
        "kernel k(x: f32[700]) -> (y: f32[700]) {{\naxis i: 700, k: 700\ny[i] = {}\n}}", value));
    Reference reference(kernel, {x.data(), nullptr});
    std::vector<Bounded> found = EveryValue(reference, kernel);
    return std::pair(found, reference.work());
  };
  for (const auto& [scan, reduction] :
       {std::pair("cumsum[i](x[i])", "sum[k](select(k <= i, x[k], 0))"),
        std::pair("cummin[i](x[i])", "min[k](select(k <= i, x[k], inf))")}) {
    const auto [found, work] = values(scan);
    const std::vector<Bounded> expected = values(reduction).first;
    EXPECT_LT(work, 30 * 700);
    for (int i = 0; i < 700; ++i) {
      ASSERT_NEAR(found[i].real, expected[i].real, 1e-12) << scan << i;
      ASSERT_NEAR(found[i].error, expected[i].error, 1e-12) << scan << i;
    }
  }
}

TEST(ReferenceTest, AnArgmaxTakesTheFirstOfExactEqualsAndPassesOverNan) {
  const auto winner = [](const char* fold, const std::vector<float>& x) {
    const Kernel kernel = Parse(
        fmt::format("kernel k(x: f32[{0}]) -> (y: i64[]) {{\naxis i: {0}\ny[] = {1}[i](x[i])\n}}",
                    x.size(), fold));
    const Bounded found = Reference(kernel, {x.data(), nullptr}).Evaluate(kernel.statements[0], {});
    return found.error == 0 ? found.integer : -1;
  };
  EXPECT_EQ(winner("argmax", {NAN, 2, 7, 7, NAN}), 2);
  EXPECT_EQ(winner("argmin", {3, NAN, -INFINITY, -INFINITY}), 2);
  EXPECT_EQ(winner("argmax", {NAN, NAN}), 0);
  std::vector<float> flat(30000);
  flat[9000] = flat[29000] = 1;
  EXPECT_EQ(winner("argmax", flat), 9000);
}

TEST(ReferenceTest, AnAdditionOf16BitsMayRoundAtEachTerm) {
  const Kernel kernel = Parse(
      "kernel k(ids: i32[400], y: bf16[3]) -> (y: bf16[3]) {\naxis t: 400\ny[ids[t]] += 1\n}");
  std::vector<int> ids(400);
  std::fill_n(ids.begin(), 100, 1);
  const std::vector<uint16_t> zeros(3);
  Reference reference(kernel, {ids.data(), zeros.data()});
  const ScatteredOutput output(reference, 1);
  const auto allows = [&](int64_t element, double value) {
    uint16_t stored = 0;
    StoreReal(&stored, 0, DType::kBF16, value);
    return Allows(output.Outcomes(reference, element).at(0), &stored, 0, DType::kBF16);
  };
  // Counting in bf16 stops at 256.
  EXPECT_TRUE(allows(0, 256));
  EXPECT_TRUE(allows(0, 300));
  EXPECT_TRUE(allows(1, 100));
  EXPECT_FALSE(allows(1, 99));
  EXPECT_TRUE(output.Outcomes(reference, 2).empty());
}

}  // namespace
}  // namespace ugtune::test
