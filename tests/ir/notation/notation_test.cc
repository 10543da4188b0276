#include <regex>

#include "base/files.h"
#include "tests/support/support.h"

namespace ugtune::test {
namespace {

using ::testing::HasSubstr;

std::string WithBody(const std::string& body) {
  return "kernel k(x: f32[8], n: i32[8], b: bool[8], s: i8[8]) -> (y: f32[8]) {\n  axis i: 8, j: "
         "4\n  " +
         body + "\n}";
}

std::string KeyOf(const std::string& text) { return Canonicalize(Parse(text)).key; }

TEST(NotationTest, NamesThePlaceAndCauseOfEachError) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"y[i] = x[i] +", "k.ug:3:16: expected an expression, found the end of the line"},
      {"y[i] = (x[i]", "k.ug:3:10: this `(` is never closed"},
      {"y[i] = z[i]", "k.ug:3:10: `z` is not defined"},
      {"y[i] = x[i] + n[i]", "k.ug:3:15: `+` has operands of two types, f32 and i32"},
      {"y[i] = n[i]", "k.ug:3:3: `y` holds f32, but the value is i32"},
      {"y[i] = x[i + 1]", "k.ug:3:14: index 1 of `x` spans 1..8"},
      {"y[i] = x[n[i]]", "spans -2147483648..2147483647"},
      {"y[i] = x[i, j]", "`x` has 1 dimensions, but 2 indices"},
      {"y[i] = x[j]", "k.ug:3:12: axis `j` is free here"},
      {"y[i] = x[x[i]]", "an index must be an integer"},
      {"y[i] = y[i]", "output `y` can be read only if it is also an input"},
      {"x[i] = 1", "`x` is an input"},
      {"y[j + j * 0 + i * 0] = 1", "may write an element of `y` twice"},
      {"y[i / 2] = 1", "must be affine"},
      {"y[j] = 1\ny[j + 3] = 2", "k.ug:4:1: an earlier statement may write the same element"},
      {"y[i] = f32(s[i] + 128)", "128 does not fit in i8"},
      {"y[i] = f32(n[i] * 0.5)", "0.5 is not an integer"},
      {"y[i] = 1e39", "1e39 does not fit in f32"},
      {"y[i] = 1.", "a point needs a digit on each side"},
      {"y[i] = f32(b[i] + b[i])", "`+` does not take bool"},
      {"y[i] = f32(exp(n[i]))", "`exp` does not take i32"},
      {"y[i] = select(x[i], 1, 2)", "must be bool"},
      {"y[i] = pad(x[i] + 1, 0)", "`pad` wraps one read"},
      {"y[i] = sum[j, j](x[j])", "axis `j` is listed twice"},
      {"y[i] = min(x[i])", "takes 2 arguments"},
      {"y[i] = as_f32(1.5)", "`as_f32` takes the bits in an i32, u32 or i64, not in f32"},
      {"exp[i] = 1", "`exp` is a reserved word"},
      {"t[i] = 1\nt[i] = 2", "`t` is already defined"},
      {"y[i] = " + std::string(5000, '(') + "1" + std::string(5000, ')'), "levels deep"},
  };
  for (const auto& [body, message] : cases) {
    EXPECT_THAT(ErrorOf([&] { Parse(WithBody(body)); }), HasSubstr(message));
  }
}

TEST(NotationTest, SaysWhatToWriteInstead) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"y[i] = mean[j](x[j])",
       "k.ug:3:10: there is no reduction `mean`; they are sum prod max min argmax argmin cumsum"},
      {"y[i] = x[i] (x[i] + 1)", "an operator is missing"},
      {"y[i] = pad(y[i - 1], 0) + x[i]", "no recurrences; for a running total, see cumsum"},
      {"t[i] = pad(t[i - 1], 0) + x[i]", "no recurrences"},
      {"y[i] = x[(i - 3) % 8]", "to wrap around, use mod(a, n)"},
      {"y[i] = f32(b[i] && b[0])", "k.ug:3:19: there is no `&&`: use `&`"},
      {"y[i] = f32(b[i] or b[0])", "there is no `or`: use `|`"},
      {"y[i] = x[i] ** 2", "there is no `**`: use pow(a, b)"},
      {"y[i] = x[i // 2]", "use floordiv(a, b)"},
      {"y[i] = b[i] ? 1 : 2", "select(test, a, b)"},
      {"y[i] = x[i][0]", "all indices go in one bracket"},
      {"m = max[i](x[i])", "k.ug:3:3: `m` needs brackets: write `m[]`"},
      {"m[] = max[i](x[i])\ny[i] = m", "or `m[]` if it has none"},
      {"axis a: N", "`N` is not defined here: add a line such as `size N = 64`"},
      {"y[i] += x[i]\ny[i64(x[i])] = 1", "only if it is an input too"},
      {"y[i] -= x[i]", "use `+=`, and negate the value"},
      {"t[i] += x[i]", "`+=` adds to an output, and `t` is none"},
      {"t[n[i]] = x[i]", "only an output takes other indices"},
      {"y[n[i]] = x[j]", "axis `j` is free here"},
      {"y[i + 1] = x[i]", "only a store at an index from data is skipped"},
      {"y[i] = 0\ny[n[j]] = 1", "statements have no order"},
      {"y[0] = cumsum[i](x[i])", "`cumsum` gives a value for each `i`: put that axis on the left"},
      {"t[i, j] = cumsum[i, j](x[i])", "runs along one axis"},
      {"y[i] = cumsum(x[i])", "`cumsum` needs its axes"},
      {"y[i] = cumsum[i]", "needs its term in brackets"},
      {"y[i] = f32(cumsum[i](b[i]))", "`cumsum` does not take bool"},
      {"y[0] = argmax[i](x[i])", "`y` holds f32, but the value is i64"},
  };
  for (const auto& [body, message] : cases) {
    EXPECT_THAT(ErrorOf([&] { Parse(WithBody(body)); }), HasSubstr(message));
  }
  EXPECT_THAT(ErrorOf([] { Parse("kernel k(x: f32[N]) -> () {}", {{"N", 8}}); }),
              HasSubstr("add a line such as `size N = 64`"));
}

TEST(NotationTest, ReservesNoNewName) {
  for (const char* name : {"argmax", "cumsum", "cummin", "round", "mod", "isnan", "i16", "or"}) {
    const auto key = [](const std::string& form, const char* word) {
      return KeyOf(fmt::format(fmt::runtime(form), word));
    };
    for (const std::string form : {
             "kernel k({0}: f32[4]) -> (y: f32[4]) {{\naxis i: 4\ny[i] = 2 * {0}[i]\n}}",
             "kernel k({0}: f32) -> (y: f32[4]) {{\naxis i: 4\ny[i] = {0} * {0}\n}}",
             "kernel k(x: f32[4]) -> (y: f32[4]) {{\naxis {0}: 4\ny[{0}] = sum[{0}](x[{0}])\n}}",
             "kernel k(x: f32[4]) -> (y: f32[]) {{\n{0}[] = x[1]\ny[] = {0}[] + 1\n}}",
             "size {0} = 4\nkernel k(x: f32[{0}]) -> (y: f32[]) {{\ny[] = x[1] / {0}\n}}",
         }) {
      EXPECT_EQ(key(form, name), key(form, "plain")) << name << form;
    }
  }
  const Kernel both = Parse(
      "kernel k(argmax: f32[4]) -> (y: i64[4]) {\naxis mod: 4\n"
      "y[mod] = argmax[mod](argmax[mod(mod - 1, 4)])\n}");
  EXPECT_EQ(both.statements[0].value->op, Op::kArgReduce);
}

TEST(NotationTest, TypesScansAndPositions) {
  const auto value = [](const std::string& text) {
    const Kernel kernel = Parse(WithBody("t[i] = " + text));
    EXPECT_EQ(PrintKernel(Parse(PrintKernel(kernel))), PrintKernel(kernel));
    return std::pair(kernel.statements[0].value->type, kernel.statements[0].value->vars);
  };
  const std::vector<int> along = {0};
  EXPECT_EQ(value("1 + argmin[i, j](x[i] * x[j])"), std::pair(DType::kI64, kNoIds));
  EXPECT_EQ(value("s[0] + cumsum[i](1)"), std::pair(DType::kI8, along));
  EXPECT_EQ(value("cummax[i](b[i]) & isnan(1)"), std::pair(DType::kBool, along));
  EXPECT_EQ(value("x[argmax[j](cumprod[j](x[j]))]"), std::pair(DType::kF32, kNoIds));
}

std::string WithScatter(const std::string& body) {
  return "kernel k(y: f32[8, 4], ids: i32[5], at: i64, seen: bool[8]) -> (y: f32[8, 4], seen: "
         "bool[8]) {\naxis t: 5, c: 4, two: 2\n" +
         body + "\n}";
}

TEST(NotationTest, AScatterRunsOverTheAxesThatAreFreeOnEitherSide) {
  const auto axes = [](const std::string& body) {
    const Kernel kernel = Parse(WithScatter(body));
    const Statement& statement = kernel.statements[0];
    EXPECT_TRUE(statement.scatters && !kernel.WritesAllOf(0)) << body;
    EXPECT_EQ(statement.adds, body.find("+=") != std::string::npos);
    EXPECT_THAT(PrintKernel(kernel), HasSubstr(body));
    return statement.axes;
  };
  EXPECT_EQ(axes("y[at + two, c] = 1.0"), (std::vector{2, 1}));
  EXPECT_EQ(axes("y[0, c / 2] += f32(ids[t]) * sum[two](f32(two))"), (std::vector{1, 0}));
  EXPECT_EQ(axes("y[argmax[t](t), 0] += cumsum[c](1.0)"), (std::vector{1}));
  EXPECT_EQ(axes("y[0, 0] += 1.0"), kNoIds);
}

TEST(NotationTest, ScattersMeetOnlyTheirOwnKind) {
  for (const char* body :
       {"y[ids[t], c] += 1\ny[at, 0] += 2", "y[ids[t], c] = 1\ny[at, 0] = 2",
        "y[ids[t], 2 * two] += 1\ny[at, 2 * two + 1] = 2", "y[t, 3] = 1\ny[ids[t], two] += 2"}) {
    EXPECT_NO_THROW(Parse(WithScatter(body))) << body;
  }
  const auto error = [](const char* body) { return ErrorOf([&] { Parse(WithScatter(body)); }); };
  EXPECT_THAT(error("y[ids[t], c] += 1\ny[at, 0] = 2"), HasSubstr("an earlier statement"));
  EXPECT_THAT(error("y[t, c] = 1\ny[t, 0] += 2"), HasSubstr("an earlier statement"));
  EXPECT_THAT(error("y[ids[t], c + 1] = 1"), HasSubstr("index 2 of `y` spans 1..4"));
  EXPECT_THAT(error("seen[ids[t]] += true"), HasSubstr("`+=` does not take bool"));
}

TEST(NotationTest, RefusesWhatIsPastEachLimit) {
  const auto repeated = [](int times, const std::string& form) {
    std::string text;
    for (int i = 0; i < times; ++i) text += fmt::format(fmt::runtime(form), i, i + 1);
    return text;
  };
  const auto refusal = [](const std::string& inputs, const std::string& body) {
    return ErrorOf([&] {
      Canonicalize(Parse("kernel k(x: f32[4]," + inputs + ") -> (y: f32[9999]) {\naxis i: 4\n" +
                         body + "\n}"));
    });
  };
  EXPECT_THAT(refusal(repeated(1024, "p{}: f32,"), ""), HasSubstr("over 1024 parameters"));
  EXPECT_THAT(refusal("p: f32[" + repeated(65, "1,") + "]", ""), HasSubstr("over 64 dimensions"));
  EXPECT_THAT(refusal("", std::string(kMostTextBytes, ' ')),
              HasSubstr("over the limit of 33554432"));
  EXPECT_THAT(refusal("", "y[0] = " + repeated(300, "-") + "x[0]"), HasSubstr("over 256 levels"));
  EXPECT_THAT(refusal("", "y[0] = x[0]" + repeated(2000, " + x[1]")),
              HasSubstr("over 2000 operators"));
  EXPECT_THAT(refusal("", repeated(4097, "y[{}] = 1.0\n")), HasSubstr("over 4096 statements"));
  // Each temporary reads the one before at two new places.
  EXPECT_THAT(
      refusal("", "t0[i] = x[i]\n" +
                      repeated(40, "t{1}[i] = pad(t{0}[i * 3], 0) + pad(t{0}[i * i + {0}], 1)\n") +
                      "y[i] = t40[i]"),
      HasSubstr("once its temporaries are expanded"));
}

TEST(NotationTest, ProvesReadsByIntervals) {
  for (const char* body :
       {"y[i] = x[min(max(n[i], 0), 7)]", "y[i] = x[(i + 5) % 8]", "y[i] = x[n[i] & 7]",
        "y[i] = x[select(b[i], 0, 7 - i)]", "t[i] = i / 2\ny[i] = x[t[i] + 4]",
        "y[i] = x[i32(min(max(x[i], 0), 7))]", "y[i] = x[u8(s[i]) / 32]", "y[i] = pad(x[n[i]], 0)",
        "y[i] = x[max[j](j + 4)]", "axis e: 0\ny[i] = sum[e](x[e + 100])"}) {
    EXPECT_NO_THROW(Parse(WithBody(body))) << body;
  }
}

TEST(NotationTest, AcceptsDisjointWritesToOneOutput) {
  EXPECT_NO_THROW(Parse(WithBody("y[2 * j] = 1\ny[2 * j + 1] = 2")));
  EXPECT_NO_THROW(Parse(WithBody("y[3 - j] = 1\ny[j + 4] = 2")));
  EXPECT_NO_THROW(
      Parse("kernel k() -> (y: f32[30]) {\naxis r: 3, a: 4, b: 6\ny[r * 10 + a] = 1\ny[r * 10 + 4 "
            "+ b] = 2\n}"));
}

TEST(NotationTest, OverridesSizesBeforeLaterOnesUseThem) {
  const std::string text = "size N = 4, M = N * 2 - 5\nkernel k() -> (y: f32[M]) {}";
  EXPECT_EQ(Parse(text, {{"N", 10}}).params[0].elements(), 15);
  EXPECT_THAT(ErrorOf([&] { Parse(text, {{"N", 1}}); }), HasSubstr("cannot be negative"));
  EXPECT_THAT(ErrorOf([&] { Parse(text, {{"Q", 1}}); }), HasSubstr("no size `Q`"));
}

TEST(NotationTest, OrdersArgumentsAsInputsThenNewOutputs) {
  const Kernel kernel = Parse("kernel k(a: f32[2], s: f32) -> (b: f32[2], a: f32[2]) {}");
  ASSERT_EQ(kernel.params.size(), 3);
  EXPECT_TRUE(kernel.params[0].input && kernel.params[0].output);
  EXPECT_TRUE(kernel.params[1].scalar);
  EXPECT_EQ(kernel.params[2].name, "b");
}

TEST(NotationTest, ReadsFilesAsPeopleSaveThem) {
  const std::string clean = ReadFile(SourcePath("examples/softmax.ug"));
  const std::string saved =
      "\xEF\xBB\xBF" + std::regex_replace(std::regex_replace(clean, std::regex("\n"), "\r\n"),
                                          std::regex("  "), "\t");
  EXPECT_EQ(KeyOf(saved.substr(0, saved.size() - 2)), KeyOf(clean));
}

TEST(NotationTest, PrintsKernelsThatParseBackToTheSameKey) {
  std::vector<Kernel> kernels = ParseNotation(ReadFile(SourcePath("tests/kernels.ug")));
  for (const std::string& name : WorkloadNames()) kernels.push_back(SmallWorkload(name));
  for (const Kernel& kernel : kernels)
    EXPECT_EQ(KeyOf(PrintKernel(kernel)), Canonicalize(kernel).key) << PrintKernel(kernel);
}

TEST(CanonicalTest, ForgetsSpelling) {
  const std::string key = KeyOf(
      "kernel a(x: f32[6, 5], w: f32[5]) -> (y: f32[6]) {\naxis r: 6, c: 5\ny[r] = "
      "sum[c](select(x[r, c] > 0, x[r, c] * w[c], 0))\n}");
  EXPECT_EQ(
      KeyOf(
          "kernel b(v: f32[5], unused: i8[3], m: f32[1, 30]) -> (out: f32[6]) {\naxis k: 5, u: 1, "
          "i: 6\nt[u, i, k] = m[u, k + 5 * i]\n"
          "dead[k] = exp(v[k])\nout[i] = sum[k](select(0 < t[0, i, k], v[k] * t[0, i, k], 0))\n}"),
      key);
}

TEST(CanonicalTest, KeepsDifferentMeaningsApart) {
  std::set<std::string> keys;
  const std::vector<std::string> bodies = {"y[i] = x[i]",
                                           "y[i] = x[7 - i]",
                                           "y[i] = x[i] * 0",
                                           "y[i] = 0",
                                           "y[i] = x[i] - 1",
                                           "y[i] = 1 - x[i]",
                                           "y[j] = x[j]",
                                           "y[i] = f32(f16(x[i]))",
                                           "y[i] = f32(bf16(x[i]))",
                                           "y[i] = sum[j](x[j])",
                                           "y[i] = max[j](x[j])",
                                           "y[i] = pad(x[i - 1], 0)",
                                           "y[i] = pad(x[i - 1], 1)",
                                           "y[i] = f32(x[i] < 1)",
                                           "y[i] = f32(!(x[i] >= 1))"};
  for (const std::string& body : bodies)
    EXPECT_TRUE(keys.insert(KeyOf(WithBody(body))).second) << body;
}

TEST(CanonicalTest, MergesAxesOnlyWhereEveryAccessIsContiguous) {
  const auto axes = [](const std::string& value) {
    return Canonicalize(Parse("kernel k(x: f32[4, 6], b: f32[6]) -> (y: f32[4, 6]) {\naxis r: 4, "
                              "c: 6\ny[r, c] = " +
                              value + "\n}"))
        .axes.size();
  };
  EXPECT_EQ(axes("x[r, c] + 1"), 1);
  EXPECT_EQ(axes("x[r, c] + b[c]"), 2);
  EXPECT_EQ(axes("x[r, c] + f32(c)"), 2);
}

TEST(WorkTest, CountsAMultiplyAddAsTwoAndEachElementOnceEachWay) {
  const Work matmul = WorkOf(Canonicalize(SmallWorkload("matmul")));
  EXPECT_EQ(matmul.flops, 2 * 67 * 75 * 45);
  EXPECT_EQ(matmul.bytes, 4 * (67 * 45 + 45 * 75 + 67 * 75));
  EXPECT_EQ(WorkOf(Canonicalize(SmallWorkload("adam"))).bytes, 4 * 7 * 1003);
  EXPECT_EQ(WorkOf(Canonicalize(SmallWorkload("softmax"))).bytes, 4 * 2 * 13 * 261);
  EXPECT_EQ(WorkOf(Canonicalize(Parse(WithBody("y[j] = x[2 * j]")))).bytes, 4 * (4 + 4));
}

}  // namespace
}  // namespace ugtune::test
