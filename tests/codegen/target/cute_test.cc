// NVIDIA's own description of its matrix instructions, CuTe, judges our table of layouts and the
// emulator's twins. Both were written from the PTX manual, so they could share a mistake.
#include <gtest/gtest.h>

#ifdef UG_TUNE_HAS_CUTE

#include <bit>
#include <cute/tensor_impl.hpp>
// These need the header above first.
#include <cute/atom/copy_traits_sm75.hpp>
#include <cute/atom/mma_traits_sm75.hpp>
#include <cute/atom/mma_traits_sm80.hpp>
#include <map>
#include <random>
#include <string>
#include <vector>

#include "codegen/target/atom.h"
#include "device/emulator/warp_instructions.h"

namespace ugtune::emu {
namespace {

// By lane, then by slot: the element's number, with the rows (for B, the columns) varying fastest.
using Places = std::vector<std::vector<int>>;

// CuTe counts a copy's places in bits, so there `unit` is an element's.
template <typename CuteLayout>
Places PlacesIn(int unit = 1) {
  const CuteLayout layout;
  Places places(cute::size<0>(layout));
  for (int lane = 0; lane < std::ssize(places); ++lane) {
    for (int slot = 0; slot < cute::size<1>(layout); slot += unit)
      places[lane].push_back(layout(lane, slot) / unit);
  }
  return places;
}

Places PlacesIn(const Fragment& fragment) {
  Builder b;
  Places places(kWarpLanes);
  for (int lane = 0; lane < kWarpLanes; ++lane) {
    for (int slot = 0; slot < fragment.Slots(); ++slot) {
      const auto along = [&](const Layout& layout) {
        return PositionIn(b, layout, b.Int(lane), b.Int(slot))->integer;
      };
      places[lane].push_back(static_cast<int>(along(fragment.outer) +
                                              ExtentOf(fragment.outer) * along(fragment.inner)));
    }
  }
  return places;
}

struct Product {
  int rows = 0;
  int columns = 0;
  int depth = 0;
  Places a;
  Places b;
  Places c;
};

template <typename Operation>
Product ProductOf() {
  using Traits = cute::MMA_Traits<Operation>;
  const typename Traits::Shape_MNK shape;
  return {cute::get<0>(shape),
          cute::get<1>(shape),
          cute::get<2>(shape),
          PlacesIn<typename Traits::ALayout>(),
          PlacesIn<typename Traits::BLayout>(),
          PlacesIn<typename Traits::CLayout>()};
}

std::string NameOf(const Atom& atom) {
  return std::string(atom.shape) + "." + std::string(atom.format);
}

std::vector<Atom> FloatWarpAtoms() {
  std::vector<Atom> atoms = GpuAtoms();
  std::erase_if(atoms, [](const Atom& atom) { return atom.IsWarpgroups() || !IsFloat(atom.type); });
  return atoms;
}

// It throws for an atom that is not here, so a new one cannot go unjudged.
Product InCute(const Atom& atom) {
  return std::map<std::string, Product>{
      {"m16n8k16.f16", ProductOf<cute::SM80_16x8x16_F32F16F16F32_TN>()},
      {"m16n8k16.bf16", ProductOf<cute::SM80_16x8x16_F32BF16BF16F32_TN>()},
      {"m16n8k8.f16", ProductOf<cute::SM75_16x8x8_F32F16F16F32_TN>()},
      {"m16n8k8.tf32", ProductOf<cute::SM80_16x8x8_F32TF32TF32F32_TN>()}}
      .at(NameOf(atom));
}

struct Warp {
  explicit Warp(const LaneOperands& each) : lanes(kWarpLanes, each) {}

  void Execute(WarpInstruction instruction) {
    WarpOperands pointers;
    for (LaneOperands& lane : lanes) pointers.push_back(&lane);
    instruction(pointers);
  }

  std::vector<LaneOperands> lanes;
};

// Deals out matrices of small integers, whose products are exact, as CuTe does.
bool MultipliesAsInCute(const Atom& atom, WarpInstruction multiply) {
  const Product product = InCute(atom);
  std::minstd_rand random(product.depth);
  const auto matrix = [&](int elements) {
    std::vector<float> values(elements);
    for (float& value : values) value = static_cast<float>(random() % 61) - 30;
    return values;
  };
  const std::vector<float> a = matrix(product.rows * product.depth);
  const std::vector<float> b = matrix(product.columns * product.depth);
  std::vector<float> c = matrix(product.rows * product.columns);

  Warp warp({.depth = product.depth, .type = atom.type});
  for (int lane = 0; lane < kWarpLanes; ++lane) {
    LaneOperands& operands = warp.lanes[lane];
    int slot = 0;
    for (const int place : product.a[lane])
      StoreReal(operands.in.data(), slot++, atom.type, a[place]);
    for (const int place : product.b[lane])
      StoreReal(operands.in.data(), slot++, atom.type, b[place]);
    for (size_t r = 0; r < operands.out.size(); ++r)
      operands.out[r] = std::bit_cast<uint32_t>(c[product.c[lane].at(r)]);
  }
  warp.Execute(multiply);

  for (int k = 0; k < product.depth; ++k) {
    for (int n = 0; n < product.columns; ++n) {
      for (int m = 0; m < product.rows; ++m)
        c[m + product.rows * n] += a[m + product.rows * k] * b[n + product.columns * k];
    }
  }
  for (int lane = 0; lane < kWarpLanes; ++lane) {
    for (size_t r = 0; r < product.c[lane].size(); ++r) {
      if (std::bit_cast<float>(warp.lanes[lane].out[r]) != c[product.c[lane][r]]) return false;
    }
  }
  return true;
}

struct MatrixLoad {
  std::string name;
  bool transposed = false;
  Places pointed_at;
  Places received;
};

template <typename Operation>
MatrixLoad LoadOf(const std::string& name) {
  using Traits = cute::Copy_Traits<Operation>;
  return {name, name.ends_with(".trans"), PlacesIn<typename Traits::SrcLayout>(16),
          PlacesIn<typename Traits::DstLayout>(16)};
}

std::vector<MatrixLoad> LoadsInCute() {
  return {LoadOf<cute::SM75_U32x1_LDSM_N>("x1"),       LoadOf<cute::SM75_U32x2_LDSM_N>("x2"),
          LoadOf<cute::SM75_U32x4_LDSM_N>("x4"),       LoadOf<cute::SM75_U16x2_LDSM_T>("x1.trans"),
          LoadOf<cute::SM75_U16x4_LDSM_T>("x2.trans"), LoadOf<cute::SM75_U16x8_LDSM_T>("x4.trans")};
}

// Each element holds its own number, so what a lane receives tells where that came from.
Places Received(const MatrixLoad& load, WarpInstruction instruction) {
  Warp warp({.transposed = load.transposed});
  for (int lane = 0; lane < kWarpLanes; ++lane) {
    for (size_t slot = 0; slot < load.pointed_at[lane].size(); ++slot)
      warp.lanes[lane].in[slot / 2] |= load.pointed_at[lane][slot] << slot % 2 * 16;
  }
  warp.Execute(instruction);
  Places received(kWarpLanes);
  for (int lane = 0; lane < kWarpLanes; ++lane) {
    for (size_t slot = 0; slot < load.received[lane].size(); ++slot)
      received[lane].push_back(warp.lanes[lane].out[slot / 2] >> slot % 2 * 16 & 0xffff);
  }
  return received;
}

TEST(CuteTest, EveryAtomPlacesEveryElementAsCuteDoes) {
  ASSERT_FALSE(GpuAtoms().empty());
  for (const Atom& atom : FloatWarpAtoms()) {
    SCOPED_TRACE(NameOf(atom));
    const Product product = InCute(atom);
    EXPECT_EQ(atom.depth(), product.depth);
    EXPECT_EQ(PlacesIn(atom.a), product.a);
    EXPECT_EQ(PlacesIn(atom.b), product.b);
    EXPECT_EQ(PlacesIn(atom.c), product.c);
  }
}

// Such a layout still covers its tile exactly once, which is all that can be told without CuTe.
TEST(CuteTest, CatchesAnAtomWithTwoDigitsSwapped) {
  for (const Atom& atom : FloatWarpAtoms()) {
    const Product product = InCute(atom);
    for (auto [fragment, places] :
         {std::pair{atom.a, product.a}, {atom.b, product.b}, {atom.c, product.c}}) {
      ASSERT_GE(fragment.inner.size(), 2);
      std::swap(fragment.inner[0], fragment.inner[1]);
      EXPECT_NE(PlacesIn(fragment), places) << NameOf(atom);
    }
  }
}

TEST(CuteTest, TheEmulatorMultipliesAsCuteDoes) {
  for (const Atom& atom : FloatWarpAtoms())
    EXPECT_TRUE(MultipliesAsInCute(atom, MultiplyMatrices)) << NameOf(atom);
}

TEST(CuteTest, CatchesAProductThatMixesUpRegistersOrLosesItsSums) {
  const WarpInstruction swaps_operands = [](const WarpOperands& lanes) {
    for (LaneOperands* lane : lanes) std::swap(lane->in[1], lane->in[2]);
    MultiplyMatrices(lanes);
  };
  const WarpInstruction swaps_sums = [](const WarpOperands& lanes) {
    MultiplyMatrices(lanes);
    for (LaneOperands* lane : lanes) std::swap(lane->out[1], lane->out[2]);
  };
  const WarpInstruction starts_from_zero = [](const WarpOperands& lanes) {
    for (LaneOperands* lane : lanes) lane->out = {};
    MultiplyMatrices(lanes);
  };
  for (const Atom& atom : FloatWarpAtoms()) {
    for (const WarpInstruction planted : {swaps_operands, swaps_sums, starts_from_zero})
      EXPECT_FALSE(MultipliesAsInCute(atom, planted)) << NameOf(atom);
  }
}

TEST(CuteTest, TheEmulatorLoadsMatricesAsCuteDoes) {
  for (const MatrixLoad& load : LoadsInCute())
    EXPECT_EQ(Received(load, LoadMatrices), load.received) << load.name;
}

TEST(CuteTest, CatchesALoadThatIsTransposedOrTakesTheWrongRows) {
  const WarpInstruction transposes = [](const WarpOperands& lanes) {
    for (LaneOperands* lane : lanes) lane->transposed = !lane->transposed;
    LoadMatrices(lanes);
  };
  const WarpInstruction swaps_rows = [](const WarpOperands& lanes) {
    std::swap(lanes[1]->in, lanes[2]->in);
    LoadMatrices(lanes);
  };
  for (const MatrixLoad& load : LoadsInCute()) {
    for (const WarpInstruction planted : {transposes, swaps_rows})
      EXPECT_NE(Received(load, planted), load.received) << load.name;
  }
}

}  // namespace
}  // namespace ugtune::emu

#else

TEST(CuteTest, NeedsItsHeaders) {
  GTEST_SKIP() << "CuTe needs the CUDA toolkit, and the headers that scripts/install-cute fetches";
}

#endif
