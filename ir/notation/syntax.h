#pragma once

#include <optional>
#include <string_view>
#include <variant>
#include <vector>

#include "ir/notation/lexer.h"

// The notation's grammar: tokens to trees, with no names resolved and no types.
namespace ugtune::syntax {

struct Tree {
  enum class Kind {
    kLeaf,    // A number or a name.
    kUnary,   // The token is the operator.
    kBinary,  //
    kCall,    // name(children)
    kIndex,   // name[children]
    kReduce,  // name[children after the first](the first); a scan too
  };
  Kind kind = Kind::kLeaf;
  Token token;
  std::vector<Tree> children;
  int depth = 1;
  mutable int literals = -1;  // For the typer to remember its class.
};

struct Binding {
  Token name;
  Tree value;
  std::vector<Tree> range;  // Of a run-time size: low and high.
};

struct Parameter {
  Token name;
  Token type;
  std::optional<std::vector<Tree>> shape;  // None for a scalar.
  std::vector<Tree> range;                 // Empty, or low and high.
  bool constant = false;
};

struct Assignment {
  Tree target;
  Tree value;
  bool adds = false;
};

struct KernelText {
  Token name;
  std::vector<Parameter> inputs;
  std::vector<Parameter> outputs;
  std::vector<std::variant<Binding, Assignment>> body;  // A Binding declares an axis.
  size_t sizes_before = 0;
  std::string_view text;  // From `kernel` to its last `}`.
};

// A `type`, `const` or `fn` line.
struct Definition {
  enum class Kind { kType, kConstant, kFunction };
  Kind kind = Kind::kType;
  Token name;
  std::vector<Token> parameters;
  Tree value;
};

struct File {
  std::vector<Definition> definitions;
  std::vector<Binding> sizes;
  std::vector<KernelText> kernels;
};

// Refuses one that is too deep.
Tree MakeTree(Tree::Kind kind, const Token& token, std::vector<Tree> children);

// The result points into `text` and `file_name`.
File Parse(std::string_view text, std::string_view file_name);
// Expressions between commas, and nothing else.
std::vector<Tree> ParseExpressions(std::string_view text, std::string_view file_name);

}  // namespace ugtune::syntax
