#include "device/emulator/warpgroup_product.h"

#include <array>
#include <bit>
#include <cstring>
#include <vector>

#include "device/emulator/tile_layout.h"
#include "device/emulator/trap.h"

namespace ugtune::emu {
namespace {

constexpr int kMostProductColumns = 256;

// By depth, then by row of A or column of B. A float holds any product exactly, and a sum of 32
// products of bytes.
using Matrix = std::vector<float>;

// tf32 is cut off, not rounded.
float FactorAt(const void* elements, int index, DType type) {
  if (type == DType::kI8) return static_cast<float>(LoadInt(elements, index, type));
  if (type != DType::kF32) return static_cast<float>(LoadReal(elements, index, type));
  uint32_t bits = 0;
  std::memcpy(&bits, static_cast<const char*>(elements) + index * sizeof(bits), sizeof(bits));
  return std::bit_cast<float>(bits & ~kDroppedByTf32);
}

Matrix FromShared(const WarpgroupProduct& product, uint64_t bits, bool transposed, int outers,
                  const ChunkReader& read) {
  const Descriptor descriptor(bits, transposed, SizeOf(product.type), outers);
  const int depth = product.depth();
  const int run = kChunkBytes / SizeOf(product.type);
  Matrix matrix(depth * outers);
  for (int k = 0; k < depth; k += transposed ? 1 : run) {
    for (int outer = 0; outer < outers; outer += transposed ? run : 1) {
      const char* chunk = read(descriptor.start(), descriptor.AddressOf(outer, k));
      float* first = &matrix[k * outers + outer];
      for (int i = 0; i < run; ++i)
        first[transposed ? i : i * outers] = FactorAt(chunk, i, product.type);
    }
  }
  return matrix;
}

Matrix FromRegisters(const WarpgroupProduct& product, std::span<const uint32_t> factors) {
  const int packed = 4 / SizeOf(product.type);
  Matrix matrix(product.depth() * kProductRows);
  for (int thread = 0; thread < kWarpgroupLanes; ++thread) {
    for (int r = 0; r < kFactorRegisters; ++r) {
      const int row = thread / kWarpLanes * 16 + r % 2 * 8 + thread % kWarpLanes / 4;
      for (int i = 0; i < packed; ++i) {
        matrix[((r / 2 * 4 + thread % 4) * packed + i) * kProductRows + row] =
            FactorAt(&factors[thread * kFactorRegisters + r], i, product.type);
      }
    }
  }
  return matrix;
}

void CheckForm(const WarpgroupProduct& product) {
  const int step = product.type == DType::kI8 && product.columns > 32 ? 16 : 8;
  if (product.columns == 0 || product.columns > kMostProductColumns || product.columns % step != 0)
    Trap("no wgmma of {} has {} columns", Name(product.type), product.columns);
  if ((product.transposes_a || product.transposes_b) && SizeOf(product.type) != 2)
    Trap("wgmma transposes only 16-bit operands");
}

}  // namespace

void MultiplyTiles(const WarpgroupProduct& product, const ChunkReader& read,
                   std::span<const uint32_t> factors, std::span<uint32_t> sums) {
  CheckForm(product);
  const int columns = product.columns;
  const int depth = product.depth();
  const Matrix a = product.a_in_registers
                       ? FromRegisters(product, factors)
                       : FromShared(product, product.a, product.transposes_a, kProductRows, read);
  const Matrix b = FromShared(product, product.b, product.transposes_b, columns, read);
  for (int row = 0; row < kProductRows; ++row) {
    uint32_t* const of_row =
        &sums[(row / 16 * kWarpLanes + row % 8 * 4) * columns / 2 + row / 8 % 2 * 2];
    for (int n = 0; n < columns; n += 8) {
      const float* left = &a[row];
      const float* right = &b[n];
      std::array<float, 8> terms{};
      for (int k = 0; k < depth; ++k, left += kProductRows, right += columns) {
#pragma GCC unroll 8
        for (int i = 0; i < 8; ++i) terms[i] += *left * right[i];
      }
      // Four threads hold two of these each.
      for (int i = 0; i < 8; ++i) {
        uint32_t& sum = of_row[i / 2 * columns / 2 + n / 2 + i % 2];
        sum = AddToSum(product.adds ? sum : 0, terms[i], product.type);
      }
    }
  }
}

}  // namespace ugtune::emu
