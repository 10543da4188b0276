// Functions whose meaning is borrowed, against values from Python, since the reference shares its
// definitions with the Builder.
#include <fmt/format.h>

#include <cmath>

#include "base/util.h"
#include "tests/support/support.h"

namespace ugtune::test {
namespace {

template <typename T>
void ExpectValues(const std::string& type, const std::string& value, std::vector<T> a,
                  std::vector<T> b, const std::vector<T>& wanted) {
  // Repeated, so that both whole vectors and a tail see them.
  constexpr size_t kLength = 67;
  b.resize(a.size());
  for (size_t i = wanted.size(); i < kLength; ++i) {
    a.push_back(a[i % wanted.size()]);
    b.push_back(b[i % wanted.size()]);
  }
  const Kernel kernel = Parse(fmt::format(
      "kernel k(a: {0}[{1}], b: {0}[{1}]) -> (y: {0}[{1}]) {{\naxis i: {1}\ny[i] = {2}\n}}", type,
      kLength, value));
  for (const Target& target : {RunnableCpuTargets()[0], Target::Named("sm_90")}) {
    const std::vector<T> found = Values<T>(Execute(kernel, target, {Bytes(a), Bytes(b)})[2]);
    for (size_t i = 0; i < kLength; ++i) {
      const T expected = wanted[i % wanted.size()];
      ASSERT_TRUE(found[i] == expected || (std::isnan(found[i]) && std::isnan(expected)))
          << fmt::format("{} of {} and {} is {} on {}", value, a[i], b[i], found[i], target.name);
    }
  }
}

std::string KeyOfValue(const std::string& value) {
  return Canonicalize(
             Parse("kernel k(x: f32[37]) -> (y: f32[37]) {\naxis i: 37\ny[i] = " + value + "\n}"))
      .key;
}

TEST(FunctionsTest, IntegersDivideAsInPython) {
  const std::vector<int32_t> a = {7, -7, 7, -7, -6, 5, INT32_MIN, INT32_MIN};
  const std::vector<int32_t> b = {2, 2, -2, -2, 3, 0, -1, INT32_MAX};
  ExpectValues("i32", "floordiv(a[i], b[i])", a, b, {3, -4, -4, 3, -2, 0, INT32_MIN, -2});
  ExpectValues("i32", "mod(a[i], b[i])", a, b, {1, 1, -1, -1, 0, 0, 0, INT32_MAX - 1});
  ExpectValues("i32", "floordiv(a[i], 4) * 4 + mod(a[i], 4)", a, b, a);
  ExpectValues<int16_t>("i16", "floordiv(a[i], 10) + mod(a[i], 7)", {-32768, 32767, -1, -70}, {},
                        {-3271, 3276, 5, -7});
}

TEST(FunctionsTest, FloatsDivideAsInNumpy) {
  const std::vector<double> a = {1, -1, 5.5, -5.5, -1, 1, INFINITY, 6};
  const std::vector<double> b = {0.1, 0.25, -2, 2, INFINITY, 0, 2, -3};
  ExpectValues("f64", "floordiv(a[i], b[i])", a, b, {9, -4, -3, -3, -1, INFINITY, NAN, -2});
  ExpectValues("f64", "mod(a[i], b[i])", a, b,
               {0.09999999999999995, 0, -0.5, 0.5, INFINITY, NAN, NAN, 0});
}

TEST(FunctionsTest, RoundGoesToEvenAndMaximumPassesNanOn) {
  const std::vector<float> a = {0.5, 1.5, 2.5, -2.5, -2.75, 0.49999997, NAN, 1};
  const std::vector<float> b = {1, 1, 1, 1, -3, 0, 1, NAN};
  ExpectValues("f32", "round(a[i])", a, b, {0, 2, 2, -2, -3, 0, NAN, 1});
  ExpectValues("f32", "ceil(a[i]) * 8 + trunc(a[i])", a, b, {8, 17, 26, -18, -18, 8, NAN, 9});
  ExpectValues("f32", "maximum(a[i], b[i])", a, b, {1, 1.5, 2.5, 1, -2.75, 0.49999997, NAN, NAN});
  ExpectValues("f32", "minimum(a[i], b[i])", a, b, {0.5, 1, 1, -2.5, -3, 0, NAN, NAN});
  ExpectValues("f32", "f32(isnan(a[i]))", a, b, {0, 0, 0, 0, 0, 0, 1, 0});
}

TEST(FunctionsTest, AnI16WrapsSaturatesAndShiftsAtItsOwnWidth) {
  const std::vector<int16_t> a = {32767, -32768, 300, -1};
  const std::vector<int16_t> b = {1, 17, 300, 15};
  ExpectValues("i16", "a[i] * b[i] + b[i]", a, b, {-32768, -32751, 24764, 0});
  ExpectValues("i16", "a[i] >> b[i]", a, b, {16383, -16384, 0, -1});
  ExpectValues("i16", "i16(f64(a[i]) * 1.5)", a, b, {32767, -32768, 450, -1});
}

TEST(FunctionsTest, CompositionsHaveTheKeysOfWhatTheyStandFor) {
  EXPECT_EQ(KeyOfValue("x[mod(i - 3, 37)]"), KeyOfValue("x[(i + 34) % 37]"));
  EXPECT_EQ(KeyOfValue("x[floordiv(i - 3, 4) + 1]"), KeyOfValue("x[(i + 1) / 4]"));
  EXPECT_EQ(KeyOfValue("x[maximum(i - 1, 0)]"), KeyOfValue("x[max(i - 1, 0)]"));
  EXPECT_EQ(KeyOfValue("sigmoid(x[i])"), KeyOfValue("1 / (1 + exp(-x[i]))"));
  EXPECT_EQ(KeyOfValue("maximum(x[i], x[0])"), KeyOfValue("maximum(x[0], x[i])"));
  EXPECT_EQ(KeyOfValue("x[i] * round(2.5) + ceil(0.25)"), KeyOfValue("x[i] * 2 + 1"));
}

TEST(FunctionsTest, RandomSchedulesAreRight) {
  const std::string kernels = R"(
    kernel wrapped(x: f32[37, 21], ids: i64[45] in -99..99, n: i32[45]) -> (y: f32[45, 21]) {
      axis t: 45, c: 21, k: 5
      y[t, c] = sum[k](x[mod(ids[t] - k, 37), mod(c - k, 21)]) + x[mod(n[t], 32), 0]
    }
    kernel smooth(x: f32[19, 70] in -9..9, h: f16[70]) -> (y: f32[19], q: i8[19, 70]) {
      axis r: 19, c: 70
      y[r] = sum[c](log1p(exp(x[r, c])) * sigmoid(x[r, c]) + atan2(expm1(x[r, c]), f32(h[c])))
      q[r, c] = i8(round(x[r, c] / max[c](abs(x[r, c])) * 127))
    }
    kernel words(a: i16[18, 66] in -32768..32768, b: i16[33, 66] in -32768..32768) -> (
        y: i32[18, 33], z: i16[66, 18], top: i16[18]) {
      axis i: 18, j: 33, k: 66
      y[i, j] = sum[k](i32(a[i, k]) * i32(b[j, k]))
      z[k, i] = a[i, k] - b[0, k]
      top[i] = max[k](a[i, k]) + sum[k](a[i, k])
    })";
  for (const Kernel& kernel : ParseNotation(kernels)) {
    for (const Target& target : {RunnableCpuTargets()[0], Target::Named("sm_90")})
      ExpectSchedulesRight(kernel, target, PropertyRuns(2));
  }
}

}  // namespace
}  // namespace ugtune::test
