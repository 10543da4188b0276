// Run-time sizes, strides and samples, on the command line and in exported code.
#include "ir/kernel/sizes.h"
#include "client/rpc/kernel_file.h"
#include "codegen/export.h"
#include "ir/notation/notation.h"
#include "search/space/space.h"
#include "tests/support/daemon_fixture.h"

namespace ugtune::test {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

// It reads what it overwrites, so it needs a workspace.
constexpr const char* kFlip = R"(size T = 4
kernel flip(x: f32[T, 2], b: f32[T]) -> (x: f32[T, 2], y: f32[min(T, 3)]) {
  axis t: T, c: 2, few: min(T, 3)
  x[t, c] = x[T - 1 - t, c] + b[t]
  y[few] = b[few] * T
})";

class SizesTest : public DaemonFixture {
 protected:
  Words Running(const std::string& device, const std::string& range = "T=1..9") const {
    return {"run",  file_,  "-D",       range,   "--device",
            device, "--in", Path("in"), "--out", Path("out")};
  }

  // Calls it at each size, with `x` at these strides, and past both ends of the range.
  void ExpectExportRight(const std::string& row_stride, const std::string& column_stride) const {
    Write("x/main.c", fmt::format(R"(#include "flip.h"
int main(void) {{
  float x[200], b[100], y[3];
  for (int T = 1; T < 100; ++T) {{
    for (int t = 0; t < T; ++t) b[t] = x[t * {0}] = t, x[t * {0} + {1}] = 0;
    if (flip(x, b, y, T) != 0 || y[T < 3 ? T - 1 : 2] != T * (T < 3 ? T - 1 : 2)) return 1;
    for (int t = 0; t < T; ++t) if (x[t * {0}] != T - 1 || x[t * {0} + {1}] != t) return 2;
  }}
  if (flip(0, 0, 0, 0) != -1 || flip(0, 0, 0, 100) != -1 || flip_workspace_bytes(100) != -1) return 3;
  return flip_workspace_bytes(1) < flip_workspace_bytes(99) ? 0 : 4;
}})",
                                  row_stride, column_stride));
    const CommandResult built =
        Run({"cc", "-O2", "-march=native", "-fopenmp", "-Wall", "-Werror", Path("x/main.c"),
             Path("x/flip.c"), "-lm", "-o", Path("x/main")});
    ASSERT_EQ(built.failure, "") << built.output;
    EXPECT_EQ(Run({Path("x/main")}).failure, "");
  }

  void ExportPieces(const std::string& target_name) const {
    const Kernel kernel = ParseNotation(kFlip, {.ranges = {{"T", {1, 99}}}})[0];
    const Target target = Target::Named(target_name);
    std::vector<Plan> pieces;
    for (const auto& [least, most] : {std::pair(1, 1), {2, 40}, {41, 99}}) {
      const Program program = Canonicalize(Narrowed(kernel, 0, {"T", least, most, least}));
      pieces.push_back(MakePlan(program, DefaultCandidate(program, target).schedule, target));
    }
    const ExportedCode code = ExportCode(kernel, pieces, "");
    Write("x/flip.h", code.header);
    Write("x/flip" + code.source_suffix, code.source);
  }

  const std::string file_ = Write("flip.ug", kFlip);
};

TEST_F(SizesTest, RunReadsThemFromTheFiles) {
  WriteFloats("in/x.npy", {2, 2}, {1, 2, 3, 4});
  WriteFloats("in/b.npy", {2}, {10, 20});
  for (const char* device : {"cpu", "emu"}) {
    Succeeds(Running(device));
    EXPECT_THAT(ReadFloats("out/x.npy"), ElementsAre(13, 14, 21, 22));
    EXPECT_THAT(ReadFloats("out/y.npy"), ElementsAre(20, 40));
  }
  EXPECT_THAT(Fails(2, Running("cpu", "T=3..9")), HasSubstr("`T` is 2 in the shape of `x`"));
  EXPECT_THAT(Fails(2, Running("cpu", "T=3..")), HasSubstr("as in -D N=1024 or -D T=1..2049"));
  WriteFloats("in/b.npy", {1}, {10});
  EXPECT_THAT(Fails(2, Running("cpu")),
              HasSubstr("b.npy: its shape is (1), and `b` needs (T), with T = 2 from `x`"));
}

TEST_F(SizesTest, ExportedCTakesThemLastAndKeepsItsStrides) {
  Succeeds({"export", file_, "-D", "T=1..100", "--strides", "x=1,T", "--device", "cpu", "--out",
            Path("x")});
  EXPECT_THAT(ReadFile(Path("x/flip.h")), HasSubstr("with the strides [1, T]"));
  ExpectExportRight("1", "T");
  EXPECT_THAT(Fails(2, {"show", file_, "--as", "c", "--strides", "z=1"}), HasSubstr("--strides z"));
}

TEST_F(SizesTest, ExportedCodeDispatchesAmongPieces) {
  ExportPieces("portable");
  ExpectExportRight("2", "1");
  ExportPieces("sm_90");
  EXPECT_THAT(ReadFile(Path("x/flip.h")), HasSubstr("int64_t T, cudaStream_t stream)"));
  if (!RunCommand({"nvcc", "--version"})) return;
  const CommandResult built =
      Run({"nvcc", "-arch=sm_90", "-c", Path("x/flip.cu"), "-o", Path("x/flip.o")});
  EXPECT_EQ(built.failure, "") << built.output;
}

TEST_F(SizesTest, SamplesComeFromAFolder) {
  const Words check = {"check", file_,         "-D", "T=1..9",    "--device",
                       "cpu",   "--schedules", "0",  "--samples", Path("in")};
  EXPECT_THAT(Fails(2, check), HasSubstr("no such folder"));
  WriteFloats("in/y.npy", {1}, {1});
  EXPECT_THAT(Fails(2, check), HasSubstr("for none of the inputs"));
  WriteFloats("in/b.npy", {3}, {1, 2, 3});
  EXPECT_THAT(Succeeds(check), HasSubstr("1 of 1 schedules match"));
  WriteFloats("in/x.npy", {1, 2}, {1, 2});
  EXPECT_THAT(Fails(2, check), HasSubstr("among the samples, `b` has the shape (3)"));
}

TEST_F(SizesTest, AReleasedClientIsRefusedTheArtifact) {
  v1::TuneRequest tune = Request(kFlip, 1);
  SetSizeRange("T", 1, 9, *tune.mutable_kernel()->mutable_notation());
  v1::LookupRequest lookup;
  *lookup.add_kernels() = tune.kernel();
  v1::CompileRequest compile;
  *compile.mutable_build()->mutable_kernel() = tune.kernel();
  Connection daemon;
  const auto refused = HasSubstr("whose size `T` is known only at run time: upgrade it");
  EXPECT_THAT(ErrorOf([&] { daemon.Tune(tune, nullptr); }), refused);
  EXPECT_THAT(ErrorOf([&] { daemon.Lookup(lookup); }), refused);
  EXPECT_THAT(ErrorOf([&] { daemon.Compile(compile); }), refused);
  lookup.set_omit_artifact(true);
  EXPECT_EQ(daemon.Lookup(lookup).answers(0).state(), v1::ENTRY_STATE_MISSING);
}

}  // namespace
}  // namespace ugtune::test
