#include "ir/ug/terms.h"

#include <array>
#include <cctype>
#include <cmath>

#include "base/util.h"

namespace ugtune::ug {
namespace {

template <size_t N>
Op OpNumbered(int number, const std::array<Op, N>& ops, DType type, const Place& place) {
  if (number < 1 || number > Count(ops)) place.Refuse("its op is missing or unknown");
  const Op op = ops[number - 1];
  if (!Accepts(op, type)) place.Refuse("`{}` does not take {}", TraitsOf(op).name, Name(type));
  return op;
}

}  // namespace

Kernel KernelNamed(std::string name) {
  for (char& c : name) c = std::isalnum(static_cast<unsigned char>(c)) != 0 ? c : '_';
  if (name.empty() || std::isdigit(name[0]) != 0) name = "kernel_" + name;
  return {.name = std::move(name), .open_ended = true};
}

int AddAxis(Kernel& kernel, int64_t extent) {
  std::string name = fmt::format("i{}", kernel.axes.size());
  // `i16` is no reserved word, and schedule files may know an axis by it.
  if (DTypeNamed(name) && name != "i16") name += 'x';
  kernel.axes.push_back({std::move(name), extent});
  return Count(kernel.axes) - 1;
}

Param Argument(int position, DType type) {
  Param param = {.name = fmt::format("arg{}", position), .type = type, .shape = {0}};
  param.UseDefaultRange();
  return param;
}

DType ReadType(v1::DType type, const Place& place) {
  if (type == v1::DTYPE_UNSPECIFIED || !v1::DType_IsValid(type))
    place.Refuse("its dtype is missing or unknown");
  return static_cast<DType>(type);
}

Node ReadConst(const v1::OpNode::Const& value, const Place& place) {
  const auto real = [](float number, DType type) {
    return Node{.type = type, .real = std::isnan(number) ? NAN : RoundTo(number, type)};
  };
  if (value.has_f32()) return real(value.f32(), DType::kF32);
  if (value.has_f16()) return real(value.f16(), DType::kF16);
  if (value.has_bf16()) return real(value.bf16(), DType::kBF16);
  if (value.has_i64()) return {.integer = value.i64()};
  if (!value.has_i32()) place.Refuse("the constant has no value");
  return {.type = DType::kI32, .integer = value.i32()};
}

Op ReadUnary(v1::UnaryOp op, DType operand, const Place& place) {
  using enum Op;
  return OpNumbered(op, std::array{kExp, kNeg, kCast, kSin, kCos, kSqrt, kCast}, operand, place);
}

Op ReadReduce(v1::ReduceOp op, DType operand, const Place& place) {
  return OpNumbered(op, std::array{Op::kAdd, Op::kMul, Op::kMax, Op::kMin}, operand, place);
}

Op ReadBinary(v1::BinaryOp op, DType lhs, DType rhs, const Place& place) {
  using enum Op;
  if (lhs != rhs) place.Refuse("its operands are {} and {}", Name(lhs), Name(rhs));
  return OpNumbered(op, std::array{kAdd, kSub, kMul, kDiv, kMin, kMax, kMod}, lhs, place);
}

void RequireAtMost(int count, int most, std::string_view what) {
  if (count > most) Refuse("the kernel has {} {}, over the limit of {}", count, what, most);
}

void MarkInputs(Kernel& kernel) {
  std::vector<bool> needed(kernel.statements.size());
  for (int i = Count(needed) - 1; i >= 0; --i) {
    Statement& statement = kernel.statements[i];
    if (statement.output < 0 && !needed[i])
      statement = {statement.name, {}, kernel.pool->Intern({})};
    if (statement.adds) kernel.params[statement.output].input = true;
    std::vector<Expr> roots = statement.indices;
    roots.push_back(statement.value);
    for (const Expr node : Reachable(roots)) {
      if (node->op == Op::kRead) needed[node->temporary()] = true;
      if (node->op == Op::kLoad) kernel.params[node->buffer()].input = true;
    }
  }
  for (Param& param : kernel.params) param.input |= !param.output;
}

}  // namespace ugtune::ug
