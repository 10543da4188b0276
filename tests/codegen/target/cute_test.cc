// NVIDIA's own description of its matrix instructions, CuTe, judges our table of layouts and the
// emulator's twins. Both were written from the PTX manual, so they could share a mistake.
#include <gtest/gtest.h>

#ifdef UG_TUNE_HAS_CUTE

#include <algorithm>
#include <array>
#include <cstdint>
#include <cute/arch/util.hpp>
#include <map>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "base/util.h"
#include "codegen/target/atom.h"
#include "device/emulator/tensor_copy.h"
#include "device/emulator/tile_layout.h"
#include "device/emulator/warp_instructions.h"
#include "device/emulator/warpgroup_product.h"
#include "device/runtime/device.h"

// On the host CuTe has no shared addresses, so it gets offsets into this.
alignas(1024) static std::array<char, 32 << 10> shared_window;
static uint32_t WindowAddress(const void* pointer) {
  return static_cast<const char*>(pointer) - shared_window.data();
}
#define cast_smem_ptr_to_uint WindowAddress

#include <cute/tensor.hpp>
// These need the header above first.
#include <cute/atom/copy_traits_sm75.hpp>
#include <cute/atom/mma_traits_sm75.hpp>
#include <cute/atom/mma_traits_sm80.hpp>
#include <cute/atom/mma_traits_sm90_gmma.hpp>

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

Places PlacesIn(const Fragment& fragment, int threads) {
  Builder b;
  Places places(fragment.inner.empty() ? 0 : threads);
  for (int lane = 0; lane < Count(places); ++lane) {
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

// CuTe defines the sums of every wgmma by one template.
template <int... Eighths>
Places WgmmaSums(int columns, std::integer_sequence<int, Eighths...> /*all*/) {
  const std::array<Places (*)(int), sizeof...(Eighths)> makers = {
      PlacesIn<cute::GMMA::CLayout_64xN<8 * (Eighths + 1)>>...};
  return makers.at(columns / 8 - 1)(1);
}

// B is never in registers.
Product WgmmaInCute(DType type, int columns) {
  constexpr auto kMajor = cute::GMMA::Major::K;
  static const std::map<DType, Product> kNarrowest = {
      {DType::kF16, ProductOf<cute::SM90_64x8x16_F32F16F16_RS<kMajor, kMajor>>()},
      {DType::kBF16, ProductOf<cute::SM90_64x8x16_F32BF16BF16_RS<kMajor, kMajor>>()},
      {DType::kF32, ProductOf<cute::SM90_64x8x8_F32TF32TF32_RS_TN<>>()},
      {DType::kI8, ProductOf<cute::SM90_64x8x32_S32S8S8_RS_TN>()}};
  Product product = kNarrowest.at(type);
  product.columns = columns;
  product.b.clear();
  product.c = WgmmaSums(columns, std::make_integer_sequence<int, 32>());
  return product;
}

// It throws for an atom that is not here, so a new one cannot go unjudged.
Product InCute(const Atom& atom) {
  if (atom.IsWarpgroups()) return WgmmaInCute(atom.type, static_cast<int>(atom.columns()));
  return std::map<std::string, Product>{
      {"m16n8k32.s8", ProductOf<cute::SM80_16x8x32_S32S8S8S32_TN>()},
      {"m16n8k16.f16", ProductOf<cute::SM80_16x8x16_F32F16F16F32_TN>()},
      {"m16n8k16.bf16", ProductOf<cute::SM80_16x8x16_F32BF16BF16F32_TN>()},
      {"m16n8k8.f16", ProductOf<cute::SM75_16x8x8_F32F16F16F32_TN>()},
      {"m16n8k8.tf32", ProductOf<cute::SM80_16x8x8_F32TF32TF32F32_TN>()}}
      .at(NameOf(atom));
}

std::vector<Atom> AtomsOfWarps() {
  return Filter(GpuAtoms(), [](const Atom& atom) { return !atom.IsWarpgroups(); });
}

// Their products are exact in every format.
std::vector<float> SmallIntegers(int count, std::minstd_rand& random) {
  std::vector<float> values(count);
  for (float& value : values) value = static_cast<float>(random() % 61) - 30;
  return values;
}

void StoreNumber(void* array, int index, DType type, float value) {
  IsFloat(type) ? StoreReal(array, index, type, value)
                : StoreInt(array, index, type, static_cast<int64_t>(value));
}

uint32_t SumBits(float value, DType factors) {
  uint32_t bits = 0;
  StoreNumber(&bits, 0, ComputeType(factors), value);
  return bits;
}

void AddProduct(const Product& product, const std::vector<float>& a, const std::vector<float>& b,
                std::vector<float>& c) {
  for (int k = 0; k < product.depth; ++k) {
    for (int n = 0; n < product.columns; ++n) {
      for (int m = 0; m < product.rows; ++m)
        c[m + product.rows * n] += a[m + product.rows * k] * b[n + product.columns * k];
    }
  }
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

// Deals out matrices as CuTe does.
bool MultipliesAsInCute(const Atom& atom, WarpInstruction multiply) {
  const Product product = InCute(atom);
  std::minstd_rand random(product.depth);
  const std::vector<float> a = SmallIntegers(product.rows * product.depth, random);
  const std::vector<float> b = SmallIntegers(product.columns * product.depth, random);
  std::vector<float> c = SmallIntegers(product.rows * product.columns, random);

  Warp warp({.depth = product.depth, .type = atom.type});
  for (int lane = 0; lane < kWarpLanes; ++lane) {
    LaneOperands& operands = warp.lanes[lane];
    int slot = 0;
    for (const int place : product.a[lane])
      StoreNumber(operands.in.data(), slot++, atom.type, a[place]);
    for (const int place : product.b[lane])
      StoreNumber(operands.in.data(), slot++, atom.type, b[place]);
    for (size_t r = 0; r < operands.out.size(); ++r)
      operands.out[r] = SumBits(c[product.c[lane].at(r)], atom.type);
  }
  warp.Execute(multiply);

  AddProduct(product, a, b, c);
  for (int lane = 0; lane < kWarpLanes; ++lane) {
    for (size_t r = 0; r < product.c[lane].size(); ++r) {
      if (warp.lanes[lane].out[r] != SumBits(c[product.c[lane][r]], atom.type)) return false;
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

constexpr int kTileStart = 3072;
constexpr int kTileOuters = 128;
constexpr int kTileSteps = 4;

// An operand of wgmma in shared memory, deep enough for several instructions.
struct SharedTile {
  DType type = DType::kF16;
  bool transposed = false;
  int swizzle = 0;
  std::vector<uint64_t> descriptors;  // By step.
  std::vector<int> addresses;         // With the outer index varying fastest.

  int depth() const { return kDepthBytes / SizeOf(type); }
  int AddressOf(int step, int outer, int k) const {
    return addresses[outer + kTileOuters * (step * depth() + k)];
  }
  std::string name() const {
    return std::string(Name(type)) + (transposed ? " MN " : " K ") + std::to_string(swizzle);
  }
};

template <typename Element, cute::GMMA::Major Major, template <typename> typename Pattern>
SharedTile TileOf(DType type, int swizzle) {
  constexpr int kDepth = kDepthBytes / sizeof(Element);
  using Outers = cute::Int<kTileOuters>;
  const auto tensor =
      cute::make_tensor(cute::make_smem_ptr(reinterpret_cast<Element*>(&shared_window[kTileStart])),
                        cute::tile_to_shape(Pattern<Element>{},
                                            cute::Shape<Outers, cute::Int<kTileSteps * kDepth>>{}));
  SharedTile tile = {type, Major == cute::GMMA::Major::MN, swizzle, {}, {}};
  for (int step = 0; step < kTileSteps; ++step) {
    const auto part = cute::local_tile(tensor, cute::Shape<Outers, cute::Int<kDepth>>{},
                                       cute::make_coord(0, step));
    tile.descriptors.push_back(cute::GMMA::make_gmma_desc<Major>(part));
    for (int i = 0; i < kTileOuters * kDepth; ++i)
      tile.addresses.push_back(
          static_cast<int>(WindowAddress(&part(i % kTileOuters, i / kTileOuters))));
  }
  return tile;
}

std::vector<SharedTile> TilesInCute() {
  using namespace cute::GMMA;
  using enum DType;
  using Half = uint16_t;
  return {TileOf<Half, Major::K, Layout_K_INTER_Atom>(kF16, 0),
          TileOf<Half, Major::K, Layout_K_SW32_Atom>(kBF16, 32),
          TileOf<Half, Major::K, Layout_K_SW64_Atom>(kF16, 64),
          TileOf<Half, Major::K, Layout_K_SW128_Atom>(kBF16, 128),
          TileOf<Half, Major::MN, Layout_MN_INTER_Atom>(kBF16, 0),
          TileOf<Half, Major::MN, Layout_MN_SW32_Atom>(kF16, 32),
          TileOf<Half, Major::MN, Layout_MN_SW64_Atom>(kBF16, 64),
          TileOf<Half, Major::MN, Layout_MN_SW128_Atom>(kF16, 128),
          TileOf<uint32_t, Major::K, Layout_K_SW128_Atom>(kF32, 128),
          TileOf<uint8_t, Major::K, Layout_K_SW64_Atom>(kI8, 64)};
}

// With these bits of each descriptor flipped.
bool DecodesAsInCute(const SharedTile& tile, uint64_t flipped) try {
  for (int step = 0; step < kTileSteps; ++step) {
    const Descriptor descriptor(tile.descriptors[step] ^ flipped, tile.transposed,
                                SizeOf(tile.type), kTileOuters);
    for (int k = 0; k < tile.depth(); ++k) {
      for (int outer = 0; outer < kTileOuters; ++outer) {
        if (descriptor.AddressOf(outer, k) != tile.AddressOf(step, outer, k)) return false;
      }
    }
  }
  return true;
} catch (const Fault&) {
  return false;
}

// Of a tile's first panel, whose rows are as long as its swizzle.
bool LandsAsInCute(const SharedTile& tile, int swizzle) {
  const int bytes = SizeOf(tile.type);
  const int columns = std::max(tile.swizzle, kChunkBytes) / bytes;
  const int rows = tile.transposed ? 8 : kTileOuters;
  v1::Argument::TensorMap map;
  map.set_element_bytes(bytes);
  map.set_swizzle_bytes(swizzle);
  map.add_strides(columns * bytes);
  for (const int side : {columns, rows}) {
    map.add_extents(side);
    map.add_box(side);
  }
  std::string tensor(rows * columns * bytes, 0);
  for (int i = 0; i < Count(tensor); ++i) tensor[i] = static_cast<char>(Mix(i));
  CopyBox(
      map, std::array{0, 0}, kTileStart,
      [&](int64_t offset, int /*bytes*/) { return &tensor[offset]; },
      [](int address) { return &shared_window.at(address); });
  for (int i = 0; i < rows * columns; ++i) {
    const int address = tile.transposed ? tile.AddressOf(0, i % columns, i / columns)
                                        : tile.AddressOf(0, i / columns, i % columns);
    if (tensor.compare(i * bytes, bytes, &shared_window[address], bytes) != 0) return false;
  }
  return true;
}

// B is one step of the tile. A is the start of another, or in registers.
void ExpectWgmmaAsInCute(const SharedTile& tile, int columns, bool a_in_registers) {
  const Product product = WgmmaInCute(tile.type, columns);
  std::minstd_rand random(columns);
  const std::vector<float> a = SmallIntegers(product.rows * product.depth, random);
  const std::vector<float> b = SmallIntegers(columns * product.depth, random);
  std::vector<float> c = SmallIntegers(product.rows * columns, random);
  shared_window.fill(0);
  const auto stage = [&](const std::vector<float>& values, int step, int outers) {
    for (int i = 0; i < Count(values); ++i)
      StoreNumber(&shared_window[tile.AddressOf(step, i % outers, i / outers)], 0, tile.type,
                  values[i]);
  };
  stage(b, 1, columns);
  if (!a_in_registers) stage(a, 2, product.rows);
  std::vector<uint32_t> factors(kWarpgroupLanes * kFactorRegisters);
  int slot = 0;
  for (const std::vector<int>& places : a_in_registers ? product.a : Places()) {
    for (const int place : places) StoreNumber(factors.data(), slot++, tile.type, a[place]);
  }
  const auto dealt_sums = [&] {
    std::vector<uint32_t> sums;
    for (const std::vector<int>& places : product.c) {
      for (const int place : places) sums.push_back(SumBits(c[place], tile.type));
    }
    return sums;
  };
  std::vector<uint32_t> sums = dealt_sums();
  MultiplyTiles(
      {tile.type, columns, a_in_registers, tile.transposed && !a_in_registers, tile.transposed,
       tile.descriptors[2], tile.descriptors[1]},
      [](int /*start*/, int address) { return &shared_window.at(address); }, factors, sums);
  AddProduct(product, a, b, c);
  EXPECT_EQ(sums, dealt_sums()) << tile.name() << ", " << columns << " columns";
}

TEST(CuteTest, EveryAtomPlacesEveryElementAsCuteDoes) {
  ASSERT_FALSE(GpuAtoms().empty());
  for (const Atom& atom : GpuAtoms()) {
    SCOPED_TRACE(NameOf(atom));
    const Product product = InCute(atom);
    EXPECT_EQ(atom.depth(), product.depth);
    EXPECT_EQ(PlacesIn(atom.a, atom.threads), product.a);
    EXPECT_EQ(PlacesIn(atom.b, atom.threads), product.b);
    EXPECT_EQ(PlacesIn(atom.c, atom.threads), product.c);
  }
}

// Such a layout still covers its tile exactly once, which is all that can be told without CuTe.
TEST(CuteTest, CatchesAnAtomWithTwoDigitsSwapped) {
  for (const Atom& atom : GpuAtoms()) {
    const Product product = InCute(atom);
    for (auto [fragment, places] :
         {std::pair{atom.a, product.a}, {atom.b, product.b}, {atom.c, product.c}}) {
      if (places.empty()) continue;
      ASSERT_GE(fragment.inner.size(), 2);
      std::swap(fragment.inner[0], fragment.inner[1]);
      EXPECT_NE(PlacesIn(fragment, atom.threads), places) << NameOf(atom);
    }
  }
}

TEST(CuteTest, TheEmulatorMultipliesAsCuteDoes) {
  for (const Atom& atom : AtomsOfWarps())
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
  for (const Atom& atom : AtomsOfWarps()) {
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

TEST(CuteTest, TheEmulatorDecodesCutesDescriptors) {
  for (const SharedTile& tile : TilesInCute()) EXPECT_TRUE(DecodesAsInCute(tile, 0)) << tile.name();
}

TEST(CuteTest, CatchesADescriptorWithAnotherSwizzleStartOrStride) {
  for (const SharedTile& tile : TilesInCute()) {
    for (const int bit : {63, 62, 0, 32})
      EXPECT_FALSE(DecodesAsInCute(tile, uint64_t{1} << bit)) << tile.name() << ", bit " << bit;
  }
}

TEST(CuteTest, TheEmulatorsTensorCopiesLandAsCutesTiles) {
  for (const SharedTile& tile : TilesInCute()) {
    EXPECT_TRUE(LandsAsInCute(tile, tile.swizzle)) << tile.name();
    EXPECT_EQ(LandsAsInCute(tile, 0), tile.swizzle == 0) << tile.name();
  }
}

TEST(CuteTest, TheEmulatorsWgmmaMultipliesAsCuteDoes) {
  for (const SharedTile& tile : TilesInCute()) {
    for (const int columns : {8, 24, kTileOuters}) {
      ExpectWgmmaAsInCute(tile, columns, false);
      ExpectWgmmaAsInCute(tile, columns, true);
    }
  }
}

}  // namespace
}  // namespace ugtune::emu

#else

TEST(CuteTest, NeedsItsHeaders) {
  GTEST_SKIP() << "CuTe needs the CUDA toolkit, and the headers that scripts/install-cute fetches";
}

#endif
