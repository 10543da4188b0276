#include "ir/kernel/layout.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/util.h"
#include "ir/kernel/prover.h"
#include "ir/kernel/sizes.h"

namespace ugtune {
namespace {

// For the sizes at which the buffer has elements.
Prover ProverOfElements(const Kernel& kernel, const Param& param) {
  Prover prover(kernel);
  for (const auto& [dim, length] : param.lengths) prover.AssumePositive(length);
  return prover;
}

void RequireModestSpan(const Kernel& kernel, const Param& param) {
  __int128 span = 0;
  for (size_t dim = 0; dim < param.strides.size(); ++dim) {
    const Interval stride = param.strides[dim].Range(kernel.sizes);
    span += std::max(-__int128{stride.min}, __int128{stride.max}) * (param.shape[dim] - 1);
  }
  if (span >= kMostElements)
    Refuse("with its strides, `{}` spans over {} elements", param.name, kMostElements);
}

void RequireDistinctElements(const Kernel& kernel, const Param& param) {
  Prover prover = ProverOfElements(kernel, param);
  std::vector<Prover::Digit> digits;
  for (int dim = 0; dim < Count(param.strides); ++dim)
    digits.push_back({prover.Of(param.strides[dim]), prover.Of(param.Length(dim))});
  if (prover.AreNested(digits)) return;
  const auto text = [&](const Formula& stride) { return stride.Text(kernel.sizes); };
  Refuse("with strides of ({}), elements of the output `{}` may overlap{}",
         fmt::join(Map(param.strides, text), ", "), param.name,
         kernel.sizes.empty() ? "" : " at some of its sizes");
}

}  // namespace

void NormalizeStrides(Kernel& kernel, int param) {
  Param& buffer = kernel.params[param];
  if (buffer.strides.empty()) return;
  std::vector<Formula> strides = std::exchange(buffer.strides, {});
  if (buffer.elements() == 0) return;
  const std::vector<Formula> dense = buffer.Strides();
  Prover prover = ProverOfElements(kernel, buffer);
  bool is_dense = true;
  for (size_t dim = 0; dim < strides.size(); ++dim) {
    const bool matters = buffer.shape[dim] > 1;
    strides[dim] = matters ? Settled(strides[dim], kernel.sizes) : Formula::Constant(0);
    is_dense =
        is_dense && (!matters || prover.Equal(prover.Of(strides[dim]), prover.Of(dense[dim])));
  }
  if (!is_dense) buffer.strides = std::move(strides);
}

void SetStrides(Kernel& kernel, int param, std::vector<Formula> strides) {
  Param& buffer = kernel.params[param];
  if (buffer.scalar) Refuse("`{}` is a scalar, so it has no strides", buffer.name);
  if (strides.size() != buffer.shape.size()) {
    Refuse("`{}` has {} dimensions, but {} strides are given", buffer.name, buffer.shape.size(),
           strides.size());
  }
  buffer.strides = std::move(strides);
  NormalizeStrides(kernel, param);
  RequireModestSpan(kernel, buffer);
  if (buffer.output) RequireDistinctElements(kernel, buffer);
}

Strided LayoutOf(const Param& param, const std::vector<int64_t>& sizes) {
  const auto value = [&](const Formula& formula) { return formula.At(sizes); };
  return {Map(LengthsOf(param), value), Map(param.Strides(), value)};
}

}  // namespace ugtune
