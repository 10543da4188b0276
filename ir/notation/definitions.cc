#include "ir/notation/definitions.h"

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include <algorithm>

#include "base/util.h"
#include "ir/expr/dtype.h"
#include "ir/notation/scope.h"

namespace ugtune {
namespace {

using syntax::Definition;
using syntax::Tree;

// Functions that call each other twice would otherwise double a text's size with each line.
constexpr int kMostWrittenOutNodes = 250'000;
constexpr size_t kMostGivenBytes = 64 << 10;

class DefinitionWriter {
 public:
  explicit DefinitionWriter(const syntax::File& file) {
    for (const syntax::Binding& size : file.sizes) sizes_.insert(size.name.text);
    for (const Definition& definition : file.definitions) {
      RefuseReservedWord(definition.name);
      if (sizes_.contains(definition.name.text) || !names_.insert(definition.name.text).second)
        definition.name.Refuse("`{}` is already defined", definition.name.text);
    }
  }

  void Define(Definition& definition) {
    Tree& value = definition.value;
    if (definition.kind == Definition::Kind::kType) {
      if (value.kind == Tree::Kind::kLeaf) ResolveType(value.token);
      if (value.kind != Tree::Kind::kLeaf || !DTypeNamed(value.token.text))
        RefuseAsType(value.token);
    } else {
      std::vector<std::string_view> parameters;
      for (const Token& parameter : definition.parameters) {
        RefuseReservedWord(parameter);
        if (sizes_.contains(parameter.text) || Contains(parameters, parameter.text))
          parameter.Refuse("`{}` is already defined", parameter.text);
        RefuseTakenName(parameter);
        parameters.push_back(parameter.text);
      }
      RequireClosed(value, definition, parameters);
      WriteOut(value);
    }
    // Times one, in case it is made of sizes alone.
    if (definition.kind == Definition::Kind::kConstant && !MakeLiteralsReal(value)) {
      value = syntax::MakeTree(Tree::Kind::kBinary, Spelled(value.token, Token::Kind::kSymbol, "*"),
                               {{.token = Spelled(value.token, Token::Kind::kReal, "1.0")}, value});
    }
    defined_[definition.name.text] = &definition;
  }

  void WriteOut(syntax::Binding& binding) {
    WriteOut(binding.value);
    for (Tree& end : binding.range) WriteOut(end);
  }

  void WriteOut(syntax::KernelText& kernel) {
    for (auto* parameters : {&kernel.inputs, &kernel.outputs}) {
      for (syntax::Parameter& parameter : *parameters) WriteOut(parameter);
    }
    for (auto& line : kernel.body) {
      if (auto* statement = std::get_if<syntax::Assignment>(&line)) {
        RefuseTakenName(statement->target.token);
        WriteOut(statement->target);
        WriteOut(statement->value);
      } else if (auto* axis = std::get_if<syntax::Binding>(&line)) {
        RefuseTakenName(axis->name);
        WriteOut(*axis);
      }
    }
  }

 private:
  static Token Spelled(Token place, Token::Kind kind, std::string_view text) {
    place.kind = kind;
    place.text = text;
    return place;
  }

  // True if it has any.
  static bool MakeLiteralsReal(Tree& tree) {
    if (tree.token.kind == Token::Kind::kInteger) tree.token.kind = Token::Kind::kReal;
    bool any = tree.token.kind == Token::Kind::kReal || tree.token.text == "inf" ||
               tree.token.text == "nan";
    for (Tree& child : tree.children) any = MakeLiteralsReal(child) || any;
    return any;
  }

  const Definition* Find(const Token& name, Definition::Kind kind) const {
    const auto found = defined_.find(name.text);
    return found != defined_.end() && found->second->kind == kind ? found->second : nullptr;
  }

  void ResolveType(Token& name) const {
    if (const Definition* type = Find(name, Definition::Kind::kType))
      name.text = type->value.token.text;
  }

  void RefuseTakenName(const Token& name) const {
    if (Find(name, Definition::Kind::kConstant) != nullptr)
      name.Refuse("`{}` is already defined, as a constant", name.text);
    // Even a size that comes after the kernel: a definition would get this in its place.
    if (used_sizes_.contains(name.text))
      name.Refuse("`{}` is already defined, as a size", name.text);
  }

  // A definition sees nothing of a kernel, so it means the same in each.
  void RequireClosed(const Tree& tree, const Definition& definition,
                     const std::vector<std::string_view>& parameters) {
    for (const Tree& child : tree.children) RequireClosed(child, definition, parameters);
    const std::string_view name = tree.token.text;
    if (tree.token.kind != Token::Kind::kName || tree.kind == Tree::Kind::kReduce) return;
    if (tree.kind == Tree::Kind::kCall) {
      if (names_.contains(name) && !defined_.contains(name))
        tree.token.Refuse("a definition may use only earlier ones, and `{}` is none", name);
      return;
    }
    if (sizes_.contains(name)) used_sizes_.insert(name);
    const bool known = IsReservedWord(name) || sizes_.contains(name) ||
                       Find(tree.token, Definition::Kind::kConstant) != nullptr;
    if (Contains(parameters, name) || (known && tree.kind == Tree::Kind::kLeaf)) return;
    tree.token.Refuse("`{}` is no size or earlier constant{}", name,
                      definition.kind == Definition::Kind::kFunction
                          ? fmt::format("; make it a parameter of `{}`", definition.name.text)
                          : "");
  }

  void WriteOut(syntax::Parameter& parameter) {
    RefuseTakenName(parameter.name);
    ResolveType(parameter.type);
    for (Tree& end : parameter.range) WriteOut(end);
    if (!parameter.shape) return;
    for (Tree& length : *parameter.shape) WriteOut(length);
  }

  void WriteOut(Tree& tree) {
    for (Tree& child : tree.children) WriteOut(child);
    const bool call = tree.kind == Tree::Kind::kCall;
    if (call) ResolveType(tree.token);
    const Definition* definition =
        Find(tree.token, call ? Definition::Kind::kFunction : Definition::Kind::kConstant);
    if (definition == nullptr || (!call && tree.kind != Tree::Kind::kLeaf)) {
      tree = syntax::MakeTree(tree.kind, tree.token, std::move(tree.children));
      return;
    }
    if (const size_t count = definition->parameters.size(); tree.children.size() != count) {
      tree.token.Refuse("`{}` takes {} argument{}, not {}", tree.token.text, count,
                        count == 1 ? "" : "s", tree.children.size());
    }
    tree = Copy(definition->value, definition->parameters, tree);
  }

  // `body`, with the arguments of `use` in place of `parameters`.
  Tree Copy(const Tree& body, const std::vector<Token>& parameters, const Tree& use) {
    if (++nodes_ > kMostWrittenOutNodes) {
      use.token.Refuse("written out, the file's functions and constants have over {} parts",
                       kMostWrittenOutNodes);
    }
    Token token = body.token;
    const auto parameter = std::ranges::find(parameters, token.text, &Token::text);
    const bool named = body.kind == Tree::Kind::kLeaf || body.kind == Tree::Kind::kIndex;
    if (named && parameter != parameters.end()) {
      const Tree& argument = use.children[parameter - parameters.begin()];
      if (body.kind == Tree::Kind::kLeaf) return Copy(argument, {}, use);
      if (argument.kind != Tree::Kind::kLeaf || argument.token.kind != Token::Kind::kName) {
        argument.token.Refuse("`{}` reads `{}` at indices, so it needs just a buffer's name here",
                              use.token.text, token.text);
      }
      token = argument.token;
    }
    return syntax::MakeTree(body.kind, token, Map(body.children, [&](const Tree& child) {
                              return Copy(child, parameters, use);
                            }));
  }

  absl::flat_hash_set<std::string_view> sizes_;
  absl::flat_hash_set<std::string_view> used_sizes_;
  absl::flat_hash_set<std::string_view> names_;                       // Of all definitions.
  absl::flat_hash_map<std::string_view, const Definition*> defined_;  // Those written out so far.
  int nodes_ = 0;
};

}  // namespace

void WriteOutDefinitions(syntax::File& file, const std::map<std::string, std::string>& given,
                         std::string_view file_name) {
  absl::flat_hash_map<std::string_view, Definition*> settable;
  for (Definition& definition : file.definitions) {
    if (definition.kind != Definition::Kind::kFunction && !given.empty())
      settable.try_emplace(definition.name.text, &definition);
  }
  size_t given_bytes = 0;
  for (const auto& [name, text] : given) {
    given_bytes += text.size();
    if (given_bytes > kMostGivenBytes)
      Refuse("the values of types and constants have over {} bytes", kMostGivenBytes);
    const auto found = settable.find(name);
    if (found == settable.end())
      Refuse("{}: there is no type or constant `{}` to set", file_name, name);
    std::vector<Tree> values = syntax::ParseExpressions(text, name);
    if (values.size() != 1) Refuse("`{}` takes one value, not {}", name, values.size());
    found->second->value = std::move(values[0]);
  }
  if (file.definitions.empty()) return;
  DefinitionWriter writer(file);
  for (Definition& definition : file.definitions) writer.Define(definition);
  for (syntax::Binding& size : file.sizes) writer.WriteOut(size);
  for (syntax::KernelText& kernel : file.kernels) writer.WriteOut(kernel);
}

}  // namespace ugtune
