#include "device/runtime/sizes.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "device/runtime/steps.h"

namespace ugtune {

int64_t Evaluate(const v1::Formula& formula, SizeValues sizes) {
  if (formula.kind() == v1::Formula::KIND_CONSTANT) return formula.value();
  if (formula.kind() == v1::Formula::KIND_SIZE) {
    if (formula.value() < 0 || std::cmp_greater_equal(formula.value(), sizes.size()))
      Broken("a formula reads size {}, and the call has {}", formula.value(), sizes.size());
    return sizes[formula.value()];
  }
  if (formula.operands_size() != 2) Broken("a formula has {} operands", formula.operands_size());
  const int64_t a = Evaluate(formula.operands(0), sizes);
  const int64_t b = Evaluate(formula.operands(1), sizes);
  switch (formula.kind()) {
    case v1::Formula::KIND_ADD: return a + b;
    case v1::Formula::KIND_SUB: return a - b;
    case v1::Formula::KIND_MUL: return a * b;
    case v1::Formula::KIND_DIV: return b == 0 ? 0 : a / b;
    case v1::Formula::KIND_MOD: return b == 0 ? 0 : a % b;
    case v1::Formula::KIND_MIN: return std::min(a, b);
    case v1::Formula::KIND_MAX: return std::max(a, b);
    default: Broken("a formula is of the unknown kind {}", static_cast<int>(formula.kind()));
  }
}

int64_t WorkspaceBytes(const v1::Artifact& artifact, SizeValues sizes, bool keeps) {
  StepPlan plan(artifact, keeps);
  plan.Resize(sizes);
  return plan.workspace_bytes();
}

v1::Artifact WithoutCode(v1::Artifact artifact) {
  for (v1::Artifact& part : *artifact.mutable_parts()) part = WithoutCode(std::move(part));
  for (v1::Artifact::Piece& piece : *artifact.mutable_pieces())
    *piece.mutable_artifact() = WithoutCode(std::move(*piece.mutable_artifact()));
  artifact.clear_source();
  artifact.clear_binary();
  artifact.clear_launches();
  // A copy, since what is cleared keeps its memory.
  return {artifact};
}

uint32_t BlocksOf(const v1::Launch& launch, SizeValues sizes) {
  return launch.has_blocks() ? std::max<int64_t>(Evaluate(launch.blocks(), sizes), 0)
                             : launch.grid().x();
}

bool HasFormulas(const v1::Argument::TensorMap& map) {
  return map.has_offset_formula() || map.extent_formulas_size() + map.stride_formulas_size() > 0;
}

v1::Argument::TensorMap TensorMapAt(v1::Argument::TensorMap map, SizeValues sizes) {
  const auto replace = [&](const auto& formulas, auto& values) {
    if (!formulas.empty()) values.Clear();
    for (const v1::Formula& formula : formulas) values.Add(Evaluate(formula, sizes));
  };
  if (map.has_offset_formula()) map.set_offset(Evaluate(map.offset_formula(), sizes));
  replace(map.extent_formulas(), *map.mutable_extents());
  replace(map.stride_formulas(), *map.mutable_strides());
  return map;
}

v1::Launch LaunchAt(v1::Launch launch, SizeValues sizes) {
  launch.mutable_grid()->set_x(BlocksOf(launch, sizes));
  for (v1::Argument& argument : *launch.mutable_arguments()) {
    if (argument.has_tensor_map())
      *argument.mutable_tensor_map() = TensorMapAt(argument.tensor_map(), sizes);
  }
  return launch;
}

}  // namespace ugtune
