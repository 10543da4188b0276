#include "codegen/plan/void_terms.h"

#include <cmath>

namespace ugtune {
namespace {

bool IsMinusInfinity(Expr value) { return value->IsConst() && value->real == -INFINITY; }

bool IsPositive(Expr value) {
  if (value->op == Op::kSqrt || value->op == Op::kRsqrt) return IsPositive(value->args[0]);
  return value->IsConst() && value->real > 0;
}

// What a mask leaves in place of a value.
enum class Blank { kZero, kMinusInfinity };

class VoidFinder {
 public:
  explicit VoidFinder(const Program& program) : program_(program), b_(*program.builder) {}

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
    if (test->reads_memory) return b_.Bool(true);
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
  Builder& b_;
  absl::flat_hash_map<std::pair<Expr, Blank>, Expr> known_;
  std::map<std::pair<Expr, bool>, Expr> tests_;
};

}  // namespace

Expr AboveMinusInfinity(const Program& program, Expr value) {
  return VoidFinder(program).Live(value, Blank::kMinusInfinity);
}

void MaskVoidTerms(Program& program) {
  Builder& b = *program.builder;
  VoidFinder finder(program);
  for (Stage& stage : program.stages) {
    if (stage.reduced.empty() || stage.reduction != Op::kAdd) continue;
    const Expr live = finder.Live(stage.value, Blank::kZero);
    if (live->IsConst(1)) continue;
    // What is left of the selects that `live` makes needless.
    Expr value = stage.value;
    while (value->op == Op::kSelect && !value->vars.empty() && !value->args[0]->reads_memory &&
           (value->args[1]->IsConst(0) || value->args[2]->IsConst(0)))
      value = value->args[value->args[2]->IsConst(0) ? 1 : 2];
    stage.value = b.Select(live, value, b.Number(0, value->type));
  }
}

Term TermOf(const Stage& stage) {
  const Expr term = stage.value;
  const bool masked = stage.reduction == Op::kAdd && IsFloat(term->type) &&
                      term->op == Op::kSelect && !term->args[0]->reads_memory &&
                      term->args[2]->IsConst(0);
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
