#include "search/model/estimate.h"

#include <algorithm>
#include <map>

#include "base/util.h"

namespace ugtune {
namespace {

// How far one run of the loops from `level` inward is sure to get along each axis, and how many
// such runs are sure to happen.
struct Segment {
  std::map<int, int64_t> reach;
  double runs = 1;
};

Segment SegmentAt(const Program& program, const NestPlan& nest, int level) {
  Segment segment;
  for (const Domain& dim : nest.domains) {
    int64_t size = 1;
    int64_t span = 1;
    for (const PlacedFactor& factor : nest.factors) {
      if (factor.dim != dim.axes || !factor.IsInside(level)) continue;
      size *= factor.size;
      span += (factor.size - 1) * factor.stride;
    }
    const int64_t whole_runs = dim.extent / span;
    segment.runs *= static_cast<double>(std::max<int64_t>(whole_runs, 1));
    // Where the edge cuts it short, its steps may be far apart.
    int64_t left = whole_runs > 0 ? size : (size == span ? dim.extent : 1);
    if (dim.axes[0] == kPartsAxis || (dim.axes.size() > 1 && size != span)) continue;
    for (auto axis = dim.axes.rbegin(); axis != dim.axes.rend() && left > 0; ++axis) {
      segment.reach[*axis] = std::min(left, program.axes[*axis].extent);
      left /= program.axes[*axis].extent;
    }
  }
  return segment;
}

// Where windows overlap, as in a convolution, the axis that would revisit elements is left out.
double LeastElements(const Linear& offset, const Segment& segment, const Program& program) {
  std::multimap<int64_t, int> axes_by_step;
  for (const auto& [term, coefficient] : offset.terms) {
    if (term->op != Op::kVar) return 0;
    axes_by_step.emplace(std::abs(coefficient), term->var());
  }
  double elements = 1;
  int64_t span = 1;
  int64_t last_reach = 1;
  int64_t last_span = 0;
  for (const auto& [step, axis] : axes_by_step) {
    const int64_t reach = segment.reach.contains(axis) ? segment.reach.at(axis) : 1;
    if (reach == 1) continue;
    if (step < span) {
      if (reach <= last_reach || step < span - last_span) continue;
      elements /= static_cast<double>(last_reach);
      span -= last_span;
    }
    elements *= static_cast<double>(reach);
    last_reach = reach;
    last_span = step * (program.axes[axis].extent - 1);
    span += last_span;
  }
  return elements;
}

}  // namespace

double LeastBytesFetched(const Program& program, const NestPlan& nest, int64_t capacity) {
  const auto skips = [](const Domain& domain) {
    return !domain.tests.empty() || domain.length != nullptr;
  };
  if (std::ranges::any_of(nest.domains, skips) || nest.nest.combines || nest.scatter) return 0;
  // A packed value may be smaller than what it was computed from.
  const auto is_read = [&](Expr node) { return node->IsAccess() || nest.Packed(node) == nullptr; };
  const std::vector<Expr> loads = Filter(Reachable(nest.Roots(program), is_read), [](Expr node) {
    return node->op == Op::kLoad && node->mask()->IsConst(1);
  });
  int levels = 0;
  for (const PlacedFactor& factor : nest.factors) levels = std::max(levels, factor.level + 1);

  double most = 0;
  for (int level = 0; level <= levels; ++level) {
    const Segment segment = SegmentAt(program, nest, level);
    std::map<int, double> bytes_by_buffer;
    for (const Expr load : loads) {
      double bytes = LeastElements(program.Offset(load), segment, program) * SizeOf(load->type);
      for (const StagingPlan& staging : nest.staged) {
        // These loops read a copy, which may be smaller than its sources.
        const bool as_large = (staging.value == load || staging.value->op == Op::kCast) &&
                              SizeOf(staging.type) >= SizeOf(load->type);
        if (staging.level < level && !as_large && Contains(Reachable({staging.value}), load))
          bytes = 0;
      }
      bytes_by_buffer[load->buffer()] = std::max(bytes_by_buffer[load->buffer()], bytes);
    }
    double excess = -static_cast<double>(capacity);
    for (const auto& [buffer, bytes] : bytes_by_buffer) excess += bytes;
    if (excess <= 0) break;
    most = std::max(most, segment.runs * excess);
  }
  return most;
}

}  // namespace ugtune
