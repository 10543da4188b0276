#include "ir/notation/notation.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <map>
#include <set>

#include "base/util.h"
#include "ir/expr/assumptions.h"
#include "ir/kernel/fold_forms.h"
#include "ir/kernel/layout.h"
#include "ir/kernel/prover.h"
#include "ir/kernel/sizes.h"
#include "ir/kernel/uncut.h"
#include "ir/kernel/writes.h"
#include "ir/notation/definitions.h"
#include "ir/notation/size_lines.h"
#include "ir/notation/typing.h"

namespace ugtune {
namespace {

using syntax::Tree;
using SymbolKind = Scope::Symbol::Kind;

class KernelReader {
 public:
  explicit KernelReader(Scope sizes) : scope_(std::move(sizes)) {}

  Kernel Read(const syntax::KernelText& text, const std::map<std::string, std::string>& strides) {
    kernel_.name = text.name.text;
    scope_.KeepSizesOf(text);
    kernel_.sizes = scope_.run_time_sizes();
    for (const syntax::Parameter& input : text.inputs) AddParam(input, true);
    for (const syntax::Parameter& output : text.outputs) AddParam(output, false);
    RequireSizesInInputs(text.name);
    for (int param = 0; param < Count(kernel_.params); ++param) {
      const auto given = strides.find(kernel_.params[param].name);
      if (given != strides.end()) ReadStrides(param, given->second);
    }
    for (const auto& line : text.body) std::visit([this](const auto& item) { Add(item); }, line);
    StartAddedOutputsAtZero(kernel_);
    if (kernel_.pool->size() > kMostNodes)
      text.name.Refuse("the kernel has over {} nodes", kMostNodes);
    return std::move(kernel_);
  }

 private:
  void RequireSizesInInputs(const Token& name) const {
    for (int size = 0; size < Count(kernel_.sizes); ++size) {
      if (HomeOf(kernel_, size).first >= 0) continue;
      name.Refuse(
          "a call reads the run-time size `{0}` from its inputs, so one of them needs a dimension "
          "that is just `{0}`. If one is `{0} + 1`, give that the range instead, and derive `{0}` "
          "from it",
          kernel_.sizes[size].name);
    }
  }

  void ReadStrides(int param, std::string_view text) {
    const std::string place = fmt::format("the strides of `{}`", kernel_.params[param].name);
    const auto evaluate = [&](const Tree& tree) { return scope_.EvaluateSize(tree); };
    SetStrides(kernel_, param, Map(syntax::ParseExpressions(text, place), evaluate));
  }

  // A dimension or an extent.
  Formula ReadLength(const Tree& tree) const {
    Formula length = scope_.EvaluateSize(tree);
    if (length.IsConst() && length.value < 0)
      tree.token.Refuse("an extent or dimension cannot be negative, and this is {}", length.value);
    const Interval range = length.Range(kernel_.sizes);
    if (Prover prover(kernel_); range.min < 0 && !prover.AtMost({}, prover.Of(length))) {
      tree.token.Refuse(
          "an extent or dimension cannot be negative, and `{0}` may be {1}; narrow the range of "
          "its "
          "sizes, or write max({0}, 0)",
          length.Text(kernel_.sizes), range.min);
    }
    if (range.max > kMostElements)
      tree.token.Refuse("{} is over the limit of {}", range.max, kMostElements);
    return length;
  }

  // Nothing unless it is a literal with a point or an exponent.
  static std::optional<double> ReadReal(const Tree& tree) {
    if (tree.token.kind == Token::Kind::kReal)
      return std::strtod(std::string(tree.token.text).c_str(), nullptr);
    if (tree.kind != Tree::Kind::kUnary || tree.token.text != "-") return std::nullopt;
    const std::optional<double> negated = ReadReal(tree.children[0]);
    return negated ? std::optional(-*negated) : std::nullopt;
  }

  void ReadInputRange(const std::vector<Tree>& range, Param& param) const {
    const auto read = [&](const Tree& end, std::optional<Formula>& formula) {
      if (const std::optional<double> real = ReadReal(end)) return *real;
      formula = scope_.EvaluateSize(end);
      return static_cast<double>(formula->Typical(kernel_.sizes));
    };
    param.low = read(range[0], param.low_formula);
    param.high = read(range[1], param.high_formula);
    const auto varies = [](const std::optional<Formula>& end) { return end && !end->IsConst(); };
    const bool falls =
        param.low > param.high && !varies(param.low_formula) && !varies(param.high_formula);
    if (falls || !std::isfinite(param.high - param.low))
      range[0].token.Refuse("{}..{} is not a finite, rising range", param.low, param.high);
    SetTypicalRange(param, kernel_.sizes);
  }

  Param ReadParam(const syntax::Parameter& text) const {
    const std::optional<DType> type = DTypeNamed(text.type.text);
    if (!type) RefuseAsType(text.type);
    Param param = {.name = std::string(text.name.text), .type = *type, .scalar = !text.shape};
    if (text.shape) {
      if (Count(*text.shape) > kMostRank)
        text.name.Refuse("`{}` has over {} dimensions", param.name, kMostRank);
      SetShape(param, Map(*text.shape, [&](const Tree& size) { return ReadLength(size); }),
               kernel_.sizes);
    }
    if (param.elements() > kMostElements)
      text.name.Refuse("`{}` has over {} elements", param.name, kMostElements);
    param.UseDefaultRange();
    if (!text.range.empty()) ReadInputRange(text.range, param);
    param.constant = text.constant;
    if (param.constant && (param.scalar || !param.lengths.empty()))
      text.name.Refuse("the constant `{}` must be a buffer with no run-time size", param.name);
    return param;
  }

  bool HaveOneShape(const Param& a, const Param& b) const {
    Prover prover(kernel_);
    return std::ranges::equal(LengthsOf(a), LengthsOf(b), [&](const Formula& x, const Formula& y) {
      return x == y || prover.Equal(prover.Of(x), prover.Of(y));
    });
  }

  void AddParam(const syntax::Parameter& text, bool input) {
    Param param = ReadParam(text);
    if (!input && param.scalar) {
      text.name.Refuse("an output must be a buffer: write `{}: {}[]`", param.name,
                       Name(param.type));
    }
    if (!input && param.constant) text.name.Refuse("the output `{}` cannot be `const`", param.name);
    const Scope::Symbol* earlier = scope_.Find(param.name);
    if (!input && earlier != nullptr && earlier->kind == SymbolKind::kParam &&
        !kernel_.params[earlier->position].output) {
      Param& same = kernel_.params[earlier->position];
      if (same.type != param.type || !HaveOneShape(same, param) || same.scalar)
        text.name.Refuse("`{}` must have one type and shape as input and as output", param.name);
      if (same.constant) text.name.Refuse("`{}` is `const`, so it cannot be updated", param.name);
      same.output = true;
      return;
    }
    if (Count(kernel_.params) == kMostGraphParams)
      text.name.Refuse("the kernel has over {} parameters", kMostGraphParams);
    (input ? param.input : param.output) = true;
    scope_.Declare(text.name, {SymbolKind::kParam, Count(kernel_.params)});
    kernel_.params.push_back(std::move(param));
  }

  void Add(const syntax::Binding& axis) {
    const Formula length = ReadLength(axis.value);
    if (Count(kernel_.axes) == kMostAxes)
      axis.name.Refuse("the kernel has over {} axes", kMostAxes);
    scope_.Declare(axis.name, {SymbolKind::kAxis, Count(kernel_.axes)});
    kernel_.axes.push_back({.name = std::string(axis.name.text)});
    SetLength(kernel_.axes.back(), length, kernel_.sizes);
  }

  void Add(const syntax::Assignment& line) {
    const Token& name = line.target.token;
    const Scope::Symbol* symbol = scope_.Find(name.text);
    Statement statement = {.name = std::string(name.text)};
    if (Count(line.target.children) > kMostRank)
      name.Refuse("`{}` has over {} dimensions", name.text, kMostRank);
    if (symbol != nullptr && symbol->kind == SymbolKind::kParam) {
      if (++outputs_ > kMostGraphParams)
        name.Refuse("over {} statements write outputs", kMostGraphParams);
      if (Count(writers_[symbol->position]) == kMostStatements)
        name.Refuse("over {} statements write `{}`", kMostStatements, name.text);
      statement.output = symbol->position;
      CollectFreeAxes(line.target, {}, statement.axes);
      if (line.adds) CollectFreeAxes(line.value, {}, statement.axes);
    } else {
      if (line.adds) {
        name.Refuse("`+=` adds to an output, and `{}` is none; a temporary can hold a sum[k](...)",
                    name.text);
      }
      for (const Tree& index : line.target.children) {
        if (index.kind != Tree::Kind::kLeaf) {
          index.token.Refuse(
              "expected the name of an axis, found `{}`; only an output takes other indices, and "
              "`{}` is none",
              index.token.text, name.text);
        }
        const int axis = AxisNamed(index, scope_);
        if (Contains(statement.axes, axis))
          index.token.Refuse("axis `{}` is listed twice", index.token.text);
        statement.axes.push_back(axis);
      }
    }
    if (Product(kernel_.Extents(statement.axes)) > kMostLoopPoints)
      name.Refuse("the loops here have over {} points", kMostLoopPoints);
    ExpressionTyper typer(kernel_, scope_, line.target, statement.axes);
    if (statement.output >= 0) {
      ReadOutput(line, typer, statement);
    } else {
      statement.value = typer.Value(line.value, std::nullopt);
      scope_.Declare(name, {SymbolKind::kTemporary, Count(kernel_.statements)});
    }
    RequireWritesFirst(name, statement);
    if (statement.output >= 0) writers_[statement.output].push_back(Count(kernel_.statements));
    kernel_.statements.push_back(std::move(statement));
  }

  // As a temporary is defined before it is read, so no output can come to depend on itself.
  void RequireWritesFirst(const Token& name, const Statement& statement) {
    std::vector<Expr> roots = statement.indices;
    roots.push_back(statement.value);
    for (const Expr load : Filter(Reachable(roots), IsFinalRead)) {
      read_after_.insert(load->buffer());
      if (load->buffer() == statement.output || !writers_[load->buffer()].empty()) continue;
      name.Refuse("this reads `after({0}[...])`, but no statement above writes `{0}`",
                  kernel_.params[load->buffer()].name);
    }
    if (read_after_.contains(statement.output)) {
      name.Refuse("every statement that writes `{0}` must come above the first `after({0}[...])`",
                  name.text);
    }
  }

  void CollectFreeAxes(const Tree& tree, const std::vector<std::string_view>& reduced,
                       std::vector<int>& axes) const {
    const std::string_view name = tree.token.text;
    const FoldForm* form = tree.kind == Tree::Kind::kReduce ? FoldFormNamed(name) : nullptr;
    if (form != nullptr && form->op != Op::kScan) {
      std::vector<std::string_view> inner = reduced;
      for (size_t i = 1; i < tree.children.size() && Count(inner) <= kMostRank; ++i)
        AddUnique(inner, tree.children[i].token.text);
      CollectFreeAxes(tree.children[0], inner, axes);
      return;
    }
    const Scope::Symbol* symbol = tree.kind == Tree::Kind::kLeaf ? scope_.Find(name) : nullptr;
    if (symbol != nullptr && symbol->kind == SymbolKind::kAxis && !Contains(reduced, name)) {
      AddUnique(axes, symbol->position);
      if (Count(axes) > kMostRank) tree.token.Refuse("there are over {} loops here", kMostRank);
    }
    for (const Tree& child : tree.children) CollectFreeAxes(child, reduced, axes);
  }

  void ReadOutput(const syntax::Assignment& line, ExpressionTyper& typer, Statement& statement) {
    const Token& name = line.target.token;
    const Param& param = kernel_.params[statement.output];
    if (!param.output)
      name.Refuse("`{}` is an input; list it after `->` too, to update it", param.name);
    if (line.adds && param.type == DType::kBool) name.Refuse("`+=` does not take bool");
    statement.adds = line.adds;
    ReadIndices(line.target, typer, statement);
    statement.written = ElementsWritten(kernel_, statement);
    statement.value = typer.Value(line.value, param.type);
    if (statement.value->type != param.type) {
      name.Refuse("`{0}` holds {1}, but the value is {2}; cast it with {1}(...)", param.name,
                  Name(param.type), Name(statement.value->type));
    }
    ProveWrittenOnce(name, statement);
  }

  void ReadIndices(const Tree& target, ExpressionTyper& typer, Statement& statement) const {
    const Param& param = kernel_.params[statement.output];
    RequireRank(target, param.shape.size());
    statement.indices = Map(target.children, [&](const Tree& tree) { return typer.Index(tree); });
    statement.scatters = statement.adds || std::ranges::any_of(statement.indices, IsFromData);
    if (Product(kernel_.Extents(statement.axes)) == 0) return;
    for (int dim = 0; dim < Count(param.shape); ++dim) {
      if (!statement.scatters && !IsAffine(kernel_, statement, dim)) {
        target.children[dim].token.Refuse(
            "an output's index must be affine, like 2 * i + 1, or come from data; `+=` takes any");
      }
      if (!IsFromData(statement.indices[dim]))
        typer.ProveInRange(target, dim, statement.indices[dim], param.Length(dim));
    }
  }

  void ProveWrittenOnce(const Token& name, const Statement& statement) {
    if (!statement.scatters && !WritesOnce(kernel_, statement))
      name.Refuse("this may write an element of `{}` twice; `+=` would add them", name.text);
    const bool is_new = !kernel_.params[statement.output].input;
    for (const int writer : writers_[statement.output]) {
      const Statement& earlier = kernel_.statements[writer];
      const bool both_scatter = earlier.scatters && statement.scatters;
      if (is_new && both_scatter && earlier.adds != statement.adds) {
        name.Refuse("`{}` takes both `+=` and `=` at indices from data only if it is an input too",
                    name.text);
      }
      // Terms add in any order, and of several stores from data, any may win.
      const bool may_meet = both_scatter ? earlier.adds == statement.adds
                                         : is_new && (earlier.adds || statement.adds);
      if (may_meet || WriteApart(kernel_, earlier, statement)) continue;
      name.Refuse("an earlier statement may write the same element of `{}`{}", name.text,
                  earlier.scatters || statement.scatters
                      ? ", and statements have no order: set its contents before the call"
                      : "");
    }
  }

  Scope scope_;
  Kernel kernel_;
  int outputs_ = 0;
  std::map<int, std::vector<int>> writers_;  // The statements so far, by output.
  std::set<int> read_after_;
};

}  // namespace

std::vector<Kernel> ParseNotation(std::string_view text, const NotationOptions& options) {
  syntax::File file = syntax::Parse(text, options.file_name);
  WriteOutDefinitions(file, options.definitions, options.file_name);
  Scope sizes;
  size_t declared = 0;
  const auto declare_sizes = [&](size_t count) {
    for (; declared < count; ++declared) ReadSizeLine(file.sizes[declared], options, sizes);
  };

  std::vector<Kernel> kernels;
  std::vector<std::string_view> names;
  for (const syntax::KernelText& kernel : file.kernels) {
    names.push_back(kernel.name.text);
    declare_sizes(kernel.sizes_before);
    if (options.only.empty() || options.only == kernel.name.text)
      kernels.push_back(KernelReader(sizes).Read(kernel, options.strides));
  }
  declare_sizes(file.sizes.size());
  RequireGivenSizes(options, sizes);
  if (kernels.empty()) {
    if (names.size() > 12) names.erase(names.begin() + 12, names.end()), names.emplace_back("...");
    Refuse("{}: there is no kernel `{}`; it has {}", options.file_name, options.only,
           fmt::join(names, ", "));
  }
  absl::flat_hash_set<std::string_view> params;
  for (const Kernel& kernel : kernels) {
    for (const Param& param : kernel.params) params.insert(param.name);
  }
  for (const auto& given : options.strides) {
    if (!params.contains(given.first))
      Refuse("{}: there is no buffer `{}` to give strides", options.file_name, given.first);
  }
  return kernels;
}

}  // namespace ugtune
