#pragma once

#include <optional>

#include "codegen/schedule/schedule.h"
#include "codegen/target/target.h"
#include "codegen/target/tensor_map.h"

namespace ugtune {

// An operand as the copy engine can fetch it.
struct TensorSource {
  Expr access = nullptr;
  // Along the tile's rows, across them, and perhaps along all other axes. Boxes are left at 1.
  TensorMap map;
  Linear others;  // That third coordinate.
};

// Nothing unless `operand` is a plain access to elements of `type`, with no mask, whose rows are
// contiguous and aligned.
std::optional<TensorSource> TensorSourceOf(const Program& program, const Target& target,
                                           Expr operand, DType type, const Dim& rows,
                                           const Dim& across);

}  // namespace ugtune
