#include "codegen/ug_ssa/ssa_writer.h"

#include <cmath>

#include "base/error.h"
#include "base/util.h"

namespace ugtune {
namespace {

using Json = SsaWriter::Json;

constexpr int kMostSsaInstructions = 1'000'000;

[[noreturn]] void Inexpressible(std::string_view what) {
  Refuse("ug's SSA cannot express {}", what);
}

std::string SsaLabel(DType type) { return type == DType::kF32 ? "F32" : "I32"; }
Json SsaVar(int line) { return {{"Var", line}}; }
Json SsaInt(int64_t value) {
  if (Wrap(value, DType::kI32) != value) Inexpressible("integers wider than i32");
  return {{"Const", {{"I32", value}}}};
}

// ug reads a number that is too large as an infinity.
Json SsaConstant(Expr value) {
  if (!IsFloat(value->type)) return SsaInt(value->integer);
  if (std::isnan(value->real)) Inexpressible("a constant NaN");
  return {{"Const",
           {{"F32", std::isinf(value->real) ? std::copysign(1e39, value->real) : value->real}}}};
}

}  // namespace

int SsaWriter::Add(Json instr) {
  if (Count(instrs_) == kMostSsaInstructions)
    Refuse("this schedule needs over {} SSA instructions", kMostSsaInstructions);
  instrs_.push_back(std::move(instr));
  return Count(instrs_) - 1;
}

int SsaWriter::DefineGlobal(int index, DType type) {
  if (type != DType::kF32 && type != DType::kI32)
    Inexpressible(fmt::format("{} buffers", Name(type)));
  return Add({{"DefineGlobal", {{"index", index}, {"dtype", "Ptr" + SsaLabel(type)}}}});
}

int SsaWriter::DefineLocal(int64_t size, DType type) {
  return Add({{"DefineLocal", {{"size", size}, {"dtype", "Ptr" + SsaLabel(type)}}}});
}

Expr SsaWriter::Special(const char* name, int64_t extent) {
  if (extent == 1) return b_.Int(0);
  const int line = Add({{"Special", name}});
  return b_.Var(line, extent);
}

Expr SsaWriter::DefineAcc(Expr start) {
  const int line = Add({{"DefineAcc", SsaConstant(start)["Const"]}});
  return b_.Intern({.op = Op::kScalar, .type = start->type, .id = line});
}

void SsaWriter::Assign(Expr accumulator, Expr value) {
  Add({{"Assign", {{"dst", accumulator->buffer()}, {"src", Operand(value)}}}});
  scopes_.back().erase(value);
}

void SsaWriter::Store(int buffer, Expr index, Expr value) {
  Add({{"Store",
        {{"dst", buffer},
         {"offset", Operand(index)},
         {"value", Operand(value)},
         {"dtype", SsaLabel(value->type)}}}});
}

Expr SsaWriter::BeginLoop(int64_t steps) {
  open_loops_.push_back(
      Add({{"Range", {{"lo", SsaInt(0)}, {"up", SsaInt(steps)}, {"end_idx", 0}}}}));
  scopes_.emplace_back();
  return b_.Var(open_loops_.back(), steps);
}

void SsaWriter::EndLoop() {
  const int end = Add({{"EndRange", {{"start_idx", open_loops_.back()}}}});
  instrs_[open_loops_.back()]["Range"]["end_idx"] = end;
  open_loops_.pop_back();
  scopes_.pop_back();
}

Json SsaWriter::Binary(const char* op, const Json& lhs, const Json& rhs, DType type) {
  return SsaVar(
      Add({{"Binary", {{"op", op}, {"lhs", lhs}, {"rhs", rhs}, {"dtype", SsaLabel(type)}}}}));
}

Json SsaWriter::Load(int buffer, const Json& offset, DType type) {
  return SsaVar(Add({{"Load", {{"src", buffer}, {"offset", offset}, {"dtype", SsaLabel(type)}}}}));
}

// Multiplying a float by 0 would let an infinity through as NaN.
Json SsaWriter::Pick(const Json& test, const Json& chosen, const Json& other, DType type) {
  if (!IsFloat(type)) {
    const Json kept = Binary("Mul", chosen, test);
    return Binary("Add", kept, Binary("Mul", other, Binary("Sub", SsaInt(1), test)));
  }
  const Expr first = b_.Mul(thread_, 2);
  for (const int i : {0, 1}) {
    Add({{"Store",
          {{"dst", slots_},
           {"offset", Operand(b_.Add(first, i))},
           {"value", i == 1 ? chosen : other},
           {"dtype", "F32"}}}});
  }
  return Load(slots_, Binary("Add", Operand(first), test), type);
}

Json SsaWriter::Compare(Expr test) {
  const Interval halves = {INT32_MIN / 2, INT32_MAX / 2};
  if (IsFloat(test->args[0]->type) || !test->args[0]->range.Within(halves) ||
      !test->args[1]->range.Within(halves))
    Inexpressible("a comparison of data");
  const Json margin =
      Operand(b_.Add(b_.Sub(test->args[1], test->args[0]), test->op == Op::kLe ? 1 : 0));
  const bool ordered = test->op == Op::kLt || test->op == Op::kLe;
  Json sign = Binary("Min", Binary("Max", margin, SsaInt(ordered ? 0 : -1)), SsaInt(1));
  if (ordered) return sign;
  Json differs = Binary("Mul", sign, sign);
  return test->op == Op::kNe ? differs : Binary("Sub", SsaInt(1), differs);
}

// ug stops at a divisor of 0, where the notation gives 0.
Json SsaWriter::Divide(Expr value) {
  const Json dividend = Operand(value->args[0]);
  Json divisor = Operand(value->args[1]);
  Json nonzero;
  if (value->args[1]->range.min <= 0 && value->args[1]->range.max >= 0) {
    const Json sign = Binary("Min", Binary("Max", divisor, SsaInt(-1)), SsaInt(1));
    nonzero = Binary("Mul", sign, sign);
    divisor = Binary("Add", divisor, Binary("Sub", SsaInt(1), nonzero));
  }
  Json quotient = Binary("Div", dividend, divisor);
  if (value->op == Op::kMod) return Binary("Sub", dividend, Binary("Mul", quotient, divisor));
  return nonzero.is_null() ? quotient : Binary("Mul", quotient, nonzero);
}

Json SsaWriter::Operand(Expr value) {
  const DType type = value->type;
  const bool is_index = type == DType::kI64 && value->range.Within(LimitsOf(DType::kI32));
  if (type != DType::kF32 && type != DType::kI32 && type != DType::kBool && !is_index)
    Inexpressible(fmt::format("{} values", Name(type)));
  if (value->IsConst()) return SsaConstant(value);
  if (value->op == Op::kVar) return SsaVar(value->var());
  if (value->op == Op::kScalar) return SsaVar(value->buffer());
  for (const auto& scope : scopes_) {
    if (const auto found = scope.find(value); found != scope.end()) return found->second;
  }
  Json result = Compute(value);
  return scopes_.back()[value] = std::move(result);
}

Json SsaWriter::Compute(Expr value) {
  const DType type = value->type;
  const Op op = value->op;
  if (IsComparison(op)) return Compare(value);
  if ((op == Op::kDiv || op == Op::kMod) && !IsFloat(type)) return Divide(value);
  const std::vector<Json> args = Map(value->args, [&](Expr arg) { return Operand(arg); });
  const auto unary = [&](const char* name) {
    return SsaVar(Add({{"Unary", {{"op", name}, {"arg", args[0]}, {"dtype", SsaLabel(type)}}}}));
  };
  const bool logical = type == DType::kBool;
  switch (op) {
    case Op::kLoad: {
      if (value->mask()->IsConst(1)) return Load(value->buffer(), args[0], type);
      const Json loaded = Load(value->buffer(), Binary("Mul", args[0], args[1]), type);
      return Pick(args[1], loaded, SsaConstant(b_.Number(0, type)), type);
    }
    case Op::kAffine: {
      Json sum = value->integer == 0 ? Json() : SsaInt(value->integer);
      for (size_t i = 0; i < args.size(); ++i) {
        const Json term =
            value->ints[i] == 1 ? args[i] : Binary("Mul", args[i], SsaInt(value->ints[i]));
        sum = sum.is_null() ? term : Binary("Add", sum, term);
      }
      return sum;
    }
    case Op::kCast:
      if (IsFloat(type) || IsFloat(value->args[0]->type)) Inexpressible("a cast");
      return args[0];
    case Op::kAdd: return Binary("Add", args[0], args[1], type);
    case Op::kSub: return Binary("Sub", args[0], args[1], type);
    case Op::kMul: return Binary("Mul", args[0], args[1], type);
    case Op::kDiv: return Binary("Div", args[0], args[1], type);
    case Op::kMin: return Binary("Min", args[0], args[1], type);
    case Op::kMax: return Binary("Max", args[0], args[1], type);
    case Op::kFma: return Binary("Add", Binary("Mul", args[0], args[1], type), args[2], type);
    case Op::kNeg: return unary("Neg");
    case Op::kFromZero: return Binary("Sub", SsaConstant(b_.Number(0, type)), args[0], type);
    case Op::kDivisorScale: return SsaConstant(b_.Number(1, type));  // ug cannot compare floats.
    case Op::kExp: return unary("Exp");
    case Op::kAbs: return Binary("Max", args[0], unary("Neg"), type);
    case Op::kSelect: return Pick(args[0], args[1], args[2], type);
    case Op::kNot: return Binary("Sub", SsaInt(1), args[0]);
    default: break;
  }
  if (logical && op != Op::kXor) return Binary(op == Op::kAnd ? "Min" : "Max", args[0], args[1]);
  if (!logical) Inexpressible(fmt::format("`{}`", TraitsOf(op).name));
  const Json difference = Binary("Sub", args[0], args[1]);
  return Binary("Mul", difference, difference);
}

}  // namespace ugtune
