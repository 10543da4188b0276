#include "codegen/lower.h"
#include "device/compile/compiler.h"
#include "device/devices.h"
#include "device/runtime/sizes.h"
#include "ir/message/formula_message.h"
#include "ir/notation/notation.h"
#include "search/space/space.h"
#include "tests/support/support.h"

namespace ugtune::test {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

// The pieces multiply by different numbers, which shows the one that ran.
v1::Artifact TwoPieces(const std::string& target_name, v1::Backend backend) {
  const Target target = Target::Named(target_name);
  v1::Artifact artifact;
  artifact.set_backend(backend);
  for (const int most : {2, 3}) {
    const Program program =
        Canonicalize(ParseNotation(fmt::format("size T = 1 in 1..9\nkernel k(x: f32[T]) -> (x: "
                                               "f32[T]) {{\naxis t: T\nx[t] = x[t] * {}\n}}",
                                               most))[0]);
    v1::Artifact::Piece& piece = *artifact.add_pieces();
    piece.add_ranges()->set_most(most);
    *piece.mutable_artifact() =
        GenerateCode(MakePlan(program, DefaultCandidate(program, target).schedule, target));
  }
  Compile(artifact);
  return artifact;
}

TEST(PiecesTest, ACallRunsTheFirstThatHoldsItsSizes) {
  const v1::Artifact artifact = TwoPieces("portable", v1::BACKEND_CPU);
  std::vector<float> x = {1, 1, 1, 1};
  Bindings bindings = {.params = {{reinterpret_cast<char*>(x.data()), 16}}, .sizes = {2}};
  const std::unique_ptr<Launcher> launcher = LoadLauncher(artifact);
  launcher->Launch(bindings, nullptr, -1);
  bindings.sizes = {3};
  OpenDevice("cpu")->Load(artifact)->Run(bindings);
  EXPECT_THAT(x, ElementsAre(6, 6, 3, 1));
  bindings.sizes = {4};
  EXPECT_THAT(ErrorOf([&] { launcher->Launch(bindings, nullptr, -1); }),
              HasSubstr("no code for the sizes (4)"));
}

TEST(PiecesTest, ALaunchOfNoBlocksIsSkipped) {
  v1::Artifact artifact = TwoPieces("sm_90", v1::BACKEND_EMULATOR);
  *artifact.mutable_pieces(0)->mutable_artifact()->mutable_launches(0)->mutable_blocks() =
      MessageOf(Formula::Apply(Op::kSub, Formula::OfSize(0), Formula::Constant(1)));
  std::vector<std::string> x = {Bytes<float>({1, 1, 1, 1})};
  for (const int64_t size : {1, 2, 3}) RunOnce(*OpenDevice("emu"), artifact, x, {false}, {size});
  EXPECT_THAT(Values<float>(x[0]), ElementsAre(6, 6, 3, 1));
}

TEST(FormulaMessageTest, MeansWhatItsFormulaDoes) {
  for (const Op op : {Op::kAdd, Op::kSub, Op::kMul, Op::kDiv, Op::kMod, Op::kMin, Op::kMax}) {
    const Formula formula = Formula::Apply(op, Formula::OfSize(0), Formula::OfSize(1));
    EXPECT_EQ(FormulaOf(MessageOf(formula)), formula);
    for (const std::vector<int64_t>& sizes : {std::vector<int64_t>{7, 2}, {-7, 2}, {7, 0}})
      EXPECT_EQ(Evaluate(MessageOf(formula), sizes), formula.At(sizes));
  }
}

}  // namespace
}  // namespace ugtune::test
