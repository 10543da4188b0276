#pragma once

#include <string>
#include <string_view>
#include <utility>

#include "codegen/loops/loops.h"

namespace ugtune {

// With a type's name after it, the name of an Intrinsic.
constexpr std::string_view kAtomicAdd = "atomic_add_";

// The write's value is in the compute type, and its mask is a scalar.
inline Stmt AtomicAdd(const Routine& routine, const Write& write) {
  const DType type = routine.buffers[write.buffer].type;
  Intrinsic add = {.name = std::string(kAtomicAdd) + std::string(Name(type)),
                   .operands = {AddressOf(write.buffer, write.index),
                                {routine.builder->Cast(type, write.value)}},
                   .writes = {write.buffer}};
  if (write.mask->IsConst(1)) return add;
  return If{write.mask, {std::move(add)}, {}};
}

}  // namespace ugtune
