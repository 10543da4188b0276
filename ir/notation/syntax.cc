#include "ir/notation/syntax.h"

#include "ir/expr/op.h"
#include "ir/kernel/limits.h"

namespace ugtune::syntax {
namespace {

class Parser {
 public:
  Parser(std::string_view text, std::string_view file_name) : tokens_(text, file_name) {}

  File ParseFile() {
    File file;
    tokens_.SkipLineEnds();
    while (!tokens_.At(Token::Kind::kFileEnd)) {
      if (tokens_.Accept("size")) {
        do {
          file.sizes.push_back(ParseBinding("="));
        } while (tokens_.Accept(","));
      } else if (tokens_.Accept("kernel")) {
        file.kernels.push_back(ParseKernel());
        file.kernels.back().sizes_before = file.sizes.size();
      } else {
        tokens_.Expected("`size` or `kernel`");
      }
      tokens_.ExpectLineEnd();
    }
    if (file.kernels.empty()) tokens_.Expected("a `kernel`");
    return file;
  }

 private:
  Token Name() { return tokens_.Expect(Token::Kind::kName, "a name"); }

  Binding ParseBinding(std::string_view separator) {
    const Token name = Name();
    tokens_.Expect(separator);
    return {name, ParseExpression()};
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
    Parameter parameter = {.name = Name()};
    tokens_.Expect(":");
    parameter.type = tokens_.Expect(Token::Kind::kName, "a type");
    if (tokens_.Accept("[")) parameter.shape = ParseList("]", &Parser::ParseExpression);
    if (tokens_.Accept("in")) {
      parameter.range.push_back(ParseExpression());
      tokens_.Expect("..");
      parameter.range.push_back(ParseExpression());
    }
    return parameter;
  }

  KernelText ParseKernel() {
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
    while (!tokens_.Accept("}")) {
      if (tokens_.Accept("axis")) {
        do {
          kernel.body.emplace_back(ParseBinding(":"));
        } while (tokens_.Accept(","));
      } else {
        const Token name = tokens_.Expect(Token::Kind::kName, "a statement or `}`");
        tokens_.Expect("[");
        Tree target = Make(Tree::Kind::kIndex, name, ParseList("]", &Parser::ParseExpression));
        tokens_.Expect("=");
        kernel.body.emplace_back(Assignment{std::move(target), ParseExpression()});
      }
      if (!tokens_.At("}")) tokens_.ExpectLineEnd();
    }
    return kernel;
  }

  static Tree Make(Tree::Kind kind, const Token& token, std::vector<Tree> children) {
    Tree tree = {kind, token, std::move(children)};
    for (const Tree& child : tree.children) tree.depth = std::max(tree.depth, child.depth + 1);
    if (tree.depth > kMostDepth)
      token.Refuse("the expression is over {} operators deep", kMostDepth);
    return tree;
  }

  int InfixPrecedence() const {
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
      left = Make(Tree::Kind::kBinary, symbol, std::move(operands));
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
      tree = Make(Tree::Kind::kUnary, symbol, std::move(operand));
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
      return Make(Tree::Kind::kCall, name, ParseList(")", &Parser::ParseExpression));
    if (!tokens_.Accept("[")) return {.token = name};
    std::vector<Tree> children = ParseList("]", &Parser::ParseExpression);
    if (!ReductionNamed(name.text)) return Make(Tree::Kind::kIndex, name, std::move(children));
    children.insert(children.begin(), ParseBracketed());
    return Make(Tree::Kind::kReduce, name, std::move(children));
  }

  TokenStream tokens_;
  int nesting_ = 0;
};

}  // namespace

File Parse(std::string_view text, std::string_view file_name) {
  return Parser(text, file_name).ParseFile();
}

}  // namespace ugtune::syntax
