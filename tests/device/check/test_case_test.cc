// The inputs that kernels are checked on, and the reference's shortcuts over them.
#include "device/check/test_case.h"

#include <atomic>
#include <cmath>
#include <numeric>
#include <set>

#include "base/parallel.h"
#include "base/util.h"
#include "tests/support/support.h"

namespace ugtune::test {
namespace {

TEST(TestInputsTest, AnElementDoesNotDependOnTheRangeThatItIsMadeIn) {
  const Kernel kernel = SmallWorkload("softmax");
  const Param& x = kernel.params[0];
  for (const Flavor* flavor : FlavorsFor(kernel)) {
    std::vector<char> pieces(x.bytes());
    for (int64_t first = 0; first < x.elements(); first += 7)
      flavor->fill({kernel, x, Mix(5, 0), first, std::min(first + 7, x.elements())},
                   &pieces[first * 4]);
    EXPECT_TRUE(pieces == MakeInput(kernel, *flavor, 0, 5)) << flavor->name;
  }
}

TEST(TestInputsTest, AHugeInputIsKeptAsOnePeriodThatNoStrideMatches) {
  // 509 rows would be the first choice, and the batches would then all be the same.
  const Kernel kernel = Parse(
      "kernel k(x: f32[128, 1018, 4120]) -> (y: f32[128]) {\naxis b: 128, r: 1018, c: 4120\n"
      "y[b] = sum[r, c](x[b, r, c])\n}");
  const int64_t period = InputPeriod(kernel, kernel.params[0]);
  EXPECT_EQ(period % 4120, 0);
  EXPECT_EQ(std::gcd(period / 4120, 128 * 1018), 1);
  EXPECT_EQ(MakeInput(kernel, *FlavorsFor(kernel)[0], 0, 0).size(), 4 * period);
  EXPECT_LT(period, kernel.params[0].elements() / 200);
}

TEST(TestInputsTest, BytesThatHoldAFloatKeepItSmallAndTheOthersTakeEveryValue) {
  const Kernel kernel = Parse(R"(kernel k(w: u8[18 * 300000] in 0..256) -> (y: f32[300000]) {
    axis b: 300000
    bits[b] = i32(w[18 * b]) | i32(w[18 * b + 1]) << 8
    y[b] = f32(as_f16(bits[b])) * f32(w[18 * b + 2])
  })");
  const std::vector<char> period = MakeInput(kernel, *FlavorsFor(kernel)[0], 0, 0);
  EXPECT_LT(Count(period), kernel.params[0].elements());
  ASSERT_EQ(period.size() % 18, 0);
  double largest = 0;
  std::set<char> others;
  for (size_t i = 0; i < period.size(); i += 18) {
    const double size = std::fabs(LoadReal(&period[i], 0, DType::kF16));
    ASSERT_LT(size, 2) << i;
    largest = std::max(largest, size);
    others.insert(period[i + 2]);
  }
  EXPECT_GT(largest, 1.5);
  EXPECT_EQ(others.size(), 256);
}

TEST(TestCaseTest, TheSampleIsTheSameOnOneCoreAndOnAll) {
  const Kernel kernel = Parse(
      "kernel k(x: f32[900000]) -> (y: f32[900000]) {\naxis i: 900000, j: 900000\n"
      "y[i] = x[i] / sum[j](x[j] * f32(j))\n}");
  const auto sample = [&] {
    TestCase test(kernel, *FlavorsFor(kernel)[0], 3, false);
    test.ComputeSamples();
    return std::pair(test.sample(1).places, Bytes(test.sample(1).values));
  };
  const auto on_all = sample();
  // What all points share is paid for once, and does not thin the sample.
  EXPECT_GT(on_all.first.size(), 10000);
  // These tasks hold the other cores, until the last of them ends.
  std::atomic<bool> done = false;
  ParallelFor(UsableCores(), [&](int64_t task) {
    if (task > 0) return done.wait(false);
    EXPECT_TRUE(sample() == on_all);
    done = true;
    done.notify_all();
  });
}

// Gives the share of the work that is left if the reference is told of the inputs' periods.
double ExpectTheSameFromPeriods(const std::string& value) {
  SCOPED_TRACE(value);
  const Kernel kernel = Parse(
      "kernel k(x: f32[200, 300], v: f32[60000], w: f32[300], n: i32[60000] in 0..300) -> (y: "
      "f32[]) {\naxis r: 200, c: 300, i: 30000\nm[] = max[i](v[i])\n"
      "e[r, c] = x[r, c] - m[]\ny[] = " +
      value + "\n}");
  const std::vector<int64_t> periods = {7 * 300, 101, 300, 101, 1};
  std::vector<std::vector<char>> inputs;
  std::vector<const void*> pointers;
  for (int i = 0; i < 4; ++i) {
    std::vector<char>& input = inputs.emplace_back(MakeInput(kernel, *FlavorsFor(kernel)[0], i, 1));
    for (size_t byte = 4 * periods[i]; byte < input.size(); ++byte)
      input[byte] = input[byte - 4 * periods[i]];
    pointers.push_back(input.data());
  }
  Reference whole(kernel, pointers);
  Reference periodic(kernel, pointers, false, periods);
  const Bounded expected = whole.Evaluate(kernel.statements.back(), {});
  const Bounded found = periodic.Evaluate(kernel.statements.back(), {});
  EXPECT_NEAR(found.real, expected.real, 1e-9 * std::fabs(expected.real));
  EXPECT_NEAR(found.error, expected.error, 1e-6 * expected.error);
  return static_cast<double>(periodic.work()) / static_cast<double>(whole.work());
}

TEST(TestCaseTest, AReductionOverRepeatingInputsCostsOnePeriod) {
  for (const char* value : {"sum[i](v[i] * v[59999 - 2 * i])", "sum[r, c](exp(e[r, c]))",
                            "sum[r, c](x[r, c] * w[c])", "sum[r, c](v[r * 300 + c])",
                            "sum[i](pad(w[n[i]], 0))", "min[i](v[i + 1])", "f32(sum[i](n[i]))"})
    EXPECT_LT(ExpectTheSameFromPeriods(value), 0.1) << value;
}

TEST(TestCaseTest, TermsThatDependOnTheirPlaceAreAllEvaluated) {
  for (const char* value :
       {"sum[i](v[i] * f32(i))", "sum[i](select(i < 777, v[i], 0))", "sum[i](pad(v[i - 5], 3))",
        "sum[i](v[i / 2])", "sum[c, r](x[r, c] * v[r])", "sum[r, c](v[r * 299 + c])",
        "sum[r, c](x[r, c] * sum[c](v[r * 300 + c]))", "sum[i](v[i] * w[i % 300])"})
    ExpectTheSameFromPeriods(value);
}

}  // namespace
}  // namespace ugtune::test
