#include "search/strategy/bands.h"

#include "codegen/schedule/pieces.h"
#include "ir/kernel/sizes.h"
#include "ir/notation/notation.h"
#include "tests/support/support.h"

namespace ugtune::test {
namespace {

using ::testing::ElementsAre;

std::vector<std::string> BandTexts(const Size& size) {
  return Map(BandsOf({size}, {size.typical}), [](const std::vector<Size>& band) {
    return fmt::format("{} in {}..{}", band[0].typical, band[0].least, band[0].most);
  });
}

TEST(BandsTest, CutsARangeAtOneRowAndThenGeometrically) {
  EXPECT_THAT(BandTexts({"T", 1, 2048, 100}),
              ElementsAre("907 in 1..2048", "257 in 1..512", "100 in 1..128", "17 in 1..32",
                          "5 in 1..8", "1 in 1..1"));
  EXPECT_THAT(BandTexts({"T", 0, 12, 4}), ElementsAre("4 in 0..12", "1 in 1..1"));
  EXPECT_THAT(BandTexts({"T", 100, 200, 128}), ElementsAre("128 in 100..200"));
  EXPECT_THAT(BandsOf({}, {}), ElementsAre(std::vector<Size>{}));
}

TEST(BandsTest, AnyRangesGetAFewBandsThatStartWholeAndHaveTheUsualSizes) {
  for (uint64_t seed = 0; seed < 500; ++seed) {
    uint64_t state = seed;
    const auto draw = [&](int bits) {
      const uint64_t limit = uint64_t{1} << ((state = Mix(state)) % bits);
      return static_cast<int64_t>((state = Mix(state)) % limit);
    };
    std::vector<Size> sizes(1 + seed % 5);
    for (Size& size : sizes) {
      size.least = draw(4);
      size.most = size.least + 1 + draw(36);
      size.typical = std::min(size.least + 1 + draw(24), size.most);
    }
    const std::vector<int64_t> usual = Map(sizes, &Size::typical);
    const auto bands = BandsOf(sizes, usual);
    const auto timed_at = [](const std::vector<Size>& band) { return Map(band, &Size::typical); };
    EXPECT_LE(bands.size(), 9) << seed;
    EXPECT_EQ(Map(bands[0], &Size::least), Map(sizes, &Size::least)) << seed;
    EXPECT_EQ(Map(bands[0], &Size::most), Map(sizes, &Size::most)) << seed;
    EXPECT_TRUE(Contains(Map(bands, timed_at), usual)) << seed;
    for (const std::vector<Size>& band : bands) {
      EXPECT_TRUE(Holds(band, timed_at(band))) << seed;
      for (size_t i = 0; i < band.size(); ++i)
        EXPECT_LE(band[i].typical, 16 * std::max<int64_t>(usual[i], 8) + 1) << seed;
    }
  }
}

class PieceTextTest : public ::testing::Test {
 protected:
  std::string RefusalOf(const std::string& text) const {
    try {
      ParsePieces(kernel_, whole_, text, "f");
    } catch (const Error& error) {
      return error.what();
    }
    return "";
  }

  Kernel kernel_ = ParseNotation(
      "size T = 20 in 1..100, U = 3 in 0..9\n"
      "kernel outer(a: f32[T], b: f32[U]) -> (y: f32[T, U]) {\n"
      "  axis t: T, u: U\n  y[t, u] = a[t] * b[u]\n}")[0];
  Program whole_ = Canonicalize(kernel_);
};

TEST_F(PieceTextTest, EachHasItsOwnFormAndPrintsBackInBothNamings) {
  const std::string text =
      "when T = 1 in 1..2, U = 3 in 0..9\nlaunch\n  nest y\n    loops u:loop:8\n"
      "otherwise\nlaunch t:grid:99\n  nest y\n    loops u:loop:8\n";
  const std::vector<Piece> pieces = ParsePieces(kernel_, whole_, text);
  ASSERT_EQ(pieces.size(), 2);
  EXPECT_EQ(pieces[0].program.axes.size(), 1);
  EXPECT_EQ(pieces[1].program.key, whole_.key);
  const std::string canonical = PrintPieces(whole_, pieces, Naming::kCanonical);
  EXPECT_EQ(PrintPieces(whole_, ParsePieces(kernel_, whole_, canonical)), text);
}

TEST_F(PieceTextTest, RefusesGapsAndRangesThatTheKernelLacks) {
  EXPECT_EQ(RefusalOf("when T in 1..50\nwhen U in 0..4\nwhen T in 50..100, U in 4..9\n"), "");
  EXPECT_EQ(RefusalOf("when T in 1..50\nwhen U in 0..4\nwhen T in 51..100"),
            "f:3:18: no piece is for T = 50, U = 4: widen a `when`, or end with `otherwise`");
  EXPECT_EQ(RefusalOf("when T in 1..101\n"),
            "f:1:6: 1..101 is no part of the range of `T`, 1..100");
  EXPECT_EQ(RefusalOf("when T = 9 in 1..9\n"), "f:1:6: 9 is not in 1..9");
  EXPECT_EQ(RefusalOf("when N in 1..9\n"),
            "f:1:6: kernel `outer` has no such run-time size; it has: T U");
}

}  // namespace
}  // namespace ugtune::test
