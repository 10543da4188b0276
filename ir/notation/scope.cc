#include "ir/notation/scope.h"

#include <algorithm>
#include <array>
#include <utility>

#include "base/util.h"
#include "ir/kernel/sizes.h"

namespace ugtune {
namespace {

using syntax::Tree;

// It never grows: people's kernels may already use a new function's or type's name.
constexpr std::string_view kReservedWords =
    " size kernel axis in pad inf nan true false f32 i32 f16 bf16 f64 i8 u8 u32 i64 bool exp exp2"
    " log log2 sqrt rsqrt sin cos tanh erf abs floor pow min max select sum prod ";

void CollectLeaves(const Formula& formula, std::vector<Formula>& leaves) {
  if (formula.operands.empty()) leaves.push_back(formula);
  for (const Formula& operand : formula.operands) CollectLeaves(operand, leaves);
}

std::vector<Formula> LeavesOf(const Formula& formula) {
  std::vector<Formula> leaves;
  CollectLeaves(formula, leaves);
  return leaves;
}

bool Overflows(Op op, __int128 a, __int128 b) {
  __int128 result = 0;
  if (op == Op::kAdd || op == Op::kSub) result = op == Op::kAdd ? a + b : a - b;
  if (op == Op::kMul || op == Op::kDiv) result = op == Op::kMul ? a * b : a / b;
  return result < INT64_MIN || result > INT64_MAX;
}

}  // namespace

bool IsReservedWord(std::string_view name) {
  return kReservedWords.find(fmt::format(" {} ", name)) != std::string_view::npos;
}

void RefuseReservedWord(const Token& name) {
  if (IsReservedWord(name.text)) name.Refuse("`{}` is a reserved word", name.text);
}

void RefuseAsType(const Token& name) {
  name.Refuse("`{}` is not a type; they are f16 bf16 f32 f64 i8 u8 i16 i32 u32 i64 bool",
              name.text);
}

void Scope::Declare(const Token& name, Symbol symbol) {
  RefuseReservedWord(name);
  if (!symbols_.emplace(name.text, symbol).second)
    name.Refuse("`{}` is already defined", name.text);
}

void Scope::DeclareSize(const Token& name, Formula value) {
  Declare(name, {Symbol::Kind::kSize, Count(sizes_)});
  sizes_.emplace_back(std::move(value));
}

void Scope::DeclareSize(const Token& name, Size run_time) {
  DeclareSize(name, Formula::OfSize(Count(run_time_sizes_)));
  run_time_sizes_.push_back(std::move(run_time));
}

const Scope::Symbol* Scope::Find(std::string_view name) const {
  const auto found = symbols_.find(name);
  return found == symbols_.end() ? nullptr : &found->second;
}

const Scope::Symbol& Scope::Get(const Token& name) const {
  const Symbol* symbol = Find(name.text);
  if (symbol == nullptr) {
    name.Refuse(
        "`{}` is not defined here: it is no parameter, and no earlier `size` line, `axis` line or "
        "statement declares it",
        name.text);
  }
  return *symbol;
}

void Scope::MarkSizesIn(const Tree& tree, std::vector<bool>& used) const {
  for (const Tree& child : tree.children) MarkSizesIn(child, used);
  const Symbol* symbol = tree.kind == Tree::Kind::kLeaf ? Find(tree.token.text) : nullptr;
  if (symbol == nullptr) return;
  for (const Formula& leaf : LeavesOf(SizeNamed(tree.token))) {
    if (!leaf.IsConst()) used[leaf.value] = true;
  }
}

void Scope::KeepSizesOf(const syntax::KernelText& kernel) {
  if (run_time_sizes_.empty()) return;
  std::vector<bool> used(run_time_sizes_.size());
  const auto mark = [&](const std::vector<Tree>& trees) {
    for (const Tree& tree : trees) MarkSizesIn(tree, used);
  };
  for (const auto* parameters : {&kernel.inputs, &kernel.outputs}) {
    for (const syntax::Parameter& parameter : *parameters) {
      if (parameter.shape) mark(*parameter.shape);
      mark(parameter.range);
    }
  }
  for (const auto& line : kernel.body) {
    std::visit([&](const auto& item) { MarkSizesIn(item.value, used); }, line);
    if (const auto* statement = std::get_if<syntax::Assignment>(&line))
      mark(statement->target.children);
  }

  std::vector<Formula> renumbered;
  std::vector<Size> kept;
  for (size_t i = 0; i < used.size(); ++i) {
    renumbered.push_back(Formula::OfSize(Count(kept)));
    if (used[i]) kept.push_back(run_time_sizes_[i]);
  }
  if (Count(kept) > kMostRunTimeSizes)
    kernel.name.Refuse("the kernel has over {} run-time sizes", kMostRunTimeSizes);
  run_time_sizes_ = std::move(kept);
  const auto stays = [&](const Formula& leaf) { return leaf.IsConst() || used[leaf.value]; };
  for (std::optional<Formula>& size : sizes_) {
    size = std::ranges::all_of(LeavesOf(*size), stays)
               ? std::optional(Substituted(*size, renumbered))
               : std::nullopt;
  }
}

Formula Scope::SizeNamed(const Token& name) const {
  const Symbol* symbol = Find(name.text);
  if (symbol == nullptr) {
    name.Refuse(
        "`{0}` is not defined here: add a line such as `size {0} = 64` above. A value from the "
        "caller only replaces the one in that line",
        name.text);
  }
  if (symbol->kind != Symbol::Kind::kSize) {
    name.Refuse("`{}` is not a size; one that varies is declared as `size T = 128 in 1..2049`",
                name.text);
  }
  if (!sizes_[symbol->position])
    name.Refuse("`{}` is known only at run time, and the kernel does not use it", name.text);
  return *sizes_[symbol->position];
}

Formula Scope::EvaluateSize(const Tree& tree) const {
  const Token& token = tree.token;
  if (token.kind == Token::Kind::kInteger) return Formula::Constant(IntegerValue(token));
  if (tree.kind == Tree::Kind::kLeaf && token.kind == Token::Kind::kName) return SizeNamed(token);
  if (tree.kind == Tree::Kind::kUnary && token.text == "-")
    return Combine(token, Op::kSub, Formula::Constant(0), EvaluateSize(tree.children[0]));
  const std::optional<Op> op =
      tree.kind == Tree::Kind::kCall ? FunctionNamed(token.text) : InfixNamed(token.text);
  constexpr std::array kOperators = {Op::kAdd, Op::kSub, Op::kMul, Op::kDiv,
                                     Op::kMod, Op::kMin, Op::kMax};
  if (!op || !Contains(kOperators, *op) || tree.children.size() != 2) {
    token.Refuse("a size is made of integers, sizes, + - * / %, min(a, b) and max(a, b), not `{}`",
                 token.text);
  }
  Formula first = EvaluateSize(tree.children[0]);
  return Combine(token, *op, std::move(first), EvaluateSize(tree.children[1]));
}

Formula Scope::Combine(const Token& token, Op op, Formula a, Formula b) const {
  const auto range_of = [&](const Formula& size) {
    return size.IsConst() ? Interval{size.value, size.value} : size.Range(run_time_sizes_);
  };
  const Interval left = range_of(a);
  const Interval right = range_of(b);
  if ((op == Op::kDiv || op == Op::kMod) && right.min <= 0 && right.max >= 0)
    token.Refuse("a size {} by zero", b.IsConst() ? "divides" : "may divide");
  for (const int64_t x : {left.min, left.max}) {
    if (Overflows(op, x, right.min) || Overflows(op, x, right.max))
      token.Refuse("this size does not fit in 64 bits");
  }
  Formula result = Formula::Apply(op, std::move(a), std::move(b));
  if (2 * Count(LeavesOf(result)) > kMostFormulaNodes) {
    token.Refuse("with the sizes that it names written out, this one has over {} parts",
                 kMostFormulaNodes);
  }
  return result;
}

}  // namespace ugtune
