#include "device/emulator/warp_instructions.h"

#include <bit>
#include <cmath>
#include <utility>

namespace ugtune {
namespace {

// To the nearest value with 10 bits of fraction, ties away from zero.
double AsTf32(uint32_t bits) {
  const auto value = std::bit_cast<float>(bits);
  return std::isfinite(value) ? std::bit_cast<float>((bits + 0x1000) & ~0x1fffU) : value;
}

}  // namespace

void ShuffleLanes(const WarpOperands& lanes) {
  for (size_t lane = 0; lane < lanes.size(); ++lane) {
    const LaneOperands& source = *lanes[lane ^ (lanes[lane]->lane_xor % lanes.size())];
    lanes[lane]->out = {source.in[0], source.in[1]};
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
  std::array<std::array<double, 16>, 16> a{};
  std::array<std::array<double, 16>, 8> b{};
  for (int lane = 0; lane < kWarpLanes; ++lane) {
    const int group = lane / 4;
    for (int half = 0; half < packed; ++half) {
      const int k = lane % 4 * packed + half;
      const auto value = [&](int r) {
        return packed == 1 ? AsTf32(lanes[lane]->in[r]) : LoadReal(&lanes[lane]->in[r], half, type);
      };
      for (int r = 0; r < 2 * b_registers; ++r)
        a[group + r % 2 * 8][k + r / 2 * 4 * packed] = value(r);
      for (int r = 0; r < b_registers; ++r)
        b[group][k + r * 4 * packed] = value(2 * b_registers + r);
    }
  }
  for (int lane = 0; lane < kWarpLanes; ++lane) {
    for (int r = 0; r < 4; ++r) {
      double sum = std::bit_cast<float>(lanes[lane]->out[r]);
      for (int k = 0; k < depth; ++k)
        sum += a[lane / 4 + r / 2 * 8][k] * b[lane % 4 * 2 + r % 2][k];
      lanes[lane]->out[r] = std::bit_cast<uint32_t>(static_cast<float>(sum));
    }
  }
}

}  // namespace ugtune
