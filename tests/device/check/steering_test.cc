// What the inputs that decide work are, when a kernel is timed.
#include <algorithm>

#include "device/check/test_inputs.h"
#include "tests/support/support.h"

namespace ugtune::test {
namespace {

std::vector<int64_t> TimedInput(const std::string& params, const std::string& statement,
                                int param = 0) {
  const Kernel kernel = Parse("kernel k(" + params +
                              ", x: f32[5000]) -> (y: f32[100]) {\naxis r: 100, p: 5000, j: 70\n" +
                              statement + "\n}");
  const std::vector<char> bytes = MakeInput(kernel, *FlavorsFor(kernel)[0], param, 0);
  return Values<int64_t>({bytes.begin(), bytes.end()});
}

TEST(SteeringTest, OffsetsAreSortedAndSpanWhatTheyPointInto) {
  for (const char* statement :
       {"y[r] = sum[p](select(at[r] <= p & p < at[r + 1], x[p], 0))",
        "y[r] = sum[j](select(j < at[r + 1] - at[r], pad(x[at[r] + j], 0), 0))"}) {
    const std::vector<int64_t> offsets = TimedInput("at: i64[101]", statement);
    EXPECT_TRUE(std::ranges::is_sorted(offsets)) << statement;
    EXPECT_EQ(offsets.front(), 0) << statement;
    EXPECT_EQ(offsets.back(), 5000) << statement;
  }
}

TEST(SteeringTest, EachRowEndsWhereTheNextBegins) {
  const std::string params = "begin: i64[100], end: i64[100]";
  const std::string statement = "y[r] = sum[p](select(begin[r] <= p & p < end[r], x[p], 0))";
  const std::vector<int64_t> begins = TimedInput(params, statement, 0);
  const std::vector<int64_t> ends = TimedInput(params, statement, 1);
  EXPECT_TRUE(std::equal(begins.begin() + 1, begins.end(), ends.begin()));
  EXPECT_EQ(ends.back(), 5000);
}

TEST(SteeringTest, ALoneLengthIsTheMiddleOfItsRange) {
  const std::string statement = "y[r] = sum[p](select(p < n, x[p], 0))";
  EXPECT_EQ(TimedInput("n: i64", statement)[0], 2500);
  EXPECT_EQ(TimedInput("n: i64 in 10..23", statement)[0], 16);
}

TEST(SteeringTest, IndicesCoverTheirDimensionAndStayInIt) {
  const auto [least, most] = std::ranges::minmax(TimedInput("ids: i64[5000]", "y[ids[p]] = x[p]"));
  EXPECT_EQ(least, 0);
  EXPECT_EQ(most, 99);
  EXPECT_EQ(TimedInput("at: i64", "y[at + j] = x[j]")[0], 15);
}

}  // namespace
}  // namespace ugtune::test
