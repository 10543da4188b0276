// Constant parameters, and the setup launches that pack them.
#include "base/files.h"
#include "base/host_cpu.h"
#include "device/check/harness.h"
#include "search/space/space.h"
#include "tests/support/support.h"

namespace ugtune::test {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;

KnobValues AllOnce() { return {{"once0", 1}, {"once1", 1}, {"once2", 1}}; }

std::vector<Kernel> ConstantKernels(const std::string& only = "") {
  return ParseNotation(ReadFile(SourcePath("tests/constants.ug")), {.only = only});
}

std::string ProductWith(const std::string& inputs, const std::string& outputs = "y: f32[6, 20]") {
  return "size T = 3 in 1..9\nkernel k(" + inputs + ") -> (" + outputs +
         ") {\n  axis t: 6, o: 20, k: 10\n  y[t, o] = sum[k](x[t, k] * w[o, k])\n}";
}

Kernel SmallProduct() { return Parse(ProductWith("x: f32[6, 10], const w: f32[20, 10]")); }

Plan PlanWithStaging(const std::string& staging, const std::string& target = "avx2") {
  const Program program = Canonicalize(SmallProduct());
  const std::string text =
      "launch o:grid:3\nnest y_sum y\nloops k:loop:10 t:unroll:6 o:vector:8\n" + staging;
  return MakePlan(program, ParseSchedule(program, text), Target::Named(target));
}

TEST(ConstantsTest, OnlyInputBuffersOfAFixedShapeAreConstant) {
  const auto refusal = [](const std::string& inputs, const std::string& outputs = "y: f32[6, 20]") {
    return ErrorOf(
        [&] { Parse(ProductWith("x: f32[6, 10], w: f32[20, 10], " + inputs, outputs)); });
  };
  EXPECT_THAT(refusal("const a: f32"), HasSubstr("`a` must be a buffer with no run-time size"));
  EXPECT_THAT(refusal("const a: f32[T]"), HasSubstr("`a` must be a buffer with no run-time size"));
  EXPECT_THAT(refusal("", "const y: f32[6, 20]"), HasSubstr("the output `y` cannot be `const`"));
  EXPECT_THAT(refusal("const y: f32[6, 20]"), HasSubstr("`y` is `const`, so it cannot be updated"));
}

TEST(ConstantsTest, TheWordIsNotReserved) {
  const Kernel kernel = Parse(ProductWith("x: f32[6, 10], w: f32[20, 10], const: f32[2]"));
  EXPECT_EQ(kernel.params[2].name, "const");
  EXPECT_FALSE(kernel.params[2].constant);
  EXPECT_TRUE(
      Parse(ProductWith("x: f32[6, 10], w: f32[20, 10], const const: f32[2]")).params[2].constant);
}

TEST(ConstantsTest, TheKeyTellsWhichOfTheUsedParametersAreConstant) {
  const auto key = [](const std::string& inputs) {
    return Canonicalize(Parse(ProductWith(inputs))).key;
  };
  const std::string packed = Canonicalize(SmallProduct()).key;
  EXPECT_EQ(packed, key("const w: f32[20, 10], x: f32[6, 10]"));
  EXPECT_EQ(packed, Canonicalize(Parse(PrintKernel(SmallProduct()))).key);
  EXPECT_NE(packed, key("const x: f32[6, 10], w: f32[20, 10]"));
  EXPECT_NE(packed, key("x: f32[6, 10], w: f32[20, 10]"));
  EXPECT_EQ(key("x: f32[6, 10], w: f32[20, 10], const unused: f32[4]"),
            key("x: f32[6, 10], w: f32[20, 10]"));
}

TEST(ConstantsTest, SetupLaunchesPadAndKeepTheStartOfTheWorkspace) {
  const Plan plan = PlanWithStaging("stage 1 level once packed");
  const v1::Artifact artifact = GenerateCode(plan);
  EXPECT_EQ(artifact.setup(), 1);
  EXPECT_EQ(artifact.kept_bytes(), RoundUp(24 * 10 * 4, 256));
  for (const int launch : {0, 1}) {
    for (const v1::Argument& argument : artifact.launches(launch).arguments()) {
      if (argument.has_buffer()) {
        EXPECT_EQ(plan.program.params[argument.buffer()].constant, launch == 0);
      } else {
        EXPECT_EQ(argument.workspace().offset(), 0);
      }
    }
  }
}

TEST(ConstantsTest, WhatCannotBePackedIsRefused) {
  const auto refusal = [](const std::string& staging, const std::string& target = "avx2") {
    return ErrorOf([&] { PlanWithStaging(staging, target); });
  };
  EXPECT_THAT(refusal("stage 0 level once packed"), HasSubstr("must read only `const` parameters"));
  EXPECT_THAT(refusal("stage 1 level once rows k"), HasSubstr("staged once is `packed`"));
  EXPECT_THAT(refusal("stage 1 level once packed ahead 64", "sm_80"), HasSubstr("only a CPU"));
}

TEST(ConstantsTest, DefaultsPackWeightsInTheirFewestBytes) {
  const Target target = Target::Named("avx2");
  EXPECT_THAT(ScheduleText(SmallProduct(), target), HasSubstr("level once packed"));
  EXPECT_THAT(ScheduleText(Parse(ProductWith("x: f32[6, 10], w: f32[20, 10]")), target),
              Not(HasSubstr("once")));
  const Kernel halves = ConstantKernels("one_row")[0];
  EXPECT_LT(CodeOf(halves, target).kept_bytes(), 70 * 45 * 4);
  EXPECT_GE(CodeOf(halves, target, {{"narrow0", 0}, {"narrow1", 0}}).kept_bytes(), 70 * 45 * 4);
}

TEST(ConstantsTest, OneRowReadsItsWeightsInStreamsThatLieApart) {
  const auto one_row = [](const std::string& mark) {
    return Parse("kernel k(x: f32[200], " + mark +
                 "w: f32[399, 200]) -> (y: f32[399]) {\naxis o: 399, k: 200\n"
                 "y[o] = sum[k](x[k] * w[o, k])\n}");
  };
  const Target avx2 = Target::Named("avx2");
  EXPECT_THAT(ScheduleText(one_row("const "), avx2), HasSubstr("once packed apart"));
  EXPECT_THAT(ScheduleText(one_row(""), avx2), ::testing::ContainsRegex("o:unroll:. o:loop"));
  for (const char* mark : {"const ", ""})
    ExpectScheduleRight(one_row(mark), RunnableCpuTargets()[0]);
}

// Counts what the harness asks of it.
class SetupCounter : public Module {
 public:
  void Run(const Bindings& bindings) override {
    setups += bindings.skips_setup ? 0 : 1;
    calls += bindings.only_setup ? 0 : 1;
  }
  double Time(const Bindings& bindings) override {
    Run(bindings);
    return 1;
  }
  int setups = 0;
  int calls = 0;
};

TEST(ConstantsTest, TimesLeaveTheSetupOut) {
  const Kernel kernel = SmallProduct();
  const std::unique_ptr<Device> device = OpenDevice("cpu");
  Harness harness(*device, kernel, {.checks = false});
  const v1::Artifact packed = CodeOf(kernel, Target::Named("avx2"));
  SetupCounter module;
  for (int sample = 0; sample < 3; ++sample) harness.Time(module, packed);
  EXPECT_EQ(module.setups, 1);
  EXPECT_GE(module.calls, 3);
  // Another artifact has the workspace in between.
  SetupCounter other;
  harness.Time(other, CodeOf(kernel, Target::Named("portable")));
  harness.Time(module, packed);
  EXPECT_EQ(module.setups, 2);
}

class ConstantKernelTest : public ::testing::TestWithParam<std::string> {
 protected:
  const Kernel kernel_ = ConstantKernels(GetParam())[0];
};
INSTANTIATE_TEST_SUITE_P(All, ConstantKernelTest,
                         ::testing::ValuesIn(Map(ConstantKernels(), &Kernel::name)),
                         [](const auto& info) { return info.param; });

TEST_P(ConstantKernelTest, MatchesTheReferenceOnTheCpu) {
  ExpectSchedulesRight(kernel_, RunnableCpuTargets()[0], PropertyRuns(3), AllOnce());
}

TEST_P(ConstantKernelTest, MatchesTheReferenceInTheEmulator) {
  ExpectSchedulesRight(kernel_, Target::Named("sm_90"), PropertyRuns(1), AllOnce());
}

TEST_P(ConstantKernelTest, SchedulesSurviveTheirText) {
  const Program program = Canonicalize(kernel_);
  for (const char* target : {"avx512vnni", "amx", "neondot", "sm_90a"}) {
    const Schedule schedule =
        RandomCandidate(program, Target::Named(target), 0, AllOnce()).schedule;
    EXPECT_EQ(ParseSchedule(program, PrintSchedule(program, schedule)), schedule);
  }
}

TEST(ConstantsTest, WarpgroupsTakePanelsThatAreCopiedFromWhatIsPacked) {
  const Kernel kernel = Parse(R"(kernel k(x: f16[64, 64], const w: i8[64, 64]) -> (y: f32[64, 64]) {
    axis t: 64, o: 64, k: 64
    y[t, o] = sum[k](f32(x[t, k]) * f32(w[o, k]))
  })");
  const Target hopper = Target::Named("sm_90a");
  KnobValues knobs = AllOnce();
  knobs["wgmma"] = 1;
  const std::string schedule = ScheduleText(kernel, hopper, knobs);
  EXPECT_THAT(schedule, ::testing::AllOf(HasSubstr("panels"), HasSubstr("level once")));
  ExpectScheduleRight(kernel, hopper, schedule);
}

// A compiler that builds for another target by name gets the twins of their instructions.
TEST(ConstantsTest, DotsAndTileRegistersTakePackedWords) {
  for (const auto& [name, instructions] : std::vector<std::pair<std::string, std::string>>{
           {"halves", "amx"}, {"bytes", "amx"}, {"bytes", "avxvnni"}, {"four_bits", "avxvnni"}}) {
    Target target = Target::Named(instructions);
    target.name = HostTargets()[0];
    const Kernel kernel = ConstantKernels(name)[0];
    KnobValues knobs = AllOnce();
    knobs.insert({{"atom", 1}, {"tile_registers", 1}, {"vector_axis", 0}});
    const std::string schedule = ScheduleText(kernel, target, knobs);
    EXPECT_THAT(schedule, HasSubstr(instructions == "amx" ? ":atom:16" : ":atom:4"));
    EXPECT_THAT(schedule, HasSubstr("level once"));
    ExpectSchedulesRight(kernel, target, PropertyRuns(1), knobs);
  }
}

}  // namespace
}  // namespace ugtune::test
