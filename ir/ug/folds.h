#pragma once

#include <absl/container/flat_hash_set.h>

#include <optional>
#include <vector>

#include "ir/ug/trace.h"

namespace ugtune::ug {

// A value as `start` folded with a term. The term is null if the value is `start` itself.
struct Fold {
  Op op = Op::kAdd;
  Expr term = nullptr;
};

// The nodes under `roots` that use `start`. None is older than it.
absl::flat_hash_set<Expr> UsersOf(Expr start, const std::vector<Expr>& roots);

std::optional<Fold> AsFold(Builder& b, Expr value, Expr start);

// What access `store` folds into the element that access `load` read, in the same step.
std::optional<Fold> FoldInMemory(Trace& trace, int load, int store);

}  // namespace ugtune::ug
