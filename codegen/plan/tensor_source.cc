#include "codegen/plan/tensor_source.h"

#include <algorithm>
#include <numeric>

#include "base/util.h"
#include "codegen/plan/plan.h"

namespace ugtune {
namespace {

// Coordinates are signed 32-bit numbers, and those of padding must fit too.
constexpr int64_t kLongestTensorSide = int64_t{1} << 30;

// With a stride of 0 if the axes do not step through `offset` as one range.
TensorMap::Dimension DimensionOf(const Program& program, const Linear& offset, const Dim& dim) {
  TensorMap::Dimension dimension = {1, offset.Stride(dim.back()).value_or(0)};
  for (auto axis = dim.rbegin(); axis != dim.rend(); ++axis) {
    if (offset.Stride(*axis) != dimension.stride * dimension.extent) return {1, 0};
    dimension.extent *= program.axes[*axis].extent;
    if (program.axes[*axis].length && axis + 1 != dim.rend()) return {1, 0};
  }
  if (program.axes[dim[0]].length) dimension.length = LivePoints(program, dim);
  return dimension;
}

// True if the map's strides are constants, and none of its extents can be 0.
bool HasFixedSteps(const Program& program, Expr access) {
  const auto is_run_time = [&](int axis) { return program.axes[axis].length.has_value(); };
  const auto may_be_empty = [&](int axis) { return program.LengthOf(axis)->range.min < 1; };
  if (access->op == Op::kRead) {
    const std::vector<int>& axes = program.stages[access->temporary()].axes;
    if (!axes.empty() && std::any_of(axes.begin() + 1, axes.end(), is_run_time)) return false;
  }
  return NodesOf(Op::kSize, {access}).empty() && std::ranges::none_of(access->vars, may_be_empty);
}

// From its first element to its last, at most.
int64_t ElementsUnder(const Program& program, Expr access) {
  if (access->op == Op::kRead) return program.Points(program.stages[access->temporary()].axes);
  const Param& param = program.params[access->buffer()];
  if (param.strides.empty()) return param.elements();
  int64_t span = 1;
  for (size_t dim = 0; dim < param.shape.size(); ++dim)
    span += (param.shape[dim] - 1) * param.strides[dim].Range(program.sizes).max;
  return span;
}

}  // namespace

std::optional<TensorSource> TensorSourceOf(const Program& program, const Target& target,
                                           Expr operand, DType type, const Dim& rows,
                                           const Dim& across) {
  const Expr access = operand->op == Op::kCast ? operand->args[0] : operand;
  if (!target.Has(kTensorCopies) || target.alignment < kChunkBytes || !access->IsAccess() ||
      access->type != type || SizeOf(type) > 4 || !access->mask()->IsConst(1) ||
      !HasFixedSteps(program, access))
    return std::nullopt;
  const Linear offset = program.Offset(access);
  TensorSource source = {
      access,
      {type,
       offset.constant,
       {DimensionOf(program, offset, rows), DimensionOf(program, offset, across)}},
      offset.Where([&](Expr term, int64_t) {
        return !Intersects(term->vars, rows) && !Intersects(term->vars, across);
      })};
  TensorMap& map = source.map;
  TensorMap::Dimension others = {1, 0};
  for (const auto& [term, step] : source.others.terms)
    others.stride = std::gcd(others.stride, step);
  Formula unused;  // How much of the third extent a call lacks.
  for (auto& [term, step] : source.others.terms) {
    if (term->reads_memory || !term->range.Within({-kLongestTensorSide, kLongestTensorSide}))
      return std::nullopt;
    step /= others.stride;
    others.extent += std::abs(step) * (term->range.max - term->range.min);
    source.others.constant -= step * (step > 0 ? term->range.min : term->range.max);
    // A buffer of a run-time size may end with the last element that is read.
    if (program.sizes.empty()) continue;
    if (term->op != Op::kVar || step < 0) return std::nullopt;
    const Formula lacking = Formula::Apply(Op::kSub, Formula::Constant(term->extent()),
                                           LivePoints(program, term->vars));
    unused = Formula::Apply(Op::kAdd, unused,
                            Formula::Apply(Op::kMul, lacking, Formula::Constant(step)));
  }
  if (!unused.IsConst())
    others.length = Formula::Apply(Op::kSub, Formula::Constant(others.extent), unused);
  map.offset -= source.others.constant * others.stride;
  if (others.stride != 0) map.dimensions.push_back(others);

  const int chunk = kChunkBytes / SizeOf(type);
  int64_t last = map.offset;
  for (const TensorMap::Dimension& dimension : map.dimensions) {
    const bool fits = &dimension == map.dimensions.data()
                          ? dimension.stride == 1
                          : dimension.stride > 0 && dimension.stride % chunk == 0;
    if (!fits || dimension.extent > kLongestTensorSide) return std::nullopt;
    last += (dimension.extent - 1) * dimension.stride;
  }
  if (map.offset < 0 || map.offset % chunk != 0 || last >= ElementsUnder(program, access))
    return std::nullopt;
  return source;
}

}  // namespace ugtune
