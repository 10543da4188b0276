#include "ir/expr/builder.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/util.h"
#include "ir/expr/compositions.h"

namespace ugtune {
namespace {

// As `as_f16` does, of each lane. Any other bitcast keeps all the bits, in more lanes or fewer.
bool KeepsLowBits(Expr bitcast) {
  const Expr source = bitcast->args[0];
  return bitcast->lanes == source->lanes && SizeOf(bitcast->type) < SizeOf(source->type);
}

}  // namespace

Expr Builder::Int(int64_t value, DType type) {
  return Intern({.op = Op::kConst, .type = type, .integer = Wrap(value, type)});
}

Expr Builder::Real(double value, DType type) {
  const double real =
      std::isnan(value) ? std::numeric_limits<double>::quiet_NaN() : RoundTo(value, type);
  return Intern({.op = Op::kConst, .type = type, .real = real});
}

Expr Builder::Number(int64_t value, DType type) {
  if (type == DType::kF32) return Real(static_cast<float>(value), type);  // Rounds just once.
  return IsFloat(type) ? Real(static_cast<double>(value), type) : Int(value, type);
}

Expr Builder::Identity(Op reduction, DType type) {
  return IsFloat(type) ? Real(RealIdentity(reduction), type)
                       : Int(IntIdentity(reduction, type), type);
}

Expr Builder::Var(int id, int64_t extent) {
  return extent == 1 ? Int(0) : Intern({.op = Op::kVar, .id = id, .integer = extent});
}

Expr Builder::Apply(Op op, std::vector<Expr> args) {
  if (TraitsOf(op).commutative || op == Op::kFma) {
    const auto rank = [](Expr value) { return std::pair(value->IsConst(), value->serial); };
    if (rank(args[1]) < rank(args[0])) std::swap(args[0], args[1]);
  }
  const int lanes = std::ranges::max(args, {}, &Node::lanes)->lanes;
  Expr simpler = Fold(op, args);
  if (simpler == nullptr) simpler = Composed(*this, op, args[0], args.back());
  if (simpler == nullptr) simpler = SimplifyLogic(op, args);
  if (simpler == nullptr && lanes == 1) simpler = SimplifyIndex(op, args);
  if (simpler == nullptr) simpler = SimplifyArithmetic(op, args);
  if (simpler != nullptr) return Splat(simpler, lanes);

  const DType type = IsComparison(op) ? DType::kBool : args.back()->type;
  // A scalar test picks between whole vectors, so it stays scalar.
  for (size_t i = op == Op::kSelect ? 1 : 0; i < args.size(); ++i) args[i] = Splat(args[i], lanes);
  const Expr result = Intern({.op = op, .type = type, .lanes = lanes, .args = std::move(args)});
  if (!IsFloat(type) && result->range.min == result->range.max)
    return Splat(Int(result->range.min, type), lanes);
  return result;
}

Expr Builder::Fold(Op op, const std::vector<Expr>& args) {
  if (op == Op::kSelect || !std::ranges::all_of(args, [](Expr arg) { return arg->IsConst(); }))
    return nullptr;
  const Expr a = args[0];
  const Expr b = args.back();
  if (!IsFloat(a->type)) {
    return Int(EvaluateInt(op, a->type, a->integer, b->integer),
               IsComparison(op) ? DType::kBool : a->type);
  }
  if (IsComparison(op)) return Bool(EvaluateReal(op, a->real, b->real) != 0);
  // Only what IEEE 754 fixes: a folded `exp` could differ from the same element computed.
  constexpr std::array kExact = {Op::kAdd, Op::kSub,  Op::kMul, Op::kDiv, Op::kNeg,
                                 Op::kAbs, Op::kSqrt, Op::kMin, Op::kMax};
  if (!Contains(kExact, op) && !IsRounding(op)) return nullptr;
  return Real(EvaluateReal(op, a->real, b->real), a->type);
}

Expr Builder::SimplifyLogic(Op op, const std::vector<Expr>& args) {
  const Expr a = args[0];
  const Expr b = args.back();
  if (op == Op::kSelect) {
    if (a->IsConst()) return args[a->integer != 0 ? 1 : 2];
    if (args[1] == b) return b;
    if (a->op == Op::kNot) return Select(a->args[0], b, args[1]);
    if (b->type == DType::kBool) return Apply(Op::kOr, {And(a, args[1]), And(Not(a), b)});
    // A load that is masked off already gives the zero.
    const Expr loaded = args[1]->op == Op::kCast ? args[1]->args[0] : args[1];
    if (b->IsConst(0) && loaded->IsAccess()) {
      const std::vector<Expr> masks = Conjuncts(loaded->mask());
      const auto masks_it = [&](Expr test) { return Contains(masks, test); };
      if (std::ranges::all_of(Conjuncts(a), masks_it)) return args[1];
    }
    return nullptr;
  }
  if (a->type != DType::kBool) return nullptr;
  switch (op) {
    case Op::kNot: return a->op == Op::kNot ? a->args[0] : nullptr;
    case Op::kAnd:
      if (b->IsConst()) return b->integer != 0 ? a : b;
      if (Contains(Conjuncts(a), b)) return a;
      return Contains(Conjuncts(b), a) ? b : nullptr;
    case Op::kOr:
      if (b->IsConst()) return b->integer != 0 ? b : a;
      return a == b ? a : nullptr;
    case Op::kXor:
      if (b->IsConst()) return b->integer != 0 ? Not(a) : a;
      return nullptr;
    case Op::kMin: return And(a, b);
    case Op::kMax: return Or(a, b);
    case Op::kNe: return Apply(Op::kXor, {a, b});
    case Op::kEq: return Not(Apply(Op::kXor, {a, b}));
    case Op::kLt: return And(Not(a), b);
    case Op::kLe: return Or(Not(a), b);
    default: return nullptr;
  }
}

Expr Builder::SimplifyArithmetic(Op op, const std::vector<Expr>& args) {
  const Expr a = args[0];
  const Expr b = args.back();
  if ((op == Op::kAdd || op == Op::kSub) && b->IsConst(0)) return a;
  if ((op == Op::kMul || op == Op::kDiv) && b->IsConst(1)) return a;
  if (op == Op::kNeg && a->op == Op::kNeg) return a->args[0];
  if (op == Op::kFromZero && a->IsConst()) return Real(0 - a->real, a->type);
  if (op == Op::kFma && b->IsConst(0)) return Mul(a, args[1]);
  if (op == Op::kFma && args[1]->IsConst(1)) return Add(a, b);
  if (IsFloat(a->type) || op == Op::kSelect) return nullptr;

  const bool below = a->range.max < b->range.min;
  const bool above = a->range.min > b->range.max;
  const bool at_most = a->range.max <= b->range.min || a == b;
  const bool at_least = a->range.min >= b->range.max || a == b;
  if (op == Op::kLt && (below || at_least)) return Bool(below);
  if (op == Op::kLe && (at_most || above)) return Bool(at_most);
  if ((op == Op::kEq || op == Op::kNe) && (below || above || a == b))
    return Bool((a == b) == (op == Op::kEq));
  if ((op == Op::kMin || op == Op::kMax) && (at_most || at_least))
    return at_most == (op == Op::kMin) ? a : b;
  return op == Op::kAbs && a->range.min >= 0 ? a : nullptr;
}

Expr Builder::Cast(DType type, Expr value) {
  const DType from = value->type;
  if (from == type) return value;
  if (type == DType::kBool) return Apply(Op::kNe, {value, Number(0, from)});
  if (from == DType::kBool && SizeOf(type) >= 4)
    return Select(value, Number(1, type), Number(0, type));
  if (value->IsConst()) {
    if (!IsFloat(from)) return Number(value->integer, type);
    return IsFloat(type) ? Real(value->real, type) : Int(Saturate(value->real, type), type);
  }
  // Storage types convert only to and from their compute type, so targets need few conversions.
  if (SizeOf(from) < 4 && from != DType::kBool && type != ComputeType(from))
    return Cast(type, Cast(ComputeType(from), value));
  // But a way through f32 must not round twice. Legalize finds one that does not.
  const bool rounds_twice =
      IsNarrowFloat(type) &&
      ((from == DType::kF64 && (value->op != Op::kCast || !IsFloat(value->args[0]->type))) ||
       (type == DType::kBF16 && IsInteger(from) && !value->range.Within({-(1 << 24), 1 << 24})));
  if (SizeOf(type) < 4 && from != ComputeType(type) && !rounds_twice) {
    Expr wide = Cast(ComputeType(type), value);
    if (IsFloat(from) && IsInteger(type)) {
      wide = Max(wide, Int(LimitsOf(type).min, wide->type));
      wide = Min(wide, Int(LimitsOf(type).max, wide->type));
    }
    return Cast(type, wide);
  }
  if (value->op == Op::kCast && value->args[0]->type == type) {
    const Expr original = value->args[0];
    const bool lossless = IsFloat(from) ? IsFloat(type) && SizeOf(from) > SizeOf(type)
                                        : IsInteger(type) && original->range.Within(LimitsOf(from));
    if (lossless) return original;
  }
  return Intern({.op = Op::kCast, .type = type, .lanes = value->lanes, .args = {value}});
}

Expr Builder::Bitcast(DType type, Expr value) {
  if (value->op == Op::kBitcast && !KeepsLowBits(value)) value = value->args[0];
  if (value->type == type) return value;
  const int lanes = value->lanes * SizeOf(value->type) / SizeOf(type);
  return Intern({.op = Op::kBitcast, .type = type, .lanes = lanes, .args = {value}});
}

Expr Builder::Load(int buffer, DType type, Expr index, Expr mask, int lanes) {
  if (mask->op == Op::kSplat) mask = mask->args[0];
  if (mask->IsConst(0)) return Splat(Number(0, type), lanes);
  return Intern(
      {.op = Op::kLoad, .type = type, .lanes = lanes, .id = buffer, .args = {index, mask}});
}

Expr Builder::Read(int stage, DType type, std::vector<Expr> indices, Expr mask) {
  if (mask->IsConst(0)) return Number(0, type);
  indices.push_back(mask);
  return Intern({.op = Op::kRead, .type = type, .id = stage, .args = std::move(indices)});
}

Expr Builder::Splat(Expr value, int lanes) {
  if (value->lanes == lanes) return value;
  return Intern({.op = Op::kSplat, .type = value->type, .lanes = lanes, .args = {value}});
}

Expr Builder::Pack(std::vector<Expr> values) {
  const int lanes = Count(values) * values[0]->lanes;
  if (std::ranges::count(values, values[0]) == lanes) return Splat(values[0], lanes);
  const DType type = values[0]->type;
  return Intern({.op = Op::kPack, .type = type, .lanes = lanes, .args = std::move(values)});
}

Expr Builder::Extract(Expr vector, int lane) {
  if (vector->lanes == 1) return vector;
  if (vector->op == Op::kSplat) return vector->args[0];
  if (vector->op == Op::kPack && Count(vector->args) == vector->lanes) return vector->args[lane];
  return Intern({.op = Op::kExtract, .type = vector->type, .integer = lane, .args = {vector}});
}

Expr Builder::Shuffle(Expr a, Expr b, std::vector<int64_t> lanes) {
  if (a == b && a->op == Op::kSplat) return a;
  return Intern({.op = Op::kShuffle,
                 .type = a->type,
                 .lanes = a->lanes,
                 .args = {a, b},
                 .ints = std::move(lanes)});
}

Expr Builder::Rebuild(Expr like, std::vector<Expr> args) {
  if (args == like->args && pool_.Holds(like)) return like;
  // A division that waits for ChooseReciprocals keeps its number.
  if (like->form() != 0)
    return Intern(
        {.op = Op::kDiv, .type = like->type, .id = like->form(), .args = std::move(args)});
  switch (like->op) {
    case Op::kCast: return Cast(like->type, args[0]);
    case Op::kBitcast:
      if (!KeepsLowBits(like)) return Bitcast(like->type, args[0]);
      return Intern({.op = like->op, .type = like->type, .lanes = args[0]->lanes, .args = args});
    case Op::kLoad: return Load(like->buffer(), like->type, args[0], args[1], like->lanes);
    case Op::kSplat: return Splat(args[0], like->lanes);
    case Op::kPack: return Pack(std::move(args));
    case Op::kExtract: return Extract(args[0], static_cast<int>(like->integer));
    case Op::kAffine: {
      Linear sum = {.constant = like->integer};
      for (size_t i = 0; i < args.size(); ++i) sum.Add(Linear::Of(args[i]), like->ints[i]);
      return Sum(std::move(sum));
    }
    default: break;
  }
  if (IsPointwise(like->op) && TraitsOf(like->op).kind != OpKind::kOpaque)
    return Apply(like->op, std::move(args));
  Node copy = *like;
  copy.args = std::move(args);
  return Intern(std::move(copy));
}

Expr Rewriter::operator()(Expr node) {
  if (const auto found = done_.find(node); found != done_.end()) return found->second;
  Expr result = rule_(node, *this);
  if (result == nullptr) result = builder_.Rebuild(node, (*this)(node->args));
  return done_[node] = result;
}

std::vector<Expr> Rewriter::operator()(const std::vector<Expr>& nodes) {
  return Map(nodes, [&](Expr node) { return (*this)(node); });
}

Rewriter Substitution(Builder& builder, std::map<int, Expr> values) {
  return {builder, [values = std::move(values)](Expr node, Rewriter&) -> Expr {
            if (std::ranges::none_of(node->vars, [&](int var) { return values.contains(var); }))
              return node;
            return node->op == Op::kVar ? values.at(node->var()) : nullptr;
          }};
}

std::vector<Expr> Conjuncts(Expr test) {
  if (test->op != Op::kAnd) return test->IsConst(1) ? std::vector<Expr>{} : std::vector{test};
  if (test->args[0]->op != Op::kAnd && test->args[1]->op != Op::kAnd) return test->args;
  return Filter(Reachable({test}, [](Expr node) { return node->op == Op::kAnd; }),
                [](Expr part) { return part->op != Op::kAnd && !part->IsConst(1); });
}

}  // namespace ugtune
