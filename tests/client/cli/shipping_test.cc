// What leaves the daemon for good: saved files, and exported code.
#include <elf.h>

#include "base/host_cpu.h"
#include "client/rpc/saved_kernel.h"
#include "tests/support/cli.h"
#include "ug_tune/ug_tune.h"

namespace ugtune::test {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;
using ::testing::ThrowsMessage;

class ShippingTest : public CliFixture {
 protected:
  Words Running(const std::string& file) const {
    return {"run", file, "--in", Path("in"), "--out", Path("out")};
  }

  // As if it had been built on another machine.
  std::string Retargeted(const std::string& file, const std::string& target) const {
    v1::SavedKernel saved = ParseSavedKernel(ReadFile(file), file);
    saved.mutable_result()->mutable_artifact()->set_target(target);
    return Write(target + ".ugk", PrintSavedKernel(saved));
  }

  const std::string file_ = Write("twice.ug", R"(size N = 3
kernel twice(x: f32[N]) -> (y: f32[N]) {
  axis i: N
  y[i] = 2 * x[i]
})");
};

TEST_F(ShippingTest, ASavedFileRunsWithNoDaemonOrCompiler) {
  AssumeCeilings();
  const Words save = {"save", file_, "-DN=1..9", "--device=cpu", "--out", Path("twice")};
  EXPECT_THAT(Succeeds(save), HasSubstr(", not tuned"));
  Succeeds({"tune", file_, "-DN=1..9", "--device=cpu", "--trials=1"});
  EXPECT_THAT(Succeeds(save), HasSubstr(", tuned"));
  EXPECT_THAT(Fails(2, {"tune", Path("twice")}), HasSubstr("is a saved kernel"));
  Succeeds({"stop"});

  const ScopedVariable no_daemon("UG_TUNE_SERVER", Path("none.sock"));
  const ScopedVariable no_compiler("CC", "false");
  WriteFloats("in/x.npy", {2}, {1, 2});
  Succeeds(Running(Path("twice")));
  EXPECT_THAT(ReadFloats("out/y.npy"), ElementsAre(2, 4));
  const auto function =
      ug_tune::Function::Deserialize(ug_tune::Function::Load(Path("twice")).Serialize());
  std::vector<float> y(4);
  function({{std::vector<float>{1, 2, 3, 4}.data(), {4}}, y.data()});
  EXPECT_THAT(y, ElementsAre(2, 4, 6, 8));
  EXPECT_TRUE(function.info().tuned);
  EXPECT_THAT(Fails(2, Running(Write("cut.ugk", ReadFile(Path("twice")).substr(0, 999)))),
              HasSubstr("cut.ugk: is damaged or cut short"));
}

TEST_F(ShippingTest, CodeForAnotherCpuIsRefused) {
  Succeeds({"save", file_, "--target=portable", "--out", Path("k.ugk")});
  WriteFloats("in/x.npy", {3}, {1, 2, 3});
  for (const std::string target : {HostHas(kNeon) ? "avx2" : "neon", "avx2048"}) {
    const std::string other = Retargeted(Path("k.ugk"), target);
    const auto says_why = HasSubstr("holds code for " + target + ", which cannot run here");
    EXPECT_THAT(Fails(1, Running(other)), says_why);
    EXPECT_THAT([&] { ug_tune::Function::Load(other); },
                ThrowsMessage<std::runtime_error>(says_why));
  }
  v1::SavedKernel saved = ParseSavedKernel(ReadFile(Path("k.ugk")), "k.ugk");
  saved.mutable_result()->mutable_artifact()->mutable_binary()->at(
      offsetof(Elf64_Ehdr, e_machine)) = static_cast<char>(EM_RISCV);
  EXPECT_THAT([&] { ug_tune::Function::Deserialize(PrintSavedKernel(saved)); },
              ThrowsMessage<std::runtime_error>(HasSubstr("another family of CPUs")));
}

#ifdef UG_TUNE_STAND_INS
TEST_F(ShippingTest, ACubinRunsOnlyOnItsOwnKindOfGpu) {
  const ScopedVariable stand_ins("LD_LIBRARY_PATH", UG_TUNE_STAND_INS);
  Succeeds({"save", file_, "--device=cuda", "--out", Path("k.ugk")});
  Succeeds({"stop"});
  WriteFloats("in/x.npy", {3}, {1, 2, 3});
  Succeeds(Running(Path("k.ugk")));
  EXPECT_THAT(ReadFloats("out/y.npy"), ElementsAre(2, 4, 6));
  for (const char* target : {"sm_80", "sm_91", "sm_100"}) {
    EXPECT_THAT(Fails(1, Running(Retargeted(Path("k.ugk"), target))),
                HasSubstr("this machine has only sm_90"));
  }
  const ScopedVariable none("UG_STAND_IN_GPUS", "0");
  EXPECT_THAT(Fails(1, Running(Path("k.ugk"))), HasSubstr("cannot run here: no GPU"));
}
#endif

TEST_F(ShippingTest, TwoSizesAreExportedUnderTheirOwnNames) {
  const auto exporting = [&](const std::string& size, const std::string& name) -> Words {
    return {"export", file_, "--device=cpu", "-DN=" + size, "--name", name, "--out", Path("x")};
  };
  Succeeds(exporting("1", "one"));
  EXPECT_THAT(Succeeds(exporting("1", "one")), Not(HasSubstr("replacing")));
  EXPECT_THAT(Succeeds(exporting("2", "one")), HasSubstr("one.h, which had other arguments"));
  Succeeds(exporting("1..4", "any"));
  Write("x/main.c", R"(#include "one.h"
#include "any.h"
int main(void) {
  float x[3] = {1, 2, 3}, y[3] = {0}, z[3];
  one(x, y);
  return any(x, z, 3) || y[1] != 4 || y[2] != 0 || z[2] != 6 || any_workspace_bytes(3) != 0;
})");
  const CommandResult built = Run({"cc", "-march=native", "-fopenmp", Path("x/main.c"),
                                   Path("x/one.c"), Path("x/any.c"), "-lm", "-o", Path("x/main")});
  ASSERT_EQ(built.failure, "") << built.output;
  EXPECT_EQ(Run({Path("x/main")}).failure, "");
  for (const char* name : {"../up", "a b", "2x", "int"})
    EXPECT_THAT(Fails(2, exporting("1", name)), HasSubstr("cannot name a C function"));
  EXPECT_THAT(Fails(2, {"export", file_, Write("again.ug", ReadFile(file_)), "--out", Path("x")}),
              HasSubstr("two kernels are called `twice`"));
}

TEST_F(ShippingTest, AHeaderKeepsItsArgumentsNamesWhateverTheyAre) {
  const std::string file = Write("linux.ug", R"(size N = 2 in 1..9
kernel linux(unix: f32[N], int: f32, int_: f32, errno: f32, stream: f32, int64_t: f32, bitand: f32,
             __asm__: f32, workspace: f32) -> (arg0: f32[N]) {
  axis i: N
  arg0[i] = unix[i] + int - int_ + errno + stream + int64_t + bitand + __asm__ + workspace
})");
  Succeeds({"export", file, "--device=cpu", "--out", Path("x")});
  EXPECT_THAT(
      ReadFile(Path("x/linux.h")),
      HasSubstr("int linux(const float* unix_, float int__, float int_, float errno, float "
                "stream_, float int64_t_, float bitand_, float arg__asm__, float workspace, "
                "float* arg0, int64_t N);"));
  Write("x/main.c", R"(#include <errno.h>
#define N 2
#include "linux.h"
int main(void) {
  float x[N] = {1, 2}, y[N];
  errno = unix - 1;
  return linux(x, 30, 10, 1, 1, 1, 1, 1, 1, y, N) || y[1] != 28;
})");
  for (const char* language : {"c", "c++"}) {
    const CommandResult built =
        Run({"cc", "-Wall", "-Werror", "-march=native", "-fopenmp", Path("x/linux.c"), "-x",
             language, Path("x/main.c"), "-lm", "-o", Path("x/main")});
    ASSERT_EQ(built.failure, "") << built.output;
    EXPECT_EQ(Run({Path("x/main")}).failure, "");
  }
  if (!RunCommand({"nvcc", "--version"})) return;
  Succeeds({"export", file, "--target=sm_80", "--out", Path("x")});
  const CommandResult built =
      Run({"nvcc", "-arch=sm_80", "-c", Path("x/linux.cu"), "-o", Path("x/o")});
  EXPECT_EQ(built.failure, "") << built.output;
}

}  // namespace
}  // namespace ugtune::test
