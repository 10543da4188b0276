#include "ir/notation/syntax.h"

#include <array>
#include <unordered_set>

#include "base/util.h"
#include "ir/expr/op.h"
#include "ir/kernel/limits.h"

namespace ugtune::syntax {
namespace {

// Operators of other languages, and what to write for each.
struct ForeignOperator {
  std::string_view text;
  std::string_view advice;
};
constexpr auto kForeignOperators = std::to_array<ForeignOperator>({
    {"&&", "use `&`"},
    {"and", "use `&`"},
    {"||", "use `|`"},
    {"or", "use `|`"},
    {"**", "use pow(a, b)"},
    {"//", "use floordiv(a, b), or `#` for a comment"},
    {"if", "use select(test, a, b)"},
    {"-=", "use `+=`, and negate the value"},
    {"*=", "only `+=` combines with an output's contents"},
    {"/=", "only `+=` combines with an output's contents"},
});

class Parser {
 public:
  Parser(std::string_view text, std::string_view file_name) : tokens_(text, file_name) {}

  File ParseFile() {
    File file;
    std::unordered_set<std::string_view> defined;
    tokens_.SkipLineEnds();
    while (!tokens_.At(Token::Kind::kFileEnd)) {
      if (tokens_.Accept("size")) {
        do {
          file.sizes.push_back(ParseSize());
        } while (tokens_.Accept(","));
      } else if (tokens_.At("kernel")) {
        file.kernels.push_back(ParseKernel());
        if (const Token& name = file.kernels.back().name; !defined.insert(name.text).second)
          name.Refuse("kernel `{}` is defined twice", name.text);
        file.kernels.back().sizes_before = file.sizes.size();
      } else if (tokens_.At("type") || tokens_.At("const")) {
        const bool type = tokens_.Next().text == "type";
        do {
          file.definitions.push_back(
              ParseDefinition(type ? Definition::Kind::kType : Definition::Kind::kConstant));
        } while (tokens_.Accept(","));
      } else if (tokens_.Accept("fn")) {
        file.definitions.push_back(ParseDefinition(Definition::Kind::kFunction));
      } else {
        tokens_.Expected("`size` or `kernel`, or `type`, `const` or `fn`");
      }
      tokens_.ExpectLineEnd();
    }
    if (file.kernels.empty()) tokens_.Expected("a `kernel`");
    return file;
  }

  std::vector<Tree> ParseExpressions() {
    std::vector<Tree> trees;
    while (!tokens_.At(Token::Kind::kFileEnd)) {
      trees.push_back(ParseExpression());
      if (!tokens_.At(Token::Kind::kFileEnd)) tokens_.Expect(",");
    }
    return trees;
  }

 private:
  Token Name() { return tokens_.Expect(Token::Kind::kName, "a name"); }

  // Empty, unless an `in` comes next.
  std::vector<Tree> ParseRange() {
    std::vector<Tree> range;
    if (!tokens_.Accept("in")) return range;
    range.push_back(ParseExpression());
    tokens_.Expect("..");
    if (tokens_.At("=")) tokens_.Peek().Refuse("a range is half-open: 1..9 is from 1 to 8");
    range.push_back(ParseExpression());
    return range;
  }

  Binding ParseSize() {
    Binding size = {.name = Name()};
    if (!tokens_.At("in")) {
      tokens_.Expect("=");
      size.value = ParseExpression();
    }
    if (size.value.token.text.empty() || tokens_.At("..")) {
      tokens_.Peek().Refuse(
          "a run-time size has a typical value and then a range, as in `size {} = 128 in 1..2049`",
          size.name.text);
    }
    size.range = ParseRange();
    return size;
  }

  Definition ParseDefinition(Definition::Kind kind) {
    Definition definition = {kind, Name()};
    if (kind == Definition::Kind::kFunction) {
      tokens_.Expect("(");
      definition.parameters = ParseList(")", &Parser::Name);
      if (Count(definition.parameters) > kMostRank)
        definition.name.Refuse("`{}` has over {} parameters", definition.name.text, kMostRank);
    }
    tokens_.Expect("=");
    definition.value = ParseExpression();
    return definition;
  }

  Binding ParseAxis() {
    Binding axis = {.name = Name()};
    tokens_.Expect(":");
    axis.value = ParseExpression();
    if (tokens_.At("..") || tokens_.At("in")) {
      tokens_.Peek().Refuse(
          "an axis starts at 0, and has just an extent, as in `axis {}: N`; only a `size` line "
          "gives N a range",
          axis.name.text);
    }
    return axis;
  }

  Assignment ParseAssignment() {
    const Token name = tokens_.Expect(Token::Kind::kName, "a statement or `}`");
    if (tokens_.At(Token::Kind::kName) || name.text == "size") {
      if (Contains(std::array<std::string_view, 4>{"size", "type", "const", "fn"}, name.text))
        name.Refuse("a `{}` line goes before the kernel", name.text);
    }
    if (tokens_.At("=") || tokens_.At("+=")) {
      name.Refuse("`{0}` needs brackets: write `{0}[]` for one value, here and where it is read",
                  name.text);
    }
    tokens_.Expect("[");
    Assignment line = {
        MakeTree(Tree::Kind::kIndex, name, ParseList("]", &Parser::ParseExpression))};
    RefuseForeignOperator();
    line.adds = tokens_.Accept("+=");
    if (!line.adds) tokens_.Expect("=");
    line.value = ParseExpression();
    return line;
  }

  // For where an operator may come, and so no name can.
  void RefuseForeignOperator() const {
    const Token& first = tokens_.Peek();
    const Token& second = tokens_.Peek(1);
    const bool pair = first.kind == Token::Kind::kSymbol && second.kind == Token::Kind::kSymbol &&
                      second.text.data() == first.text.data() + 1;
    if (!pair && first.kind != Token::Kind::kName) return;
    const std::string_view text = pair ? std::string_view(first.text.data(), 2) : first.text;
    for (const ForeignOperator& foreign : kForeignOperators) {
      if (foreign.text == text) first.Refuse("there is no `{}`: {}", text, foreign.advice);
    }
  }

  // Items between commas, up to and including `close`.
  template <typename Item>
  std::vector<Item> ParseList(std::string_view close, Item (Parser::*item)()) {
    std::vector<Item> items;
    items.reserve(2);
    while (!tokens_.Accept(close)) {
      items.push_back((this->*item)());
      if (!tokens_.At(close) && !tokens_.Accept(","))
        tokens_.Expected(fmt::format("`,` or `{}`", close));
    }
    return items;
  }

  Parameter ParseParameter() {
    const bool constant = tokens_.Peek(1).kind == Token::Kind::kName && tokens_.Accept("const");
    Parameter parameter = {.name = Name(), .constant = constant};
    tokens_.Expect(":");
    parameter.type = tokens_.Expect(Token::Kind::kName, "a type");
    if (tokens_.Accept("[")) parameter.shape = ParseList("]", &Parser::ParseExpression);
    parameter.range = ParseRange();
    return parameter;
  }

  KernelText ParseKernel() {
    const Token start = tokens_.Next();
    KernelText kernel = {.name = Name()};
    tokens_.Expect("(");
    kernel.inputs = ParseList(")", &Parser::ParseParameter);
    for (const std::string_view symbol : {"->", "("}) {
      tokens_.SkipLineEnds();
      tokens_.Expect(symbol);
    }
    kernel.outputs = ParseList(")", &Parser::ParseParameter);
    tokens_.SkipLineEnds();
    tokens_.Expect("{");
    tokens_.SkipLineEnds();
    while (!tokens_.At("}")) {
      if (tokens_.Accept("axis")) {
        do {
          kernel.body.emplace_back(ParseAxis());
        } while (tokens_.Accept(","));
      } else {
        kernel.body.emplace_back(ParseAssignment());
      }
      if (!tokens_.At("}")) tokens_.ExpectLineEnd();
    }
    kernel.text = {start.text.begin(), tokens_.Next().text.end()};
    return kernel;
  }

  int InfixPrecedence() const {
    RefuseForeignOperator();
    if (!tokens_.At(Token::Kind::kSymbol) || tokens_.At(",") || tokens_.At("]") || tokens_.At(")"))
      return 0;
    if (tokens_.At(">") || tokens_.At(">=")) return TraitsOf(Op::kLt).precedence;
    const std::optional<Op> op = InfixNamed(tokens_.Peek().text);
    return op ? TraitsOf(*op).precedence : 0;
  }

  Tree ParseExpression() { return ParseInfix(1); }

  Tree ParseInfix(int loosest) {
    Tree left = ParseUnary();
    for (int precedence = InfixPrecedence(); precedence >= loosest;
         precedence = InfixPrecedence()) {
      const Token symbol = tokens_.Next();
      std::vector<Tree> operands;
      operands.reserve(2);
      operands.push_back(std::move(left));
      operands.push_back(ParseInfix(precedence + 1));
      left = MakeTree(Tree::Kind::kBinary, symbol, std::move(operands));
    }
    return left;
  }

  Tree ParseUnary() {
    if (++nesting_ > kMostNesting)
      tokens_.Peek().Refuse("nested over {} levels deep", kMostNesting);
    Tree tree;
    if (tokens_.At("-") || tokens_.At("!")) {
      const Token symbol = tokens_.Next();
      std::vector<Tree> operand;
      operand.push_back(ParseUnary());
      tree = MakeTree(Tree::Kind::kUnary, symbol, std::move(operand));
    } else {
      tree = ParsePrimary();
    }
    --nesting_;
    return tree;
  }

  Tree ParseBracketed() {
    tokens_.Expect("(");
    Tree inner = ParseExpression();
    tokens_.Expect(")");
    return inner;
  }

  Tree ParsePrimary() {
    if (tokens_.At("(")) return ParseBracketed();
    if (tokens_.At(Token::Kind::kInteger) || tokens_.At(Token::Kind::kReal))
      return {.token = tokens_.Next()};
    const Token name = tokens_.Expect(Token::Kind::kName, "an expression");
    if (tokens_.Accept("("))
      return MakeTree(Tree::Kind::kCall, name, ParseList(")", &Parser::ParseExpression));
    if (!tokens_.Accept("[")) return {.token = name};
    std::vector<Tree> children = ParseList("]", &Parser::ParseExpression);
    if (tokens_.At("["))
      tokens_.Peek().Refuse("all indices go in one bracket, as in {}[i, j]", name.text);
    // No read is followed by a bracket, so the newer forms need not reserve their names.
    if (!ReductionNamed(name.text) && !tokens_.At("("))
      return MakeTree(Tree::Kind::kIndex, name, std::move(children));
    children.insert(children.begin(), ParseBracketed());
    return MakeTree(Tree::Kind::kReduce, name, std::move(children));
  }

  TokenStream tokens_;
  int nesting_ = 0;
};

}  // namespace

Tree MakeTree(Tree::Kind kind, const Token& token, std::vector<Tree> children) {
  Tree tree = {kind, token, std::move(children)};
  for (const Tree& child : tree.children) tree.depth = std::max(tree.depth, child.depth + 1);
  if (tree.depth > kMostDepth) token.Refuse("the expression is over {} operators deep", kMostDepth);
  return tree;
}

File Parse(std::string_view text, std::string_view file_name) {
  return Parser(text, file_name).ParseFile();
}

std::vector<Tree> ParseExpressions(std::string_view text, std::string_view file_name) {
  return Parser(text, file_name).ParseExpressions();
}

}  // namespace ugtune::syntax
