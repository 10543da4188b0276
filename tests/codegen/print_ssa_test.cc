#include "codegen/ug_ssa/print_ssa.h"

#include "ir/front_end.h"
#include "search/space/space.h"
#include "tests/support/ssa_program.h"

namespace ugtune::test {
namespace {

using ::testing::HasSubstr;

TEST(PrintSsaTest, EverySchedulesSsaIsFreeOfRacesAndRight) {
  const std::string kernels = R"(
    kernel product(a: f32[12, 10], b: f32[10, 14], c: f32[12, 14]) -> (c: f32[12, 14]) {
      axis i: 12, j: 14, k: 10
      c[i, j] = max(sum[k](a[i, k] * b[k, j]) + c[i, j], 0.0)
    }
    kernel softmax(x: f32[6, 24]) -> (y: f32[6, 24]) {
      axis r: 6, c: 24
      e[r, c] = exp(x[r, c] - max[c](x[r, c]))
      y[r, c] = e[r, c] / sum[c](e[r, c])
    }
    kernel window(x: f32[37], n: i32[37]) -> (y: f32[37], q: i32[37]) {
      axis i: 37, k: 3
      y[i] = max[k](pad(x[i + k - 1], -inf))
      q[i] = select(i % 3 == 1 | i > 30, 7 / n[i], n[i] % n[36 - i])
    }
    kernel reverse(x: f32[9]) -> (x: f32[9]) {
      axis i: 9
      x[i] = x[8 - i] - sum[i](abs(x[i]))
    })";
  int with_threads = 0;
  for (const Kernel& kernel : ParseNotation(kernels)) {
    const Program program = Canonicalize(kernel);
    for (int seed = 0; seed < PropertyRuns(16); ++seed) {
      const Target target = Target::Named(seed % 2 == 0 ? "avx2" : "sm_90");
      const Schedule schedule =
          (seed < 2 ? DefaultCandidate(program, target) : RandomCandidate(program, target, seed))
              .schedule;
      SCOPED_TRACE(PrintSchedule(program, schedule));
      const std::string text = PrintSsa(kernel, MakePlan(program, schedule, target));
      const nlohmann::json ssa = nlohmann::json::parse(text);
      with_threads += ssa["block"] > 1 && text.find("Barrier") != std::string::npos ? 1 : 0;
      const Buffers before = SomeBuffers(kernel, seed);
      const std::optional<Buffers> after = Interpret(ssa, before);
      ASSERT_TRUE(after);
      ExpectReferenceGives(kernel, before, after.value_or(before));
      ExpectReferenceGives(ReadSsaText(text), before, after.value_or(before));
    }
  }
  EXPECT_GT(with_threads, 2);
}

std::string SsaRefusalOf(const std::string& text) {
  const Kernel kernel = Parse(text);
  const Program program = Canonicalize(kernel);
  const Target target = Target::Named("avx2");
  return ErrorOf([&] {
    PrintSsa(kernel, MakePlan(program, DefaultCandidate(program, target).schedule, target));
  });
}

TEST(PrintSsaTest, SaysWhatUgCannotExpress) {
  const auto refusal = [](const std::string& value, const std::string& type = "f32[8]") {
    return SsaRefusalOf("kernel k(x: f32[8], s: " + type +
                        ") -> (y: f32[8]) {\naxis i: 8\ny[i] = " + value + "\n}");
  };
  EXPECT_THAT(refusal("tanh(x[i])"), HasSubstr("cannot express `tanh`"));
  EXPECT_THAT(refusal("select(x[i] < 0.0, s[i], 1.0)"), HasSubstr("a comparison of data"));
  EXPECT_THAT(refusal("x[i] * s", "f32"), HasSubstr("a scalar argument"));
  EXPECT_THAT(refusal("f32(s[i])", "f16[8]"), HasSubstr("f16 buffers"));
  EXPECT_THAT(refusal("round(x[i])"), HasSubstr("cannot express `round`"));
  EXPECT_THAT(refusal("maximum(x[i], s[i])"), HasSubstr("a comparison of data"));
  EXPECT_THAT(refusal("cumsum[i](x[i])"), HasSubstr("cannot write a scan"));
  EXPECT_THAT(
      SsaRefusalOf("kernel k(n: i32[8], y: f32[4]) -> (y: f32[4]) {\naxis i: 8\ny[n[i]] += 1\n}"),
      HasSubstr("cannot write a scatter"));
  EXPECT_THAT(SsaRefusalOf("size T = 8 in 1..99\n"
                           "kernel k(x: f32[T]) -> (y: f32[T]) {\naxis i: T\ny[i] = x[i]\n}"),
              HasSubstr("a run-time size, as `T` is; fix it with -D T=8"));
}

}  // namespace
}  // namespace ugtune::test
