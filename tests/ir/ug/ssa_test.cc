#include <fmt/format.h>
#include <google/protobuf/util/json_util.h>

#include <random>

#include "base/files.h"
#include "base/util.h"
#include "ir/front_end.h"
#include "tests/support/ssa_program.h"

namespace ugtune::test {
namespace {

using ::testing::HasSubstr;
using V = SsaProgram::Value;

void ExpectKeepsMeaning(const SsaProgram& ssa) {
  const Kernel kernel = ssa.Read();
  const Buffers before = SomeBuffers(kernel);
  const std::optional<Buffers> after = Interpret(ssa.json(), before);
  ASSERT_TRUE(after) << "a racy kernel was taken:\n" << PrintKernel(kernel);
  ExpectReferenceGives(kernel, before, after.value_or(before));
  EXPECT_EQ(Canonicalize(Parse(PrintKernel(kernel))).key, Canonicalize(kernel).key)
      << PrintKernel(kernel);
}

void ExpectKeyOf(const SsaProgram& ssa, const std::string& workload,
                 const std::map<std::string, int64_t>& sizes) {
  const Kernel notation = Parse(ReadFile(SourcePath("bench/workloads/" + workload + ".ug")), sizes);
  EXPECT_EQ(Canonicalize(ssa.Read()).key, Canonicalize(notation).key) << PrintKernel(ssa.Read());
}

// Each way to write an n x n x n product.
std::vector<SsaProgram> SsaMatmuls(int n, int tile) {
  const auto term = [n](SsaProgram& p, const V& i, const V& j, const V& k) {
    return p.Op("Mul", p.Load(0, p.At(i, n, k)), p.Load(1, p.At(k, n, j)));
  };
  const auto element = [&](SsaProgram& p, const V& i, const V& j) {
    const V sum = p.Acc(0.0);
    p.For(0, n, [&](const V& k) { p.Assign(sum, p.Op("Add", term(p, i, j, k), sum)); });
    p.Store(2, p.At(i, n, j), sum);
  };
  std::vector<SsaProgram> all = {SsaProgram(3, n, n),
                                 SsaProgram(3, n * n / 16, 16),
                                 SsaProgram(3, n * n / 7 + 1, 7),
                                 SsaProgram(3),
                                 SsaProgram(3, n),
                                 SsaProgram(3, n * n / tile / tile, tile * tile)};
  element(all[0], all[0].Block(), all[0].Thread());
  SsaProgram* p = &all[1];
  const V flat = p->At(p->Block(), 16, p->Thread());
  element(*p, p->Op("Div", flat, n), p->Mod(flat, n));

  p = &all[2];  // With more threads than elements.
  const V number = p->At(p->Block(), 7, p->Thread());
  p->For(number, p->Op("Min", p->Op("Add", number, 1), n * n),
         [&](const V& e) { element(*p, p->Op("Div", e, n), p->Mod(e, n)); });

  p = &all[3];  // Summing in memory.
  p->For(0, n * n, [&](const V& e) { p->Store(2, e, 0.0); });
  p->For(0, n, [&](const V& i) {
    p->For(0, n, [&](const V& k) {
      p->For(0, n, [&](const V& j) {
        p->Store(2, p->At(i, n, j), p->Op("Add", p->Load(2, p->At(i, n, j)), term(*p, i, j, k)));
      });
    });
  });

  p = &all[4];  // With a running offset.
  p->For(0, n, [&](const V& j) {
    const V sum = p->Acc(0.0);
    const V offset = p->Acc(0);
    p->For(0, n, [&](const V& k) {
      p->Assign(sum, p->At(p->Load(0, p->At(p->Block(), n, k)), p->Load(1, p->Op("Add", offset, j)),
                           sum));
      p->Assign(offset, p->Op("Add", offset, n));
    });
    p->Store(2, p->At(p->Block(), n, j), sum);
  });

  p = &all[5];  // Through tiles in local memory.
  const int a = p->Local(tile * tile);
  const int b = p->Local(tile * (tile + 1));
  const V y = p->Op("Div", p->Thread(), tile);
  const V x = p->Mod(p->Thread(), tile);
  const V row = p->At(p->Op("Div", p->Block(), n / tile), tile, y);
  const V column = p->At(p->Mod(p->Block(), n / tile), tile, x);
  const V sum = p->Acc(0.0);
  p->For(0, n / tile, [&](const V& step) {
    p->Store(a, p->Thread(), p->Load(0, p->At(row, n, p->At(step, tile, x))));
    p->Store(b, p->At(y, tile + 1, x), p->Load(1, p->At(p->At(step, tile, y), n, column)));
    p->Barrier();
    p->For(0, tile, [&](const V& k) {
      p->Assign(sum, p->At(p->Load(a, p->At(y, tile, k)), p->Load(b, p->At(k, tile + 1, x)), sum));
    });
    p->Barrier();
  });
  p->Store(2, p->At(row, n, column), sum);
  return all;
}

TEST(SsaTest, EveryWayToWriteAMatmulHasTheNotationsKey) {
  for (const SsaProgram& ssa : SsaMatmuls(12, 4)) ExpectKeepsMeaning(ssa);
  for (const auto& [n, tile] : {std::pair(12, 4), {1024, 16}}) {
    for (const SsaProgram& ssa : SsaMatmuls(n, tile))
      ExpectKeyOf(ssa, "matmul", {{"M", n}, {"N", n}, {"K", n}});
  }
}

TEST(SsaTest, ASoftmaxComputesEachReductionOnce) {
  for (const auto& [rows, columns] : {std::pair(6, 6), {4, 18}, {4096, 1000}}) {
    SsaProgram p(2, rows * columns / 4, 4);
    const V flat = p.At(p.Block(), 4, p.Thread());
    const V start = p.Op("Mul", p.Op("Div", flat, columns), columns);
    const auto fold = [&, length = columns](const char* op, double identity, const auto& term) {
      V acc = p.Acc(identity);
      p.For(0, length,
            [&](const V& c) { p.Assign(acc, p.Op(op, acc, term(p.Op("Add", start, c)))); });
      return acc;
    };
    const auto load = [&](const V& e) { return p.Load(0, e); };
    const auto power = [&](const V& e) {
      return p.Exp(p.Op("Sub", load(e), fold("Max", -1e39, load)));
    };
    p.Store(1, flat, p.Op("Div", power(flat), fold("Add", 0, power)));
    if (rows < 10) ExpectKeepsMeaning(p);
    ExpectKeyOf(p, "softmax", {{"R", rows}, {"C", columns}});
  }
}

SsaProgram TreeSum(int threads, bool barrier) {
  SsaProgram p(2, 3, threads);
  const int local = p.Local(threads);
  const V t = p.Thread();
  const V own = p.Acc(0.0);
  p.For(0, 5, [&](const V& k) {
    p.Assign(own, p.Op("Add", own, p.Load(0, p.At(p.At(p.Block(), 5, k), threads, t))));
  });
  p.Store(local, t, own);
  const V half = p.Acc(threads / 2);
  p.For(0, std::countr_zero(static_cast<unsigned>(threads)), [&](const V&) {
    if (barrier) p.Barrier();
    p.For(t, p.Op("Min", p.Op("Add", t, 1), half), [&](const V& i) {
      p.Store(local, i, p.Op("Add", p.Load(local, i), p.Load(local, p.Op("Add", i, half))));
    });
    p.Assign(half, p.Op("Div", half, 2));
  });
  p.For(t, 1, [&](const V&) { p.Store(1, p.Block(), p.Load(local, 0)); });
  return p;
}

TEST(SsaTest, ATreeReductionKeepsItsMeaningAndNeedsItsBarriers) {
  ExpectKeepsMeaning(TreeSum(64, true));
  ExpectSchedulesRight(TreeSum(256, true).Read(), RunnableCpuTargets()[0], 0);
  EXPECT_THAT(ErrorOf([] { TreeSum(8, false).Read(); }),
              ::testing::ContainsRegex("data race on local2.[0-7].: thread [0-7] writes it here"));
}

TEST(SsaTest, OrderIsKeptOrTheLoopIsNamed) {
  const auto recurrence = [](int steps, bool in_memory) {
    SsaProgram p(2);
    const V acc = p.Acc(1.0);
    p.For(0, steps, [&](const V& i) {
      const V term = p.Load(0, i);
      const V next = p.At(in_memory ? p.Load(1, i) : acc, 0.5, term);
      p.Assign(acc, next);
      p.Store(1, p.Op("Add", i, 1), next);
    });
    return p;
  };
  ExpectKeepsMeaning(recurrence(20, false));
  ExpectKeepsMeaning(recurrence(20, true));
  EXPECT_THAT(ErrorOf([&] { recurrence(500, false).Read(); }),
              HasSubstr("instruction 3: the result depends on the order of this loop's 500 steps"));
  EXPECT_THAT(
      ErrorOf([&] { recurrence(500, true).Read(); }),
      HasSubstr("instruction 5 reads what instruction 10 wrote to arg1 in an earlier step"));

  SsaProgram delayed(2);
  const V last = delayed.Acc(3.0);
  delayed.For(0, 9, [&](const V& i) {
    delayed.Store(1, i, last);
    delayed.Assign(last, delayed.Load(1, delayed.Op("Add", i, 2)));
  });
  ExpectKeepsMeaning(delayed);

  SsaProgram running_sum(2);
  const V sum = running_sum.Acc(0.5);
  running_sum.For(0, 200, [&](const V& i) {
    running_sum.Assign(sum, running_sum.Op("Add", sum, running_sum.Load(0, i)));
    running_sum.Store(1, i, sum);
  });
  ExpectKeepsMeaning(running_sum);
}

TEST(SsaTest, LengthsFollowFromTheAccessesThatRun) {
  // A packed triangle, whose rows start at g * (g + 1) / 2.
  SsaProgram p(2, 6);
  const V g = p.Block();
  p.For(0, p.Op("Add", g, 1), [&](const V& i) {
    p.Store(1, p.Op("Add", p.Op("Div", p.At(g, g, g), 2), i),
            p.Load(0, p.At(p.Op("Sub", 5, g), 6, i)));
  });
  EXPECT_EQ(p.Read().params[0].elements(), 31);
  EXPECT_EQ(p.Read().params[1].elements(), 21);
  ExpectKeepsMeaning(p);
  ExpectSchedulesRight(p.Read(), RunnableCpuTargets()[0], 1);
}

// Loads, stores, barriers, loops and accumulators at random, on few elements so that they collide.
class RandomSsa {
 public:
  // Each adds to the one before: Ifs, steps and ReduceLocal; then one thread that data steers.
  enum class Dialect { kFirst, kLater, kSteered };

  RandomSsa(int seed, Dialect dialect)
      : random_(seed),
        dialect_(dialect),
        p_(dialect == Dialect::kSteered ? SsaProgram(4)
                                        : SsaProgram(3, 1 + seed % 3, 1 + seed / 3 % 4)) {
    if (dialect == Dialect::kSteered) {
      p_.HoldIntegers(3);
      p_.Store(1, 0, 1.0);  // So that it is no scatter, whose order is open.
    }
    local_ = p_.Local(600);
    indices_ = {p_.Block(), p_.Thread()};
    accs_ = {p_.Acc(0.0), p_.Acc(1.0)};
    Statements(0);
    p_.Store(2, p_.At(indices_[0], 4, indices_[1]), p_.Op("Sub", accs_[0], accs_[1]));
  }
  const SsaProgram& program() const { return p_; }

 private:
  int Below(int n) { return static_cast<int>(random_() % n); }

  bool IsLater() const { return dialect_ != Dialect::kFirst; }
  V AnyIndex() { return indices_[Below(Count(indices_))]; }

  V Datum() {
    const V index = AnyIndex();
    return p_.Load(3, p_.Op("Add", index, Below(4)));
  }

  V Condition() {
    const V x = dialect_ == Dialect::kSteered && Below(2) == 0 ? Datum() : AnyIndex();
    const int n = 1 + Below(3);
    switch (Below(6)) {
      case 0: return p_.Op("Mod", x, n);
      case 1: return p_.Clamp(p_.Op("Sub", n, x), 1);
      case 2: return p_.Op("Min", p_.Op("Sub", x, n), 0);
      case 3: return p_.Op("Sub", 1, p_.Op("Min", p_.Op("Div", x, n), 1));
      case 4: {
        const V other = AnyIndex();
        return p_.Op("Mul", p_.Op("Sub", x, n), other);
      }
      default: return dialect_ == Dialect::kSteered ? accs_[Below(2)] : x;
    }
  }

  V Offset(bool local) {
    if (dialect_ == Dialect::kSteered && Below(2) == 0) {
      const V row = p_.Clamp(Datum(), 3);
      return Below(2) == 0 ? row : p_.At(row, 4, AnyIndex());
    }
    V offset = Below(3);
    const bool apart = Below(4) > 0;
    for (int i = 2; i < Count(indices_); ++i) offset = p_.At(indices_[i], Below(4), offset);
    if (Below(6) == 0) offset = p_.Op("Div", offset, 2);
    if (Below(6) == 0) offset = p_.Mod(offset, 3);
    V thread = indices_[1];
    if (local && Below(3) == 0) thread = p_.Op("Sub", 3, thread);
    return p_.At(indices_[0], apart && !local ? 160 : Below(2),
                 p_.At(thread, apart ? 40 : Below(3), offset));
  }

  V Value(int depth) {
    const int buffer = std::array{0, 1, local_}[Below(3)];
    if (depth > 1 || Below(2) == 0)
      return Below(8) == 0 ? accs_[Below(2)] : p_.Load(buffer, Offset(buffer == local_));
    const V lhs = Value(depth + 1);
    if (IsLater() && uniform_ && Below(3) == 0)
      return p_.ReduceLocal(std::array{"Sum", "Min", "Max"}[Below(3)], lhs);
    return p_.Op(std::array{"Add", "Sub", "Max"}[Below(3)], lhs, Value(depth + 1));
  }

  void Statements(int depth) {
    for (int count = 1 + Below(depth == 0 ? 4 : 2); count > 0; --count) {
      const int kind = Below(depth < 2 ? 9 : 6);
      if (kind < 3) {
        const int buffer = Below(2) == 0 ? 1 : local_;
        const V offset = Offset(buffer == local_);
        const V value = Value(0);
        p_.Store(buffer, offset, kind == 0 ? p_.Op("Add", p_.Load(buffer, offset), value) : value);
      } else if (kind < 5) {
        const V acc = accs_[Below(2)];
        const V value = Value(0);
        p_.Assign(acc, Below(5) == 0
                           ? value
                           : p_.Op(std::array{"Add", "Sub", "Min"}[Below(3)], acc, value));
      } else if (kind == 5) {
        if (uniform_) p_.Barrier();
      } else if (IsLater() && kind == 6) {
        const bool outer = std::exchange(uniform_, false);
        p_.If(Condition(), [&] { Statements(depth + 1); });
        uniform_ = outer;
      } else {
        const bool varies = Below(3) == 0;
        const bool outer = std::exchange(uniform_, uniform_ && !varies);
        const V low = varies && Below(2) == 0 ? AnyIndex() : V(Below(2));
        const V high = varies && Below(2) == 0 ? AnyIndex() : V(Below(IsLater() ? 7 : 5));
        const auto body = [&](const V& i) {
          indices_.push_back(i);
          Statements(depth + 1);
          indices_.pop_back();
        };
        p_.For(low, high, body, IsLater() ? 1 + Below(3) : 1);
        uniform_ = outer;
      }
    }
  }

  std::mt19937 random_;
  Dialect dialect_;
  SsaProgram p_;
  int local_ = 0;
  bool uniform_ = true;
  std::vector<V> indices_;
  std::vector<V> accs_;
};

TEST(SsaTest, RandomProgramsKeepTheirMeaningUnlessTheyRace) {
  int taken = 0;
  int racy = 0;
  for (int seed = 0; seed < PropertyRuns(900); ++seed) {
    const SsaProgram ssa =
        RandomSsa(seed, static_cast<RandomSsa::Dialect>(seed / 12 % 3)).program();
    SCOPED_TRACE(fmt::format("seed {}: {}", seed, ssa.json().dump()));
    if (Interpret(ssa.json(), Buffers(4, std::vector<double>(1000)))) {
      ++taken;
      EXPECT_NO_THROW(ExpectKeepsMeaning(ssa));
    } else {
      ++racy;
      EXPECT_THAT(ErrorOf([&] { ssa.Read(); }), HasSubstr("data race on"));
    }
    if (HasFailure()) return;
  }
  EXPECT_GT(taken, racy);
  EXPECT_GT(racy, taken / 10);
}

// As ug 0.5 lowers it, with a block for each row and a thread for each column.
TEST(SsaTest, ASoftmaxByReduceLocalHasTheNotationsKey) {
  for (const auto& [rows, columns] : {std::pair(3, 8), {4096, 1024}}) {
    SsaProgram p(2, rows, columns);
    const V element = p.At(p.Block(), columns, p.Thread());
    const auto power = [&] {
      const V x = p.Load(0, element);
      return p.Exp(p.Op("Sub", x, p.ReduceLocal("Max", x)));
    };
    const V total = p.ReduceLocal("Sum", power());
    p.Store(1, element, p.Op("Div", power(), total));
    if (rows < 10) ExpectKeepsMeaning(p);
    ExpectKeyOf(p, "softmax", {{"R", rows}, {"C", columns}});
  }
}

TEST(SsaTest, StepsAndIfsThatShareOutElementsLeaveNoMask) {
  constexpr int kLength = 1'000'003;
  const auto element = [](SsaProgram& p, const V& i) { p.Store(1, i, p.Exp(p.Load(0, i))); };
  const auto number = [](SsaProgram& p) { return p.At(p.Block(), 256, p.Thread()); };
  std::vector<SsaProgram> all(4, SsaProgram(2, kLength / 256 + 1, 256));
  all[0].For(number(all[0]), kLength, [&](const V& i) { element(all[0], i); }, kLength);
  all[1] = SsaProgram(2, 12, 256);
  all[1].For(number(all[1]), kLength, [&](const V& i) { element(all[1], i); }, 12 * 256);
  V i = number(all[2]);
  all[2].If(all[2].Clamp(all[2].Op("Sub", kLength, i), 1), [&] { element(all[2], i); });
  i = number(all[3]);
  all[3].If(all[3].Op("Sub", 1, all[3].Op("Div", i, kLength)), [&] { element(all[3], i); });
  const Kernel plain = Parse(
      "size N = 1000003\nkernel k(x: f32[N]) -> (y: f32[N]) {\naxis i: N\ny[i] = exp(x[i])\n}");
  for (const SsaProgram& ssa : all)
    EXPECT_EQ(Canonicalize(ssa.Read()).key, Canonicalize(plain).key) << PrintKernel(ssa.Read());
}

TEST(SsaTest, ALongSumUnderAnIfIsAReduction) {
  SsaProgram p(2, 3, 32);
  const V own = p.Acc(0.0);
  p.For(
      p.Thread(), 5000,
      [&](const V& k) {
        const V x = p.Load(0, p.At(p.Block(), 5000, k));
        p.If(p.Op("Max", x, 0.0), [&] { p.Assign(own, p.Op("Add", own, x)); });
      },
      32);
  const V total = p.ReduceLocal("Sum", own);
  p.If(p.Op("Sub", 1, p.Op("Min", p.Thread(), 1)), [&] {
    p.Store(1, p.Block(), total);
    p.For(0, 200, [&](const V& k) {
      p.If(p.Op("Mod", k, 3),
           [&] { p.Store(1, p.Block(), p.Op("Add", p.Load(1, p.Block()), p.Load(0, k))); });
    });
  });
  ExpectKeepsMeaning(p);
  ExpectSchedulesRight(p.Read(), Target::Named("sm_90"), 0);
}

TEST(SsaTest, TheJsonOfLaterTypesMeansWhatItsProtobufDoes) {
  const std::string text = R"({"grid":5,"block":4,"instrs":[
    {"DefineGlobal":{"index":0,"dtype":"BF16"}}, {"DefineGlobal":{"index":1,"dtype":"F32"}},
    {"Special":"BlockIdx"}, {"Special":"ThreadIdx"}, {"DefineAcc":{"BF16":null}},
    {"Range":{"lo":{"Var":3},"up":{"Const":{"I64":10}},"step":4,"end_idx":9}},
    {"Load":{"src":0,"offset":{"Var":5},"dtype":"BF16"}},
    {"Binary":{"op":"Max","lhs":{"Var":4},"rhs":{"Var":6},"dtype":"BF16"}},
    {"Assign":{"dst":4,"src":{"Var":7}}}, {"EndRange":{"start_idx":5}},
    {"Unary":{"op":{"Cast":"F32"},"arg":{"Var":4},"dtype":"F32"}},
    {"ReduceLocal":{"op":"Min","arg":{"Var":10},"dtype":"F32"}},
    {"Unary":{"op":"Cos","arg":{"Var":11},"dtype":"F32"}},
    {"Binary":{"op":"Div","lhs":{"Var":3},"rhs":{"Const":{"I32":3}},"dtype":"I32"}},
    {"If":{"cond":{"Var":13},"end_idx":16}},
    {"Store":{"dst":1,"offset":{"Var":2},"value":{"Var":12},"dtype":"F32"}}, "EndIf"]})";
  v1::Kernel message;
  ASSERT_TRUE(google::protobuf::util::JsonStringToMessage(R"({"ssa":{"grid":5,"block":4,"instrs":[
    {"defineGlobal":{"dtype":"DTYPE_BF16"}}, {"defineGlobal":{"index":1,"dtype":"DTYPE_F32"}},
    {"special":"SPECIAL_GRID_IDX"}, {"special":"SPECIAL_LOCAL_IDX"},
    {"defineAcc":{"bf16":"-Infinity"}},
    {"range":{"lo":{"var":3},"up":{"const":{"i32":10}},"step":4,"endIdx":9}},
    {"load":{"offset":{"var":5}}}, {"binary":{"op":"BINARY_OP_MAX","lhs":{"var":4},"rhs":{"var":6}}},
    {"assign":{"dst":4,"src":{"var":7}}}, {"endRange":{"startIdx":5}},
    {"unary":{"op":"UNARY_OP_CAST","arg":{"var":4},"dtype":"DTYPE_F32"}},
    {"reduceLocal":{"op":"REDUCE_OP_MIN","arg":{"var":10}}},
    {"unary":{"op":"UNARY_OP_COS","arg":{"var":11}}},
    {"binary":{"op":"BINARY_OP_DIV","lhs":{"var":3},"rhs":{"const":{"i32":3}}}},
    {"if":{"cond":{"var":13},"endIdx":16}},
    {"store":{"dst":1,"offset":{"var":2},"value":{"var":12}}}, {"endIf":{}}]}})",
                                                          &message)
                  .ok());
  const Kernel kernel = ReadSsaText(text);
  EXPECT_EQ(Canonicalize(kernel).key, Canonicalize(ReadKernel(message)).key);
  // The threads' maxima are 3, 0, 2 and 4.
  ExpectRunsGive(kernel, {{1, -1, 2, 4, 3, -2, -5, 1, 2, 0}, {0, 0, 0, 0, 0}},
                 {{1, -1, 2, 4, 3, -2, -5, 1, 2, 0}, {1, 1, 1, 1, 1}});
}

TEST(SsaTest, UgsCostCountsTheWholeStepsOfALoop) {
  SsaProgram p(2);
  p.For(1, 12, [&](const V& i) { p.If(i, [&] { p.Store(1, i, p.Exp(p.Load(0, i))); }); }, 3);
  v1::SsaJson json;
  json.set_text(p.json().dump());
  const ug::ThreadCost cost = ug::CostPerThread(ug::ReadSsaJson(json)).value_or(ug::ThreadCost{});
  EXPECT_EQ(cost.flops, 3);
  EXPECT_EQ(cost.mem_in_bytes, 24);
}

TEST(SsaTest, ErrorsNameTheInstruction) {
  const auto error = [](const std::string& instrs, int grid = 0) {
    return ErrorOf([&] {
      ReadSsaText(R"({"instrs":[{"DefineGlobal":{"index":0,"dtype":"PtrF32"}},)" + instrs + "]}",
                  grid);
    });
  };
  const std::string store =
      R"({"Store":{"dst":0,"offset":{"Const":{"I32":0}},"value":{"Var":1},"dtype":"F32"}})";
  EXPECT_THAT(error("\n{]"), HasSubstr("k.json: this is not JSON: parse error at line 2"));
  EXPECT_THAT(error(R"({"Jump":1})"),
              HasSubstr("k.json: instruction 1: an instruction other than"));
  EXPECT_THAT(error(R"({"Const":{"F32":null}})"), HasSubstr("instruction 1: this null"));
  EXPECT_THAT(error(R"({"DefineAcc":{"F32":null}})"), HasSubstr("instruction 1: this null"));
  EXPECT_THAT(error(R"({"Const":{"I32":3000000000}})"), HasSubstr("`I32` must be an integer from"));
  EXPECT_THAT(error(R"({"EndRange":{"start_idx":0}})"), HasSubstr("instruction 1: this EndRange"));
  EXPECT_THAT(error(R"("EndIf")"), HasSubstr("instruction 1: the innermost open If must name"));
  EXPECT_THAT(error(R"({"If":{"cond":{"Const":{"I32":1}},"end_idx":2}})"),
              HasSubstr("instruction 1: this If has no EndIf"));
  EXPECT_THAT(
      error(
          R"({"Range":{"lo":{"Const":{"I32":0}},"up":{"Const":{"I32":4}},"step":0,"end_idx":2}})"),
      HasSubstr("`step` must be an integer from 1"));
  EXPECT_THAT(error(store), HasSubstr("instruction 1: 1 is not an earlier instruction"));
  EXPECT_THAT(error(R"({"Const":{"I32":1}},)" + store),
              HasSubstr("instruction 2: the value is i32, but arg0 holds f32"));
  EXPECT_THAT(error(R"({"Const":{"F32":1}},)" + store, 2),
              HasSubstr("data race on arg0[0]: block"));

  const auto refusal = [](const std::function<void(SsaProgram&)>& write) {
    SsaProgram p(2, 1, 4);
    write(p);
    return ErrorOf([&] { p.Read(); });
  };
  EXPECT_THAT(refusal([](SsaProgram& p) { p.Load(0, p.Op("Sub", p.Thread(), 1)); }),
              HasSubstr("it touches element -1 of arg0"));
  EXPECT_THAT(refusal([](SsaProgram& p) { p.Load(p.Local(3), 3); }),
              HasSubstr("it touches element 3 of local2"));
  EXPECT_THAT(refusal([](SsaProgram& p) { p.For(0, p.Thread(), [&](const V&) { p.Barrier(); }); }),
              HasSubstr("only some threads of a block may reach this barrier"));
  EXPECT_THAT(refusal([](SsaProgram& p) { p.If(p.Thread(), [&] { p.ReduceLocal("Sum", 1); }); }),
              HasSubstr("only some threads of a block may reach this ReduceLocal"));
  EXPECT_THAT(refusal([](SsaProgram& p) {
                const V late = p.Acc(0);
                p.For(0, 3, [&](const V&) {
                  p.If(late, [&] { p.Barrier(); });
                  p.Assign(late, p.Thread());
                });
              }),
              HasSubstr("only some threads of a block may reach this barrier"));
  EXPECT_THAT(refusal([](SsaProgram& p) {
                V inner = 0;
                p.For(0, 2, [&](const V& i) { inner = i; });
                p.Load(0, inner);
              }),
              HasSubstr("gives it only inside its loop"));
}

// Slices are {ptr, offset, len, stride}, by position among the indices.
std::map<std::string, std::string> BlockSamples() {
  const auto slice = [](int ptr, int offset, int len, int stride) {
    return fmt::format(R"({{"ptr":{},"offset":{},"len":{},"stride":{}}})", ptr, offset, len,
                       stride);
  };
  const auto kernel = [](int args, const std::string& indices, const std::string& nodes,
                         const std::string& dst, int src) {
    return fmt::format(
        R"({{"block":{{"args":[{}],"indices":[{{"programId":{{}}}},{{"const":1}},{}],"nodes":[{}],"stores":[{{"dst":{},"src":{}}}]}}}})",
        fmt::join(std::vector<std::string>(args, R"({"dtype":"DTYPE_F32"})"), ","), indices, nodes,
        dst, src);
  };
  const auto load = [&](int ptr, int offset, int stride) {
    return R"({"load":)" + slice(ptr, offset, 1, stride) + "}";
  };
  const auto times = [](int n) {
    return fmt::format(R"({{"const":{}}},{{"mul":{{"lhs":0,"rhs":2}}}})", n);
  };
  const std::string add = R"(,{"binary":{"op":"BINARY_OP_ADD","lhs":0,"rhs":1}})";
  return {
      {"block_simple_add",
       kernel(3, times(8), load(0, 3, 1) + "," + load(1, 3, 1) + add, slice(2, 3, 2, 1), 2)},
      {"block_transpose",
       kernel(2, times(5) + R"(,{"const":7})", load(0, 0, 4), slice(1, 3, 2, 1), 0)},
      {"block_triangle",
       kernel(2, times(5) + R"(,{"add":{"lhs":0,"rhs":1}})", load(0, 3, 1), slice(1, 3, 4, 1), 0)},
      {"block_overlap", kernel(1, R"({"const":8},{"const":0})",
                               load(0, 3, 1) + "," + load(0, 1, 1) + add, slice(0, 1, 2, 1), 2)},
      {"block_sigmoid",
       kernel(
           2, times(6) + R"(,{"const":2},{"mul":{"lhs":3,"rhs":4}},{"add":{"lhs":5,"rhs":1}})",
           load(0, 3, 1) +
               R"(,{"const":{"f32":1}},{"unary":{"op":"UNARY_OP_NEG","arg":0}},{"unary":{"op":"UNARY_OP_EXP","arg":2}},
                 {"binary":{"op":"BINARY_OP_ADD","lhs":3,"rhs":1}},{"binary":{"op":"BINARY_OP_DIV","lhs":1,"rhs":4}})",
           slice(1, 6, 2, 4), 5)}};
}

TEST(SsaTest, UgsSamplesGiveTheirRecordedResultsAndFigures) {
  const std::filesystem::path folder = SourcePath("../shared/ug-samples");
  if (!std::filesystem::exists(folder)) GTEST_SKIP() << "skipped: there is no ../shared/ug-samples";
  int cases = 0;
  for (const auto& file : std::filesystem::directory_iterator(folder)) {
    if (file.path().stem().extension() != ".case") continue;
    ++cases;
    const std::string name = file.path().stem().stem();
    SCOPED_TRACE(name);
    const nlohmann::json recorded = nlohmann::json::parse(ReadFile(file));
    v1::Kernel message;
    message.mutable_ssa_json()->set_text(ReadFile(folder / (name + ".json")));
    message.mutable_ssa_json()->set_grid(recorded["grid"]);
    message.mutable_ssa_json()->set_block(recorded["block"]);
    const auto cost = ug::CostPerThread(ug::ReadSsaJson(message.ssa_json()));
    EXPECT_EQ(cost ? nlohmann::json(cost->flops) : nlohmann::json(), recorded["flops"]);
    EXPECT_EQ(cost ? nlohmann::json(cost->mem_in_bytes) : nlohmann::json(),
              recorded["mem_in_bytes"]);
    if (name == "ssa_softmax_barrier") {
      EXPECT_THAT(ErrorOf([&] { ReadKernel(message); }),
                  HasSubstr("instruction 13: data race on local2[1]"));
      continue;
    }
    ExpectRecordedResults(ReadKernel(message), ReadFile(file));
    if (!name.starts_with("block_")) continue;
    v1::Kernel block;
    ASSERT_TRUE(google::protobuf::util::JsonStringToMessage(BlockSamples().at(name), &block).ok());
    block.mutable_block()->set_grid(recorded["grid"]);
    ExpectRecordedResults(ReadKernel(block), ReadFile(file));
    EXPECT_EQ(Canonicalize(ReadKernel(block)).key, Canonicalize(ReadKernel(message)).key);
  }
  EXPECT_EQ(cases, 21);
}

TEST(BlockLanguageTest, ErrorsNameTheNodeOrStore) {
  const auto error = [](const std::function<void(v1::BlockKernel&)>& spoil) {
    v1::Kernel kernel;
    EXPECT_TRUE(
        google::protobuf::util::JsonStringToMessage(BlockSamples().at("block_overlap"), &kernel)
            .ok());
    spoil(*kernel.mutable_block());
    return ErrorOf([&] { ReadKernel(kernel); });
  };
  EXPECT_THAT(error([](auto& k) { k.mutable_nodes(1)->mutable_load()->set_ptr(4); }),
              HasSubstr("node 1: there is no arg 4"));
  EXPECT_THAT(error([](auto& k) { k.mutable_nodes(1)->mutable_const_()->set_i32(4); }),
              HasSubstr("node 2: its operands are f32 and i32"));
  EXPECT_THAT(error([](auto& k) { k.set_grid(2); }), HasSubstr("store 0: data race on arg0"));
  EXPECT_THAT(error([](auto& k) { k.mutable_indices(2)->set_const_(900); }),
              HasSubstr("node 0 reads what store 0 wrote to arg0 in an earlier step"));
}

}  // namespace
}  // namespace ugtune::test
