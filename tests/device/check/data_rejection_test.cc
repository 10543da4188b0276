// Hand-written kernels with run-time sizes, layouts and work that depends on data. The harness must
// take each right one, and find the fault in each of the others.
#include <fmt/format.h>

#include <optional>
#include <string>

#include "base/util.h"
#include "device/check/harness.h"
#include "device/compile/compiler.h"
#include "tests/support/support.h"

namespace ugtune::test {
namespace {

using ::testing::HasSubstr;

constexpr const char* kNoFault = "(right)";

// One piece of C, whose faults are switched on by number, so that it is compiled once.
class PlantedKernel {
 public:
  // `body` sees each parameter and size by its name, a scalar as a pointer, and `fault`.
  PlantedKernel(const std::string& text, const std::string& body,
                const NotationOptions& options = {}, const GivenInputs& samples = {})
      : kernel_(ParseNotation(text, options)[0]),
        harness_(*device_, kernel_, {.samples = samples}) {
    static const std::map<DType, std::string> kTypes = {
        {DType::kF32, "float"}, {DType::kI32, "int"}, {DType::kI64, "long"}};
    v1::Launch& launch = *artifact_.add_launches();
    std::string names;
    for (const Param& param : kernel_.params) {
      const int position = launch.arguments_size();
      names += fmt::format("{}* {} = a[{}];\n", kTypes.at(param.type), param.name, position);
      launch.add_arguments()->set_buffer(position);
    }
    for (int i = 0; i < Count(kernel_.sizes); ++i) {
      names +=
          fmt::format("long {} = *(long*)a[{}];\n", kernel_.sizes[i].name, launch.arguments_size());
      launch.add_arguments()->set_size(i);
    }
    launch.add_arguments()->mutable_workspace();
    std::string source = fmt::format(
        "#include <math.h>\n#define FOR(i, n) for (long i = 0; i < (n); ++i)\n"
        "__attribute__((noinline)) static void run(void* const* a, int fault) {{\n"
        "{}char* workspace = a[{}];\n{}\n}}\n",
        names, launch.arguments_size() - 1, body);
    for (int fault = 0; fault < 8; ++fault)
      source += fmt::format("void k{0}(void* const* a) {{ run(a, {0}); }}\n", fault);
    artifact_.set_backend(v1::BACKEND_CPU);
    artifact_.set_target("portable");
    artifact_.set_source(source);
    Compile(artifact_);
  }

  v1::Artifact With(int fault) const {
    v1::Artifact artifact = artifact_;
    artifact.mutable_launches(0)->set_entry(fmt::format("k{}", fault));
    return artifact;
  }
  std::string Verdict(const v1::Artifact& artifact) {
    return harness_.Check(*device_->Load(artifact), artifact).value_or(kNoFault);
  }
  std::string Verdict(int fault) { return Verdict(With(fault)); }
  void Time(int fault) { harness_.Time(*device_->Load(With(fault)), With(fault)); }
  std::optional<std::string> BrokenGuard() { return harness_.BrokenGuard(); }

 private:
  std::unique_ptr<Device> device_ = OpenDevice("cpu");
  Kernel kernel_;
  Harness harness_;
  v1::Artifact artifact_;
};

TEST(DataRejectionTest, AScanThatLosesACarryATermOrItsPrecision) {
  PlantedKernel scan(
      "kernel k(x: f32[50001]) -> (y: f32[50001]) {\naxis i: 50001\ny[i] = cumsum[i](x[i])\n}",
      R"(double sum = 0;
                  FOR(i, 50001) {
                    if (fault == 1 && i == 32768) sum = 0;
                    if (fault != 2 || i != 50000) sum += x[i];
                    if (fault == 3) sum = (float)sum;
                    y[i] = sum;
                  })");
  EXPECT_EQ(scan.Verdict(0), kNoFault);
  EXPECT_THAT(scan.Verdict(1), HasSubstr("and should be"));
  EXPECT_THAT(scan.Verdict(2), HasSubstr("y[50000] is"));
  EXPECT_THAT(scan.Verdict(3), HasSubstr("on large-mean inputs"));
}

TEST(DataRejectionTest, AProductThatGoesWrongWhereRandomOnesAreZero) {
  PlantedKernel scan(
      "kernel k(x: f32[900]) -> (y: f32[900]) {\naxis i: 900\ny[i] = cumprod[i](x[i])\n}",
      "float p = 1; FOR(i, 900) y[i] = p *= fault && i == 800 ? 3 * x[i] : x[i];");
  EXPECT_EQ(scan.Verdict(0), kNoFault);
  EXPECT_THAT(scan.Verdict(1), HasSubstr("on unit inputs"));
}

TEST(DataRejectionTest, AnArgmaxThatTakesALaterTieANanOrNotTheTail) {
  PlantedKernel argmax(
      "kernel k(x: f32[5, 999]) -> (y: i64[5]) {\naxis r: 5, c: 999\n"
      "y[r] = argmax[c](x[r, c])\n}",
      R"(FOR(r, 5) {
                      float best = fault == 2 ? x[999 * r] : -INFINITY;
                      y[r] = 0;
                      FOR(c, 999 - (fault == 3)) {
                        float v = x[999 * r + c];
                        if (v > best || (fault == 1 && v == best)) best = v, y[r] = c;
                      }
                    })");
  EXPECT_EQ(argmax.Verdict(0), kNoFault);
  EXPECT_THAT(argmax.Verdict(1), HasSubstr("on tied inputs"));
  for (const int fault : {2, 3})
    EXPECT_THAT(argmax.Verdict(fault), HasSubstr("on peaked inputs")) << fault;
}

TEST(DataRejectionTest, AnArgmaxOfInexactValuesMayBeAnyOfTheGreatestAndNoOther) {
  PlantedKernel argmax(
      "kernel k(x: f32[] in 1..2) -> (y: i32[]) {\naxis c: 9\n"
      "y[] = i32(argmax[c](select(c % 4 == 1, sqrt(x[] + 0.3), -5)))\n}",
      "*y = fault;");
  for (const int way : {1, 5}) EXPECT_EQ(argmax.Verdict(way), kNoFault);
  EXPECT_THAT(argmax.Verdict(2), HasSubstr("or one of 1 more"));
}

TEST(DataRejectionTest, AStoreMayTakeAnyTermButMustSkipWhatIsOutOfRange) {
  PlantedKernel store(
      "kernel k(ids: i64[60], x: f32[60, 3]) -> (y: f32[50, 3]) {\naxis t: 60, c: 3\n"
      "y[ids[t], c] = x[t, c]\n}",
      R"(FOR(n, 60) FOR(c, 3) {
                     long t = fault == 1 && c == 1 ? 59 - n : n, at = ids[t];
                     if (fault == 2 && at == ids[59]) continue;
                     if (fault == 3) at = (int)at;
                     if (fault == 4 && at == 50) at = 49;
                     if (at >= 0 && at < 50 + (fault == 5)) y[3 * at + c] = x[3 * t + c];
                   })");
  EXPECT_EQ(store.Verdict(0), kNoFault);
  EXPECT_EQ(store.Verdict(1), kNoFault);
  EXPECT_NE(store.Verdict(2), kNoFault);
  EXPECT_THAT(store.Verdict(3), HasSubstr("on garbage inputs"));
  EXPECT_THAT(store.Verdict(4), HasSubstr("on garbage inputs"));
  EXPECT_THAT(store.Verdict(5), HasSubstr("out of bounds of `y`"));
}

TEST(DataRejectionTest, AnAdditionThatIsLost) {
  PlantedKernel add(
      "kernel k(ids: i32[40000], x: f32[40000], y: f32[64]) -> (y: f32[64]) {\n"
      "axis t: 40000\ny[ids[t]] += x[t]\n}",
      R"(if (fault == 2) y[7] = 0;
                 FOR(n, 40000 - (fault == 3)) {
                   long t = fault == 1 ? 39999 - n : n;
                   if (fault == 4 && t > 0 && ids[t] == ids[t - 1]) continue;
                   if (ids[t] >= 0 && ids[t] < 64) y[ids[t]] += x[t];
                 })");
  EXPECT_EQ(add.Verdict(0), kNoFault);
  EXPECT_EQ(add.Verdict(1), kNoFault);
  for (const int fault : {2, 3, 4})
    EXPECT_THAT(add.Verdict(fault), HasSubstr("should be")) << fault;
}

TEST(DataRejectionTest, AFloatAtTheEdgeOfABinMayGoToEitherSideAndNoFurther) {
  PlantedKernel bins(
      "kernel k(x: f32[999] in 0..7, h: i32[40]) -> (h: i32[40]) {\naxis t: 999\n"
      "h[i32(x[t] * 0.1 * 50)] += 1\n}",
      R"(FOR(t, 999 - (fault == 2)) {
                    int at = fault == 1 ? x[t] * (double)0.1f * 50 - 1e-7 : x[t] * 0.1f * 50;
                    if (at < 40) ++h[at];
                  })");
  EXPECT_EQ(bins.Verdict(0), kNoFault);
  EXPECT_EQ(bins.Verdict(1), kNoFault);
  EXPECT_THAT(bins.Verdict(2), HasSubstr("should be"));
}

TEST(DataRejectionTest, ASparseProductThatTrustsItsOffsets) {
  PlantedKernel csr(
      "kernel k(ptr: i32[201], v: f32[3000]) -> (y: f32[200]) {\naxis r: 200, p: 3000\n"
      "y[r] = sum[p](select(i64(ptr[r]) <= p & p < i64(ptr[r + 1]), v[p], 0))\n}",
      R"(FOR(r, 200) {
                   long first = ptr[r] < 0 ? 0 : ptr[r], end = ptr[r + 1];
                   if (end > 3000) end = 3000 + (fault == 1);
                   if (fault == 2 && end == first && end > 0 && end < 3000) ++end;
                   if (fault == 3 && end - first > 500 && end - first < 1000) --end;
                   if (fault == 4 && first > 0 && ptr[r] > ptr[r + 1]) continue;
                   double sum = 0;
                   for (long p = first; p < end; ++p) sum += v[p];
                   y[r] = sum;
                 })");
  EXPECT_EQ(csr.Verdict(0), kNoFault);
  for (const int fault : {1, 4})
    EXPECT_THAT(csr.Verdict(fault), HasSubstr("on garbage inputs")) << fault;
  for (const int fault : {2, 3}) EXPECT_THAT(csr.Verdict(fault), HasSubstr("should be")) << fault;
}

TEST(DataRejectionTest, ASlotPastALengthThatIsMultipliedByZero) {
  PlantedKernel cache(
      "kernel k(n: i64, w: f32[99], v: f32[99, 4]) -> (y: f32[4]) {\naxis t: 99, d: 4\n"
      "y[d] = sum[t](select(t < n, w[t], 0) * v[t, d])\n}",
      R"(FOR(d, 4) {
                     y[d] = 0;
                     FOR(t, 99) if (t - fault < *n) y[d] += (t < *n ? w[t] : 0) * v[4 * t + d];
                   })");
  EXPECT_EQ(cache.Verdict(0), kNoFault);
  EXPECT_THAT(cache.Verdict(1), HasSubstr("on unwritten inputs"));
}

constexpr const char* kSizedCopy =
    "size T = 16 in 1..301, U = 8 in 2..41\n"
    "kernel k(x: f32[T, U]) -> (y: f32[T, U]) {\naxis t: T, u: U\ny[t, u] = x[t, u]\n}";

TEST(DataRejectionTest, AFaultAtSomeSizesOnly) {
  PlantedKernel copy(kSizedCopy, R"(
      long count = T * U;
      if (fault == 1) count = (count + 3) / 4 * 4;
      if (fault == 2 && T == 1) return;
      if (fault == 3 && T > 299) --count;
      if (fault == 4 && T == 300 && U < 40) --count;
      if (fault == 5 && T % 2 == 1 && T > 1) --count;
      if (fault == 6) workspace[T - 1] = 1;
      if (fault == 7) workspace[15] = 1;
      FOR(i, count) y[i] = i < T * U ? x[i] : 0;)");
  EXPECT_EQ(copy.Verdict(0), kNoFault);
  EXPECT_THAT(copy.Verdict(1), HasSubstr("out of bounds of `y`"));
  EXPECT_THAT(copy.Verdict(2), HasSubstr("at T = 1, U = 2, "));
  EXPECT_THAT(copy.Verdict(3), HasSubstr("at T = 300, "));
  for (const int fault : {4, 5}) EXPECT_NE(copy.Verdict(fault), kNoFault) << fault;

  const auto with_a_byte_for_each_row = [&](int fault) {
    v1::Artifact artifact = copy.With(fault);
    artifact.set_workspace_bytes(300);
    artifact.mutable_workspace()->set_kind(v1::Formula::KIND_SIZE);
    return copy.Verdict(artifact);
  };
  EXPECT_EQ(with_a_byte_for_each_row(6), kNoFault);
  EXPECT_THAT(with_a_byte_for_each_row(7), HasSubstr("out of bounds of its workspace"));
}

TEST(DataRejectionTest, AFaultAtTheEdgeOfAPiece) {
  PlantedKernel copy(kSizedCopy, "if (T != 99 + fault || fault == 0) FOR(i, T * U) y[i] = x[i];");
  const auto cut_after_100 = [&](int first_fault, int second_fault) {
    v1::Artifact whole;
    for (const bool first : {true, false}) {
      v1::Artifact::Piece& piece = *whole.add_pieces();
      *piece.mutable_artifact() = copy.With(first ? first_fault : second_fault);
      for (const Interval range :
           {first ? Interval{1, 100} : Interval{101, 300}, Interval{2, 40}}) {
        v1::SizeRange& message = *piece.add_ranges();
        message.set_least(range.min);
        message.set_most(range.max);
      }
    }
    return copy.Verdict(whole);
  };
  EXPECT_EQ(cut_after_100(2, 1), kNoFault);
  EXPECT_THAT(cut_after_100(1, 0), HasSubstr("at T = 100, "));
  EXPECT_THAT(cut_after_100(0, 2), HasSubstr("at T = 101, "));
}

TEST(DataRejectionTest, ALayoutThatIsIgnoredOrAGapThatIsWritten) {
  PlantedKernel add(
      "kernel k(x: f32[6, 5], b: f32[6, 5]) -> (y: f32[6, 5]) {\naxis r: 6, c: 5\n"
      "y[r, c] = x[r, c] + b[r, c]\n}",
      R"(FOR(r, 6) FOR(c, 5)
                   y[8 * r + c] = x[r + (fault == 1 ? 6 : 7) * c] + b[fault == 2 ? c - 4 : -c];
                 if (fault == 3) y[5] = 0;)",
      {.strides = {{"x", "1, 7"}, {"b", "0, -1"}, {"y", "8, 1"}}});
  EXPECT_EQ(add.Verdict(0), kNoFault);
  for (const int fault : {1, 2}) EXPECT_THAT(add.Verdict(fault), HasSubstr("should be")) << fault;
  EXPECT_THAT(add.Verdict(3), HasSubstr("the gap at offset 5 of `y`"));
}

TEST(DataRejectionTest, AFaultOnTheSamplesAlone) {
  const std::string sample = Bytes<float>({1, 2, 1234});
  PlantedKernel add(
      "kernel k(x: f32[3], b: f32[3]) -> (y: f32[3]) {\naxis i: 3\ny[i] = x[i] + b[i]\n}",
      "FOR(i, 3 + (fault && x[2] == 1234)) y[i] = i < 3 ? x[i] + b[i] : 0;", {}, {{0, sample}});
  EXPECT_EQ(add.Verdict(0), kNoFault);
  EXPECT_THAT(add.Verdict(1), HasSubstr("out of bounds"));
  EXPECT_EQ(add.Verdict(0), kNoFault);
  add.Time(1);
  EXPECT_NE(add.BrokenGuard(), std::nullopt) << "it is timed on them";
}

TEST(DataRejectionTest, EachTimedRunOfAnAppendFindsItsPositionAsItWasGiven) {
  const std::string position = Bytes<int64_t>({5});
  PlantedKernel append(
      "kernel k(n: i64[], x: f32[], y: f32[64]) -> (n: i64[], y: f32[64]) {\n"
      "y[n[]] = x[]\nn[] = n[] + 1\n}",
      "y[*n == 5 ? 5 : 64] = *x; ++*n;", {}, {{0, position}});
  append.Time(0);
  EXPECT_EQ(append.BrokenGuard(), std::nullopt);
}

}  // namespace
}  // namespace ugtune::test
