#pragma once

#include <vector>

#include "ir/kernel/kernel.h"

namespace ugtune {

// Adds expressions and temporaries to a Kernel just as they are given: unlike a Builder, it
// simplifies nothing. The kernel must outlive it.
class KernelBuilder {
 public:
  explicit KernelBuilder(Kernel& kernel) : kernel_(kernel) {}

  Expr Intern(Node node) const { return kernel_.pool->Intern(std::move(node)); }
  Expr Int(int64_t value) const { return Intern({.integer = value}); }
  Expr Zero(DType type) const { return Intern({.type = type}); }
  Expr Apply(Op op, std::vector<Expr> args) const;
  Expr Apply(Op op, Expr index, int64_t number) const { return Apply(op, {index, Int(number)}); }
  // sum + term * coefficient, on indices. `sum` may be null.
  Expr AddTerm(Expr sum, Expr term, int64_t coefficient) const;

  // A run-time size, with the value that a literal of this type would have.
  Expr SizeAs(DType type, const Formula& size) const;

  // Both are padded if they have a `fill`.
  Expr Load(int param, std::vector<Expr> indices, Expr fill = nullptr) const;
  Expr Read(int temporary, std::vector<Expr> indices, Expr fill = nullptr) const;
  Expr ReadInPlace(int temporary) const;

  int AddTemporary(std::vector<int> axes, Expr value) const;
  // A read of a new temporary that holds `value`.
  Expr Named(Expr value) const { return ReadInPlace(AddTemporary(value->vars, value)); }

 private:
  Expr Access(Node access, Expr fill, Expr definition) const;

  Kernel& kernel_;
};

}  // namespace ugtune
