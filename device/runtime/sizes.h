#pragma once

#include <cstdint>
#include <span>

#include "ugtune/v1/artifact.pb.h"

// What an artifact's formulas come to, for one call's run-time sizes.
namespace ugtune {

constexpr int64_t kWorkspaceAlignment = 256;

// In the signature's order.
using SizeValues = std::span<const int64_t>;

int64_t Evaluate(const v1::Formula& formula, SizeValues sizes);

// What a call at these sizes needs. One that `keeps` has what its setup writes elsewhere.
int64_t WorkspaceBytes(const v1::Artifact& artifact, SizeValues sizes, bool keeps = false);
// All that WorkspaceBytes reads of it, which is little enough to keep.
v1::Artifact WithoutCode(v1::Artifact artifact);
uint32_t BlocksOf(const v1::Launch& launch, SizeValues sizes);

bool HasFormulas(const v1::Argument::TensorMap& map);
// The same, with the values of its formulas in its plain fields.
v1::Argument::TensorMap TensorMapAt(v1::Argument::TensorMap map, SizeValues sizes);
// Likewise for its grid and its tensor maps.
v1::Launch LaunchAt(v1::Launch launch, SizeValues sizes);

}  // namespace ugtune
