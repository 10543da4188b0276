#include "ir/kernel/prover.h"

#include <algorithm>
#include <utility>

#include "base/util.h"

namespace ugtune {
namespace {

// These bound the time and the stack of one question. The indices of real kernels need a few dozen.
constexpr int kMostProofSteps = 1000;
constexpr int kMostProofNodes = 500;

// Where an axis has a value at all, a length of max(n, 0) is n.
Formula WhenPositive(const Formula& length) {
  const bool clamped =
      length.op == Op::kMax && length.operands[1].IsConst() && length.operands[1].value <= 0;
  return clamped ? length.operands[0] : length;
}

// Has the same sign, since the unknowns are integers: 2 * x - 1 is negative where x - 1 is.
Polynomial InLowestTerms(Polynomial value) {
  const int64_t step = value.Step();
  if (step <= 1) return value;
  for (auto& term : value.terms) term.second = FloorDiv(term.second, step);
  std::erase_if(value.terms, [](const auto& term) { return term.second == 0; });
  return value;
}

}  // namespace

Prover::Prover(const Kernel& kernel) : kernel_(kernel), sizes_(kernel.sizes) {
  for (const Size& size : sizes_) unknowns_.push_back({.range = {size.least, size.most}});
}

Prover::Point Prover::AnyPoint(const std::vector<int>& axes) {
  Point point;
  for (const int axis : axes) {
    AssumePositive(kernel_.axes[axis].Length());
    point[axis] = Below(kernel_.axes[axis].Length());
  }
  return point;
}

void Prover::AssumePositive(const Formula& length) {
  if (length.IsConst() || length.Range(sizes_).min > 0) return;
  facts_.push_back(Of(WhenPositive(length)) - 1);
  // Bisects for the values of each size that leave it empty, whatever the others are.
  for (int i = 0; i < Count(sizes_); ++i) {
    std::vector<Size> trial = sizes_;
    const auto is_empty_up_to = [&](int64_t most) {
      trial[i].most = most;
      return length.Range(trial).max <= 0;
    };
    if (!is_empty_up_to(sizes_[i].least)) continue;
    for (int64_t high = sizes_[i].most; sizes_[i].least < high;) {
      const int64_t middle = (sizes_[i].least + high) / 2;
      if (is_empty_up_to(middle)) {
        sizes_[i].least = middle + 1;
      } else {
        high = middle;
      }
    }
    unknowns_[i].range.min = sizes_[i].least;
  }
}

Polynomial Prover::Add(Unknown unknown) {
  unknown.varies = unknown.op == Op::kVar || unknown.op == Op::kSelect || unknown.op == Op::kLoad ||
                   std::ranges::any_of(unknown.operands,
                                       [&](const Polynomial& operand) { return Varies(operand); });
  // Two axes of one length differ, and so may two choices between the same values.
  const bool is_function = unknown.op != Op::kVar && unknown.op != Op::kSelect &&
                           std::ranges::none_of(unknown.operands, &Polynomial::lost);
  for (int id = Count(sizes_); is_function && id < Count(unknowns_); ++id) {
    const Unknown& other = unknowns_[id];
    if (other.op == unknown.op && other.source == unknown.source &&
        other.operands == unknown.operands)
      return Polynomial::Unknown(id);
  }
  unknowns_.push_back(std::move(unknown));
  return Polynomial::Unknown(Count(unknowns_) - 1);
}

Polynomial Prover::Apply(Op op, const Polynomial& a, const Polynomial& b, Interval range) {
  if (op == Op::kAdd) return a + b;
  if (op == Op::kSub) return a - b;
  return op == Op::kMul ? a * b : Add({op, {a, b}, range});
}

Polynomial Prover::Below(const Formula& length) {
  return Add({Op::kVar, {Of(WhenPositive(length))}, {0, INT64_MAX}});
}

Polynomial Prover::Of(const Formula& formula) {
  if (formula.IsConst()) return Polynomial::Constant(formula.value);
  if (formula.op == Op::kSize) return Polynomial::Unknown(static_cast<int>(formula.value));
  const Polynomial first = Of(formula.operands[0]);
  return Apply(formula.op, first, Of(formula.operands[1]), formula.Range(sizes_));
}

Polynomial Prover::Of(Expr integer, const Point& point) {
  nodes_left_ = kMostProofNodes;
  return Convert(integer, point);
}

Polynomial Prover::Convert(Expr node, const Point& point) {
  if (node->op == Op::kVar) return point.at(node->var());
  if (node->op == Op::kSize) return Polynomial::Unknown(node->size());
  if (node->range.min == node->range.max) return Polynomial::Constant(node->range.min);
  if (--nodes_left_ < 0) return Opaque(node, point);
  const auto operand = [&](int position) { return Convert(node->args[position], point); };
  const auto binary = [&](Op op) {
    const Polynomial first = operand(0);
    return Apply(op, first, operand(1), node->range);
  };
  // What may wrap has the range of its whole type.
  const bool exact = node->range != LimitsOf(node->type);
  switch (node->op) {
    case Op::kCast:
      if (!IsInteger(node->args[0]->type) || !node->args[0]->range.Within(LimitsOf(node->type)))
        break;
      return operand(0);
    case Op::kAdd:
    case Op::kSub:
    case Op::kMul:
    case Op::kDiv:
    case Op::kFloorDiv: return exact ? binary(node->op) : Opaque(node, point);
    case Op::kNeg: return exact ? -operand(0) : Opaque(node, point);
    case Op::kAbs: {
      if (!exact) break;
      const Polynomial value = operand(0);
      return Apply(Op::kMax, value, -value, node->range);
    }
    case Op::kShl:
    case Op::kShr: {
      const Interval count = node->args[1]->range;
      if (!exact || count.min != count.max || !count.Within({0, 8 * SizeOf(node->type) - 2})) break;
      return Apply(node->op == Op::kShl ? Op::kMul : Op::kFloorDiv, operand(0),
                   Polynomial::Constant(int64_t{1} << count.min), node->range);
    }
    case Op::kMod:
    case Op::kFloorMod:
    case Op::kAnd:
    case Op::kMin:
    case Op::kMax: return binary(node->op);
    case Op::kMinimum: return binary(Op::kMin);
    case Op::kMaximum: return binary(Op::kMax);
    case Op::kSelect: return Add({Op::kSelect, {operand(1), operand(2)}, node->range});
    case Op::kRead: return Temporary(node, point);
    case Op::kReduce:
    case Op::kScan:
    case Op::kArgReduce: return Fold(node, point);
    default: break;
  }
  return Opaque(node, point);
}

Polynomial Prover::Opaque(Expr node, const Point& point) {
  return Add(
      {Op::kLoad, Map(node->vars, [&](int axis) { return point.at(axis); }), node->range, node});
}

Polynomial Prover::Temporary(Expr read, const Point& point) {
  const Statement& definition = kernel_.statements[read->temporary()];
  Point inner;
  for (int i = 0; i < Count(definition.axes); ++i) {
    const int axis = definition.axes[i];
    inner[axis] =
        read->padded() ? Below(kernel_.axes[axis].Length()) : Convert(read->args[i], point);
  }
  Polynomial value = Convert(definition.value, inner);
  if (!read->padded()) return value;
  return Add({Op::kSelect, {value, Convert(read->args.back(), point)}, read->range});
}

// A maximum is one of its terms, and its position is among theirs, if there is a term at all.
Polynomial Prover::Fold(Expr fold, Point point) {
  if (fold->reduction() != Op::kMax && fold->reduction() != Op::kMin) return Opaque(fold, point);
  Formula count = Formula::Constant(1);
  for (const int axis : fold->folded())
    count = Formula::Apply(Op::kMul, count, kernel_.axes[axis].Length());
  if (!Less({}, Of(count))) return Opaque(fold, point);
  if (fold->op == Op::kArgReduce) return Below(count);
  for (const int axis : fold->folded()) point[axis] = Below(kernel_.axes[axis].Length());
  return Convert(fold->args[0], point);
}

bool Prover::Varies(const Polynomial& value) const {
  return value.lost || std::ranges::any_of(value.terms, [&](const auto& term) {
           return std::ranges::any_of(term.first, [&](int id) { return unknowns_[id].varies; });
         });
}

bool Prover::AtMost(const Polynomial& a, const Polynomial& b) {
  steps_left_ = kMostProofSteps;
  return NonNegative(b - a);
}

bool Prover::Differ(const Polynomial& a, const Polynomial& b) {
  const Polynomial difference = a - b;
  const int64_t step = difference.Step();
  return (step > 1 && difference.constant() % step != 0) || Less(a, b) || Less(b, a);
}

bool Prover::AreNested(std::vector<Digit> digits) {
  std::erase_if(digits,
                [&](const Digit& digit) { return AtMost(digit.length, Polynomial::Constant(1)); });
  for (Digit& digit : digits) {
    if (!AtMost({}, digit.stride)) digit.stride = -digit.stride;
  }
  Polynomial reach;
  while (!digits.empty()) {
    // The next is the one that leaves room for all the others.
    const auto next = std::ranges::find_if(digits, [&](const Digit& digit) {
      const Polynomial further = reach + digit.stride * (digit.length - 1);
      return Less(reach, digit.stride) && std::ranges::all_of(digits, [&](const Digit& other) {
               return &other == &digit || Less(further, other.stride);
             });
    });
    if (next == digits.end()) return false;
    reach = reach + next->stride * (next->length - 1);
    digits.erase(next);
  }
  return true;
}

bool Prover::NonNegative(Polynomial value) {
  if (value.IsConst()) return value.constant() >= 0;
  if (value.lost || --steps_left_ < 0) return false;
  value = InLowestTerms(std::move(value));
  for (const Polynomial& fact : facts_) {
    if (const Polynomial slack = value - fact; slack.IsConst() && slack.constant() >= 0)
      return true;
  }
  // The bounds of an unknown are made of earlier ones, and of sizes.
  int last = 0;
  for (const auto& term : value.terms) {
    for (const int id : term.first) {
      if (std::pair(unknowns_[id].varies, id) > std::pair(unknowns_[last].varies, last)) last = id;
    }
  }
  // A factor of every term, such as a row's length, only gets in the way.
  for (const int id : value.terms.rbegin()->first) {
    const auto [factor, rest] = value.Split(id);
    if (rest.terms.empty() && unknowns_[id].range.min >= 0 && NonNegative(factor)) return true;
  }
  const auto [factor, rest] = value.Split(last);
  const Unknown unknown = unknowns_[last];
  if (NonNegative(factor)) return HoldsAtBound(factor, unknown, rest, false);
  if (NonNegative(-factor)) return HoldsAtBound(factor, unknown, rest, true);
  return HoldsAtBound(factor, unknown, rest, false) && HoldsAtBound(factor, unknown, rest, true);
}

bool Prover::HoldsAtBound(const Polynomial& factor, const Unknown& unknown, const Polynomial& rest,
                          bool upper) {
  const auto at = [&](const Polynomial& bound) { return NonNegative(factor * bound + rest); };
  const auto at_end_of_range = [&] {
    return at(Polynomial::Constant(upper ? unknown.range.max : unknown.range.min));
  };
  if (unknown.op == Op::kSize || unknown.op == Op::kLoad) return at_end_of_range();
  const Polynomial& a = unknown.operands[0];
  const Polynomial& b = unknown.operands.back();
  const auto floors = [&] {
    return NonNegative(b - 1) &&
           (unknown.op == Op::kFloorDiv || unknown.op == Op::kFloorMod || NonNegative(a));
  };
  bool holds = false;
  switch (unknown.op) {
    case Op::kVar: return at(upper ? a - 1 : Polynomial());
    case Op::kSelect: holds = at(a) && at(b); break;
    case Op::kMin:
    case Op::kMax:
      holds = upper == (unknown.op == Op::kMin) ? at(a) || at(b) : at(a) && at(b);
      break;
    case Op::kAnd:
      holds = std::ranges::any_of(unknown.operands, [&](const Polynomial& mask) {
        return NonNegative(mask) && at(upper ? mask : Polynomial());
      });
      break;
    case Op::kDiv:
    case Op::kFloorDiv:
      // An integer p is not negative if b * (p + 1) is positive, and b * (a / b) is within b of a.
      holds = floors() && NonNegative(factor * (upper ? a : a - b + 1) + b * (rest + 1) - 1);
      break;
    default:
      holds = floors() &&
              (at(upper ? b - 1 : Polynomial()) ||
               at(a - b * Apply(unknown.op == Op::kMod ? Op::kDiv : Op::kFloorDiv, a, b, {})));
      break;
  }
  return holds || at_end_of_range();
}

}  // namespace ugtune
