#pragma once

#include <cstdint>

// Where Hopper's units find a tile in shared memory. It follows the PTX manual, and shares nothing
// with the generator. Addresses are those of the shared window.
namespace ugtune::emu {

// What moves as a whole.
constexpr int kChunkBytes = 16;

// `span` is 32, 64 or 128, or kChunkBytes for no swizzle.
constexpr int Swizzled(int address, int span) {
  return address ^ (address >> 7 & (span / kChunkBytes - 1)) * kChunkBytes;
}

// An operand of wgmma, decoded.
class Descriptor {
 public:
  // `outers` are its rows, for A, or its columns. It is `transposed` if those lie side by side.
  // Traps on bits that have no meaning, and on a tile that is out of step with its swizzle.
  Descriptor(uint64_t bits, bool transposed, int element_bytes, int outers);

  int start() const { return start_; }
  int AddressOf(int outer, int k) const;

 private:
  int start_;
  int leading_;
  int stride_;
  int span_;
  bool transposed_;
  int element_bytes_;
};

}  // namespace ugtune::emu
