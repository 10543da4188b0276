#include "ir/notation/notation.h"

#include <fmt/format.h>

#include <cmath>

#include "base/util.h"
#include "ir/expr/builder.h"
#include "ir/notation/typing.h"

namespace ugtune {
namespace {

using syntax::Tree;
using SymbolKind = Scope::Symbol::Kind;

class KernelReader {
 public:
  explicit KernelReader(Scope sizes) : scope_(std::move(sizes)) {}

  Kernel Read(const syntax::KernelText& text) {
    kernel_.name = text.name.text;
    for (const syntax::Parameter& input : text.inputs) AddParam(input, true);
    for (const syntax::Parameter& output : text.outputs) AddParam(output, false);
    for (const auto& line : text.body) std::visit([this](const auto& item) { Add(item); }, line);
    if (kernel_.pool->size() > kMostNodes)
      text.name.Refuse("the kernel has over {} nodes", kMostNodes);
    return std::move(kernel_);
  }

 private:
  Param ReadParam(const syntax::Parameter& text) const {
    const std::optional<DType> type = DTypeNamed(text.type.text);
    if (!type) {
      text.type.Refuse("`{}` is not a type; they are f16 bf16 f32 f64 i8 u8 i32 u32 i64 bool",
                       text.type.text);
    }
    Param param = {.name = std::string(text.name.text), .type = *type, .scalar = !text.shape};
    if (text.shape) {
      if (Count(*text.shape) > kMostRank)
        text.name.Refuse("`{}` has over {} dimensions", param.name, kMostRank);
      for (const Tree& size : *text.shape) param.shape.push_back(scope_.EvaluateExtent(size));
    }
    if (param.elements() > kMostElements)
      text.name.Refuse("`{}` has over {} elements", param.name, kMostElements);
    param.UseDefaultRange();
    if (!text.range.empty()) {
      param.low = scope_.EvaluateBound(text.range[0]);
      param.high = scope_.EvaluateBound(text.range[1]);
      if (param.low > param.high || !std::isfinite(param.high - param.low))
        text.range[0].token.Refuse("{}..{} is not a finite, rising range", param.low, param.high);
    }
    return param;
  }

  void AddParam(const syntax::Parameter& text, bool input) {
    Param param = ReadParam(text);
    if (!input && param.scalar) {
      text.name.Refuse("an output must be a buffer: write `{}: {}[]`", param.name,
                       Name(param.type));
    }
    const Scope::Symbol* earlier = scope_.Find(param.name);
    if (!input && earlier != nullptr && earlier->kind == SymbolKind::kParam &&
        !kernel_.params[earlier->value].output) {
      Param& same = kernel_.params[earlier->value];
      if (same.type != param.type || same.shape != param.shape || same.scalar)
        text.name.Refuse("`{}` must have one type and shape as input and as output", param.name);
      same.output = true;
      return;
    }
    if (Count(kernel_.params) == kMostParams)
      text.name.Refuse("the kernel has over {} parameters", kMostParams);
    (input ? param.input : param.output) = true;
    scope_.Declare(text.name, {SymbolKind::kParam, Count(kernel_.params)});
    kernel_.params.push_back(std::move(param));
  }

  void Add(const syntax::Binding& axis) {
    const int64_t extent = scope_.EvaluateExtent(axis.value);
    if (Count(kernel_.axes) == kMostAxes)
      axis.name.Refuse("the kernel has over {} axes", kMostAxes);
    scope_.Declare(axis.name, {SymbolKind::kAxis, Count(kernel_.axes)});
    kernel_.axes.push_back({std::string(axis.name.text), extent});
  }

  void Add(const syntax::Assignment& line) {
    const Token& name = line.target.token;
    const Scope::Symbol* symbol = scope_.Find(name.text);
    Statement statement = {.name = std::string(name.text)};
    if (Count(line.target.children) > kMostRank)
      name.Refuse("`{}` has over {} dimensions", name.text, kMostRank);
    if (symbol != nullptr && symbol->kind == SymbolKind::kParam) {
      if (++outputs_ > kMostStatements)
        name.Refuse("over {} statements write outputs", kMostStatements);
      statement.output = static_cast<int>(symbol->value);
      CollectAxes(line.target, statement.axes);
    } else {
      for (const Tree& index : line.target.children) {
        const int axis = AxisNamed(index, scope_);
        if (Contains(statement.axes, axis))
          index.token.Refuse("axis `{}` is listed twice", index.token.text);
        statement.axes.push_back(axis);
      }
    }
    if (Product(kernel_.Extents(statement.axes)) > kMostLoopPoints)
      name.Refuse("the loops here have over {} points", kMostLoopPoints);
    ExpressionTyper typer(kernel_, scope_, statement.axes);
    if (statement.output >= 0) {
      ReadOutput(line, typer, statement);
    } else {
      statement.value = typer.Value(line.value, std::nullopt);
      scope_.Declare(name, {SymbolKind::kTemporary, Count(kernel_.statements)});
    }
    kernel_.statements.push_back(std::move(statement));
  }

  void CollectAxes(const Tree& tree, std::vector<int>& axes) const {
    const Scope::Symbol* symbol = scope_.Find(tree.token.text);
    if (symbol != nullptr && symbol->kind == SymbolKind::kAxis) {
      AddUnique(axes, static_cast<int>(symbol->value));
      if (Count(axes) > kMostRank) tree.token.Refuse("there are over {} loops here", kMostRank);
    }
    for (const Tree& child : tree.children) CollectAxes(child, axes);
  }

  void ReadOutput(const syntax::Assignment& line, ExpressionTyper& typer, Statement& statement) {
    const Token& name = line.target.token;
    const Param& param = kernel_.params[statement.output];
    if (!param.output)
      name.Refuse("`{}` is an input; list it after `->` too, to update it", param.name);
    RequireRank(line.target, param.shape.size());
    Strided& written = statement.written;
    written.extents = kernel_.Extents(statement.axes);
    written.strides.resize(statement.axes.size());
    for (int i = 0; i < Count(param.shape); ++i) {
      const Tree& tree = line.target.children[i];
      statement.indices.push_back(typer.Index(tree));
      if (written.count() == 0) continue;
      const Strided index = Affine(tree, statement.indices[i], statement.axes);
      typer.ProveInRange(tree, statement.indices[i], param.shape[i], i, param.name);
      written.offset = written.offset * param.shape[i] + index.offset;
      for (size_t axis = 0; axis < index.strides.size(); ++axis)
        written.strides[axis] = written.strides[axis] * param.shape[i] + index.strides[axis];
    }
    statement.value = typer.Value(line.value, param.type);
    if (statement.value->type != param.type) {
      name.Refuse("`{0}` holds {1}, but the value is {2}; cast it with {1}(...)", param.name,
                  Name(param.type), Name(statement.value->type));
    }
    if (written.count() > 0) ProveWrittenOnce(name, statement);
  }

  Strided Affine(const Tree& tree, Expr index, const std::vector<int>& axes) const {
    Builder builder;
    Rewriter simplify(builder, [&](Expr node, Rewriter&) {
      return node->op == Op::kVar ? builder.Var(node->var(), node->extent()) : nullptr;
    });
    const Linear sum = Linear::Of(index->reads_memory ? index : simplify(index));
    Strided result = {kernel_.Extents(axes), std::vector<int64_t>(axes.size()), sum.constant};
    for (const auto& [term, coefficient] : sum.terms) {
      if (term->op != Op::kVar)
        tree.token.Refuse("an output's index must be affine, like 2 * i + 1");
      result.strides[IndexOf(axes, term->var())] = coefficient;
    }
    return result;
  }

  void ProveWrittenOnce(const Token& name, const Statement& statement) const {
    if (!statement.written.IsNested())
      name.Refuse("this may write an element of `{}` twice", name.text);
    for (const Statement& earlier : kernel_.statements) {
      if (earlier.output != statement.output || earlier.written.DisjointFrom(statement.written))
        continue;
      bool apart = false;
      for (size_t i = 0; i < statement.indices.size(); ++i) {
        apart |= Affine({}, earlier.indices[i], earlier.axes)
                     .DisjointFrom(Affine({}, statement.indices[i], statement.axes));
      }
      if (!apart) name.Refuse("an earlier statement may write the same element of `{}`", name.text);
    }
  }

  Scope scope_;
  Kernel kernel_;
  int outputs_ = 0;
};

}  // namespace

std::vector<Kernel> ParseNotation(std::string_view text, const NotationOptions& options) {
  const syntax::File file = syntax::Parse(text, options.file_name);
  Scope sizes;
  size_t declared = 0;
  const auto declare_sizes = [&](size_t count) {
    for (; declared < count; ++declared) {
      const syntax::Binding& size = file.sizes[declared];
      const auto given = options.sizes.find(std::string(size.name.text));
      const int64_t value =
          given != options.sizes.end() ? given->second : sizes.EvaluateSize(size.value);
      sizes.Declare(size.name, {SymbolKind::kSize, value});
    }
  };

  std::vector<Kernel> kernels;
  std::vector<std::string_view> names;
  absl::flat_hash_set<std::string_view> defined;
  for (const syntax::KernelText& kernel : file.kernels) {
    if (!defined.insert(kernel.name.text).second)
      kernel.name.Refuse("kernel `{}` is defined twice", kernel.name.text);
    names.push_back(kernel.name.text);
    declare_sizes(kernel.sizes_before);
    if (options.only.empty() || options.only == kernel.name.text)
      kernels.push_back(KernelReader(sizes).Read(kernel));
  }
  declare_sizes(file.sizes.size());
  for (const auto& [name, value] : options.sizes) {
    if (sizes.Find(name) == nullptr)
      Refuse("{}: there is no size `{}` to set", options.file_name, name);
  }
  if (kernels.empty()) {
    if (names.size() > 12) names.erase(names.begin() + 12, names.end()), names.emplace_back("...");
    Refuse("{}: there is no kernel `{}`; it has {}", options.file_name, options.only,
           fmt::join(names, ", "));
  }
  return kernels;
}

}  // namespace ugtune
