#include "ir/canonical/multiply_adds.h"

#include <algorithm>
#include <bit>

#include "base/util.h"

namespace ugtune {
namespace {

bool IsPlainRead(Expr node) { return node->op == Op::kRead && !node->padded(); }

bool IsFloatSum(Expr node) {
  return IsFloat(node->type) && (node->op == Op::kAdd || node->op == Op::kSub);
}

}  // namespace

MultiplyAdds::MultiplyAdds(const Kernel& kernel) : kernel_(kernel), forms_(kernel.pool->size()) {
  const auto keep_rounded = [&](Expr node) {
    if (Describe(node).product) rounded_.insert(FormOf(node));
  };
  std::vector<Expr> sums;
  auto pending = Map(Filter(kernel.statements, &Statement::WritesAny), &Statement::value);
  std::ranges::for_each(pending, keep_rounded);
  for (const Statement& statement : kernel.statements) {
    if (statement.scatters) Append(pending, statement.indices);
  }
  for (std::vector<bool> seen(forms_.size()); !pending.empty();) {
    const Expr node = pending.back();
    pending.pop_back();
    if (seen[node->serial]) continue;
    seen[node->serial] = true;
    pending.insert(pending.end(), node->args.begin(), node->args.end());
    if (node->op == Op::kRead) {
      pending.push_back(kernel.statements[node->temporary()].value);
      if (!IsPlainRead(node)) keep_rounded(pending.back());
    }
    if (IsFloatSum(node)) {
      sums.push_back(node);
    } else {
      std::ranges::for_each(node->args, keep_rounded);
    }
  }
  // A sum takes one product. Between two that differ only in their buffers, neither comes first.
  std::erase_if(sums, [&](Expr sum) { return !Fuses(sum->args[0]) || !Fuses(sum->args[1]); });
  for (const Expr sum : sums) {
    for (const int i : {0, 1}) {
      if (Describe(sum->args[i]).shape >= Describe(sum->args[1 - i]).shape)
        keep_rounded(sum->args[i]);
    }
  }
}

bool MultiplyAdds::Fuses(Expr node) {
  const Summary& form = Describe(node);
  return form.product && form.from_data && !rounded_.contains(form.identity);
}

const MultiplyAdds::Summary& MultiplyAdds::Describe(Expr node) {
  std::optional<Summary>& form = forms_[node->serial];
  if (!form) form = DescribeAnew(node);
  return *form;
}

MultiplyAdds::Summary MultiplyAdds::DescribeAnew(Expr node) {
  if (IsPlainRead(node)) return Describe(kernel_.statements[node->temporary()].value);
  const uint64_t kind = Mix(static_cast<int>(node->op), static_cast<int>(node->type));
  if (node->op == Op::kLoad || node->op == Op::kScalar)
    return {.identity = Mix(kind, node->buffer()), .shape = kind, .from_data = !node->padded()};

  std::vector<Expr> operands = node->args;
  if (node->op == Op::kRead) operands = {kernel_.statements[node->temporary()].value};
  if (node->IsFold()) operands.resize(1);
  Summary form = {.product = node->op == Op::kMul && IsFloat(node->type)};
  int from_data = 0;
  for (Expr& operand : operands) {
    const Summary& part = Describe(operand);
    const bool commutes = TraitsOf(node->op).commutative;
    form.identity = commutes ? form.identity + part.identity : Mix(form.identity, part.identity);
    form.shape = commutes ? form.shape + part.shape : Mix(form.shape, part.shape);
    from_data += part.from_data ? 1 : 0;
    operand = part.literal;
  }
  if ((node->IsConst() || IsPointwise(node->op)) && !Contains(operands, nullptr)) {
    Node computed = *node;
    if (node->IsConst() && IsFloat(node->type)) computed.type = ComputeType(node->type);
    const Expr literal = literals_.Rebuild(&computed, operands);
    const uint64_t bits = IsFloat(node->type) ? Mix(std::bit_cast<uint64_t>(literal->real)) : 0;
    return {.identity = bits, .shape = bits, .literal = literal};
  }
  if (!IsFloat(node->type)) return {.from_data = from_data > 0};
  form.identity = Mix(kind, form.identity);
  form.shape = Mix(kind, form.shape);
  form.from_data = node->op == Op::kSelect ? from_data >= 2 || Describe(node->args[0]).from_data
                                           : node->op != Op::kRead && from_data > 0;
  return form;
}

}  // namespace ugtune
