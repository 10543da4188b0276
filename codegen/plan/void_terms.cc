#include "codegen/plan/void_terms.h"

#include <algorithm>
#include <cmath>

#include "ir/expr/assumptions.h"

namespace ugtune {
namespace {

bool IsMinusInfinity(Expr value) { return value->IsConst() && value->real == -INFINITY; }

bool IsPositive(Expr value) {
  if (value->op == Op::kSqrt || value->op == Op::kRsqrt) return IsPositive(value->args[0]);
  return value->IsConst() && value->real > 0;
}

bool IsOrdering(Expr test) {
  return (test->op == Op::kLt || test->op == Op::kLe) && IsInteger(test->args[0]->type);
}

bool IsLogic(Expr test) {
  return test->type == DType::kBool &&
         (test->op == Op::kAnd || test->op == Op::kOr || test->op == Op::kNot);
}

bool BoundsOneOf(Expr test, const std::vector<int>& axes) {
  if (!IsOrdering(test) || !test->reads_memory) return false;
  const std::vector<Expr> reads = Filter(Reachable({test}), &Node::IsAccess);
  return std::ranges::any_of(axes, [&](int axis) {
    return test->Uses(axis) &&
           std::ranges::none_of(reads, [&](Expr read) { return read->Uses(axis); });
  });
}

// True if it tests just indices, and bounds from data for these axes.
bool IsOnIndices(Expr test, const std::vector<int>& axes) {
  return std::ranges::all_of(Reachable({test}, IsLogic), [&](Expr part) {
    return IsLogic(part) || !part->reads_memory || BoundsOneOf(part, axes);
  });
}

// An integer as an i64, through the casts and sums that lose nothing.
Expr AsIndex(Builder& b, Expr value) {
  if (value->type == DType::kI64) return value;
  const Interval limits = LimitsOf(value->type);
  if (value->op == Op::kCast && IsInteger(value->args[0]->type) &&
      value->args[0]->range.Within(limits))
    return AsIndex(b, value->args[0]);
  if ((value->op == Op::kAdd || value->op == Op::kSub) && value->range != limits)
    return b.Apply(value->op, {AsIndex(b, value->args[0]), AsIndex(b, value->args[1])});
  return b.Cast(DType::kI64, value);
}

// With data clamped to so many bits, and axes of one fewer, a test's sum fits in an i32.
constexpr int kNearBits = 29;

bool HasBits(Expr value, int bits) {
  return value->range.Within({-(int64_t{1} << bits), int64_t{1} << bits});
}

// Data that lies far past all values of the axes gives the same outcome wherever it lies.
Expr Clamped(Builder& b, Expr test) {
  const auto clamp = [&](Expr value, int bits) {
    return b.Min(b.Max(value, b.Int(-(int64_t{1} << bits))), b.Int(int64_t{1} << bits));
  };
  const Expr left = AsIndex(b, test->args[0]);
  const Expr right = AsIndex(b, test->args[1]);
  if (!HasBits(left, 52) && !HasBits(right, 52)) return test;
  const Expr difference = b.Sub(clamp(left, 53), clamp(right, 53));
  const Expr data =
      b.Sum(Linear::Of(difference).Where([](Expr term, int64_t) { return IsFromData(term); }));
  const Expr axes = b.Sub(difference, data);
  if (data->IsConst() || std::ranges::includes(data->vars, axes->vars)) return test;
  // A test and its opposite then share one term, which mostly fits in 32 bits.
  const int64_t sign = Linear::Of(data).terms[0].second < 0 ? -1 : 1;
  const Expr near = clamp(b.Mul(data, sign), HasBits(axes, kNearBits - 1) ? kNearBits : 55);
  return b.Apply(test->op, {b.Add(axes, b.Mul(near, sign)), b.Int(0)});
}

// What a mask leaves in place of a value.
enum class Blank { kZero, kMinusInfinity };

class VoidFinder {
 public:
  // Bounds from data count for just these axes.
  VoidFinder(const Program& program, const std::vector<int>& axes)
      : program_(program), axes_(axes), b_(*program.builder) {}

  // Where no mask makes `node` that blank.
  Expr Live(Expr node, Blank blank) {
    if (!IsFloat(node->type) || node->vars.empty()) return b_.Bool(true);
    if (const auto found = known_.find({node, blank}); found != known_.end()) return found->second;
    const Expr live = Derive(node, blank);
    return known_[{node, blank}] = live;
  }

 private:
  // False where the indices alone rule out that `test` is `outcome`.
  Expr MayBe(Expr test, bool outcome) {
    if (test->op == Op::kNot) return MayBe(test->args[0], !outcome);
    if (test->op == Op::kAnd || test->op == Op::kOr) {
      const Op both = (test->op == Op::kAnd) == outcome ? Op::kAnd : Op::kOr;
      const auto [entry, fresh] = tests_.try_emplace({test, outcome});
      if (fresh)
        entry->second =
            b_.Apply(both, {MayBe(test->args[0], outcome), MayBe(test->args[1], outcome)});
      return entry->second;
    }
    if (!IsOnIndices(test, axes_)) return b_.Bool(true);
    return outcome ? test : Opposite(b_, test);
  }

  Expr Derive(Expr node, Blank blank) {
    const std::vector<Expr>& args = node->args;
    const bool zero = blank == Blank::kZero;
    const auto live = [&](int operand) { return Live(args[operand], blank); };
    const auto product = [&] {
      if (zero) return b_.And(live(0), live(1));
      return IsPositive(args[1]) ? live(0) : (IsPositive(args[0]) ? live(1) : b_.Bool(true));
    };
    switch (node->op) {
      case Op::kSelect:
        for (const int side : {2, 1}) {
          if (zero ? args[side]->IsConst(0) : IsMinusInfinity(args[side]))
            return b_.And(MayBe(args[0], side == 2), live(3 - side));
        }
        break;
      case Op::kRead:
        if (program_.stages[node->temporary()].IsInlinable() && program_.ReadsInPlace(node))
          return Live(program_.stages[node->temporary()].value, blank);
        break;
      case Op::kCast: return live(0);
      case Op::kMul: return product();
      case Op::kDiv: return zero || IsPositive(args[1]) ? live(0) : b_.Bool(true);
      case Op::kExp:
      case Op::kExp2: return zero ? Live(args[0], Blank::kMinusInfinity) : b_.Bool(true);
      case Op::kAdd: return zero ? b_.Bool(true) : b_.And(live(0), live(1));
      case Op::kSub: return zero ? b_.Bool(true) : live(0);
      case Op::kFma: return zero ? b_.Bool(true) : b_.And(product(), live(2));
      case Op::kNeg: return zero ? live(0) : b_.Bool(true);
      case Op::kFromZero:  // c - a * b, fused.
        if (!zero && args[0]->op == Op::kFma && args[0]->args[2]->op == Op::kNeg)
          return Live(args[0]->args[2]->args[0], blank);
        break;
      default: break;
    }
    return b_.Bool(true);
  }

  const Program& program_;
  const std::vector<int>& axes_;
  Builder& b_;
  absl::flat_hash_map<std::pair<Expr, Blank>, Expr> known_;
  std::map<std::pair<Expr, bool>, Expr> tests_;
};

}  // namespace

bool IsBound(Expr test) { return BoundsOneOf(test, test->vars); }

void ClampBounds(Program& program) {
  Builder& b = *program.builder;
  Rewriter tests(b, [&](Expr node, Rewriter&) -> Expr {
    if (IsLogic(node)) return nullptr;
    return IsOrdering(node) && IsFromData(node) ? Clamped(b, node) : node;
  });
  Rewriter selects(b, [&](Expr node, Rewriter& self) -> Expr {
    if (node->op != Op::kSelect) return nullptr;
    const std::vector<Expr> args = self(node->args);
    return b.Rebuild(node, {tests(args[0]), args[1], args[2]});
  });
  program.Rewrite(selects);
}

Expr UnclampedExcess(Builder& builder, Expr test) {
  const Expr excess = builder.Sub(test->args[0], test->args[1]);
  for (const auto& [term, sign] : Linear::Of(excess).terms) {
    constexpr int64_t kNear = int64_t{1} << kNearBits;
    if (term->op != Op::kMin || !term->args[1]->IsConst(kNear)) continue;
    const Expr above = term->args[0];
    const Expr axes = builder.Sub(excess, builder.Mul(term, sign));
    if (above->op == Op::kMax && above->args[1]->IsConst(-kNear) && std::abs(sign) == 1 &&
        HasBits(axes, kNearBits - 1) && HasBits(above->args[0], 54))
      return builder.Add(axes, builder.Mul(above->args[0], sign));
  }
  return excess;
}

Expr AboveMinusInfinity(const Program& program, Expr value) {
  return VoidFinder(program, value->vars).Live(value, Blank::kMinusInfinity);
}

void MaskVoidTerms(Program& program) {
  Builder& b = *program.builder;
  for (Stage& stage : program.stages) {
    if (stage.reduced.empty() || stage.reduction != Op::kAdd) continue;
    const Expr live = VoidFinder(program, stage.reduced).Live(stage.value, Blank::kZero);
    if (live->IsConst(1)) continue;
    // What is left of the selects that `live` makes needless.
    Expr value = stage.value;
    while (value->op == Op::kSelect && !value->vars.empty() &&
           IsOnIndices(value->args[0], stage.reduced) &&
           (value->args[1]->IsConst(0) || value->args[2]->IsConst(0)))
      value = value->args[value->args[2]->IsConst(0) ? 1 : 2];
    stage.value = b.Select(live, value, b.Number(0, value->type));
  }
}

Term TermOf(const Stage& stage) {
  const Expr term = stage.value;
  const bool masked = stage.reduction == Op::kAdd && IsFloat(term->type) &&
                      term->op == Op::kSelect && term->args[2]->IsConst(0) &&
                      IsOnIndices(term->args[0], term->vars);
  return masked ? Term{term->args[1], term->args[0]} : Term{term};
}

bool SumsProducts(const Stage& stage) {
  return !stage.reduced.empty() && stage.reduction == Op::kAdd &&
         TermOf(stage).value->op == Op::kMul;
}

Expr Opposite(Builder& builder, Expr test) {
  if (test->op == Op::kLt && test->args[0]->type == DType::kI64)
    return builder.AtMost(test->args[1], test->args[0]);
  return builder.Not(test);
}

}  // namespace ugtune
