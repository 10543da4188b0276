#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "base/util.h"
#include "ir/kernel/fold_forms.h"
#include "ir/kernel/kernel.h"
#include "ir/kernel/sizes.h"
#include "ir/kernel/uncut.h"

namespace ugtune {
namespace {

constexpr int kUnaryPrecedence = 9;

std::string Literal(Expr value) {
  if (value->type == DType::kBool) return value->integer != 0 ? "true" : "false";
  if (!IsFloat(value->type)) return std::to_string(value->integer);
  if (std::isnan(value->real)) return "nan";
  const std::string text = value->type == DType::kF64
                               ? fmt::format("{}", value->real)
                               : fmt::format("{}", static_cast<float>(value->real));
  return text.find_first_of(".ei") == std::string::npos ? text + ".0" : text;
}

// True if the text of `value` has a type whatever its context, as a bare literal does not.
bool ShowsItsType(Expr value) {
  if (value->type == DType::kBool || value->op == Op::kBitcast) return true;
  if (value->op == Op::kSize || IsUnroundedCast(value)) return false;
  if (value->op == Op::kReduce || value->op == Op::kScan) return ShowsItsType(value->args[0]);
  if (!IsPointwise(value->op) || value->op == Op::kCast) return !value->IsConst();
  return std::any_of(value->args.begin() + (value->op == Op::kSelect ? 1 : 0), value->args.end(),
                     ShowsItsType);
}

class KernelPrinter {
 public:
  explicit KernelPrinter(const Kernel& kernel) : kernel_(kernel) {}

  std::string Print() {
    std::vector<std::string> inputs;
    std::vector<std::string> outputs;
    for (const Param& param : kernel_.params) {
      if (param.input) inputs.push_back(Declaration(param, true));
      if (param.output) outputs.push_back(Declaration(param, false));
    }
    std::string text = DeclareSizes();
    text += fmt::format("kernel {}({}) -> ({}) {{\n", kernel_.name, fmt::join(inputs, ", "),
                        fmt::join(outputs, ", "));
    for (const Param& param : kernel_.params) {
      if (!param.strides.empty())
        text += fmt::format("  # The strides of {} are {}\n", param.name, List(param.strides));
    }
    std::vector<std::string> axes;
    for (const Axis& axis : kernel_.axes)
      axes.push_back(fmt::format("{}: {}", axis.name, axis.Length().Text(kernel_.sizes)));
    if (!axes.empty()) text += fmt::format("  axis {}\n", fmt::join(axes, ", "));
    for (const Statement& statement : kernel_.statements) {
      const bool kept = statement.output < 0;
      text += fmt::format("  {}[{}] {} {}\n", statement.name,
                          List(kept ? kernel_.AxisValues(statement.axes) : statement.indices),
                          statement.adds ? "+=" : "=",
                          kept ? Typed(statement.value) : Text(statement.value));
    }
    return text + "}\n";
  }

 private:
  std::string DeclareSizes() {
    std::string text;
    for (const Size& size : kernel_.sizes) {
      text += fmt::format("size {} = {} in {}..{}\n", size.name, size.typical, size.least,
                          size.most + 1);
    }
    if (kernel_.sizes.empty()) return text;
    // Beside a float, only a name can stand for a size that is computed in integers.
    for (const Expr node : Filter(kernel_.Nodes(), IsUnroundedCast)) {
      const Expr size = node->args[0];
      if (size->op == Op::kSize || derived_.contains(size)) continue;
      std::string name = fmt::format("size{}", derived_.size());
      while (IsTaken(name)) name += '_';
      text += fmt::format("size {} = {}\n", name, Formula::Of(size).Text(kernel_.sizes));
      derived_[size] = name;
    }
    return text;
  }

  bool IsTaken(const std::string& name) const {
    const auto has_it = [&](const auto& item) { return item.name == name; };
    return std::ranges::any_of(kernel_.sizes, has_it) ||
           std::ranges::any_of(kernel_.params, has_it) ||
           std::ranges::any_of(kernel_.axes, has_it) ||
           std::ranges::any_of(kernel_.statements, has_it);
  }

  std::string Declaration(const Param& param, bool with_range) const {
    std::string text =
        fmt::format("{}{}: {}", param.constant ? "const " : "", param.name, Name(param.type));
    if (!param.scalar) text += fmt::format("[{}]", List(LengthsOf(param)));
    Param usual = param;
    usual.UseDefaultRange();
    const bool is_usual = usual.low == param.low && usual.high == param.high &&
                          !param.low_formula && !param.high_formula;
    const auto end = [&](const std::optional<Formula>& formula, double value) {
      return formula ? formula->Text(kernel_.sizes) : fmt::format("{}", value);
    };
    if (with_range && !is_usual) {
      text += fmt::format(" in {}..{}", end(param.low_formula, param.low),
                          end(param.high_formula, param.high));
    }
    return text;
  }

  std::string List(const std::vector<Formula>& sizes) const {
    const auto text = [&](const Formula& size) { return size.Text(kernel_.sizes); };
    return fmt::format("{}", fmt::join(Map(sizes, text), ", "));
  }

  std::string List(const std::vector<Expr>& values) const {
    return fmt::format("{}", fmt::join(Map(values, [&](Expr value) { return Text(value); }), ", "));
  }

  // For a place that gives no context, where literals alone would be f32 or i64.
  std::string Typed(Expr value, int outer = 0) const {
    if (ShowsItsType(value) || value->type == DType::kF32 || value->type == DType::kI64)
      return Text(value, outer);
    return fmt::format("({} + {}(0))", Text(value, kUnaryPrecedence), Name(value->type));
  }

  std::string Access(Expr value) const {
    const bool padded = value->padded();
    std::string text =
        fmt::format("{}[{}]",
                    value->op == Op::kLoad ? kernel_.params[value->buffer()].name
                                           : kernel_.statements[value->temporary()].name,
                    List(std::vector(value->args.begin(), value->args.end() - (padded ? 1 : 0))));
    if (IsFinalRead(value)) text = fmt::format("after({})", text);
    return padded ? fmt::format("pad({}, {})", text, Text(value->args.back())) : text;
  }

  std::string Fold(Expr value) const {
    const std::vector<Expr>& args = value->args;
    const std::string text =
        fmt::format("{}[{}]({})", FoldFormName(value->op, value->reduction()),
                    List(std::vector(args.begin() + 1, args.end())),
                    value->op == Op::kArgReduce ? Typed(args[0]) : Text(args[0]));
    return IsRecomputed(value) ? fmt::format("recompute({})", text) : text;
  }

  std::string Text(Expr value, int outer = 0) const {
    const OpTraits& traits = TraitsOf(value->op);
    const std::vector<Expr>& args = value->args;
    switch (value->op) {
      case Op::kConst: return Literal(value);
      case Op::kVar: return kernel_.axes[value->var()].name;
      case Op::kSize: return kernel_.sizes[value->size()].name;
      case Op::kScalar: return kernel_.params[value->buffer()].name;
      case Op::kLoad:
      case Op::kRead: return Access(value);
      case Op::kCast:
        if (IsUnroundedCast(value))
          return args[0]->op == Op::kSize ? Text(args[0]) : derived_.at(args[0]);
        // Inside an index, the parser widens the operand of an i64(...) as well.
        if (value->type == DType::kI64 && args[0]->op == Op::kCast && args[0]->type == DType::kI64)
          return Text(args[0]);
        // Bare literals in there would be read as f64.
        if (value->type == DType::kF64 && args[0]->type == DType::kF32 && !ShowsItsType(args[0]))
          return fmt::format("f64(f32({}))", Text(args[0]));
        return fmt::format("{}({})", Name(value->type), Typed(args[0]));
      case Op::kBitcast: return fmt::format("as_{}({})", Name(value->type), Typed(args[0]));
      case Op::kNeg:
      case Op::kNot: return fmt::format("{}{}", traits.name, Text(args[0], kUnaryPrecedence));
      case Op::kReduce:
      case Op::kScan:
      case Op::kArgReduce: return Fold(value);
      default: break;
    }
    if (traits.precedence == 0) return fmt::format("{}({})", traits.name, List(args));
    const std::string text = fmt::format("{} {} {}", Text(args[0], traits.precedence), traits.name,
                                         Text(args[1], traits.precedence + 1));
    return traits.precedence < outer ? "(" + text + ")" : text;
  }

  const Kernel& kernel_;
  std::map<Expr, std::string> derived_;  // The names of sizes that follow from the kernel's.
};

}  // namespace

std::string PrintKernel(const Kernel& kernel) { return KernelPrinter(kernel).Print(); }

}  // namespace ugtune
