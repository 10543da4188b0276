#include "device/emulator/warp_instructions.h"

#include <bit>
#include <cmath>
#include <utility>

namespace ugtune::emu {

uint32_t RoundedToTf32(uint32_t bits) {
  return std::isfinite(std::bit_cast<float>(bits)) ? (bits + 0x1000) & ~kDroppedByTf32 : bits;
}

void ShuffleLanes(const WarpOperands& lanes) {
  for (LaneOperands* lane : lanes) {
    const LaneOperands& source = *lanes[lane->source_lane % lanes.size()];
    lane->out = {source.in[0], source.in[1]};
  }
}

void LoadMatrices(const WarpOperands& lanes) {
  for (int lane = 0; lane < kWarpLanes; ++lane) {
    for (int matrix = 0; matrix < 4; ++matrix) {
      for (int half = 0; half < 2; ++half) {
        int row = lane / 4;
        int column = lane % 4 * 2 + half;
        if (lanes[lane]->transposed) std::swap(row, column);
        const uint32_t pair = lanes[8 * matrix + row]->in[column / 2];
        lanes[lane]->out[matrix] |= (pair >> column % 2 * 16 & 0xffff) << half * 16;
      }
    }
  }
}

void MultiplyMatrices(const WarpOperands& lanes) {
  const int depth = lanes[0]->depth;
  const DType type = lanes[0]->type;
  const int packed = 4 / SizeOf(type);
  const int b_registers = depth / 4 / packed;
  std::array<std::array<double, 32>, 16> a{};
  std::array<std::array<double, 32>, 8> b{};
  for (int lane = 0; lane < kWarpLanes; ++lane) {
    const int group = lane / 4;
    for (int part = 0; part < packed; ++part) {
      const int k = lane % 4 * packed + part;
      const auto value = [&](int r) -> double {
        const uint32_t& bits = lanes[lane]->in[r];
        if (type == DType::kI8) return static_cast<double>(LoadInt(&bits, part, type));
        return packed == 1 ? std::bit_cast<float>(RoundedToTf32(bits))
                           : LoadReal(&bits, part, type);
      };
      for (int r = 0; r < 2 * b_registers; ++r)
        a[group + r % 2 * 8][k + r / 2 * 4 * packed] = value(r);
      for (int r = 0; r < b_registers; ++r)
        b[group][k + r * 4 * packed] = value(2 * b_registers + r);
    }
  }
  for (int lane = 0; lane < kWarpLanes; ++lane) {
    for (int r = 0; r < 4; ++r) {
      double terms = 0;
      for (int k = 0; k < depth; ++k)
        terms += a[lane / 4 + r / 2 * 8][k] * b[lane % 4 * 2 + r % 2][k];
      lanes[lane]->out[r] = AddToSum(lanes[lane]->out[r], terms, type);
    }
  }
}

}  // namespace ugtune::emu
