#pragma once

#include <cstdint>
#include <functional>
#include <span>

#include "device/emulator/warp_instructions.h"
#include "ir/expr/dtype.h"

// The arithmetic of wgmma. It follows the PTX manual, and shares nothing with the table of atoms.
namespace ugtune::emu {

constexpr int kWarpgroupLanes = 4 * kWarpLanes;
constexpr int kFactorRegisters = 4;
constexpr int kProductRows = 64;
constexpr int kDepthBytes = 32;

// What all threads of the warpgroup must agree on.
struct WarpgroupProduct {
  DType type = DType::kF16;  // f32 stands for tf32.
  int columns = 0;
  bool a_in_registers = false;
  bool transposes_a = false;
  bool transposes_b = false;
  uint64_t a = 0;  // Descriptors.
  uint64_t b = 0;
  bool adds = true;  // If not, the old sums are dropped.

  int depth() const { return kDepthBytes / SizeOf(type); }
  int SharedBytes() const { return (columns + (a_in_registers ? 0 : kProductRows)) * kDepthBytes; }
  bool operator==(const WarpgroupProduct&) const = default;
};

// Gives the chunk at a shared address, of the tile that begins at `start`.
using ChunkReader = std::function<const char*(int start, int address)>;

// `factors` are A's registers, if it is in them. They and the sums go thread by thread.
void MultiplyTiles(const WarpgroupProduct& product, const ChunkReader& read,
                   std::span<const uint32_t> factors, std::span<uint32_t> sums);

}  // namespace ugtune::emu
