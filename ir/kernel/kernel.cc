#include "ir/kernel/kernel.h"

#include <algorithm>
#include <numeric>

#include "base/util.h"

namespace ugtune {

void Param::UseDefaultRange() {
  const bool has_sign = IsFloat(type) || IsSigned(type);
  high = type == DType::kBool ? 2 : (IsFloat(type) ? 1 : (has_sign ? 8 : 16));
  low = has_sign ? -high : 0;
}

Formula Param::Length(int dim) const {
  return lengths.contains(dim) ? lengths.at(dim) : Formula::Constant(shape[dim]);
}

std::vector<Formula> Param::Strides() const {
  if (!strides.empty()) return strides;
  std::vector<Formula> dense(shape.size(), Formula::Constant(1));
  for (int dim = Count(shape) - 1; dim > 0; --dim)
    dense[dim - 1] = Formula::Apply(Op::kMul, dense[dim], Length(dim));
  return dense;
}

Interval Strided::Span() const {
  Interval span = {offset, offset};
  for (size_t i = 0; i < extents.size(); ++i)
    (strides[i] < 0 ? span.min : span.max) += strides[i] * (extents[i] - 1);
  return span;
}

int64_t Strided::ElementAt(const std::vector<int64_t>& point) const {
  return std::inner_product(point.begin(), point.end(), strides.begin(), offset);
}

std::vector<int> Strided::Significance() const {
  std::vector<int> order;
  for (int i = 0; i < Count(extents); ++i) {
    if (extents[i] > 1) order.push_back(i);
  }
  std::ranges::stable_sort(order, std::greater(), [&](int i) { return std::abs(strides[i]); });
  return order;
}

bool Strided::IsNested() const {
  const std::vector<int> order = Significance();
  int64_t reach = 0;
  for (auto i = order.rbegin(); i != order.rend(); ++i) {
    if (std::abs(strides[*i]) <= reach) return false;
    reach += std::abs(strides[*i]) * (extents[*i] - 1);
  }
  return true;
}

std::optional<std::vector<int64_t>> Strided::PointOf(int64_t element) const {
  int64_t rest = element - Span().min;
  if (rest < 0 || count() == 0) return std::nullopt;
  std::vector<int64_t> point(extents.size());
  for (const int i : Significance()) {
    const int64_t steps = rest / std::abs(strides[i]);
    if (steps >= extents[i]) return std::nullopt;
    rest -= steps * std::abs(strides[i]);
    point[i] = strides[i] < 0 ? extents[i] - 1 - steps : steps;
  }
  if (rest != 0) return std::nullopt;
  return point;
}

bool Strided::DisjointFrom(const Strided& other) const {
  if (count() == 0 || other.count() == 0) return true;
  const Interval ours = Span();
  const Interval theirs = other.Span();
  if (ours.max < theirs.min || theirs.max < ours.min) return true;

  // Interleaved sets are disjoint if their remainders are, for some stride as the modulus.
  const auto remainders = [](Strided set, int64_t modulus) {
    for (int64_t& stride : set.strides) stride = stride % modulus == 0 ? 0 : stride;
    return set.Span();
  };
  std::vector<int64_t> moduli = strides;
  Append(moduli, other.strides);
  moduli.push_back(std::reduce(moduli.begin(), moduli.end(), int64_t{0},
                               [](int64_t a, int64_t b) { return std::gcd(a, b); }));
  return std::ranges::any_of(moduli, [&](int64_t modulus) {
    modulus = std::abs(modulus);
    if (modulus < 2) return false;
    const Interval a = remainders(*this, modulus);
    const Interval b = remainders(other, modulus);
    return CeilDiv(a.min - b.max, modulus) > FloorDiv(a.max - b.min, modulus);
  });
}

std::vector<int64_t> Kernel::Extents(const std::vector<int>& axis_ids) const {
  return Map(axis_ids, [&](int axis) { return axes[axis].extent; });
}

std::vector<int64_t> Kernel::ShapeOf(Expr access) const {
  return access->op == Op::kLoad ? params[access->buffer()].shape
                                 : Extents(statements[access->temporary()].axes);
}

bool Kernel::ReadsInPlace(Expr read) const {
  return std::ranges::equal(
      read->args, statements[read->temporary()].axes,
      [](Expr index, int axis) { return index->op == Op::kVar && index->var() == axis; });
}

std::vector<Expr> Kernel::Nodes() const {
  std::vector<Expr> roots;
  for (const Statement& statement : statements) {
    if (statement.scatters) Append(roots, statement.indices);
    roots.push_back(statement.value);
  }
  return Reachable(roots);
}

Expr Kernel::AxisValue(int axis) const {
  Node var = {.op = Op::kVar, .id = axis, .integer = axes[axis].extent};
  if (const auto& length = axes[axis].length)
    var.ints = {std::max<int64_t>(length->Range(sizes).min, 0)};
  return pool->Intern(std::move(var));
}

std::vector<Expr> Kernel::AxisValues(const std::vector<int>& axis_ids) const {
  return Map(axis_ids, [&](int axis) { return AxisValue(axis); });
}

}  // namespace ugtune
