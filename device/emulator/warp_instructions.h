#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <vector>

#include "ir/expr/dtype.h"

// The emulator's twins of the instructions that a whole warp executes together. They follow the PTX
// manual's formulas, and share nothing with the generator's table of layouts.
namespace ugtune::emu {

constexpr int kWarpLanes = 32;  // On every CUDA target.

constexpr uint32_t kDroppedByTf32 = 0x1fff;
// As cvt.rna does: to the nearest value with 10 bits of fraction, ties away from zero.
uint32_t RoundedToTf32(uint32_t bits);

// Adds to the register of a sum of products of `type`. An integer wraps.
inline uint32_t AddToSum(uint32_t sum, double terms, DType type) {
  if (type == DType::kI8) return sum + static_cast<int32_t>(terms);
  return std::bit_cast<uint32_t>(static_cast<float>(std::bit_cast<float>(sum) + terms));
}

// What one lane brings to an instruction, and takes from it.
struct LaneOperands {
  int source_lane = 0;       // shfl
  bool transposed = false;   // ldmatrix
  int depth = 0;             // mma
  DType type = DType::kF16;  // mma. f32 stands for tf32.
  // shfl: the value. ldmatrix: the row that this lane points at. mma: A's registers, then B's.
  std::array<uint32_t, 6> in{};
  // For mma, this starts as C.
  std::array<uint32_t, 4> out{};
};
using WarpOperands = std::vector<LaneOperands*>;
using WarpInstruction = void (*)(const WarpOperands&);

void ShuffleLanes(const WarpOperands& lanes);
void LoadMatrices(const WarpOperands& lanes);
void MultiplyMatrices(const WarpOperands& lanes);

}  // namespace ugtune::emu
