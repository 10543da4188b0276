#include "ir/reference/sum_rules.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <utility>

#include "base/util.h"

namespace ugtune {
namespace {

// An f32 sum goes in blocks, so few roundings lie between a term and the total: four chains of
// codegen's 256, or for a tile of products two of its 4096.
constexpr double kMostRoundingsInASum = 1024;
constexpr double kMostRoundingsInAProduct = 8192;

// A common factor of a sum's terms passes through these.
constexpr std::array kScalable = {Op::kRead, Op::kCast, Op::kMul, Op::kDiv, Op::kNeg, Op::kSelect};

bool SumsFloats(Expr node) {
  return node->op == Op::kReduce && node->reduction() == Op::kAdd && IsFloat(node->type);
}

// A select, and the value of its test for which it gives its constant.
using Masks = std::vector<std::pair<Expr, bool>>;

// Follows a mask's zero, or its infinity, to the term.
class VoidTracer {
 public:
  VoidTracer(const Kernel& kernel, bool floats) : kernel_(kernel), floats_(floats) {}

  // The masks that make `node` equal `blank`.
  const Masks& Where(Expr node, double blank) {
    if (const auto found = known_.find({node, blank}); found != known_.end()) return found->second;
    Masks masks = IsFloat(node->type) == floats_ ? Derive(node, blank) : Masks();
    return known_[{node, blank}] = std::move(masks);
  }

 private:
  static Masks Either(Masks a, const Masks& b) {
    for (const auto& mask : b) AddUnique(a, mask);
    return a;
  }

  Masks OfSelect(Expr select, double blank) {
    for (const int side : {2, 1}) {
      // `-inf` is read as a negation.
      const bool negated = select->args[side]->op == Op::kNeg;
      const Expr fill = negated ? select->args[side]->args[0] : select->args[side];
      if (fill->IsConst() &&
          (floats_ ? fill->real == (negated ? -blank : blank) : fill->integer == 0))
        return Either(Where(select->args[3 - side], blank), {{select, side == 1}});
    }
    return {};
  }

  Masks Derive(Expr node, double blank) {
    const auto of = [&](int operand) { return Where(node->args[operand], blank); };
    const bool zero = blank == 0;
    switch (node->op) {
      case Op::kSelect: return OfSelect(node, blank);
      case Op::kRead:
        return kernel_.ReadsInPlace(node)
                   ? Where(kernel_.statements[node->temporary()].value, blank)
                   : Masks();
      case Op::kCast: return of(0);
      case Op::kMul: return zero ? Either(of(0), of(1)) : Masks();
      case Op::kDiv:
      case Op::kNeg: return zero ? of(0) : Masks();
      case Op::kExp:
      case Op::kExp2: return zero ? Where(node->args[0], -INFINITY) : Masks();
      case Op::kAdd: return zero ? Masks() : Either(of(0), of(1));
      case Op::kSub: return zero ? Masks() : of(0);
      default: return {};
    }
  }

  const Kernel& kernel_;
  const bool floats_;
  std::map<std::pair<Expr, double>, Masks> known_;
};

// The parts of a mask's test, any one of which is enough to make a term void.
std::vector<SumRules::Test> PartsOf(const Kernel& kernel, SumRules::Test whole) {
  std::vector<SumRules::Test> parts = {whole};
  for (size_t i = 0; i < parts.size(); ++i) {
    const auto [test, voids_if] = parts[i];
    if (test->op == Op::kRead && kernel.ReadsInPlace(test)) {
      AddUnique(parts, {kernel.statements[test->temporary()].value, voids_if});
    } else if (test->op == Op::kNot) {
      AddUnique(parts, {test->args[0], !voids_if});
    } else if (test->op == (voids_if ? Op::kOr : Op::kAnd)) {
      for (const Expr part : test->args) AddUnique(parts, {part, voids_if});
    }
  }
  return parts;
}

}  // namespace

SumRules::SumRules(const Kernel& kernel) : kernel_(kernel) {
  for (const Expr node : kernel.Nodes()) {
    if (!node->IsFold()) continue;
    has_argmax_ |= node->op == Op::kArgReduce;
    Sum sum = Describe(node);
    sums_[node] = std::move(sum);
    if (SumsFloats(node)) FindEarlyRoundings(node->args[0]);
  }
}

std::vector<Expr> SumRules::Under(Expr root, const std::function<bool(Expr)>& enter) const {
  std::vector<Expr> nodes = {root};
  absl::flat_hash_set<Expr> seen = {root};
  for (size_t i = 0; i < nodes.size(); ++i) {
    if (!enter(nodes[i])) continue;
    std::vector<Expr> operands = nodes[i]->args;
    if (nodes[i]->op == Op::kRead)
      operands.push_back(kernel_.statements[nodes[i]->temporary()].value);
    std::ranges::copy_if(operands, std::back_inserter(nodes),
                         [&](Expr operand) { return seen.insert(operand).second; });
  }
  return nodes;
}

std::vector<Expr> SumRules::OutsideReductions(Expr root) const {
  return Under(root, [](Expr node) { return !node->IsFold(); });
}

bool SumRules::IsOfIndices(Expr value) const {
  return std::ranges::none_of(OutsideReductions(value), [](Expr node) {
    return IsFloat(node->type) || node->op == Op::kLoad || node->op == Op::kScalar ||
           node->IsFold();
  });
}

// Around a read that the test helps to keep in range, a select is that read's padding, which is a
// value like any other.
bool SumRules::IsIndexMask(Expr select) const {
  const auto narrows = [](Expr node) {
    constexpr std::array kPiecewise = {
        Op::kDiv, Op::kMod, Op::kMin, Op::kMax,      Op::kSelect,   Op::kAbs,     Op::kAnd,
        Op::kOr,  Op::kXor, Op::kShr, Op::kFloorDiv, Op::kFloorMod, Op::kMinimum, Op::kMaximum};
    return node->padded() || (IsInteger(node->type) && Contains(kPiecewise, node->op));
  };
  return IsOfIndices(select->args[0]) &&
         std::ranges::none_of(OutsideReductions(select->args[1]), narrows) &&
         std::ranges::none_of(OutsideReductions(select->args[2]), narrows);
}

bool SumRules::IsBoundFromData(Expr test, const std::vector<int>& over) const {
  const auto moves = [&](Expr node) { return Intersects(node->vars, over); };
  const auto is_steady = [&](Expr node) {
    constexpr std::array kSteady = {Op::kVar, Op::kAdd, Op::kSub, Op::kNeg, Op::kCast};
    if (node == test || !moves(node)) return true;
    if (node->op == Op::kRead) return kernel_.ReadsInPlace(node);
    if (node->op == Op::kMul) return node->args[0]->IsConst() || node->args[1]->IsConst();
    return IsInteger(node->type) && Contains(kSteady, node->op);
  };
  const auto is_data = [](Expr node) { return node->op == Op::kLoad || node->op == Op::kScalar; };
  return (test->op == Op::kLt || test->op == Op::kLe) && IsInteger(test->args[0]->type) &&
         moves(test) && std::ranges::any_of(Under(test, [](Expr) { return true; }), is_data) &&
         std::ranges::all_of(Under(test, moves), is_steady);
}

void SumRules::FindMasks(Expr reduction, Sum& sum) const {
  const Op op = reduction->reduction();
  const bool floats = IsFloat(reduction->type);
  if (op == Op::kMul || (op != Op::kAdd && !floats)) return;
  VoidTracer tracer(kernel_, floats);
  for (const auto& [select, voids_if] : tracer.Where(reduction->args[0], RealIdentity(op))) {
    const Test whole = {select->args[0], voids_if};
    if (IsIndexMask(select)) sum.voids.push_back(whole);
    for (const Test& part : PartsOf(kernel_, whole)) {
      if (IsBoundFromData(part.test, reduction->folded())) AddUnique(sum.bounds, part);
    }
  }
  Append(sum.voids, sum.bounds);
}

void SumRules::FindEarlyRoundings(Expr term) {
  const auto scalable = [](Expr node) { return Contains(kScalable, node->op); };
  const auto follows_maximum = [&](Expr node) {
    return (node->op == Op::kExp || node->op == Op::kExp2) &&
           std::ranges::any_of(OutsideReductions(node), [](Expr part) {
             return part->op == Op::kReduce && part->reduction() == Op::kMax;
           });
  };
  for (const Expr node : Under(term, scalable)) {
    if (node->op == Op::kCast && IsFloat(node->type) && SizeOf(node->type) == 2 &&
        std::ranges::any_of(Under(node, scalable), follows_maximum))
      early_roundings_.insert(node);
  }
}

SumRules::Sum SumRules::OfTerms(Expr term) const {
  const auto tests_indices = [&](Expr part) {
    if (part->type == DType::kBool && !part->reads_memory) return true;
    return IsComparison(part->op) && IsInteger(part->args[0]->type) &&
           std::ranges::any_of(Under(part, [](Expr node) { return node->op != Op::kLoad; }),
                               [](Expr node) { return node->op == Op::kVar; });
  };
  Sum result;
  for (const Expr node : OutsideReductions(term)) {
    if (node->op == Op::kSelect && IsFloat(node->type))
      result.masked |= std::ranges::any_of(OutsideReductions(node->args[0]), tests_indices);
    if (!SumsFloats(node)) continue;
    const Sum& inner = Of(node);
    result.masked |= inner.masked;
    result.depth.each =
        std::max(result.depth.each, static_cast<double>(kernel_.TermsOf(node)) * inner.depth.each);
  }
  return result;
}

SumRules::Sum SumRules::Describe(Expr fold) const {
  Sum result = SumsFloats(fold) ? OfTerms(fold->args[0]) : Sum();
  if (fold->op == Op::kReduce) FindMasks(fold, result);
  if (fold->reduction() != Op::kAdd || ComputeType(fold->type) != DType::kF32) return result;
  const bool multiplies = std::ranges::any_of(OutsideReductions(fold->args[0]), [](Expr node) {
    return node->op == Op::kMul || node->op == Op::kDiv || node->op == Op::kReduce;
  });
  result.depth.most = multiplies && SumsFloats(fold) && !fold->vars.empty()
                          ? kMostRoundingsInAProduct
                          : kMostRoundingsInASum;
  return result;
}

}  // namespace ugtune
