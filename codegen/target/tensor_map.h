#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "ir/expr/dtype.h"
#include "ir/expr/formula.h"

namespace ugtune {

// The copy engine writes, and a warpgroup reads, panels whose rows have one of these sizes. The
// 16-byte chunks of a row change places, in a pattern that repeats after so many rows.
constexpr std::array<int, 3> kPanelBytes = {32, 64, 128};
constexpr int kPanelRows = 8;

// A box has at most so many elements on a side.
constexpr int64_t kLongestBoxSide = 256;

// A buffer as Hopper's copy engine sees it. Whatever lies outside the extents reads as 0.
struct TensorMap {
  struct Dimension {
    int64_t extent = 1;
    int64_t stride = 1;
    int64_t box = 1;                // How much one copy takes.
    std::optional<Formula> length;  // If set, the extent at run time.
    bool operator==(const Dimension&) const = default;
  };
  DType type = DType::kF32;
  int64_t offset = 0;                 // Of its first element. All of these count elements.
  std::vector<Dimension> dimensions;  // Innermost first.
  bool rounds_to_tf32 = false;
  bool operator==(const TensorMap&) const = default;
};

}  // namespace ugtune
