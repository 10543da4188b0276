#include "codegen/target/atom.h"

namespace ugtune {

std::vector<Atom> CpuAtoms() {
  const Fragment pair = {{}, {{false, 2, 1}}};
  return {{"dot", "bf16", DType::kBF16, DType::kF32, kAvx512Bf16, 2, pair, pair, {}}};
}

}  // namespace ugtune
