#include <functional>

#include "base/util.h"
#include "tests/support/ssa_program.h"

namespace ugtune::test {
namespace {

using Operand = SsaProgram::Value;

// The arguments of each program here.
constexpr int kIdsArg = 0;
constexpr int kTermsArg = 1;
constexpr int kTableArg = 2;

SsaProgram WithIds(int grid = 1, int block = 1) {
  SsaProgram p(3, grid, block);
  p.HoldIntegers(kIdsArg);
  return p;
}

void AddToTable(SsaProgram& p, const Operand& offset, const Operand& term) {
  p.Store(kTableArg, offset, p.Op("Add", p.Load(kTableArg, offset), term));
}

int ScatterCount(const Kernel& kernel) {
  return Count(Filter(kernel.statements, &Statement::scatters));
}

// Also as `show --as kernel` prints it.
void ExpectScattersAsUgDoes(const SsaProgram& ssa, int scatters,
                            const std::vector<double>& ids = {}) {
  const Kernel kernel = ssa.Read();
  EXPECT_EQ(ScatterCount(kernel), scatters) << PrintKernel(kernel);
  Buffers before = SomeBuffers(kernel);
  if (!ids.empty()) before[kIdsArg] = ids;
  const std::optional<Buffers> after = Interpret(ssa.json(), before);
  ASSERT_TRUE(after);
  ExpectRunsGive(kernel, before, after.value_or(before));
  EXPECT_EQ(Canonicalize(Parse(PrintKernel(kernel))).key, Canonicalize(kernel).key)
      << PrintKernel(kernel);
}

TEST(SsaScatterTest, AnEmbeddingsGradientIsTheNotationsInAnyLaunch) {
  const auto element = [](SsaProgram& p, const Operand& t, const Operand& c) {
    const Operand offset = p.At(p.Clamp(p.Load(kIdsArg, t), 5), 12, c);
    AddToTable(p, offset, p.Load(kTermsArg, p.At(t, 12, c)));
  };
  SsaProgram serial = WithIds();
  serial.For(0, 300, [&](const Operand& t) {
    serial.For(0, 12, [&](const Operand& c) { element(serial, t, c); });
  });
  ExpectScattersAsUgDoes(serial, 1);
  EXPECT_EQ(serial.Read().params[kTableArg].elements(), 72);
  EXPECT_TRUE(serial.Read().params[kTableArg].input);

  SsaProgram parallel = WithIds(300, 12);
  const Operand block = parallel.Block();
  element(parallel, block, parallel.Thread());
  const Kernel notation = Parse(R"(
    kernel k(ids: i32[300], g: f32[300, 12], y: f32[6, 12]) -> (y: f32[6, 12]) {
      axis t: 300, c: 12
      y[min(max(ids[t], 0), 5), c] += g[t, c]
    })");
  for (const SsaProgram& ssa : {serial, parallel})
    EXPECT_EQ(Canonicalize(ssa.Read()).key, Canonicalize(notation).key) << PrintKernel(ssa.Read());
}

TEST(SsaScatterTest, AFlatBufferGetsItsBatchesAndRowsBack) {
  const auto program = [](bool skips) {
    SsaProgram p = WithIds(skips ? 1 : 3, 8);
    p.For(0, 20, [&](const Operand& t) {
      const Operand id = p.Load(kIdsArg, p.At(p.Block(), 20, t));
      const Operand row = p.At(p.Block(), 5, p.Clamp(id, 4));
      p.If(skips ? id : 1, [&] { AddToTable(p, p.At(row, 8, p.Thread()), p.Load(kTermsArg, t)); });
    });
    return p;
  };
  for (const bool skips : {false, true}) {
    ExpectScattersAsUgDoes(program(skips), 1);
    const Program canonical = Canonicalize(program(skips).Read());
    const std::vector<int64_t> shape =
        skips ? std::vector<int64_t>{5, 8} : std::vector<int64_t>{3, 5, 8};
    EXPECT_EQ(canonical.params[canonical.stages.back().stores[0].param].shape, shape);
    for (const Target& target : {RunnableCpuTargets()[0], Target::Named("sm_90")})
      ExpectSchedulesRight(program(skips).Read(), target, PropertyRuns(1));
  }
}

TEST(SsaScatterTest, RowsOfAFlatBufferThatAreOutOfRangeAreStillSkipped) {
  const Kernel kernel = Parse(R"(
    kernel k(ids: i32[5], y: f32[12]) -> (y: f32[12]) {
      axis t: 5, c: 3
      y[ids[t] * 4 + c - 3] += f32(t + 1)
    })");
  const std::vector<double> ids = {0, 1, 3, 4, 1};
  ExpectRunsGive(kernel, {ids, std::vector<double>(12)},
                 {ids, {0, 7, 7, 7, 0, 0, 0, 0, 0, 3, 3, 3}});
}

TEST(SsaScatterTest, AnIfSkipsStoresAndBoundsTheirBuffer) {
  SsaProgram p = WithIds(3, 4);
  const Operand t = p.At(p.Block(), 4, p.Thread());
  p.If(p.Op("Max", p.Op("Sub", 10, t), 0), [&] {
    const Operand id = p.Load(kIdsArg, t);
    p.If(p.Op("Sub", 1, p.Clamp(p.Op("Sub", 0, p.Op("Min", p.Op("Max", id, -1), 0)), 1)), [&] {
      p.If(p.Op("Sub", 9, p.Clamp(id, 9)), [&] { p.Store(kTableArg, id, p.Load(kTermsArg, t)); });
    });
  });
  EXPECT_EQ(p.Read().params[kTableArg].elements(), 9);
  ExpectScattersAsUgDoes(p, 1, {3, -1, 8, 9, 0, 1000, -2e9, 5, 2e9, 1});
}

TEST(SsaScatterTest, EveryStepOfAnAdditionCounts) {
  SsaProgram p = WithIds();
  p.For(0, 3, [&](const Operand&) {
    p.For(0, 100, [&](const Operand& t) {
      const Operand bin = p.Clamp(p.Load(kIdsArg, t), 4);
      AddToTable(p, bin, 1.0);
      AddToTable(p, p.Op("Add", bin, 1), p.Load(kTermsArg, t));
      p.If(p.Op("Div", t, 97), [&] { AddToTable(p, p.Op("Sub", t, 93), 0.5); });
    });
  });
  ExpectScattersAsUgDoes(p, 3);
}

TEST(SsaScatterTest, AmongOtherAccessesEachElementGathersItsTerms) {
  // Each block clears its own bins, and then counts into them.
  SsaProgram counts = WithIds(3);
  const auto bin = [&](const Operand& b) { return counts.At(counts.Block(), 6, b); };
  counts.For(0, 6, [&](const Operand& b) { counts.Store(kTableArg, bin(b), 0.0); });
  counts.For(0, 200, [&](const Operand& t) {
    const Operand number = counts.At(counts.Block(), 200, t);
    const Operand offset = bin(counts.Clamp(counts.Load(kIdsArg, number), 5));
    AddToTable(counts, offset, counts.Load(kTermsArg, number));
  });
  ExpectScattersAsUgDoes(counts, 0);

  SsaProgram peaks = WithIds();
  peaks.For(0, 200, [&](const Operand& t) {
    const Operand offset = peaks.Clamp(peaks.Load(kIdsArg, t), 9);
    const Operand old = peaks.Load(kTableArg, offset);
    peaks.Store(kTableArg, offset, peaks.Op("Max", old, peaks.Load(kTermsArg, t)));
  });
  ExpectScattersAsUgDoes(peaks, 0);

  SsaProgram one_hot = WithIds(5, 2);
  const Operand row = one_hot.At(one_hot.Block(), 2, one_hot.Thread());
  one_hot.For(0, 7,
              [&](const Operand& c) { one_hot.Store(kTableArg, one_hot.At(row, 7, c), 0.0); });
  const Operand hot = one_hot.At(row, 7, one_hot.Clamp(one_hot.Load(kIdsArg, row), 6));
  one_hot.Store(kTableArg, hot, one_hot.Load(kTermsArg, row));
  ExpectScattersAsUgDoes(one_hot, 0);
}

TEST(SsaScatterTest, SaysWhyOneIsRefused) {
  using ::testing::HasSubstr;
  const auto refusal = [](int threads, const std::function<void(SsaProgram&)>& write) {
    SsaProgram p = WithIds(1, threads);
    write(p);
    return ErrorOf([&] { p.Read(); });
  };
  EXPECT_THAT(refusal(1, [](SsaProgram& p) { p.Store(kTableArg, p.Load(kIdsArg, 0), 1.0); }),
              HasSubstr("the length of arg2 is unknown; clamp it"));
  EXPECT_THAT(refusal(4,
                      [](SsaProgram& p) {
                        p.Store(kTableArg, p.Thread(), 0.0);
                        p.Store(kTableArg, p.Clamp(p.Load(kIdsArg, p.Thread()), 3), 1.0);
                      }),
              HasSubstr("data race on arg2"));
  // Each element's rank among its equals.
  EXPECT_THAT(refusal(1,
                      [](SsaProgram& p) {
                        p.For(0, 500, [&](const Operand& t) {
                          const Operand bin = p.Clamp(p.Load(kIdsArg, t), 3);
                          const Operand rank = p.Load(kTableArg, bin);
                          p.Store(kTableArg, bin, p.Op("Add", rank, 1.0));
                          p.Store(kTermsArg, t, rank);
                        });
                      }),
              HasSubstr("depends on the order of this loop's 500 steps"));
}

}  // namespace
}  // namespace ugtune::test
