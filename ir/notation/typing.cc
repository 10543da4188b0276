#include "ir/notation/typing.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <utility>

#include "base/util.h"
#include "ir/kernel/fold_forms.h"
#include "ir/kernel/kernel_builder.h"
#include "ir/kernel/prover.h"
#include "ir/kernel/sizes.h"

namespace ugtune {
namespace {

using syntax::Tree;
using SymbolKind = Scope::Symbol::Kind;

bool IsNumber(const Token& token) {
  return token.kind == Token::Kind::kInteger || token.kind == Token::Kind::kReal;
}

bool IsFlipped(const Token& symbol) { return symbol.text == ">" || symbol.text == ">="; }

Op InfixOf(const Token& symbol) {
  return InfixNamed(symbol.text).value_or(symbol.text == ">" ? Op::kLt : Op::kLe);
}

// The type that `as_f16` or the like gives.
std::optional<DType> ReinterpretedAs(std::string_view function) {
  const auto type = function.starts_with("as_") ? DTypeNamed(function.substr(3)) : std::nullopt;
  return type && IsFloat(*type) && SizeOf(*type) <= 4 ? type : std::nullopt;
}

void ExpectArguments(const Tree& call, size_t count) {
  if (call.children.size() != count) {
    call.token.Refuse("`{}` takes {} argument{}, not {}", call.token.text, count,
                      count == 1 ? "" : "s", call.children.size());
  }
}

bool IsAfter(const Tree& tree) {
  return tree.kind == Tree::Kind::kCall && tree.token.text == "after";
}

bool IsSameText(const Tree& a, const Tree& b) {
  return a.token.text == b.token.text && std::ranges::equal(a.children, b.children, IsSameText);
}

// True for argmax, isnan and the like, whose type is not their operand's.
bool ChangesType(const Tree& tree) {
  const std::string_view name = tree.token.text;
  if (tree.kind == Tree::Kind::kBinary) return IsComparison(InfixOf(tree.token));
  if (tree.kind == Tree::Kind::kReduce)
    return FoldFormNamed(name) != nullptr && FoldFormNamed(name)->op == Op::kArgReduce;
  if (tree.kind != Tree::Kind::kCall) return false;
  const std::optional<Op> function = FunctionNamed(name);
  return DTypeNamed(name) || ReinterpretedAs(name) || (function && IsComparison(*function));
}

// What to do about a read at `index` that may be out of range.
std::string_view AdviceOnRead(Expr index) {
  const auto may_be_negative = [](Expr node) { return node->range.min < 0; };
  if (may_be_negative(index) && std::ranges::any_of(NodesOf(Op::kMod, {index}), may_be_negative))
    return "`%` keeps the sign of a negative number, so to wrap around, use mod(a, n)";
  return "a read can be clamped with min and max, or wrapped in pad(..., fill)";
}

}  // namespace

void RequireRank(const Tree& access, size_t rank) {
  if (access.children.size() == rank) return;
  access.token.Refuse("`{}` has {} dimensions, but {} indices are given", access.token.text, rank,
                      access.children.size());
}

int AxisNamed(const Tree& tree, const Scope& scope) {
  if (tree.kind != Tree::Kind::kLeaf || tree.token.kind != Token::Kind::kName ||
      scope.Get(tree.token).kind != SymbolKind::kAxis) {
    tree.token.Refuse("expected the name of an axis, found `{}`", tree.token.text);
  }
  return scope.Get(tree.token).position;
}

ExpressionTyper::Literals ExpressionTyper::Classify(const Tree& tree) {
  if (tree.literals >= 0) return static_cast<Literals>(tree.literals);
  const std::string_view text = tree.token.text;
  Literals result = Literals::kIntegers;
  if (tree.kind == Tree::Kind::kLeaf) {
    const Scope::Symbol* symbol = IsNumber(tree.token) ? nullptr : scope_.Find(text);
    if (tree.token.kind == Token::Kind::kReal || text == "inf" || text == "nan") {
      result = Literals::kReals;
    } else if (!IsNumber(tree.token) && (symbol == nullptr || symbol->kind != SymbolKind::kSize)) {
      result = Literals::kHasOwnType;
    }
  } else if (tree.kind == Tree::Kind::kIndex || text == "!" || text == "pad" || IsAfter(tree) ||
             ChangesType(tree)) {
    result = Literals::kHasOwnType;
  } else {
    const std::optional<Op> function =
        tree.kind == Tree::Kind::kCall ? FunctionNamed(text) : std::nullopt;
    if (function && TraitsOf(*function).operands == Operands::kFloats) result = Literals::kReals;
    const size_t end = tree.kind == Tree::Kind::kReduce ? 1 : tree.children.size();
    for (size_t i = text == "select" ? 1 : 0; i < end; ++i)
      result = std::max(result, Classify(tree.children[i]));
  }
  tree.literals = static_cast<int>(result);
  return result;
}

Expr ExpressionTyper::Value(const Tree& tree, std::optional<DType> context) {
  const DType plain = Classify(tree) == Literals::kReals ? DType::kF32 : DType::kI64;
  return Typed(tree, context.value_or(plain));
}

Expr ExpressionTyper::Index(const Tree& tree) {
  const bool outer = std::exchange(in_index_, true);
  const Expr index = Value(tree, std::nullopt);
  in_index_ = outer;
  if (index->type != DType::kI64)
    tree.token.Refuse("an index must be an integer, and this is {}", Name(index->type));
  return index;
}

void ExpressionTyper::ProveInRange(const Tree& access, int position, Expr index,
                                   const Formula& length) const {
  if (index->op == Op::kVar && kernel_.axes[index->var()].Length() == length) return;
  const int64_t shortest = length.IsConst() ? length.value : length.Range(kernel_.sizes).min;
  if (index->range.Within({0, shortest - 1}) || Product(kernel_.Extents(bound_)) == 0) return;
  Prover prover(kernel_);
  const Polynomial value = prover.Of(index, prover.AnyPoint(bound_));
  if (prover.AtMost({}, value) && prover.Less(value, prover.Of(length))) return;
  access.children[position].token.Refuse(
      "index {} of `{}` spans {}..{}, which is not provably inside its dimension of {}{}; {}",
      position + 1, access.token.text, index->range.min, index->range.max,
      length.Text(kernel_.sizes), length.IsConst() ? "" : " at every size",
      &access == &target_ ? "only a store at an index from data is skipped if it is out of range"
                          : AdviceOnRead(index));
}

Expr ExpressionTyper::Widened(Expr value) const {
  if (!in_index_ || !IsInteger(value->type) || value->type == DType::kI64) return value;
  return kernel_.pool->Intern({.op = Op::kCast, .args = {value}});
}

Expr ExpressionTyper::Typed(const Tree& tree, DType context) {
  const Token& token = tree.token;
  switch (tree.kind) {
    case Tree::Kind::kLeaf:
      return IsNumber(token) ? Literal(token, false, context) : Named(token, context);
    case Tree::Kind::kUnary:
      if (token.text == "!") return Operation(Op::kNot, tree, context);
      // As one literal, so that -128 fits an i8.
      if (IsNumber(tree.children[0].token)) return Literal(tree.children[0].token, true, context);
      return Operation(Op::kNeg, tree, context);
    case Tree::Kind::kBinary: return Operation(InfixOf(token), tree, context);
    case Tree::Kind::kCall: return Call(tree, context);
    case Tree::Kind::kIndex: return Widened(Access(tree, nullptr));
    case Tree::Kind::kReduce: break;
  }
  return Fold(tree, context);
}

// `token` is a number, a size, `inf` or `nan`.
Expr ExpressionTyper::Literal(const Token& token, bool negated, DType type) {
  std::optional<Formula> size;
  if (scope_.Find(token.text) != nullptr) size = scope_.SizeNamed(token);
  if (size && !size->IsConst()) return RunTimeSize(token, *size, type);
  const std::string text =
      size ? std::to_string(size->value) : (negated ? "-" : "") + std::string(token.text);
  if (IsFloat(type)) {
    const double rounded = RoundTo(std::strtod(text.c_str(), nullptr), ComputeType(type));
    if (std::isinf(rounded) && text != "inf")
      token.Refuse("{} does not fit in {}", text, Name(ComputeType(type)));
    return kernel_.pool->Intern({.type = type, .real = rounded});
  }
  int64_t value = size ? size->value : 0;
  if (token.kind == Token::Kind::kInteger) {
    value = IntegerValue(token, negated);
  } else if (!size) {
    token.Refuse("{} is not an integer, and {} is needed here", text, Name(type));
  }
  if (Wrap(value, type) != value) token.Refuse("{} does not fit in {}", text, Name(type));
  return kernel_.pool->Intern({.type = type, .integer = value});
}

Expr ExpressionTyper::RunTimeSize(const Token& name, const Formula& size, DType type) {
  const Interval range = size.Range(kernel_.sizes);
  if (!IsFloat(type) && !range.Within(LimitsOf(type))) {
    name.Refuse("`{}` may be {}, which does not fit in {}", name.text,
                range.min < LimitsOf(type).min ? range.min : range.max, Name(type));
  }
  return KernelBuilder(kernel_).SizeAs(type, size);
}

Expr ExpressionTyper::Named(const Token& name, DType context) {
  if (name.text == "inf" || name.text == "nan") return Literal(name, false, context);
  if (name.text == "true" || name.text == "false")
    return kernel_.pool->Intern({.type = DType::kBool, .integer = name.text == "true" ? 1 : 0});
  const Scope::Symbol& symbol = scope_.Get(name);
  const int id = symbol.position;
  if (symbol.kind == SymbolKind::kSize) return Literal(name, false, context);
  if (symbol.kind == SymbolKind::kAxis) {
    if (!Contains(bound_, id))
      name.Refuse("axis `{}` is free here: put it on the left, or reduce over it", name.text);
    return kernel_.AxisValue(id);
  }
  if (symbol.kind != SymbolKind::kParam || !kernel_.params[id].scalar)
    name.Refuse("`{0}` needs its indices, as in `{0}[...]`, or `{0}[]` if it has none", name.text);
  return Widened(
      kernel_.pool->Intern({.op = Op::kScalar, .type = kernel_.params[id].type, .id = id}));
}

// Listing the name as an input would compile, but to something else.
void ExpressionTyper::RefuseRecurrence(const Tree& read) const {
  const Scope::Symbol* symbol = scope_.Find(read.token.text);
  if (read.token.text != target_.token.text) return;
  if (symbol != nullptr && (symbol->kind != SymbolKind::kParam ||
                            kernel_.params[symbol->position].input || IsSameText(read, target_)))
    return;
  read.token.Refuse(
      "`{}` is read in its own definition, but there are no recurrences; for a running total, see "
      "cumsum[i](...), cumprod, cummax and cummin",
      read.token.text);
}

Expr ExpressionTyper::Access(const Tree& tree, const Tree* fill) {
  const bool after = IsAfter(tree);
  if (after && (tree.children.size() != 1 || tree.children[0].kind != Tree::Kind::kIndex))
    tree.token.Refuse("`after` wraps one read of an output, as in after(y[i])");
  const Tree& read = after ? tree.children[0] : tree;
  const Token& name = read.token;
  if (!after) RefuseRecurrence(read);
  if (scope_.Find(name.text) == nullptr && FoldFormNamed(name.text) != nullptr)
    name.Refuse("`{0}` needs its term in brackets, as in {0}[k](...)", name.text);
  const Scope::Symbol& symbol = scope_.Get(name);
  const int id = symbol.position;
  const bool temporary = symbol.kind == SymbolKind::kTemporary;
  if (!temporary && (symbol.kind != SymbolKind::kParam || kernel_.params[id].scalar))
    name.Refuse("`{}` is not a buffer or a temporary, so it takes no indices", name.text);
  if (after && (temporary || !kernel_.params[id].output))
    name.Refuse("`after` reads an output's final contents, and `{}` is no output", name.text);
  if (!after && !temporary && !kernel_.params[id].input) {
    name.Refuse(
        "output `{}` can be read only if it is also an input, and then gives its old contents; to "
        "use a result again, put it in a temporary",
        name.text);
  }
  const DType type = temporary ? kernel_.statements[id].value->type : kernel_.params[id].type;
  const auto length_of = [&](int axis) { return kernel_.axes[axis].Length(); };
  const std::vector<Formula> shape =
      temporary ? Map(kernel_.statements[id].axes, length_of) : LengthsOf(kernel_.params[id]);
  RequireRank(read, shape.size());
  std::vector<Expr> indices;
  for (int i = 0; i < Count(shape); ++i) {
    indices.push_back(Index(read.children[i]));
    if (fill == nullptr) ProveInRange(read, i, indices[i], shape[i]);
  }
  // The fill has the element's own type, even where the result is then widened.
  const bool outer = std::exchange(in_index_, false);
  const Expr padding = fill == nullptr ? nullptr : Value(*fill, type);
  in_index_ = outer;
  if (padding != nullptr && padding->type != type)
    fill->token.Refuse("the fill is {}, but `{}` holds {}", Name(padding->type), name.text,
                       Name(type));
  const KernelBuilder b(kernel_);
  if (temporary) return b.Read(id, std::move(indices), padding);
  Node load = *b.Load(id, std::move(indices), padding);
  if (after) load.ints = {1};  // See IsFinalRead.
  return b.Intern(std::move(load));
}

Expr ExpressionTyper::Call(const Tree& tree, DType context) {
  if (const std::optional<DType> type = DTypeNamed(tree.token.text)) {
    ExpectArguments(tree, 1);
    const bool wide = type == DType::kF64 && Classify(tree.children[0]) == Literals::kReals;
    const Expr value = Value(tree.children[0], wide ? type : std::nullopt);
    return Widened(kernel_.pool->Intern({.op = Op::kCast, .type = *type, .args = {value}}));
  }
  if (const std::optional<DType> type = ReinterpretedAs(tree.token.text)) {
    ExpectArguments(tree, 1);
    const Expr bits = Value(tree.children[0], std::nullopt);
    if (!IsInteger(bits->type) || SizeOf(bits->type) < 4) {
      tree.token.Refuse("`{}` takes the bits in an i32, u32 or i64, not in {}", tree.token.text,
                        Name(bits->type));
    }
    return kernel_.pool->Intern({.op = Op::kBitcast, .type = *type, .args = {bits}});
  }
  if (IsAfter(tree)) return Widened(Access(tree, nullptr));
  if (tree.token.text == "pad") {
    ExpectArguments(tree, 2);
    if (tree.children[0].kind != Tree::Kind::kIndex && !IsAfter(tree.children[0]))
      tree.children[0].token.Refuse("`pad` wraps one read, as in pad(x[i - 1], 0)");
    return Widened(Access(tree.children[0], &tree.children[1]));
  }
  if (tree.token.text == "recompute") {
    ExpectArguments(tree, 1);
    Node reduction = *Typed(tree.children[0], context);
    if (reduction.op != Op::kReduce)
      tree.token.Refuse("`recompute` wraps one reduction, as in recompute(sum[k](...))");
    reduction.integer = kernel_.pool->size();
    return kernel_.pool->Intern(std::move(reduction));
  }
  const std::optional<Op> op = FunctionNamed(tree.token.text);
  if (!op && FoldFormNamed(tree.token.text) != nullptr)
    tree.token.Refuse("`{0}` needs its axes, as in {0}[k](...)", tree.token.text);
  if (!op) tree.token.Refuse("`{}` is not a function", tree.token.text);
  ExpectArguments(tree, TraitsOf(*op).arity);
  return Operation(*op, tree, context);
}

Expr ExpressionTyper::Fold(const Tree& tree, DType context) {
  const std::string_view name = tree.token.text;
  const FoldForm* form = FoldFormNamed(name);
  if (form == nullptr && scope_.Find(name) != nullptr)
    tree.token.Refuse("an operator is missing between `{}[...]` and `(`", name);
  if (form == nullptr) {
    tree.token.Refuse("there is no reduction `{}`; they are {}", name,
                      fmt::join(Map(kFoldForms, &FoldForm::name), " "));
  }
  if (tree.children.size() < 2) tree.token.Refuse("`{}` needs at least one axis", name);
  if (form->op == Op::kScan && tree.children.size() > 2)
    tree.token.Refuse("`{}` runs along one axis; for more, nest one in another", name);
  Node node = {.op = form->op, .id = static_cast<int>(form->reduction), .args = {nullptr}};
  const std::vector<int> outer = bound_;
  for (size_t i = 1; i < tree.children.size(); ++i) {
    const int axis = AxisNamed(tree.children[i], scope_);
    if (Contains(node.args, kernel_.AxisValue(axis)))
      tree.children[i].token.Refuse("axis `{}` is listed twice", tree.children[i].token.text);
    if (form->op == Op::kScan && !Contains(bound_, axis)) {
      tree.children[i].token.Refuse("`{}` gives a value for each `{}`: put that axis on the left",
                                    name, tree.children[i].token.text);
    }
    node.args.push_back(kernel_.AxisValue(axis));
    AddUnique(bound_, axis);
    if (Count(bound_) > kMostRank) tree.token.Refuse("there are over {} loops here", kMostRank);
  }
  if (Product(kernel_.Extents(bound_)) > kMostLoopPoints)
    tree.token.Refuse("the loops here have over {} points", kMostLoopPoints);
  const bool position = form->op == Op::kArgReduce;
  node.args[0] =
      position ? Value(tree.children[0], std::nullopt) : Typed(tree.children[0], context);
  node.type = position ? DType::kI64 : node.args[0]->type;
  bound_ = outer;
  if (!Accepts(form->reduction, node.type))
    tree.token.Refuse("`{}` does not take bool; cast it first", tree.token.text);
  return kernel_.pool->Intern(std::move(node));
}

Expr ExpressionTyper::Operation(Op op, const Tree& tree, DType context) {
  const std::vector<Tree>& operands = tree.children;
  const size_t first = op == Op::kSelect ? 1 : 0;
  const size_t last = operands.size() - 1;
  std::vector<Expr> args(operands.size());
  if (op == Op::kSelect) {
    args[0] = Value(operands[0], std::nullopt);
    if (args[0]->type != DType::kBool) {
      operands[0].token.Refuse("the condition of `select` must be bool, not {}",
                               Name(args[0]->type));
    }
  }
  // The operand that says more about its type goes first, and is the other's context.
  const size_t lead = Classify(operands[last]) > Classify(operands[first]) ? last : first;
  const size_t other = first + last - lead;
  const bool needs_real = TraitsOf(op).operands == Operands::kFloats;
  args[lead] = IsComparison(op)
                   ? Value(operands[lead], needs_real ? std::optional(DType::kF32) : std::nullopt)
                   : Typed(operands[lead], context);
  if (other != lead) args[other] = Typed(operands[other], args[lead]->type);

  const DType type = args[first]->type;
  if (type != args[last]->type) {
    tree.token.Refuse("`{}` has operands of two types, {} and {}; cast one of them",
                      tree.token.text, Name(type), Name(args[last]->type));
  }
  if (!Accepts(op, type)) tree.token.Refuse("`{}` does not take {}", tree.token.text, Name(type));
  if (IsFlipped(tree.token)) std::swap(args[0], args[1]);
  return KernelBuilder(kernel_).Apply(op, std::move(args));
}

}  // namespace ugtune
