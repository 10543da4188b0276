#include "device/emulator/tile_layout.h"

#include <algorithm>
#include <array>

#include "device/emulator/trap.h"

namespace ugtune::emu {
namespace {

// The base offset is not among them: the generator aligns its tiles.
constexpr uint64_t kDescriptorFields = 0xc000'3fff'3fff'3fff;
constexpr std::array<int, 4> kSwizzleSpans = {kChunkBytes, 128, 64, 32};

int BytesInField(uint64_t bits, int first) {
  return static_cast<int>(bits >> first & 0x3fff) * kChunkBytes;
}

}  // namespace

Descriptor::Descriptor(uint64_t bits, bool transposed, int element_bytes, int outers)
    : start_(BytesInField(bits, 0)),
      leading_(BytesInField(bits, 16)),
      stride_(BytesInField(bits, 32)),
      span_(kSwizzleSpans[bits >> 62]),
      transposed_(transposed),
      element_bytes_(element_bytes) {
  if ((bits & ~kDescriptorFields) != 0)
    Trap("the descriptor {:#x} has a base offset or reserved bits", bits);
  // An operand may start further along the first of a pattern's eight rows.
  const int row_bytes = std::min(span_, transposed ? outers * element_bytes : 2 * kChunkBytes);
  if (span_ > kChunkBytes && start_ % (8 * span_) + row_bytes > span_)
    Trap("the descriptor {:#x} is misaligned for its swizzle of {} bytes", bits, span_);
}

int Descriptor::AddressOf(int outer, int k) const {
  const int byte = (transposed_ ? outer : k) * element_bytes_;
  const int row = transposed_ ? k : outer;
  const bool swaps = transposed_ && span_ == kChunkBytes;
  return Swizzled(start_ + byte / span_ * (swaps ? stride_ : leading_) + byte % span_ +
                      row / 8 * (swaps ? leading_ : stride_) + row % 8 * span_,
                  span_);
}

}  // namespace ugtune::emu
