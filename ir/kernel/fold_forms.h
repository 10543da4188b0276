#pragma once

#include <array>
#include <string_view>

#include "ir/expr/expr.h"

namespace ugtune {

// One of the notation's forms NAME[axes](term), and the node that it is.
struct FoldForm {
  std::string_view name;
  Op op = Op::kReduce;
  Op reduction = Op::kAdd;
};

inline constexpr auto kFoldForms = std::to_array<FoldForm>({
    {"sum", Op::kReduce, Op::kAdd},
    {"prod", Op::kReduce, Op::kMul},
    {"max", Op::kReduce, Op::kMax},
    {"min", Op::kReduce, Op::kMin},
    {"argmax", Op::kArgReduce, Op::kMax},
    {"argmin", Op::kArgReduce, Op::kMin},
    {"cumsum", Op::kScan, Op::kAdd},
    {"cumprod", Op::kScan, Op::kMul},
    {"cummax", Op::kScan, Op::kMax},
    {"cummin", Op::kScan, Op::kMin},
});

// True for a reduction in `recompute`. Its `integer` tells it from each other one.
inline bool IsRecomputed(Expr node) { return node->op == Op::kReduce && node->integer != 0; }

inline const FoldForm* FoldFormNamed(std::string_view name) {
  for (const FoldForm& form : kFoldForms) {
    if (form.name == name) return &form;
  }
  return nullptr;
}

inline std::string_view FoldFormName(Op op, Op reduction) {
  for (const FoldForm& form : kFoldForms) {
    if (form.op == op && form.reduction == reduction) return form.name;
  }
  return {};
}

}  // namespace ugtune
