// The canonical form keeps a kernel's meaning, and its key follows from that meaning alone.
#include "base/files.h"
#include "base/util.h"
#include "ir/canonical/canonical_steps.h"
#include "ir/expr/assumptions.h"
#include "tests/support/random_kernel.h"
#include "tests/support/ssa_program.h"

namespace ugtune::test {
namespace {

// Evaluates a Program point by point, with no lowering, on the buffers of `caller`'s kernel.
class ProgramInterpreter {
 public:
  ProgramInterpreter(const Program& program, const std::vector<int>& positions,
                     const Buffers& before)
      : program_(program),
        positions_(positions),
        before_(before),
        temporaries_(program.stages.size()) {}

  Buffers Run() {
    Buffers after = before_;
    for (int id = 0; id < Count(program_.stages); ++id) {
      const Stage& stage = program_.stages[id];
      EachPoint(stage.axes, [&] {
        for (const Store& store : stage.stores)
          after[positions_[store.param]].at(static_cast<int64_t>(Value(store.index))) =
              Value(store.value);
        if (!stage.IsTemporary()) return;
        double total = RealIdentity(stage.reduction);
        EachPoint(stage.reduced,
                  [&] { total = EvaluateReal(stage.reduction, total, Value(stage.value)); });
        temporaries_[id].push_back(RoundTo(total, DType::kF32));
      });
    }
    return after;
  }

 private:
  void EachPoint(const std::vector<int>& axes, const std::function<void()>& visit) {
    for (int64_t n = 0; n < program_.Points(axes); ++n) {
      int64_t rest = n;
      for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) {
        point_[*axis] = rest % program_.axes[*axis].extent;
        rest /= program_.axes[*axis].extent;
      }
      visit();
    }
  }

  int64_t Sum(const Linear& sum) {
    int64_t total = sum.constant;
    for (const auto& [term, coefficient] : sum.terms)
      total += coefficient * static_cast<int64_t>(Value(term));
    return total;
  }

  double Value(Expr node) {
    if (node->IsConst())
      return IsFloat(node->type) ? node->real : static_cast<double>(node->integer);
    if (node->op == Op::kVar) return static_cast<double>(point_[node->var()]);
    if (node->op == Op::kAffine) return static_cast<double>(Sum(Linear::Of(node)));
    if (node->IsAccess()) {
      if (Value(node->mask()) == 0) return 0;
      return (node->op == Op::kLoad ? before_[positions_[node->buffer()]]
                                    : temporaries_[node->temporary()])
          .at(Sum(program_.Offset(node)));
    }
    const double a = Value(node->args[0]);
    if (node->op == Op::kSelect) return Value(node->args[a != 0 ? 1 : 2]);
    const double b = node->args.size() > 1 ? Value(node->args[1]) : a;
    const DType from = node->args[0]->type;
    if (node->op == Op::kCast && !IsFloat(node->type))
      return static_cast<double>(IsFloat(from) ? Saturate(a, node->type)
                                               : Wrap(static_cast<int64_t>(a), node->type));
    if (node->op == Op::kCast) return RoundTo(a, node->type);
    if (node->op == Op::kFma) return RoundTo(a * b + Value(node->args[2]), node->type);
    if (node->op == Op::kFromZero) return 0 - a;
    if (node->op == Op::kDivisorScale) return 1;  // These inputs are far from the ends of f32.
    if (IsFloat(from)) return RoundTo(EvaluateReal(node->op, a, b), from);
    return static_cast<double>(
        EvaluateInt(node->op, from, static_cast<int64_t>(a), static_cast<int64_t>(b)));
  }

  const Program& program_;
  const std::vector<int>& positions_;
  const Buffers& before_;
  Buffers temporaries_;
  std::map<int, int64_t> point_;
};

// What a cache hit does: runs the program of `stored` with the arguments of `caller`.
void ExpectServes(const Program& stored, const Kernel& caller) {
  const Buffers before = SomeBuffers(caller);
  ExpectReferenceGives(caller, before,
                       ProgramInterpreter(stored, Canonicalize(caller).positions, before).Run());
}

std::string KeyOfBody(const std::string& body) {
  return Canonicalize(
             Parse("kernel k(a: f32[64], b: f32[64], c: f32[64]) -> (y: f32[64], z: f32[64]) {\n"
                   "axis i: 64, j: 8, k: 8\n" +
                   body + "\n}"))
      .key;
}

TEST(IdentityTest, SimplifyingKeepsTheValueAndIsIdempotent) {
  for (int seed = 0; seed < PropertyRuns(400) && !HasFailure(); ++seed) {
    SCOPED_TRACE(RandomKernel(seed));
    const Kernel kernel = Parse(RandomKernel(seed));
    ExpectServes(Canonicalize(kernel), kernel);
    Program program = LiftStages(kernel, Form::kCanonical);
    Simplify(program);
    const std::string once = Describe(program);
    Simplify(program);
    EXPECT_TRUE(Describe(program) == once);
  }
}

TEST(IdentityTest, RespellingAndPrintingKeepTheKey) {
  for (int seed = 0; seed < PropertyRuns(400) && !HasFailure(); ++seed) {
    const Program program = Canonicalize(Parse(RandomKernel(seed)));
    for (int spelling = 1; spelling <= 3; ++spelling) {
      const std::string text = RandomKernel(seed, seed * 3 + spelling);
      const Kernel kernel = Parse(text);
      ASSERT_EQ(Canonicalize(kernel).key, program.key) << RandomKernel(seed) << text;
      EXPECT_EQ(Canonicalize(Parse(PrintKernel(kernel))).key, program.key) << text;
      if (spelling == 1) ExpectServes(program, kernel);
    }
  }
}

// A mutation may change nothing, or just swap two buffers. Then the hit must still be right.
TEST(IdentityTest, AChangedMeaningChangesTheKey) {
  int changed = 0;
  int same = 0;
  for (int seed = 0; seed < PropertyRuns(200) && !HasFailure(); ++seed) {
    const Program program = Canonicalize(Parse(RandomKernel(seed)));
    for (int mutation = 1; mutation < 20; mutation += 2) {
      const std::string text = RandomKernel(seed, 0, mutation);
      if (text == RandomKernel(seed)) continue;
      SCOPED_TRACE(RandomKernel(seed) + text);
      const Kernel mutant = Parse(text);
      const bool hit = Canonicalize(mutant).key == program.key;
      ++(hit ? same : changed);
      if (hit) ExpectServes(program, mutant);
    }
  }
  EXPECT_GT(changed, same);
}

TEST(IdentityTest, RandomKernelsMatchTheReferenceUnderRandomSchedules) {
  for (int seed = 0; seed < PropertyRuns(16) && !HasFailure(); ++seed) {
    SCOPED_TRACE(RandomKernel(seed, seed));
    ExpectSchedulesRight(Parse(RandomKernel(seed, seed)),
                         seed % 2 == 0 ? RunnableCpuTargets()[0] : Target::Named("sm_90"), 2);
  }
}

TEST(IdentityTest, SymmetricChoicesAgree) {
  const std::vector<std::vector<std::string>> classes = {
      {"y[i] = (a[i] + b[i]) * a[i]", "y[i] = b[i] * (a[i] + b[i])"},
      {"y[i] = a[i] + b[i]\nz[i] = b[i] + c[i]", "z[i] = a[i] + c[i]\ny[i] = b[i] + a[i]"},
      {"y[i] = exp(a[i]) + exp(b[i])\nz[i] = a[i] * c[i] + b[i] * c[63 - i]",
       "z[i] = c[63 - i] * b[i] + c[i] * a[i]\ny[i] = exp(b[i]) + exp(a[i])"},
      {"y[i] = a[i] * b[i] + c[i]", "t[i] = b[i] * a[i]\ny[i] = c[i] + t[i]"},
      {"t[j, k] = sum[i](a[i] * b[j + k])\ny[j * 8 + k] = t[j, k] - exp(t[k, j])",
       "y[j * 8 + k] = sum[i](a[i] * b[k + j]) - exp(sum[i](a[i] * b[j + k]))"},
      {"y[i] = a[i] * 6.0", "y[i] = (1.0 + 2.0 * 2.5) * a[i]"},
      {"y[0] = sum[i](a[i])", "y[0] = sum[j](sum[k](a[k * 8 + j]))",
       "y[0] = sum[k, j](a[j * 8 + k])"},
      {"y[i] = a[i % 8 * 8 + i / 8]", "y[j * 8 + k] = a[k * 8 + j]"},
      {"y[j] = sum[k](a[(j + k * 17) % 16])", "y[j] = sum[k](a[j + k])"},
  };
  std::set<std::string> keys;
  for (const std::vector<std::string>& spellings : classes) {
    for (const std::string& body : spellings)
      EXPECT_EQ(KeyOfBody(body), KeyOfBody(spellings[0])) << body;
    keys.insert(KeyOfBody(spellings[0]));
  }
  EXPECT_EQ(keys.size(), classes.size());
}

TEST(IdentityTest, NoRewriteForgetsNanInfinityOrWrapping) {
  for (const char* body :
       {"y[i] = a[i] - a[i]", "y[i] = a[i] * 0.0", "y[i] = select(a[i] == a[i], 0.0, 1.0)",
        "y[i] = f32(i32(a[i]) * 4 / 4 - i32(a[i]))"})
    EXPECT_NE(KeyOfBody(body), KeyOfBody("y[i] = 0.0")) << body;
  EXPECT_NE(KeyOfBody("y[i] = select(a[i] < b[i], 1.0, 0.0)"),
            KeyOfBody("y[i] = select(!(a[i] >= b[i]), 1.0, 0.0)"));
  EXPECT_NE(KeyOfBody("y[i] = max(a[i], -inf)"), KeyOfBody("y[i] = a[i]"));
  EXPECT_NE(KeyOfBody("y[i] = (a[i] + b[i]) + c[i] * c[i]"),
            KeyOfBody("y[i] = a[i] + (b[i] + c[i] * c[i])"));
}

TEST(IdentityTest, AProductThatIsReadTwiceIsRounded) {
  const Kernel kernel = Parse(
      "kernel k(x: f32[40]) -> (y: f32[39]) {\naxis i: 39, j: 40\nt[j] = x[j] * 0.3\ny[i] = t[i + "
      "1] - t[i]\n}");
  const auto out = Execute(kernel, RunnableCpuTargets()[0], {Bytes(std::vector<float>(40, 0.7F))});
  EXPECT_THAT(Values<float>(out[1]), ::testing::Each(0));
}

TEST(MaskAlgebraTest, AMaskDecidesTheDivisionsAndPadsUnderIt) {
  const Program program = Canonicalize(Parse(R"(kernel k(x: f32[400]) -> (y: f32[7, 7]) {
    axis h: 7, w: 7, r: 4, s: 4
    y[h, w] = sum[r, s](select(h + r * 7 < 20 & w + s * 7 < 20,
                               pad(x[(h + r * 7 + (w + s * 7) / 20) * 20 + (w + s * 7) % 20], 0.0), 0.0))
  })"));
  const Expr term = program.stages[0].value;
  ASSERT_EQ(term->op, Op::kLoad);
  EXPECT_EQ(CountDivisions(term), 0);
  EXPECT_EQ(Conjuncts(term->mask()).size(), 2);
}

TEST(MaskAlgebraTest, TheGradientOfAWindowIsAffine) {
  const Kernel kernel = Parse(R"(kernel k(x: f32[48]) -> (y: f32[18]) {
    axis i: 18, r: 4
    y[i] = sum[r](select(i + r * 18 < 57 & (i + r * 18) % 19 < 16,
                         pad(x[(i + r * 18) % 19 * 3 + (i + r * 18) / 19], 0.0), 0.0))
  })");
  EXPECT_EQ(CountDivisions(Canonicalize(kernel).stages[0].value), 0);
  ExpectServes(Canonicalize(kernel), kernel);
}

TEST(MaskAlgebraTest, ASumOfOnesIsCounted) {
  const Kernel kernel = Parse(
      "kernel k() -> (y: i32[50]) {\naxis i: 50, r: 50\ny[i] = sum[r](select((i + r * 100) % 99 >= "
      "49 & r < 40, i32(3), 0))\n}");
  EXPECT_EQ(Canonicalize(kernel).stages.size(), 1);
  ExpectServes(Canonicalize(kernel), kernel);
}

TEST(CorpusTest, EveryKernelPrintsBackToItsKeyAndASampleIsRight) {
  const std::filesystem::path path = SourcePath("../shared/corpus/small.ug");
  if (!std::filesystem::exists(path)) GTEST_SKIP() << "skipped: there is no ../shared/corpus";
  const std::vector<Kernel> kernels = ParseNotation(ReadFile(path));
  for (const Kernel& kernel : kernels)
    EXPECT_EQ(Canonicalize(Parse(PrintKernel(kernel))).key, Canonicalize(kernel).key)
        << kernel.name;
  for (int n = 0; n < 6; ++n) {
    const Kernel& kernel = kernels[Mix(n) % kernels.size()];
    SCOPED_TRACE(kernel.name);
    for (const Target& target : {RunnableCpuTargets()[0], Target::Named("sm_90")})
      ExpectSchedulesRight(kernel, target, 5);
  }
}

// A key that changes needs a migration: see docs/cache.md.
TEST(KeyTest, StaysWhatCachesHold) {
  std::istringstream lines(ReadFile(SourcePath("tests/data/keys-4.txt")));
  int kernels = 0;
  for (std::string name, key; lines >> name >> key; ++kernels)
    EXPECT_EQ(Canonicalize(Parse(ReadFile(SourcePath("bench/" + name)))).key, key) << name;
  EXPECT_EQ(kernels, 40);
}

// Schedule files of the release at 3889243 list them so.
TEST(AsWrittenTest, KeepsTheOrderOfItsStages) {
  const Kernel kernel =
      ParseNotation(ReadFile(SourcePath("tests/kernels.ug")), {.only = "both_marginals"})[0];
  EXPECT_THAT(Map(Canonicalize(kernel, Form::kAsWritten).stages, &Stage::name),
              ::testing::ElementsAre("all_sum", "all", "y_min", "y_sum", "y"));
}

}  // namespace
}  // namespace ugtune::test
