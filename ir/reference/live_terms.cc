// Solves bounds from data for a reduction's axes, so that a short row of a long axis costs little.
#include <algorithm>
#include <map>
#include <optional>

#include "base/util.h"
#include "ir/reference/reference.h"

namespace ugtune {
namespace {

// Offsets may be anywhere in an i64, and so their differences outside it.
using Wide = __int128;
// Keeps products within a Wide.
constexpr int64_t kLargestFactor = 1 << 20;

// An integer that changes steadily with each of a reduction's axes.
struct Plane {
  Wide at_origin = 0;
  std::vector<Wide> slopes;

  Plane Plus(Wide times, const Plane& other) const {
    Plane sum = *this;
    sum.at_origin += times * other.at_origin;
    for (size_t i = 0; i < slopes.size(); ++i) sum.slopes[i] += times * other.slopes[i];
    return sum;
  }

  // The most that `sign` times it reaches below `extents`.
  Wide Peak(int sign, const std::vector<int64_t>& extents) const {
    Wide peak = sign * at_origin;
    for (size_t i = 0; i < slopes.size(); ++i)
      peak += std::max<Wide>(sign * slopes[i] * (extents[i] - 1), 0);
    return peak;
  }
};

class PlaneFinder {
 public:
  using Evaluator = std::function<Bounded(Expr)>;

  PlaneFinder(const Kernel& kernel, const std::vector<int>& over, Evaluator evaluate)
      : kernel_(kernel),
        over_(over),
        extents_(kernel.Extents(over)),
        level_{.slopes = std::vector<Wide>(over.size())},
        evaluate_(std::move(evaluate)) {}

  // It is at least 0 at each term that `bound` leaves. There is none if a side wraps or is unknown.
  std::optional<Plane> Slack(const SumRules::Test& bound) {
    const std::optional<Plane> a = Of(bound.test->args[bound.voids_if ? 1 : 0]);
    const std::optional<Plane> b = Of(bound.test->args[bound.voids_if ? 0 : 1]);
    if (!a || !b) return std::nullopt;
    Plane slack = b->Plus(-1, *a);
    if ((bound.test->op == Op::kLt) != bound.voids_if) --slack.at_origin;
    return slack;
  }

 private:
  std::optional<Plane> Of(Expr node) {
    if (const auto found = known_.find(node); found != known_.end()) return found->second;
    const std::optional<Plane> plane = Derive(node);
    const Interval limits = LimitsOf(node->type);
    const bool fits =
        plane && plane->Peak(1, extents_) <= limits.max && -plane->Peak(-1, extents_) >= limits.min;
    return known_[node] = fits ? plane : std::nullopt;
  }

  // SumRules has let only these operators through.
  std::optional<Plane> Derive(Expr node) {
    Plane plane = level_;
    if (!Intersects(node->vars, over_)) {
      const Bounded value = evaluate_(node);
      plane.at_origin = value.integer;
      return value.error == 0 ? std::optional(plane) : std::nullopt;
    }
    if (node->op == Op::kVar) {
      plane.slopes[IndexOf(over_, node->var())] = node->extent() > 1 ? 1 : 0;
      return plane;
    }
    if (node->op == Op::kRead) return Of(kernel_.statements[node->temporary()].value);
    std::optional<Plane> a = Of(node->args[0]);
    const std::optional<Plane> b = Of(node->args.back());
    if (!a || !b) return std::nullopt;
    switch (node->op) {
      case Op::kAdd: return a->Plus(1, *b);
      case Op::kSub: return a->Plus(-1, *b);
      case Op::kNeg: return plane.Plus(-1, *a);
      case Op::kCast: return a;
      default: break;
    }
    const bool first_is_factor = node->args[0]->IsConst();
    const Wide factor = (first_is_factor ? a : b)->at_origin;
    if (factor > kLargestFactor || factor < -kLargestFactor) return std::nullopt;
    return plane.Plus(factor, first_is_factor ? *b : *a);
  }

  const Kernel& kernel_;
  const std::vector<int>& over_;
  const std::vector<int64_t> extents_;
  const Plane level_;
  const Evaluator evaluate_;
  std::map<Expr, std::optional<Plane>> known_;
};

}  // namespace

void Reference::KeepLive(Terms& terms) {
  const std::vector<SumRules::Test>& bounds = rules_->Of(terms.node).bounds;
  if (bounds.empty() || Product(terms.extents) == 0) return;
  const std::vector<int64_t> whole = terms.extents;
  std::vector<int64_t> ends = whole;
  Batch batch = BatchAt(terms.node->vars, terms.point);
  PlaneFinder finder(kernel_, terms.over, [&](Expr node) { return Values(node, batch)[0]; });
  for (const SumRules::Test& bound : bounds) {
    const std::optional<Plane> slack = finder.Slack(bound);
    if (!slack) continue;
    const Wide peak = slack->Peak(1, whole);
    if (peak < 0) ends[0] = 0;
    for (size_t i = 0; i < whole.size() && peak >= 0; ++i) {
      const Wide slope = slack->slopes[i];
      if (slope == 0) continue;
      // From the corner where the slack peaks, so many steps along this axis leave some.
      const auto steps =
          static_cast<int64_t>(std::min<Wide>(peak / (slope < 0 ? -slope : slope), whole[i]));
      if (slope < 0) {
        ends[i] = std::min(ends[i], steps + 1);
      } else {
        terms.origin[i] = std::max(terms.origin[i], whole[i] - 1 - steps);
      }
    }
  }
  for (size_t i = 0; i < whole.size(); ++i)
    terms.extents[i] = std::max<int64_t>(ends[i] - terms.origin[i], 0);
}

}  // namespace ugtune
