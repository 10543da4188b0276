#include "ir/notation/notation.h"
#include "tests/support/support.h"

namespace ugtune::test {
namespace {

using ::testing::HasSubstr;
using Given = std::map<std::string, std::string>;

std::string KeyGiven(const std::string& text, const Given& given = {}) {
  return Canonicalize(ParseNotation(text, {.file_name = "k.ug", .definitions = given})[0]).key;
}

std::string OneLine(const std::string& head, const std::string& value) {
  return head + "\nkernel k(x: f32[8, 4]) -> (y: f32[8]) {\naxis i: 8, j: 4\ny[i] = " + value +
         "\n}";
}

TEST(DefinitionsTest, AKernelIsTheSameAsWithThemWrittenOut) {
  for (const auto& [head, value, plain] : std::vector<std::array<std::string, 3>>{
           {"const A = 1e-5, B = -A", "x[i, 0] * A + B", "x[i, 0] * 1e-5 + -1e-5"},
           {"const HALF = 1 / 2", "f32(HALF) * x[i, 0]", "0.5 * x[i, 0]"},
           {"size M = 3, N = 2\nconst R = M / N", "f32(R) * x[i, 0]", "1.5 * x[i, 0]"},
           {"size D = 4\nconst S = 1 / sqrt(D)", "S * x[i, 0]", "1 / sqrt(4) * x[i, 0]"},
           {"fn twice(v) = v * 2", "twice(x[i, 0] + 1)", "(x[i, 0] + 1) * 2"},
           {"fn less(a, b) = a - b\nfn more(b, a) = less(a, b)", "more(x[i, 0], x[i, 1])",
            "x[i, 1] - x[i, 0]"},
           {"fn mean(v, k, n) = sum[k](v) / n", "mean(x[i, j], j, 4)", "sum[j](x[i, j]) / 4"},
           {"fn last(w, i) = w[i, 3]", "last(x, 7 - i)", "x[7 - i, 3]"},
           {"fn up(a, b) = (a + b - 1) / b\nsize N = up(5, 2)", "x[i, N]", "x[i, 3]"},
           // A later release's function must not take a file's own away.
           {"fn sigmoid(v) = v", "sigmoid(x[i, 0])", "x[i, 0]"},
           {"type A = f16, B = A", "f32(B(x[i, 0]))", "f32(f16(x[i, 0]))"}}) {
    EXPECT_EQ(KeyGiven(OneLine(head, value)), KeyGiven(OneLine("", plain))) << head;
  }
}

TEST(DefinitionsTest, TheCallerSetsTypesAndConstants) {
  const auto scaled = [](const std::string& head, const std::string& type, const std::string& by) {
    return fmt::format(
        "{}\nkernel k(w: {}[8] in -{}..{}) -> (y: f32[8]) {{\naxis i: 8\ny[i] = f32(w[i]) * {}\n}}",
        head, type, by, by, by);
  };
  const std::string general = scaled("type W = f32\nconst K = 2", "W", "K");
  EXPECT_EQ(KeyGiven(general), KeyGiven(scaled("", "f32", "2")));
  EXPECT_EQ(KeyGiven(general, {{"W", "bf16"}}), KeyGiven(scaled("", "bf16", "2")));
  EXPECT_EQ(KeyGiven(general, {{"W", "i8"}, {"K", "3"}}), KeyGiven(scaled("", "i8", "3")));
  for (const auto& [given, message] : std::vector<std::pair<Given, std::string>>{
           {{{"W", "float"}}, "W:1:1: `float` is not a type"},
           {{{"K", "w[0]"}}, "K:1:1: `w` is no size or earlier constant"},
           {{{"K", "1) * (2"}}, "K:1:6: this `(` is never closed"},
           {{{"K", ""}}, "`K` takes one value, not 0"},
           {{{"V", "1"}}, "k.ug: there is no type or constant `V` to set"}}) {
    EXPECT_THAT(ErrorOf([&] { KeyGiven(general, given); }), HasSubstr(message));
  }
}

TEST(DefinitionsTest, NamesThePlaceAndCauseOfEachError) {
  std::string doubling = "fn g0(v) = v + v";
  for (int i = 1; i < 40; ++i)
    doubling += fmt::format("\nfn g{}(v) = g{}(v) * g{}(v)", i, i - 1, i - 1);
  for (const auto& [head, value, message] : std::vector<std::array<std::string, 3>>{
           {"fn f(v) = f(v)", "1", "k.ug:1:11: a definition may use only earlier ones"},
           {"fn f(v) = v + x[0, 0]", "1", "k.ug:1:15: `x` is no size or earlier constant; make"},
           {"fn f(v) = sum[j](v)", "1", "k.ug:1:15: `j` is no size"},
           {"fn f(v, v) = v", "1", "k.ug:1:9: `v` is already defined"},
           {"fn exp(v) = v", "1", "k.ug:1:4: `exp` is a reserved word"},
           {"size A = 1\nconst A = 2", "1", "k.ug:2:7: `A` is already defined"},
           {"const i = 2", "1", "k.ug:3:6: `i` is already defined, as a constant"},
           {"fn f(v) = v", "f(1, 2)", "k.ug:4:8: `f` takes 1 argument, not 2"},
           {"fn f(w) = w[0, 0]", "f(x[i, 0])", "k.ug:4:10: `f` reads `w` at indices"},
           {"const A = 1", "x[i, A]", "an index must be an integer"},
           {doubling, "1", "have over 250000 parts"}}) {
    EXPECT_THAT(ErrorOf([&] { KeyGiven(OneLine(head, value)); }), HasSubstr(message));
  }
}

TEST(DefinitionsTest, AKernelsAxisCannotStandInForALaterSize) {
  EXPECT_THAT(ErrorOf([] { KeyGiven(OneLine("fn f(v) = v + i", "f32(f(1))") + "\nsize i = 3"); }),
              HasSubstr("k.ug:3:6: `i` is already defined, as a size"));
}

TEST(DefinitionsTest, TheirKeywordsAreNotReserved) {
  EXPECT_EQ(
      KeyGiven("kernel fn(type: f32[8], const: f32) -> (fn: f32[8]) {\naxis i: 8\n"
               "fn[i] = type[i] * const\n}"),
      KeyGiven("kernel k(x: f32[8], c: f32) -> (y: f32[8]) {\naxis i: 8\ny[i] = x[i] * c\n}"));
}

}  // namespace
}  // namespace ugtune::test
