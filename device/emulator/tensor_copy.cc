#include "device/emulator/tensor_copy.h"

#include <algorithm>
#include <cstring>
#include <vector>

#include "base/util.h"
#include "device/emulator/tile_layout.h"
#include "device/emulator/trap.h"
#include "device/emulator/warp_instructions.h"

namespace ugtune::emu {
namespace {

constexpr int kBoxAlignment = 128;

// Of the box's row `row`, from the tensor's first element; or -1 if that is outside the tensor.
int64_t OffsetOfRow(const v1::Argument::TensorMap& map, std::span<const int> corner, int64_t row) {
  int64_t offset = 0;
  for (int d = 1; d < map.box_size(); row /= map.box(d++)) {
    const int64_t at = corner[d] + row % map.box(d);
    if (at < 0 || at >= static_cast<int64_t>(map.extents(d))) return -1;
    offset += at * static_cast<int64_t>(map.strides(d - 1));
  }
  return offset;
}

}  // namespace

int CopyBox(const v1::Argument::TensorMap& map, std::span<const int> corner, int to,
            const RowReader& read, const ChunkWriter& write) {
  const int element = static_cast<int>(map.element_bytes());
  const int row_bytes = static_cast<int>(map.box(0)) * element;
  const int span = std::max(static_cast<int>(map.swizzle_bytes()), kChunkBytes);
  if (Count(corner) != map.box_size())
    Trap("a tensor copy has {} coordinates for a map of rank {}", corner.size(), map.box_size());
  if (to % kBoxAlignment != 0) Trap("misaligned destination of a tensor copy");
  const int64_t start = int64_t{corner[0]} * element;
  if (start % kChunkBytes != 0) Trap("misaligned tensor copy, from byte {} of a row", start);
  // CuTe never makes such a box, so nothing here could tell how it lands.
  if (row_bytes < span) Trap("a tensor copy's rows are shorter than its swizzle");

  const int64_t first = std::max<int64_t>(start, 0);
  const int64_t end = std::min(start + row_bytes, static_cast<int64_t>(map.extents(0)) * element);
  int64_t rows = 1;
  for (int d = 1; d < map.box_size(); ++d) rows *= map.box(d);
  std::vector<uint32_t> words(row_bytes / sizeof(uint32_t));
  char* const bytes = reinterpret_cast<char*>(words.data());
  int address = to;
  for (int64_t row = 0; row < rows; ++row) {
    std::memset(bytes, 0, row_bytes);
    if (const int64_t offset = OffsetOfRow(map, corner, row); offset >= 0 && first < end) {
      const int inside = static_cast<int>(end - first);
      std::memcpy(bytes + (first - start), read(offset + first, inside), inside);
    }
    for (uint32_t i = 0; map.tf32() && i < map.box(0); ++i) words[i] = RoundedToTf32(words[i]);
    for (int at = 0; at < row_bytes; at += kChunkBytes, address += kChunkBytes)
      std::memcpy(write(Swizzled(address, span)), bytes + at, kChunkBytes);
  }
  return address - to;
}

}  // namespace ugtune::emu
