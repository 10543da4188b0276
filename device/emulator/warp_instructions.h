#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "ir/expr/dtype.h"

// The emulator's twins of the instructions that a whole warp executes together. They follow the PTX
// manual's formulas, and share nothing with the generator's table of layouts.
namespace ugtune {

constexpr int kWarpLanes = 32;  // On every CUDA target.

// What one lane brings to an instruction, and takes from it.
struct LaneOperands {
  int lane_xor = 0;          // shfl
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

}  // namespace ugtune
