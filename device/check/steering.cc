#include "device/check/steering.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <optional>
#include <set>
#include <vector>

#include "base/util.h"

namespace ugtune {
namespace {

using Kind = SteeringUse::Kind;

constexpr int kMostSummands = 64;
// Garbage offsets lie this near an end, where samples are dense.
constexpr int64_t kGarbageDepth = 12;
// One that belongs beyond the other end makes a row as long as all the others together. Among more
// offsets than these, just one does.
constexpr int64_t kFewOffsets = 32;
constexpr int64_t kFarOffset = 5;

bool ReadsData(Expr node) { return node->reads_memory || !NodesOf(Op::kScalar, {node}).empty(); }

// A sum of elements of one integer input, and of what reads no data.
class DataSum {
 public:
  struct Term {
    Expr element = nullptr;
    int sign = 1;
  };

  DataSum(const Kernel& kernel, Expr plus, Expr minus = nullptr) : kernel_(kernel) {
    Add(plus, 1);
    if (minus != nullptr) Add(minus, -1);
  }

  // Nothing, if the value is no such sum.
  std::optional<int> param() const {
    return fits_ && !terms_.empty() ? std::optional(terms_[0].element->buffer()) : std::nullopt;
  }
  const std::vector<Term>& terms() const { return terms_; }
  const Interval& rest() const { return rest_; }
  // True if the rest moves along an axis, and the data stays.
  bool BoundsAnAxis() const {
    return std::ranges::any_of(axes_, [&](int axis) {
      return std::ranges::none_of(terms_, [&](const Term& t) { return t.element->Uses(axis); });
    });
  }

 private:
  void Add(Expr node, int sign) {
    fits_ = fits_ && IsInteger(node->type) && ++summands_ <= kMostSummands;
    if (!fits_) return;
    if (node->op == Op::kRead) return Add(kernel_.statements[node->temporary()].value, sign);
    if (node->op == Op::kLoad || node->op == Op::kScalar) {
      terms_.push_back({node, sign});
      fits_ = node->buffer() == terms_[0].element->buffer();
    } else if (!ReadsData(node)) {
      AddToRest(node, sign);
    } else if (node->op == Op::kAdd || node->op == Op::kSub) {
      Add(node->args[0], sign);
      Add(node->args[1], node->op == Op::kAdd ? sign : -sign);
    } else if (node->op == Op::kCast || node->op == Op::kNeg) {
      Add(node->args[0], node->op == Op::kCast ? sign : -sign);
    } else if (node->op == Op::kMin || node->op == Op::kMax || node->op == Op::kSelect) {
      // A clamp, or a choice of -1, leaves the sensible values alone.
      const Expr last = node->args.back();
      Add(ReadsData(last) ? last : node->args[node->args.size() - 2], sign);
    } else {
      fits_ = false;
    }
  }

  void AddToRest(Expr node, int sign) {
    fits_ = node->range.Within({-kMostElements, kMostElements});
    if (!fits_) return;
    rest_.min += sign > 0 ? node->range.min : -node->range.max;
    rest_.max += sign > 0 ? node->range.max : -node->range.min;
    Append(axes_, node->vars);
  }

  const Kernel& kernel_;
  std::vector<Term> terms_;
  Interval rest_ = {0, 0};
  std::vector<int> axes_;
  int summands_ = 0;
  bool fits_ = true;
};

// How one input bounds axes.
struct BoundingUse {
  std::set<Expr> from_below;
  std::set<Expr> from_above;
  int64_t reach = INT64_MAX;  // Greater values change nothing.
};

std::map<int, BoundingUse> BoundingUses(const Kernel& kernel) {
  std::map<int, BoundingUse> uses;
  for (const Expr node : kernel.Nodes()) {
    if (node->op != Op::kLt && node->op != Op::kLe) continue;
    const DataSum sum(kernel, node->args[0], node->args[1]);
    if (!sum.param() || !sum.BoundsAnAxis()) continue;
    BoundingUse& use = uses[*sum.param()];
    for (const auto& [element, sign] : sum.terms())
      (sign > 0 ? use.from_below : use.from_above).insert(element);
    use.reach = std::min(use.reach, std::max(sum.rest().max, -sum.rest().min) + 1);
  }
  return uses;
}

// The longest dimension that `param` points into, as in `x[start[b] + j]`.
int64_t IndexedExtent(const Kernel& kernel, int param) {
  int64_t longest = 0;
  for (const Expr node : kernel.Nodes()) {
    const std::vector<int64_t> shape =
        node->IsAccess() ? kernel.ShapeOf(node) : std::vector<int64_t>();
    for (size_t dim = 0; dim < shape.size(); ++dim) {
      if (DataSum(kernel, node->args[dim]).param() == param)
        longest = std::max(longest, shape[dim]);
    }
  }
  return longest;
}

Kind KindOf(const Kernel& kernel, const std::map<int, BoundingUse>& uses, int param) {
  const BoundingUse& use = uses.at(param);
  // The same element on both sides is a window.
  if (!use.from_below.empty() && !use.from_above.empty())
    return use.from_below == use.from_above ? Kind::kLength : Kind::kOffsets;
  const bool paired = std::ranges::any_of(uses, [&](const auto& other) {
    return (use.from_below.empty() ? other.second.from_above : other.second.from_below).empty() &&
           kernel.params[other.first].shape == kernel.params[param].shape;
  });
  if (!paired || kernel.params[param].elements() == 1) return Kind::kLength;
  return use.from_above.empty() ? Kind::kBegins : Kind::kEnds;
}

// The default range says nothing about an input's use.
Interval WithinDeclared(const Param& param, Interval values) {
  Param usual = param;
  usual.UseDefaultRange();
  const Interval limits = LimitsOf(param.type);
  values.min = std::clamp(values.min, limits.min, limits.max);
  values.max = std::clamp(values.max, values.min, limits.max);
  const Interval common = {std::max(values.min, Saturate(std::ceil(param.low), param.type)),
                           std::min(values.max, Saturate(std::ceil(param.high) - 1, param.type))};
  const bool declared = param.low != usual.low || param.high != usual.high;
  return declared && common.min <= common.max ? common : values;
}

int64_t ShareOf(const Interval& values, double share) {
  return values.min + static_cast<int64_t>(share * static_cast<double>(values.max - values.min));
}

int64_t DrawFrom(const Interval& values, uint64_t bits) {
  return values.min + static_cast<int64_t>(bits % (values.max - values.min + 1));
}

// The share of all the work that comes before `row`.
double ShareBefore(int64_t row, int64_t rows, bool skewed) {
  if (row == 0 || row >= rows) return row == 0 ? 0 : 1;
  if (!skewed || rows < 4) {
    const double jitter = static_cast<double>(Mix(row) >> 11) * 0x1p-53 - 0.5;
    return (static_cast<double>(row) + jitter) / static_cast<double>(rows);
  }
  // The first and the last row are empty, and the second has a quarter of the work.
  if (row == 1 || row == rows - 1) return row == 1 ? 0 : 1;
  // Of the rest, groups of up to eight leave all their work to their last.
  const int64_t group = int64_t{1} << Mix(row / 8) % 4;
  const int64_t first = row - row % group;
  return 0.25 + 0.75 * static_cast<double>(first) / static_cast<double>(rows);
}

int64_t SensibleValue(const Param& param, const SteeringUse& use, Steering steering, uint64_t seed,
                      int64_t element) {
  const Interval& values = use.values;
  const int64_t count = param.elements();
  const bool skewed = steering == Steering::kSkewed;
  if (use.IsSorted()) {
    const int64_t rows = use.kind == Kind::kOffsets ? count - 1 : count;
    return ShareOf(values, ShareBefore(element + (use.kind == Kind::kEnds ? 1 : 0), rows, skewed));
  }
  if (steering == Steering::kHalfway && use.kind == Kind::kLength) return use.Halfway();
  if (count == 1 && steering == Steering::kTypical) return ShareOf(values, 0.5);
  // No work at all, or a store that runs just past the end.
  if (count == 1 && skewed) return use.kind == Kind::kLength ? values.min : values.max + 1;
  if (!skewed) return DrawFrom(values, Mix(seed + element));
  // Neighbours are often equal, as in the lanes of one vector.
  const uint64_t bits = Mix(seed + (Mix(element / 16) % 2 == 0 ? element : element / 4 * 4));
  const std::array favourites = {values.min, values.max, ShareOf(values, 0.3)};
  return bits % 2 == 0 ? favourites.at(bits / 2 % 3) : DrawFrom(values, bits / 2);
}

}  // namespace

std::map<int, SteeringUse> SteeringUses(const Kernel& kernel) {
  std::map<int, SteeringUse> uses;
  const std::map<int, BoundingUse> bounding = BoundingUses(kernel);
  for (const auto& [param, use] : bounding) {
    const Kind kind = KindOf(kernel, bounding, param);
    const int64_t extent = kind == Kind::kOffsets ? IndexedExtent(kernel, param) : 0;
    uses[param] = {kind, {0, std::max(use.reach, extent)}, use.reach};
  }
  for (const Statement& statement : kernel.statements) {
    for (int dim = 0; statement.scatters && dim < Count(statement.indices); ++dim) {
      const DataSum index(kernel, statement.indices[dim]);
      if (!index.param() || index.terms().size() > 1 || index.terms()[0].sign < 0) continue;
      const int64_t last = kernel.params[statement.output].shape[dim] - 1;
      uses.emplace(*index.param(),
                   SteeringUse{Kind::kIndex, {-index.rest().min, last - index.rest().max}});
    }
  }
  for (auto& [param, use] : uses) use.values = WithinDeclared(kernel.params[param], use.values);
  return uses;
}

int64_t SteeringValue(const Param& param, const SteeringUse& use, Steering steering, uint64_t seed,
                      int64_t element) {
  const int64_t sensible = SensibleValue(param, use, steering, seed, element);
  if (steering != Steering::kBelow && steering != Steering::kAbove) return sensible;
  const Interval limits = LimitsOf(param.type);
  const uint64_t bits = Mix(seed, element);
  if (element == 0 && steering == Steering::kAbove) return limits.max;
  if (element == 0) return bits % 2 == 0 ? limits.min : -1;
  const bool rationed = use.IsSorted() && param.elements() > kFewOffsets;
  if (rationed && element == kFarOffset) return limits.max;
  const int64_t depth = std::min(element, param.elements() - 1 - element);
  if (bits % 3 != 0 || (use.IsSorted() && depth >= kGarbageDepth)) return sensible;
  const std::array<int64_t, 6> garbage = {
      limits.min, limits.max, -1, use.values.max + 1,
      // In range, if it is cut to 32 bits.
      sensible + (int64_t{1} << 32),
      SensibleValue(param, use, steering, seed, std::max<int64_t>(element - 3, 0))};
  const int64_t value = garbage.at(bits / 3 % garbage.size());
  const bool far = element == depth ? value > use.values.max : value < 0;
  return rationed && far ? garbage[element == depth ? 0 : 1] : value;
}

}  // namespace ugtune
