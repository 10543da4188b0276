// Wrong kernels, planted where the search's candidates go: each must be rejected, for one trial.
#include "base/util.h"
#include "server/worker_measurer.h"
#include "tests/support/support.h"

namespace ugtune::test {
namespace {

using ::testing::HasSubstr;

constexpr const char* kLongSum =
    "kernel k(x: f32[3000017]) -> (y: f32[]) {\naxis i: 3000017\ny[] = sum[i](x[i])\n}";
constexpr const char* kDouble =
    "kernel k(x: f32[1000000]) -> (y: f32[1000001]) {\naxis i: 1000000\ny[i] = 2 * x[i]\n}";

class RejectionTest : public ::testing::Test {
 protected:
  void Use(const std::string& text) {
    v1::Kernel kernel;
    kernel.mutable_notation()->set_text(text);
    program_ = Canonicalize(Parse(text));
    measurer_.SetKernel(kernel, program_);
  }

  // `body` is C over the first parameter `x` and the last `y`.
  v1::Artifact Plant(const std::string& body, const std::string& type = "float") {
    v1::Artifact artifact;
    artifact.set_target("portable");
    artifact.set_source(
        fmt::format("void k(void* const* a) {{ {0}* x = a[0]; {0}* y = a[1]; {1} }}", type, body));
    v1::Launch& launch = *artifact.add_launches();
    launch.set_entry("k");
    for (const int position : {0, Count(program_.params) - 1})
      launch.add_arguments()->set_buffer(IndexOf(program_.positions, position));
    measurer_.CompileOrThrow(artifact);
    return artifact;
  }

  Measurement Try(const std::string& body, const std::string& type = "float") {
    return measurer_.Measure(Plant(body, type), {});
  }

  std::string WhyWrong(const std::string& body, const std::string& type = "float") {
    const Measurement result = Try(body, type);
    EXPECT_EQ(result.outcome, v1::OUTCOME_WRONG) << body;
    return result.detail;
  }

  Machine machine_;
  Program program_;
  WorkerMeasurer measurer_{machine_, machine_.Place("cpu", {}), {.least_deadline_s = 2}};
};

TEST_F(RejectionTest, ADroppedTailInALongSum) {
  Use(kLongSum);
  EXPECT_EQ(Try("double s = 0; for (int i = 0; i < 3000017; ++i) s += x[i]; *y = s;").outcome,
            v1::OUTCOME_OK);
  EXPECT_THAT(WhyWrong("double s = 0; for (int i = 0; i < 3000016; ++i) s += x[i]; *y = s;"),
              HasSubstr("on sparse integer inputs, y[] is"));
}

TEST_F(RejectionTest, ALongSumInOneChain) {
  Use("kernel k(x: f32[100000]) -> (y: f32[]) {\naxis i: 100000\ny[] = sum[i](x[i])\n}");
  EXPECT_THAT(WhyWrong("float s = 0; for (int i = 0; i < 100000; ++i) s += x[i]; *y = s;"),
              HasSubstr("on large-mean inputs"));
}

TEST_F(RejectionTest, AReciprocalWhereAQuotientIsTruncated) {
  Use("kernel k(x: f32[64] in 1..9) -> (y: f32[64]) {\naxis i: 64\ny[i] = floor(x[i] / x[0])\n}");
  EXPECT_EQ(Try("for (int i = 1; i < 64; ++i) y[i] = (int)(x[i] / x[0]); y[0] = 1;").outcome,
            v1::OUTCOME_OK);
  EXPECT_THAT(WhyWrong("for (int i = 1; i < 64; ++i) y[i] = (int)(x[i] * (1 / x[0])); y[0] = 1;"),
              HasSubstr("on tied inputs"));
}

TEST_F(RejectionTest, AVoidTermThatIsMultipliedByZero) {
  Use("kernel k(x: f32[8, 8]) -> (y: f32[8]) {\naxis i: 8, j: 8\n"
      "y[i] = sum[j](select(j <= i, x[i, 0], 0) * x[7, j])\n}");
  const auto summing = [](const char* term) {
    return fmt::format(
        "for (int i = 0; i < 8; ++i) {{ y[i] = 0; for (int j = 0; j < 8; ++j) y[i] += {}; }}",
        term);
  };
  EXPECT_EQ(Try(summing("j <= i ? x[8 * i] * x[56 + j] : 0")).outcome, v1::OUTCOME_OK);
  EXPECT_THAT(WhyWrong(summing("(j <= i ? x[8 * i] : 0) * x[56 + j]")),
              HasSubstr("on infinite inputs"));
}

TEST_F(RejectionTest, ANanInARowThatAMaskFromDataEmpties) {
  Use("kernel k(x: bool[8, 64]) -> (y: f32[8]) {\naxis i: 8, j: 64\n"
      "y[i] = sum[j](select(x[i, j], 2.0, 0)) / max(sum[j](f32(x[i, j])), 1)\n}");
  const auto dividing_by = [](const char* divisor) {
    return fmt::format(
        "for (int i = 0; i < 8; ++i) {{ float n = 0; for (int j = 0; j < 64; ++j) "
        "n += ((char*)x)[64 * i + j]; y[i] = 2 * n / {}; }}",
        divisor);
  };
  EXPECT_EQ(Try(dividing_by("(n < 1 ? 1 : n)")).outcome, v1::OUTCOME_OK);
  EXPECT_THAT(WhyWrong(dividing_by("n")), HasSubstr("on empty-row inputs"));
}

TEST_F(RejectionTest, AResultThatIsSlightlyOff) {
  Use(kDouble);
  EXPECT_THAT(WhyWrong("for (int i = 0; i < 1000000; ++i) y[i] = 2.000001f * x[i];"),
              HasSubstr("and should be"));
}

TEST_F(RejectionTest, AMissedWriteAnywhere) {
  Use(kDouble);
  EXPECT_THAT(WhyWrong("for (int i = 0; i < 1000000; ++i) if (i != 612345) y[i] = 2 * x[i];"),
              HasSubstr("y[612345]"));
  Use("kernel k(x: f32[1000000]) -> (x: f32[1000000]) {\naxis i: 1000000\nx[i] = x[i] + 3\n}");
  EXPECT_EQ(Try("for (int i = 0; i < 1000000; ++i) x[i] += 3;").outcome, v1::OUTCOME_OK);
  EXPECT_THAT(WhyWrong("for (int i = 0; i < 1000000; ++i) if (i != 612345) x[i] += 3;"),
              HasSubstr("x[612345]"));
}

TEST_F(RejectionTest, ButNotAResultThatLooksLikeThePoison) {
  Use("kernel k(x: u8[100000] in 0..256) -> (y: u8[100000]) {\naxis i: 100000\ny[i] = x[i]\n}");
  EXPECT_EQ(Try("for (int i = 0; i < 100000; ++i) y[i] = x[i];", "unsigned char").outcome,
            v1::OUTCOME_OK);
  EXPECT_THAT(
      WhyWrong("for (int i = 0; i < 100000; ++i) if (i != 61234) y[i] = x[i];", "unsigned char"),
      HasSubstr("y[61234]"));
}

TEST_F(RejectionTest, FaultsInBuffersThatRepeat) {
  Use("kernel k(x: f32[40000003]) -> (y: f32[]) {\naxis i: 40000003\ny[] = sum[i](x[i])\n}");
  const auto sum = [](const char* range, const char* index) {
    return fmt::format("double s = 0; for (int i = {}; ++i) s += x[{}]; *y = s;", range, index);
  };
  EXPECT_EQ(Try(sum("0; i < 40000003", "i")).outcome, v1::OUTCOME_OK);
  for (const std::string& body : {sum("0; i < 40000002", "i"), sum("1; i < 40000003", "i"),
                                  sum("0; i < 40000003", "i % (1 << 24)")})
    EXPECT_THAT(WhyWrong(body), HasSubstr("y[] is"));
  EXPECT_THAT(WhyWrong(sum("0; i < 40000003", "i") + "x[23456789] = 9;"),
              HasSubstr("the input `x`"));
}

TEST_F(RejectionTest, ACandidateThatIsOnlyTimedCannotSwayALaterCheck) {
  Use(kDouble);
  const v1::Artifact vandal = Plant("for (int i = 0; i < 1000000; ++i) x[i] = y[i] = 0;");
  const v1::Artifact right = Plant("for (int i = 0; i < 1000000; ++i) y[i] = 2 * x[i];");
  EXPECT_EQ(measurer_.Time(vandal, {}).outcome, v1::OUTCOME_OK);
  EXPECT_EQ(measurer_.Check(right).outcome, v1::OUTCOME_OK);
  EXPECT_EQ(measurer_.Time(right, {}).outcome, v1::OUTCOME_OK);
  EXPECT_EQ(measurer_.Check(Plant("")).outcome, v1::OUTCOME_WRONG);
  EXPECT_THAT(measurer_.Time(Plant("y[1000001] = 0;"), {}).detail, HasSubstr("out of bounds"));
}

TEST_F(RejectionTest, AFailureInTurnsIsBlamedOnTheOneThatRan) {
  Use(kDouble);
  const v1::Artifact right = Plant("y[0] = 0;");
  for (const char* deed : {"*(volatile int*)8 = 0;", "for (;;) *(volatile float*)y = 0;"}) {
    const v1::Artifact faulty = Plant(deed);
    const auto blamed = ::testing::Throws<Relapse>(::testing::Field(&Relapse::artifact, &faulty));
    const auto compare = [&] { measurer_.Compare({&right, &faulty, &right}, 1); };
    const auto time = [&] { measurer_.Time(right, {&faulty, 1000}); };
    EXPECT_THAT(compare, blamed);
    EXPECT_THAT(time, blamed);
  }
  EXPECT_EQ(measurer_.Compare({&right, &right}, 0.01).size(), 2);
}

TEST_F(RejectionTest, AWriteThatIsNotItsOwn) {
  Use(kDouble);
  const std::string right = "for (int i = 0; i < 1000000; ++i) y[i] = 2 * x[i];";
  EXPECT_THAT(WhyWrong(right + "y[1000001] = 0;"), HasSubstr("out of bounds of `y`"));
  EXPECT_THAT(WhyWrong(right + "y[-7] = 0;"), HasSubstr("out of bounds of `y`"));
  EXPECT_THAT(WhyWrong(right + "y[1000000] = 0;"),
              HasSubstr("y[1000000], which must keep its value"));
  EXPECT_THAT(WhyWrong(right + "x[5] = 0;"), HasSubstr("the input `x`"));
  EXPECT_EQ(Try(right).outcome, v1::OUTCOME_OK);
}

TEST_F(RejectionTest, AHangOrACrashCostsOneTrial) {
  Use(kDouble);
  EXPECT_EQ(Try("for (;;) *(volatile float*)y = 0;").outcome, v1::OUTCOME_TIMED_OUT);
  const Measurement crash = Try("*(volatile int*)8 = 0;");
  EXPECT_EQ(crash.outcome, v1::OUTCOME_CRASHED);
  EXPECT_THAT(crash.detail, HasSubstr("Segmentation fault"));
  const Measurement right = Try("for (int i = 0; i < 1000000; ++i) y[i] = 2 * x[i];");
  EXPECT_EQ(right.outcome, v1::OUTCOME_OK);
  EXPECT_GT(right.timing.median_us(), 0);
}

}  // namespace
}  // namespace ugtune::test
