#include "ir/kernel/kernel_builder.h"

#include <fmt/core.h>

#include "base/util.h"

namespace ugtune {

Expr KernelBuilder::Apply(Op op, std::vector<Expr> args) const {
  const DType type = IsComparison(op) ? DType::kBool : args.back()->type;
  return Intern({.op = op, .type = type, .args = std::move(args)});
}

Expr KernelBuilder::AddTerm(Expr sum, Expr term, int64_t coefficient) const {
  if (coefficient != 1) term = Apply(Op::kMul, term, coefficient);
  return sum == nullptr ? term : Apply(Op::kAdd, {sum, term});
}

Expr KernelBuilder::SizeAs(DType type, const Formula& size) const {
  if (type != DType::kI64) {
    return Intern({.op = Op::kCast,
                   .type = type,
                   .integer = IsNarrowFloat(type) ? 1 : 0,  // See IsUnroundedCast.
                   .args = {SizeAs(DType::kI64, size)}});
  }
  if (size.IsConst()) return Int(size.value);
  if (size.op == Op::kSize) return Intern(SizeLeaf(kernel_.sizes, static_cast<int>(size.value)));
  return Apply(size.op, {SizeAs(type, size.operands[0]), SizeAs(type, size.operands[1])});
}

Expr KernelBuilder::Access(Node access, Expr fill, Expr definition) const {
  if (fill != nullptr) access.args.push_back(fill);
  access.integer = fill != nullptr ? 1 : 0;
  access.type = definition != nullptr ? definition->type : kernel_.params[access.buffer()].type;
  return kernel_.pool->Intern(std::move(access), definition);
}

Expr KernelBuilder::Load(int param, std::vector<Expr> indices, Expr fill) const {
  return Access({.op = Op::kLoad, .id = param, .args = std::move(indices)}, fill, nullptr);
}

Expr KernelBuilder::Read(int temporary, std::vector<Expr> indices, Expr fill) const {
  return Access({.op = Op::kRead, .id = temporary, .args = std::move(indices)}, fill,
                kernel_.statements[temporary].value);
}

Expr KernelBuilder::ReadInPlace(int temporary) const {
  return Read(temporary, kernel_.AxisValues(kernel_.statements[temporary].axes));
}

int KernelBuilder::AddTemporary(std::vector<int> axes, Expr value) const {
  const int id = Count(kernel_.statements);
  kernel_.statements.push_back({fmt::format("t{}", id), std::move(axes), value});
  return id;
}

}  // namespace ugtune
