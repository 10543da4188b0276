#include "ir/notation/scope.h"

#include <cstdlib>

#include "base/util.h"
#include "ir/kernel/kernel.h"

namespace ugtune {

using syntax::Tree;

// It never grows: people's kernels may already use a new function's or type's name.
constexpr std::string_view kReservedWords =
    " size kernel axis in pad inf nan true false f32 i32 f16 bf16 f64 i8 u8 u32 i64 bool exp exp2"
    " log log2 sqrt rsqrt sin cos tanh erf abs floor pow min max select sum prod ";

void Scope::Declare(const Token& name, Symbol symbol) {
  if (kReservedWords.find(fmt::format(" {} ", name.text)) != std::string_view::npos)
    name.Refuse("`{}` is a reserved word", name.text);
  if (!symbols_.emplace(name.text, symbol).second)
    name.Refuse("`{}` is already defined", name.text);
}

const Scope::Symbol* Scope::Find(std::string_view name) const {
  const auto found = symbols_.find(name);
  return found == symbols_.end() ? nullptr : &found->second;
}

const Scope::Symbol& Scope::Get(const Token& name) const {
  const Symbol* symbol = Find(name.text);
  if (symbol == nullptr) name.Refuse("`{}` is not defined here", name.text);
  return *symbol;
}

int64_t Scope::EvaluateSize(const Tree& tree) const {
  const Token& token = tree.token;
  if (token.kind == Token::Kind::kInteger) return IntegerValue(token);
  if (tree.kind == Tree::Kind::kLeaf && token.kind == Token::Kind::kName) {
    const Symbol& symbol = Get(token);
    if (symbol.kind != Symbol::Kind::kSize) token.Refuse("`{}` is not a size", token.text);
    return symbol.value;
  }
  if (token.text.size() != 1 || !Contains(std::string_view("+-*/%"), token.text[0]))
    token.Refuse("a size is made of integers, sizes and + - * / %, not `{}`", token.text);
  const __int128 a = tree.children.size() == 2 ? EvaluateSize(tree.children[0]) : 0;
  const __int128 b = EvaluateSize(tree.children.back());
  if (b == 0 && (token.text == "/" || token.text == "%")) token.Refuse("a size divides by zero");
  __int128 result = 0;
  switch (token.text[0]) {
    case '+': result = a + b; break;
    case '-': result = a - b; break;
    case '*': result = a * b; break;
    case '/': result = a / b; break;
    default: result = a % b; break;
  }
  if (result < INT64_MIN || result > INT64_MAX) token.Refuse("this size does not fit in 64 bits");
  return static_cast<int64_t>(result);
}

int64_t Scope::EvaluateExtent(const Tree& tree) const {
  const int64_t extent = EvaluateSize(tree);
  if (extent < 0)
    tree.token.Refuse("an extent or dimension cannot be negative, and this is {}", extent);
  if (extent > kMostElements)
    tree.token.Refuse("{} is over the limit of {}", extent, kMostElements);
  return extent;
}

double Scope::EvaluateBound(const Tree& tree) const {
  if (tree.token.kind == Token::Kind::kReal)
    return std::strtod(std::string(tree.token.text).c_str(), nullptr);
  if (tree.kind == Tree::Kind::kUnary && tree.token.text == "-")
    return -EvaluateBound(tree.children[0]);
  return static_cast<double>(EvaluateSize(tree));
}

}  // namespace ugtune
