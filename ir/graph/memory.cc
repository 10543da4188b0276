#include "ir/graph/memory.h"

#include <algorithm>
#include <numeric>
#include <optional>

#include "base/util.h"
#include "ir/expr/assumptions.h"
#include "ir/kernel/uncut.h"

namespace ugtune::cut {
namespace {

// The layout under which the value that `copy` reads lies just where `copy` would put it.
std::optional<Memory> LayoutInOutput(Flow& flow, const Value& copy) {
  IndexSpace& space = flow.space;
  const Param& param = flow.whole.params[copy.output];
  const std::vector<Expr>& read_at = copy.body->args;
  const std::vector<Expr> shape = flow.ShapeOf(copy.output);
  const std::vector<Expr> lengths = space.LengthsOf(flow.values[copy.body->temporary()].axes);
  const auto count = [&](const std::vector<Expr>& dimensions) {
    Expr elements = space.builder().Int(1);
    for (const Expr length : dimensions) elements = space.builder().Mul(elements, length);
    return elements;
  };
  if (!space.IsReshape(copy.indices, shape) || count(shape) != count(lengths)) return std::nullopt;

  Memory memory = {.param = copy.output, .order = std::vector<int>(lengths.size())};
  std::iota(memory.order.begin(), memory.order.end(), 0);
  const Expr flat = space.Flat(copy.indices, shape);
  const auto stride = [&](int dim) {
    double longest = 0;
    for (const int axis : read_at[dim]->vars)
      longest = std::max(longest, space.Estimate(StrideOf(Linear::Of(flat), axis).value()));
    return longest;
  };
  std::ranges::stable_sort(memory.order, std::greater(), stride);
  const auto ordered = [&](const std::vector<Expr>& list) {
    return Map(memory.order, [&](int dim) { return list[dim]; });
  };
  if (space.Flat(ordered(read_at), ordered(lengths)) != flat) return std::nullopt;
  if (param.strides.empty()) return memory;
  for (const int dim : memory.order) {
    const int place = IndexOf(copy.indices, read_at[dim]);
    if (place < 0 || shape[place] != lengths[dim]) return std::nullopt;
    memory.strides.push_back(param.strides[place]);
  }
  return memory;
}

}  // namespace

std::vector<Written> FindWritten(const Flow& flow) {
  std::vector<Written> written(flow.whole.params.size());
  for (int id = Count(flow.values) - 1; id >= 0; --id) {
    const Value& value = flow.values[id];
    for (const Expr load : Filter(NodesOf(Op::kLoad, value.Roots()), IsFinalRead))
      written[load->buffer()].read_after = id;
    if (!value.IsOutput()) continue;
    ++written[value.output].statements;
    written[value.output].scatters |= value.scatters;
  }
  return written;
}

Homes FindHomes(Flow& flow, const std::vector<Traits>& traits) {
  const std::vector<Written> written = FindWritten(flow);
  Homes homes = {.replaced = std::vector<bool>(flow.values.size())};
  for (int id = 0; id < Count(flow.values); ++id) {
    const Value& copy = flow.values[id];
    if (!copy.IsOutput() || copy.body->op != Op::kRead || copy.body->padded() ||
        std::ranges::any_of(copy.body->args, IsFromData))
      continue;
    const Written& output = written[copy.output];
    const int source = copy.body->temporary();
    if (flow.whole.params[copy.output].input || output.statements > 1 || output.scatters ||
        output.read_after >= 0 || homes.of_value.contains(source) || flow.values[source].snapshot ||
        traits[source].unpacks || traits[source].constant)
      continue;
    if (const std::optional<Memory> memory = LayoutInOutput(flow, copy)) {
      homes.of_value[source] = *memory;
      homes.replaced[id] = true;
    }
  }
  return homes;
}

}  // namespace ugtune::cut
