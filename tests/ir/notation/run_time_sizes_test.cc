#include "ir/kernel/layout.h"
#include "ir/kernel/sizes.h"
#include "tests/support/support.h"

namespace ugtune::test {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

std::string Sized(const std::string& body) {
  return "size T = 5 in 1..10, U = 3 in 0..7, Q = 1 in 0..2, M = T + 1, HALF = T / 2\n"
         "kernel k(x: f32[T], u: f32[U], q: f32[Q], p: f32[M], flat: f32[T * U], ids: i32[T] in "
         "0..T,\n  h: f16[T], nine: f32[9]) -> (y: f32[T], z: f32[T + U], w: f32[T * U], g: "
         "f32[T, U]) {\n  axis i: T, j: U, k: Q, n: T * U, half: HALF, rest: T - HALF, f: 9\n  " +
         body + "\n}";
}

std::string SizedError(const std::string& body) {
  return ErrorOf([&] { Parse(Sized(body)); });
}

TEST(RunTimeSizesTest, KeepsJustTheSizesThatAKernelUsesInTheirDeclaredOrder) {
  const Kernel kernel = Parse(
      "size A = 2 in 1..3, B = 4 in 0..9, C = 7, D = 6 in 5..C + 1, E = D * 2\n"
      "kernel k(d: f32[D, C], b: f32[B]) -> (y: f32[E]) {\naxis e: E\ny[e] = 1\n}");
  EXPECT_THAT(kernel.sizes, ElementsAre(Size{"B", 0, 8, 4}, Size{"D", 5, 7, 6}));
  EXPECT_THAT(kernel.params[0].shape, ElementsAre(7, 7));
  EXPECT_EQ(kernel.params[0].lengths.size(), 1);
  EXPECT_EQ(kernel.axes[0].extent, 14);
  EXPECT_EQ(kernel.axes[0].Length().At({0, 5}), 10);
  EXPECT_EQ(HomeOf(kernel, 0), std::pair(1, 0));
  EXPECT_EQ(HomeOf(kernel, 1), std::pair(0, 0));
}

TEST(RunTimeSizesTest, OverridesFixASizeOrGiveItARange) {
  const auto read = [](const NotationOptions& options) {
    return ParseNotation("size T = 128 in 1..2049, N = 64\nkernel k(x: f32[T, N]) -> () {}",
                         options)[0];
  };
  EXPECT_THAT(read({.sizes = {{"T", 3000}}}).params[0].shape, ElementsAre(3000, 64));
  EXPECT_TRUE(read({.sizes = {{"T", 3000}}}).sizes.empty());
  EXPECT_TRUE(read({.ranges = {{"T", {7, 7}}}}).sizes.empty());
  EXPECT_THAT(read({.ranges = {{"T", {0, 9}}, {"N", {1, 99}}}}).sizes,
              ElementsAre(Size{"T", 0, 9, 9}, Size{"N", 1, 99, 64}));
  EXPECT_EQ(read({.sizes = {{"T", 4}}, .ranges = {{"T", {0, 9}}}}).sizes[0].typical, 4);
  EXPECT_THAT(ErrorOf([&] { read({.ranges = {{"Z", {0, 9}}}}); }), HasSubstr("no size `Z`"));
  EXPECT_THAT(ErrorOf([&] { read({.ranges = {{"T", {5, 4}}}}); }), HasSubstr("is empty"));
}

TEST(RunTimeSizesTest, NamesEachMistakeInADeclaration) {
  std::string doubling = "T = 1 in 1..3, S0 = T";
  for (int i = 0; i < 40; ++i) doubling += fmt::format(", S{1} = min(S{0}, S{0})", i, i + 1);
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"T in 1..9", "k.ug:1:8: a run-time size has a typical value and then a range"},
      {"T = 1..9", "a run-time size has a typical value and then a range"},
      {"T = 4 in 1..=9", "half-open"},
      {"T = 9 in 1..9", "k.ug:1:10: the typical value 9 is outside 1..9, which is from 1 to 8"},
      {"T = 4 in 4..4", "the range of `T` is empty"},
      {"T = 4 in -1..9", "no size is below 0"},
      {"T = 4 in 1..9999999999999", "over the limit"},
      {"N = 4 in 1..9, T = 1 in 1..N", "must be fixed, and `N` is not"},
      {"N = 4 in 1..9, T = N + 1", "needs a dimension that is just `N`"},
      {"N = 4 in 0..9, T = 8 / N", "may divide by zero"},
      {"N = 4 in 1..999999999999, T = N * N", "does not fit in 64 bits"},
      {"N = 4 in 1..9, T = N - 2",
       "`N - 2` may be -1; narrow the range of its sizes, or write max"},
      {doubling, "over 256 parts"},
  };
  for (const auto& [sizes, message] : cases) {
    EXPECT_THAT(ErrorOf([&] { Parse("size " + sizes + "\nkernel k(x: f32[T]) -> () {}"); }),
                HasSubstr(message));
  }
  EXPECT_THAT(ErrorOf([] { Parse("size T = 2 in 1..9\nkernel k() -> (y: f32[T]) {}"); }),
              HasSubstr("needs a dimension that is just `T`"));
  EXPECT_THAT(ErrorOf([] { Parse("size T = 2 in 1..9\nkernel k(x: f32[T]) -> (x: f32[8]) {}"); }),
              HasSubstr("one type and shape"));
  EXPECT_THAT(ErrorOf([] {
                Parse("size T = 2 in 1..200\nkernel k(x: i8[T]) -> (y: i8[]) {\ny[] = x[0] + T\n}");
              }),
              HasSubstr("`T` may be 199, which does not fit in i8"));
  EXPECT_THAT(SizedError("axis a: 4 in 1..9"), HasSubstr("only a `size` line gives N a range"));
  EXPECT_THAT(SizedError("size Z = 4"), HasSubstr("goes before the kernel"));
}

TEST(RunTimeSizesTest, ProvesReadsAtEverySize) {
  for (const char* body :
       {"y[i] = x[i] + x[T - 1 - i] + x[0] + nine[i]", "y[i] = p[i + 1] - p[i] + p[T]",
        "y[k] = x[k + T - Q]", "y[i] = x[min(max(ids[i], 0), T - 1)]",
        "c[i] = min(max(ids[i], 0), T - 1)\ny[i] = x[c[T - 1 - i]]",
        "y[i] = x[mod(ids[i], T)] + x[(i + 3) % T] + x[ids[i] & (T - 1)]",
        "y[half] = x[2 * half] + x[2 * half + 1]", "y[rest] = x[2 * rest]",
        "t[rest] = x[rest]\ny[i] = t[i / 2] + t[i >> 1]",
        "g[i, j] = flat[i * U + j] + flat[j * T + i]", "w[n] = x[n / U] + u[n % U]",
        "g[i, j] = u[0] + u[U - 1] + u[argmax[j](u[j])]",
        "y[i] = x[argmin[i](x[i])] + x[max[half](half) * 0] + x[cummax[i](i)]",
        "axis v: max(T - 2, 0)\ny[v] = x[v + 2]", "y[i] = x[i / 4 * 4 + i % 4] + p[abs(i - 1)]",
        "y[i] = pad(u[i], 0)"}) {
    EXPECT_NO_THROW(Parse(Sized(body))) << body;
  }
  for (const char* body :
       {"y[i] = x[i + 1]", "y[i] = u[i]", "y[i] = sum[f](x[f])", "y[i] = u[0]", "y[i] = x[1]",
        "y[i] = x[min(max(ids[i], 0), T)]", "y[i] = u[min(max(ids[i], 0), U - 1)]",
        "y[rest] = x[2 * rest + 1]", "t[half] = x[half]\ny[i] = t[i / 2]", "y[i] = u[i % U]",
        "y[i] = u[argmax[j](u[j])]", "y[i] = x[max[half](half)]", "y[i + 1] = 1",
        "g[i, j] = flat[i * T + j]", "t[j] = j\ng[i, j] = u[pad(t[i], U)]"}) {
    EXPECT_THAT(SizedError(body), HasSubstr("at every size")) << body;
  }
}

TEST(RunTimeSizesTest, ProvesWritesDistinctAndCompleteAtEverySize) {
  const auto writes_all = [](const std::string& body) {
    const Kernel kernel = Parse(Sized(body));
    return kernel.WritesAllOf(kernel.statements[0].output);
  };
  for (const char* body :
       {"y[i] = 1", "y[T - 1 - i] = 1", "g[i, j] = 1", "w[i * U + j] = 1", "w[j * T + i] = 1",
        "z[i] = 1\nz[T + j] = 2", "y[2 * rest] = 1\ny[2 * half + 1] = 2",
        "g[2 * rest, j] = 1\ng[2 * half + 1, j] = 2", "y[half] = 1\ny[HALF + rest] = 2"}) {
    EXPECT_TRUE(writes_all(body)) << body;
  }
  for (const char* body : {"z[i] = 1", "y[0] = 1", "y[2 * half] = 1\ny[2 * half + 1] = 2",
                           "z[U + 2 * half] = 1\nz[U + 2 * half + 1] = 2", "y[ids[i]] = 1"}) {
    EXPECT_FALSE(writes_all(body)) << body;
  }
  EXPECT_THAT(SizedError("z[i + j] = 1"), HasSubstr("twice"));
  EXPECT_THAT(SizedError("y[0] = 1\ny[T - 1] = 2"), HasSubstr("an earlier statement"));
  EXPECT_THAT(SizedError("z[i] = 1\nz[U + i] = 2"), HasSubstr("an earlier statement"));
  EXPECT_THAT(SizedError("y[i % T] = 1"), HasSubstr("must be affine"));
}

constexpr const char* kEveryUseOfASize =
    "t[i] = h[i] / T + HALF\ny[i] = x[T - 1 - i] / T + f32(t[i]) + f32(ids[i] % HALF)\n"
    "g[i, j] = select(j <= i + T - U, cumsum[i](p[i + 1]), f32(argmax[j](u[j]) + M))\n"
    "w[j * T + i] = flat[i * U + j] * M\nz[ids[i] + 1] = x[i]";

TEST(RunTimeSizesTest, AtSizesIsTheKernelThatFixedSizesGive) {
  const Kernel kernel = Parse(Sized(kEveryUseOfASize));
  for (const std::vector<int64_t>& at : {std::vector<int64_t>{1, 0, 0}, {4, 1, 1}, {9, 6, 0}}) {
    const Kernel fixed = Parse(Sized(kEveryUseOfASize), {{"T", at[0]}, {"U", at[1]}, {"Q", at[2]}});
    const Kernel made = AtSizes(kernel, at);
    EXPECT_TRUE(made.sizes.empty());
    EXPECT_EQ(made.params[5].high, at[0]);
    EXPECT_EQ(Map(made.params, &Param::shape), Map(fixed.params, &Param::shape));
    EXPECT_EQ(Map(made.statements, &Statement::written),
              Map(fixed.statements, &Statement::written));
    EXPECT_EQ(Canonicalize(made).key, Canonicalize(fixed).key) << PrintKernel(made);
  }
  EXPECT_THAT(ErrorOf([&] { AtSizes(kernel, {10, 0, 0}); }),
              HasSubstr("size `T` is 10, outside its range of 1..10"));
}

TEST(RunTimeSizesTest, NarrowingLowersTheBoundsAndOneValueMakesAConstant) {
  const Kernel kernel = Parse(Sized(kEveryUseOfASize));
  const Kernel few = Narrowed(kernel, 0, {.least = 2, .most = 3, .typical = 5});
  EXPECT_EQ(few.sizes[0], (Size{"T", 2, 3, 3}));
  EXPECT_THAT(few.params[3].shape, ElementsAre(4));
  EXPECT_FALSE(few.axes[4].length.has_value());
  EXPECT_EQ(PrintKernel(AtSizes(few, {3, 2, 1})), PrintKernel(AtSizes(kernel, {3, 2, 1})));

  const Kernel one = Narrowed(kernel, 0, {.least = 4, .most = 4});
  EXPECT_EQ(one.sizes.size(), 3);
  EXPECT_TRUE(one.params[0].lengths.empty());
  EXPECT_EQ(one.params[4].Length(0).Text(one.sizes), "U * 4");
  for (const Expr node : one.Nodes()) EXPECT_FALSE(node->op == Op::kSize && node->size() == 0);
  EXPECT_THAT(ErrorOf([&] { Narrowed(kernel, 0, {.least = 0, .most = 3}); }), HasSubstr("no part"));
}

TEST(RunTimeSizesTest, PrintsKernelsThatParseBack) {
  const Kernel kernel = Parse(Sized(kEveryUseOfASize));
  const std::string text = PrintKernel(kernel);
  EXPECT_THAT(text, HasSubstr("size T = 5 in 1..10\n"));
  EXPECT_THAT(text, HasSubstr("ids: i32[T] in 0..T"));
  EXPECT_EQ(Parse(text).sizes, kernel.sizes);
  EXPECT_EQ(Canonicalize(Parse(text)).key, Canonicalize(kernel).key) << text;
}

TEST(RunTimeSizesTest, ASizeBesideANarrowFloatIsNotRounded) {
  const Kernel kernel =
      Parse("size T = 2 in 1..9999\nkernel k(x: bf16[T]) -> (y: bf16[]) {\ny[] = x[0] / T\n}");
  EXPECT_EQ(AtSizes(kernel, {2049}).statements[0].value->args[1]->real, 2049);
}

Kernel WithStrides(const std::string& name, const std::string& strides) {
  return ParseNotation(
      "size T = 5 in 0..10, C = 4, OTHER = 1 in 1..3\n"
      "kernel k(x: f32[T, 1, C], s: f32) -> (y: f32[C, T]) {}",
      {.strides = {{name, strides}}})[0];
}

TEST(StridesTest, LayoutsThatReachTheSameElementsAreStoredAlike) {
  EXPECT_TRUE(WithStrides("x", "C, 77, 1").params[0].strides.empty());
  EXPECT_TRUE(WithStrides("y", "2 * T - T, 1").params[2].strides.empty());
  EXPECT_EQ(WithStrides("x", "1, 5, T").params[0].strides,
            WithStrides("x", "1, T, T").params[0].strides);
  // With one row, a transposition moves nothing.
  const Kernel transposed = WithStrides("x", "1, 0, T");
  EXPECT_TRUE(AtSizes(transposed, {1}).params[0].strides.empty());
  EXPECT_THAT(LayoutOf(AtSizes(transposed, {3}).params[0]).strides, ElementsAre(1, 0, 3));
}

TEST(StridesTest, SpansFollowTheSizes) {
  EXPECT_EQ(LayoutOf(WithStrides("x", "16, 0, 2").params[0], {3}).Span(), (Interval{0, 38}));
  EXPECT_EQ(LayoutOf(WithStrides("x", "-C, 0, 1").params[0], {3}).Span(), (Interval{-8, 3}));
  EXPECT_EQ(LayoutOf(WithStrides("x", "0, 0, 0").params[0], {9}).Span(), (Interval{0, 0}));
  EXPECT_EQ(LayoutOf(WithStrides("x", "0, 0, 0").params[2], {2}).Span(), (Interval{0, 7}));
}

TEST(StridesTest, AnOutputsElementsMustBeDistinctAtEverySize) {
  for (const char* strides : {"1, C", "9, 1", "2 * T + 1, 2", "-T, 1", "1, -7"})
    EXPECT_NO_THROW(WithStrides("y", strides)) << strides;
  for (const char* strides : {"0, 1", "1, 0", "8, 1", "T - 1, 1", "1, 3", "1, T"}) {
    EXPECT_THAT(ErrorOf([&] { WithStrides("y", strides); }), HasSubstr("may overlap")) << strides;
  }
}

TEST(StridesTest, RefusesWhatIsNoLayout) {
  const auto error = [](const std::string& name, const std::string& strides) {
    return ErrorOf([&] { WithStrides(name, strides); });
  };
  EXPECT_THAT(error("x", "1, 2"), HasSubstr("`x` has 3 dimensions, but 2 strides"));
  EXPECT_THAT(error("s", ""), HasSubstr("is a scalar"));
  EXPECT_THAT(error("z", "1"), HasSubstr("no buffer `z`"));
  EXPECT_THAT(error("x", "1, 0, OTHER"), HasSubstr("the kernel does not use it"));
  EXPECT_THAT(error("x", "1, 0, 999999999999"), HasSubstr("spans over"));
}

}  // namespace
}  // namespace ugtune::test
