#include "ir/message/formula_message.h"

#include <array>

#include "base/error.h"
#include "base/util.h"

namespace ugtune {
namespace {

// In the order of the message's kinds, from KIND_CONSTANT.
constexpr std::array kFormulaOps = {Op::kConst, Op::kSize, Op::kAdd, Op::kSub, Op::kMul,
                                    Op::kDiv,   Op::kMod,  Op::kMin, Op::kMax};

}  // namespace

v1::Formula MessageOf(const Formula& formula) {
  v1::Formula message;
  message.set_kind(static_cast<v1::Formula::Kind>(IndexOf(kFormulaOps, formula.op) + 1));
  message.set_value(formula.value);
  for (const Formula& operand : formula.operands) *message.add_operands() = MessageOf(operand);
  return message;
}

Formula FormulaOf(const v1::Formula& message) {
  const int kind = message.kind();
  if (kind < 1 || kind > Count(kFormulaOps)) Broken("a formula is of the unknown kind {}", kind);
  return {kFormulaOps[kind - 1], message.value(), Map(message.operands(), FormulaOf)};
}

}  // namespace ugtune
