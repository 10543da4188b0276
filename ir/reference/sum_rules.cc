#include "ir/reference/sum_rules.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>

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

// Follows a mask's zero, or its -inf, to the term.
class VoidTracer {
 public:
  using Rows = std::vector<bool>;

  VoidTracer(const Kernel& kernel, const absl::flat_hash_set<Expr>& masks, size_t rows,
             const std::function<bool(Expr, size_t)>& holds)
      : kernel_(kernel), masks_(masks), none_(rows), holds_(holds) {}

  // Where a mask makes `node` equal `blank`.
  const Rows& Where(Expr node, double blank) {
    if (!IsFloat(node->type)) return none_;
    if (const auto found = known_.find({node, blank}); found != known_.end()) return found->second;
    Rows rows = Derive(node, blank);
    return known_[{node, blank}] = std::move(rows);
  }

 private:
  static Rows Either(Rows a, const Rows& b) {
    for (size_t row = 0; row < a.size(); ++row) a[row] = a[row] || b[row];
    return a;
  }

  Rows OfSelect(Expr select, double blank) {
    for (const int side : {2, 1}) {
      if (!select->args[side]->IsConst() || select->args[side]->real != blank) continue;
      Rows rows = Where(select->args[3 - side], blank);
      for (size_t row = 0; row < rows.size() && masks_.contains(select); ++row)
        rows[row] = rows[row] || holds_(select->args[0], row) == (side == 1);
      return rows;
    }
    return none_;
  }

  Rows Derive(Expr node, double blank) {
    const auto of = [&](int operand) -> const Rows& { return Where(node->args[operand], blank); };
    const bool zero = blank == 0;
    switch (node->op) {
      case Op::kSelect: return OfSelect(node, blank);
      case Op::kRead:
        return kernel_.ReadsInPlace(node)
                   ? Where(kernel_.statements[node->temporary()].value, blank)
                   : none_;
      case Op::kCast: return of(0);
      case Op::kMul: return zero ? Either(of(0), of(1)) : none_;
      case Op::kDiv:
      case Op::kNeg: return zero ? of(0) : none_;
      case Op::kExp:
      case Op::kExp2: return zero ? Where(node->args[0], -INFINITY) : none_;
      case Op::kAdd: return zero ? none_ : Either(of(0), of(1));
      case Op::kSub: return zero ? none_ : of(0);
      default: return none_;
    }
  }

  const Kernel& kernel_;
  const absl::flat_hash_set<Expr>& masks_;
  const Rows none_;
  const std::function<bool(Expr, size_t)>& holds_;
  std::map<std::pair<Expr, double>, Rows> known_;
};

}  // namespace

SumRules::SumRules(const Kernel& kernel) : kernel_(kernel) {
  for (const Expr node : kernel.Nodes()) {
    if (node->op == Op::kSelect && IsFloat(node->type) && IsIndexMask(node))
      index_masks_.insert(node);
    if (!SumsFloats(node)) continue;
    const Sum sum = Describe(node);
    sums_[node] = sum;
    FindEarlyRoundings(node->args[0]);
  }
}

SumRules::Sum SumRules::Of(Expr reduction) const {
  const auto found = sums_.find(reduction);
  return found == sums_.end() ? Sum{} : found->second;
}

std::vector<bool> SumRules::VoidRows(Expr term, size_t rows,
                                     const std::function<bool(Expr, size_t)>& holds) const {
  return VoidTracer(kernel_, index_masks_, rows, holds).Where(term, 0);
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
  return Under(root, [](Expr node) { return node->op != Op::kReduce; });
}

bool SumRules::IsOfIndices(Expr value) const {
  return std::ranges::none_of(OutsideReductions(value), [](Expr node) {
    return IsFloat(node->type) || node->op == Op::kLoad || node->op == Op::kScalar ||
           node->op == Op::kReduce;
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

SumRules::Sum SumRules::Describe(Expr sum) const {
  Sum result;
  bool multiplies = false;
  for (const Expr node : OutsideReductions(sum->args[0])) {
    multiplies |= node->op == Op::kMul || node->op == Op::kDiv || node->op == Op::kReduce;
    if (node->op == Op::kSelect && IsFloat(node->type)) {
      result.masked |= std::ranges::any_of(OutsideReductions(node->args[0]), [&](Expr part) {
        return part->type == DType::kBool && !part->reads_memory;
      });
    }
    if (!SumsFloats(node)) continue;
    const Sum inner = Of(node);
    result.masked |= inner.masked;
    result.depth.each =
        std::max(result.depth.each, static_cast<double>(kernel_.TermsOf(node)) * inner.depth.each);
  }
  if (ComputeType(sum->type) == DType::kF32)
    result.depth.most =
        multiplies && !sum->vars.empty() ? kMostRoundingsInAProduct : kMostRoundingsInASum;
  return result;
}

}  // namespace ugtune
