#include "ir/expr/expr.h"

#include <algorithm>
#include <array>
#include <bit>
#include <iterator>
#include <numeric>
#include <span>

#include "base/cancellation.h"
#include "base/error.h"
#include "base/util.h"
#include "ir/expr/builder.h"

namespace ugtune {
namespace {

// Enough for any alignment question, and safe when i64 arithmetic wraps.
constexpr int64_t kLargestMultiple = 1 << 16;

size_t HashOf(const Node& node) {
  uint64_t hash =
      Mix(static_cast<int>(node.op) * 64 + static_cast<int>(node.type) + (int64_t{node.id} << 16));
  hash = Mix(hash ^ node.integer ^ std::bit_cast<int64_t>(node.real));
  for (const Expr arg : node.args) hash = Mix(hash + arg->serial);
  for (const int64_t value : node.ints) hash = Mix(hash + value);
  return hash;
}

// `x - x % n` is a multiple of n. So each remainder is also tried as its dividend, modulo n.
int64_t MultipleDespiteRemainder(const Node& sum, size_t position) {
  const Expr remainder = sum.args[position];
  if (remainder->op != Op::kMod || !remainder->args[1]->IsConst() ||
      remainder->args[1]->integer <= 0)
    return 1;
  Linear rest = Linear::Of(&sum).Add(Linear::Of(remainder), -sum.ints[position]);
  rest.Add(Linear::Of(remainder->args[0]), sum.ints[position]);
  int64_t multiple = std::gcd(remainder->args[1]->integer, kLargestMultiple);
  multiple = std::gcd(multiple, rest.constant % kLargestMultiple);
  for (const auto& [term, coefficient] : rest.terms)
    multiple = std::gcd(multiple, coefficient % kLargestMultiple);
  return multiple;
}

int64_t MultipleOf(const Node& node) {
  if (node.op != Op::kAffine && node.op != Op::kConst) return 1;
  int64_t multiple = std::gcd(node.integer % kLargestMultiple, kLargestMultiple);
  int64_t despite = 1;
  for (size_t i = 0; i < node.args.size(); ++i) {
    multiple = std::gcd(multiple, node.ints[i] % kLargestMultiple * node.args[i]->multiple);
    if (node.ints[i] < 0) despite = std::max(despite, MultipleDespiteRemainder(node, i));
  }
  return std::max(multiple, despite);
}

}  // namespace

bool Node::Uses(int var) const { return std::ranges::binary_search(vars, var); }

bool Node::IsConst(int64_t value) const {
  return IsConst() && (IsFloat(type) ? real == static_cast<double>(value) : integer == value);
}

std::vector<int> Node::folded() const { return Map(std::span(args).subspan(1), &Node::var); }

int Node::IdOf(bool fits) const {
  if (!fits) Broken("a `{}` was taken for another kind of value", TraitsOf(op).name);
  return id;
}

Node Reduction(Op op, Expr term, const std::vector<Expr>& vars) {
  Node node = {.op = Op::kReduce, .type = term->type, .id = static_cast<int>(op), .args = {term}};
  Append(node.args, vars);
  return node;
}

bool IsFormula(Expr value) {
  constexpr std::array kOperators = {Op::kConst, Op::kSize, Op::kAffine, Op::kAdd,
                                     Op::kSub,   Op::kNeg,  Op::kMul,    Op::kDiv,
                                     Op::kMod,   Op::kMin,  Op::kMax};
  return value->type == DType::kI64 && value->vars.empty() && !value->reads_memory &&
         Contains(kOperators, value->op) && std::ranges::all_of(value->args, IsFormula);
}

const std::vector<int>* ExprPool::United(const std::vector<int>* a, const std::vector<int>& b) {
  if (a == &b || std::ranges::includes(*a, b)) return a;
  if (std::ranges::includes(b, *a)) return &b;
  std::vector<int>& both = id_lists_.emplace_back();
  both.reserve(a->size() + b.size());
  std::ranges::set_union(*a, b, std::back_inserter(both));
  return &both;
}

bool ExprPool::Equal::operator()(Expr a, Expr b) const {
  return a->op == b->op && a->type == b->type && a->lanes == b->lanes && a->id == b->id &&
         a->integer == b->integer &&
         std::bit_cast<int64_t>(a->real) == std::bit_cast<int64_t>(b->real) && a->args == b->args &&
         a->ints == b->ints;
}

Expr ExprPool::Intern(Node node, Expr definition) {
  // Every long step from a text to its code makes nodes.
  StopIfAbandoned();
  node.hash = HashOf(node);
  if (const auto found = index_.find(&node); found != index_.end()) return *found;
  const bool loads = node.op == Op::kLoad || node.op == Op::kLoadMatrix;
  const std::vector<int>* vars =
      node.op == Op::kVar ? &id_lists_.emplace_back(1, node.id) : &kNoIds;
  const std::vector<int>* buffers = loads ? &id_lists_.emplace_back(1, node.id) : &kNoIds;
  node.reads_memory = loads || node.op == Op::kRead;
  node.depth = definition == nullptr ? 1 : definition->depth + 1;
  for (const Expr arg : node.args) {
    vars = United(vars, arg->vars);
    buffers = United(buffers, arg->buffers);
    node.reads_memory |= arg->reads_memory;
    node.depth = std::max(node.depth, arg->depth + 1);
  }
  if (node.op == Op::kReduce || node.op == Op::kArgReduce) {
    std::vector<int>& free = id_lists_.emplace_back(*vars);
    for (const int var : node.folded()) std::erase(free, var);
    vars = &free;
  }
  node.range = definition == nullptr ? RangeOf(node) : definition->range;
  if (definition != nullptr && node.padded())
    node.range = Hull(node.range, node.args.back()->range);
  const int64_t multiple = MultipleOf(node);
  const Expr stored =
      &nodes_.emplace_back(Node{node.op, node.type, node.lanes, node.id, node.integer, node.real,
                                std::move(node.args), std::move(node.ints), node.range, multiple,
                                *vars, *buffers, node.reads_memory, node.depth, size(), node.hash});
  index_.insert(stored);
  return stored;
}

std::vector<Expr> Reachable(const std::vector<Expr>& roots,
                            const std::function<bool(Expr)>& enter) {
  std::vector<Expr> order;
  absl::flat_hash_set<Expr> seen;
  const auto visit = [&](const auto& self, Expr node) -> void {
    if (!seen.insert(node).second) return;
    if (!enter || enter(node)) {
      for (const Expr arg : node->args) self(self, arg);
    }
    order.push_back(node);
  };
  for (const Expr root : roots) visit(visit, root);
  return order;
}

std::vector<Expr> NodesOf(Op op, const std::vector<Expr>& roots) {
  return Filter(Reachable(roots), [op](Expr node) { return node->op == op; });
}

}  // namespace ugtune
