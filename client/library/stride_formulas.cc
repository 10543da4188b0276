#include "client/library/stride_formulas.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <ranges>
#include <utility>

#include "base/util.h"

namespace ugtune {
namespace {

// A stride's size, as a number times what it shares with all coarser strides.
struct Step {
  int64_t count = 1;
  Formula unit = Formula::Constant(1);

  // A step of `slope` * `length` + `base` of these units.
  Step Along(const Formula& length, int64_t slope, int64_t base) const {
    const int64_t common = std::gcd(slope, base);
    const Formula scaled = Formula::Apply(Op::kMul, length, Formula::Constant(slope / common));
    const Formula pitch = Formula::Apply(Op::kAdd, scaled, Formula::Constant(base / common));
    return {common, Formula::Apply(Op::kMul, unit, pitch)};
  }
  // How many units make a stride of this view, or 0 if no whole number does.
  int64_t UnitsIn(const SeenView& view, int dim) const {
    const int64_t stride = std::abs(view.elements.strides[dim]);
    const int64_t each = unit.At(view.sizes);
    return each > 0 && stride % each == 0 ? stride / each : 0;
  }
};

Step NextStep(const Param& param, int dim, int finer, const Step& step, const SeenView& view,
              const std::vector<SeenView>& earlier) {
  const int64_t units = step.UnitsIn(view, dim);
  if (units == 0) return {std::abs(view.elements.strides[dim])};
  if (!param.lengths.contains(finer)) return {units, step.unit};
  const int64_t extent = view.elements.extents[finer];
  if (units == step.count * extent) return step.Along(param.Length(finer), step.count, 0);
  for (const SeenView& other : std::views::reverse(earlier)) {
    const int64_t run = extent - other.elements.extents[finer];
    if (run == 0 || other.elements.extents[dim] == 1 || step.UnitsIn(other, dim) == 0) continue;
    const int64_t rise = units - step.UnitsIn(other, dim);
    const int64_t slope = rise / run;
    // Less than one step below, since every other one of 2 * T - 1 is T.
    if (rise % run == 0 && slope >= 0 && units - slope * extent > -step.count)
      return step.Along(param.Length(finer), slope, units - slope * extent);
  }
  return {units, step.unit};
}

}  // namespace

std::vector<Formula> StrideFormulas(const Param& param, const SeenView& view,
                                    const std::vector<SeenView>& earlier) {
  const Strided& elements = view.elements;
  std::vector<int> order;
  for (int dim = Count(param.shape) - 1; dim >= 0; --dim) {
    if (param.shape[dim] > 1 && elements.strides[dim] != 0) order.push_back(dim);
  }
  std::ranges::stable_sort(order, {}, [&](int dim) {
    return std::pair(std::abs(elements.strides[dim]), elements.extents[dim] > 1);
  });
  std::vector<Formula> strides(param.shape.size());
  Step step;
  int finer = -1;
  for (const int dim : order) {
    step = NextStep(param, dim, std::exchange(finer, dim), step, view, earlier);
    const int64_t count = elements.strides[dim] < 0 ? -step.count : step.count;
    strides[dim] = Formula::Apply(Op::kMul, step.unit, Formula::Constant(count));
  }
  return strides;
}

}  // namespace ugtune
