#include "codegen/plan/dot_terms.h"

#include <algorithm>
#include <map>
#include <tuple>

#include "base/util.h"
#include "codegen/plan/void_terms.h"

namespace ugtune {
namespace {

// The offset is itself a factor of the excess, so it must fit too.
std::optional<int64_t> OffsetInto(const Interval& allowed, Expr factor) {
  if (IsFloat(factor->type) || factor->range.Within(allowed)) return 0;
  const int64_t offset = allowed.min - factor->range.min;
  if (factor->range.max + offset > allowed.max || !Interval{offset, offset}.Within(allowed))
    return std::nullopt;
  return offset;
}

std::vector<DotTerm> WaysToTake(const Atom& dot, Expr product) {
  std::vector<DotTerm> ways;
  for (const int first : {0, 1}) {
    const std::array factors = {product->args[first], product->args[1 - first]};
    const std::optional<int64_t> a = OffsetInto(dot.ranges[0], factors[0]);
    const std::optional<int64_t> b = OffsetInto(dot.ranges[1], factors[1]);
    if (a && b && (*a == 0 || *b == 0) && (factors[0] != factors[1] || *a == *b))
      ways.push_back({factors, {*a, *b}});
  }
  return ways;
}

}  // namespace

std::optional<std::vector<DotTerm>> DotTermsOf(const Atom& dot, const Program& program,
                                               const std::vector<int>& stages, const Dim& lanes,
                                               const Dim& rows) {
  // A factor that several sums share is staged once, so it has one offset.
  std::map<Expr, int64_t> offsets;
  const auto disagrees = [&](const DotTerm& way) {
    return std::ranges::any_of(std::array{0, 1}, [&](int i) {
      return offsets.contains(way.factors[i]) && offsets[way.factors[i]] != way.offsets[i];
    });
  };
  const auto cost = [&](const DotTerm& way) {
    const Expr summed = way.Summed();
    if (summed == nullptr) return std::tuple(0, int64_t{0}, kNoIds);
    return std::tuple(Intersects(summed->vars, lanes) ? 1 : 2, program.Points(summed->vars),
                      summed->buffers);
  };
  std::vector<DotTerm> terms;
  for (const int id : stages) {
    const Stage& stage = program.stages[id];
    if (stage.reduced.empty()) continue;
    if (stage.value->type != dot.sums) return std::nullopt;
    std::vector<DotTerm> ways = WaysToTake(dot, TermOf(stage).value);
    std::erase_if(ways, disagrees);
    std::erase_if(ways, [&](const DotTerm& way) {
      return !rows.empty() &&
             (Intersects(way.factors[0]->vars, lanes) || Intersects(way.factors[1]->vars, rows));
    });
    if (ways.empty())
      return lanes.empty() || !rows.empty() ? std::nullopt : DotTermsOf(dot, program, stages);
    const DotTerm& term = terms.emplace_back(std::ranges::min(ways, {}, cost));
    for (const int i : {0, 1}) offsets[term.factors[i]] = term.offsets[i];
  }
  return terms;
}

}  // namespace ugtune
