#include "ir/canonical/quotients.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/util.h"

namespace ugtune {
namespace {

// These give one of their operands, or its magnitude.
constexpr std::array kChoices = {Op::kRead, Op::kCast,   Op::kNeg,     Op::kAbs,    Op::kMin,
                                 Op::kMax,  Op::kSelect, Op::kMinimum, Op::kMaximum};
constexpr std::array kApproximations = {Op::kExp,   Op::kExp2,    Op::kLog,  Op::kLog2, Op::kRsqrt,
                                        Op::kSin,   Op::kCos,     Op::kTanh, Op::kErf,  Op::kLog1p,
                                        Op::kExpm1, Op::kSigmoid, Op::kAtan2};
// These jump where their operands have a whole quotient.
constexpr std::array kRemainders = {Op::kMod, Op::kFloorMod, Op::kFloorDiv};

class QuotientFinder {
 public:
  // `definitions` are by temporary.
  QuotientFinder(std::vector<Expr> definitions, const std::vector<Expr>& outputs)
      : definitions_(std::move(definitions)) {
    for (const Expr value : outputs)
      Visit(value, SizeOf(value->type) == 2 ? Use::kNarrowed : Use::kPlain);
  }

  const std::vector<Expr>& exact() const { return exact_; }

  // Such a value has no exact quotient to keep.
  bool IsApproximate(Expr node) {
    if (const auto known = approximate_.find(node); known != approximate_.end())
      return known->second;
    const bool result =
        IsFloat(node->type) &&
        (Contains(kApproximations, node->op) ||
         (node->op == Op::kRead && IsApproximate(Definition(node))) ||
         std::ranges::any_of(node->args, [&](Expr arg) { return IsApproximate(arg); }));
    return approximate_[node] = result;
  }

 private:
  enum class Use {
    kPlain,
    kNarrowed,  // Rounded to 16 bits, as it is.
    kDecides,   // An integer or a truth follows from it, perhaps after more arithmetic.
  };

  Expr Definition(Expr read) const { return definitions_[read->temporary()]; }

  static Use UseOfOperands(Expr node, Use use) {
    if (!IsFloat(node->type) || IsRounding(node->op) || Contains(kRemainders, node->op))
      return Use::kDecides;
    if (Contains(kApproximations, node->op)) return Use::kPlain;
    if (use == Use::kDecides || Contains(kChoices, node->op)) {
      const bool narrows = node->op == Op::kCast && SizeOf(node->type) == 2;
      return narrows && use == Use::kPlain ? Use::kNarrowed : use;
    }
    return Use::kPlain;
  }

  void Visit(Expr node, Use use) {
    if (!seen_.insert({node, use}).second) return;
    if (node->op == Op::kDiv && IsFloat(node->type) &&
        (use == Use::kDecides || (use == Use::kNarrowed && !IsApproximate(node))))
      exact_.push_back(node);
    if (node->op == Op::kRead) Visit(Definition(node), use);
    for (const Expr arg : node->args) Visit(arg, UseOfOperands(node, use));
  }

  std::vector<Expr> definitions_;
  absl::flat_hash_set<std::pair<Expr, Use>> seen_;
  absl::flat_hash_map<Expr, bool> approximate_;
  std::vector<Expr> exact_;
};

// True if `value` is 0, infinite or NaN, or else far from both ends of its type's range.
bool IsMidRange(Expr value) {
  if (value->op == Op::kSqrt || value->op == Op::kRsqrt) return true;
  if (value->op != Op::kCast) return false;
  const DType from = value->args[0]->type;
  return !IsFloat(from) || from == DType::kF16 || value->type == DType::kF64;
}

}  // namespace

std::unordered_set<uint64_t> ExactQuotients(const Kernel& kernel, MultiplyAdds& forms) {
  std::vector<Expr> outputs;
  for (const Statement& statement : kernel.statements) {
    if (statement.WritesAny()) outputs.push_back(statement.value);
    if (statement.scatters) Append(outputs, statement.indices);
  }
  const QuotientFinder finder(Map(kernel.statements, &Statement::value), outputs);
  std::unordered_set<uint64_t> exact;
  for (const Expr quotient : finder.exact()) exact.insert(forms.FormOf(quotient));
  return exact;
}

bool HasOnlyRoughQuotients(const Program& program) {
  std::vector<Expr> outputs;
  for (const Stage& stage : program.stages) {
    if (!stage.IsTemporary()) Append(outputs, stage.Roots());
  }
  QuotientFinder finder(Map(program.stages, &Stage::value), outputs);
  return finder.exact().empty() &&
         std::ranges::all_of(NodesOf(Op::kDiv, program.Roots()), [&](Expr quotient) {
           return !IsFloat(quotient->type) || finder.IsApproximate(quotient);
         });
}

Expr TimesReciprocal(Builder& builder, Expr a, Expr b, bool exact) {
  const auto real = [&](double value) { return builder.Real(value, b->type); };
  const auto inverse = [&](Expr value) { return builder.Apply(Op::kDiv, {real(1), value}); };
  const double smallest = SmallestNormal(b->type);
  if (b->IsConst()) {
    int exponent = 0;
    const double size = std::fabs(b->real);
    const bool usable =
        size >= smallest && size <= 1 / smallest && (!exact || std::frexp(size, &exponent) == 0.5);
    return usable ? builder.Mul(a, inverse(b)) : builder.Apply(Op::kDiv, {a, b});
  }
  if (exact) return builder.Apply(Op::kDiv, {a, b});
  if (IsMidRange(b)) return builder.Mul(a, inverse(b));
  const Expr scale = builder.Apply(Op::kDivisorScale, {b});
  const Expr scaled = builder.Mul(a, scale);
  return builder.Mul(scaled, inverse(builder.Mul(b, scale)));
}

}  // namespace ugtune
