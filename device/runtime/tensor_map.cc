#include "device/runtime/tensor_map.h"

#include <fmt/core.h>

#include <array>
#include <cstdint>

#include "base/util.h"

namespace ugtune {
namespace {

constexpr uint64_t kTensorGrain = 16;
constexpr uint64_t kLargestExtent = uint64_t{1} << 32;
constexpr uint64_t kStrideLimit = uint64_t{1} << 40;
constexpr uint32_t kLargestBoxSide = 256;

std::string FlawOfShape(const v1::Argument::TensorMap& map) {
  const int rank = map.extents_size();
  if (rank < 1 || rank > kMostTensorRank)
    return fmt::format("its rank is {}, and must be 1 to {}", rank, kMostTensorRank);
  if (map.box_size() != rank || map.strides_size() != rank - 1)
    return "its extents, strides and box differ in rank";
  if (!Contains(std::array{1U, 2U, 4U}, map.element_bytes()) ||
      (map.tf32() && map.element_bytes() != 4))
    return fmt::format("its elements cannot have {} bytes", map.element_bytes());
  for (const uint64_t extent : map.extents()) {
    if (extent == 0 || extent > kLargestExtent)
      return fmt::format("an extent is {}, and must be 1 to 2^32", extent);
  }
  for (const uint64_t stride : map.strides()) {
    if (stride % kTensorGrain != 0 || stride >= kStrideLimit)
      return fmt::format("a stride is {} bytes, and must be a multiple of 16 under 2^40", stride);
  }
  for (const uint32_t side : map.box()) {
    if (side == 0 || side > kLargestBoxSide)
      return fmt::format("a side of its box is {}, and must be 1 to {}", side, kLargestBoxSide);
  }
  const uint32_t row = map.box(0) * map.element_bytes();
  if (row % kTensorGrain != 0)
    return fmt::format("a row of its box has {} bytes, which is no multiple of 16", row);
  if (!Contains(std::array{0U, 32U, 64U, 128U}, map.swizzle_bytes()))
    return fmt::format("it cannot swizzle {} bytes", map.swizzle_bytes());
  if (map.swizzle_bytes() != 0 && row > map.swizzle_bytes())
    return fmt::format("a row of its box has {} bytes, more than its swizzle's {}", row,
                       map.swizzle_bytes());
  return "";
}

}  // namespace

std::string TensorMapFlaw(const v1::Argument::TensorMap& map, Span base) {
  if (std::string flaw = FlawOfShape(map); !flaw.empty()) return flaw;
  if ((reinterpret_cast<uintptr_t>(base.data) + map.offset()) % kTensorGrain != 0)
    return "its tensor must start at a multiple of 16 bytes";
  // The largest tensor overflows 64 bits.
  auto end = static_cast<long double>(map.offset()) + map.extents(0) * map.element_bytes();
  for (int i = 1; i < map.extents_size(); ++i)
    end += static_cast<long double>(map.extents(i) - 1) * map.strides(i - 1);
  if (end > base.bytes)
    return fmt::format("its tensor ends at byte {:.0f} of a buffer of {}", end, base.bytes);
  return "";
}

}  // namespace ugtune
