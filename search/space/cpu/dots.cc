// Which dot instruction a CPU nest can use, and along which axis.
#include "search/space/cpu/cpu_nest.h"

namespace ugtune {

Dim DepthAxis(const CpuNest& nest, int64_t group) {
  constexpr double kWellFilled = 0.8;
  const Dim axes = nest.shape.ReducedInOrder();
  return {*std::ranges::max_element(axes.rbegin(), axes.rend(), {}, [&](int axis) {
    return std::min(nest.Filled({axis}, group), kWellFilled);
  })};
}

DotChoice FindDot(const CpuNest& nest, bool staged) {
  const NestShape& shape = nest.shape;
  const auto is_deep = [&](Expr factor) { return Without(shape.reduced, factor->vars).empty(); };
  const auto has_deep_factors = [&](int id) {
    const Stage& stage = shape.program->stages[id];
    return stage.reduced.empty() || std::ranges::all_of(TermOf(stage).value->args, is_deep);
  };
  for (const Atom* row : AtomsFor(*shape.program, shape.stages, *shape.target)) {
    if (row->IsDot() && (staged || SizeOf(row->type) * row->depth() == 4) &&
        std::ranges::all_of(shape.stages, has_deep_factors))
      return {row, DepthAxis(nest, row->depth())};
  }
  return {};
}

bool HasQuads(const CpuNest& nest, const DotChoice& dot, Expr operand) {
  return dot.row != nullptr && !nest.shape.IsPacked(operand) &&
         nest.Stride(operand, dot.depth) == 1 && nest.Extent(dot.depth) % (4 * dot.group()) == 0;
}

}  // namespace ugtune
