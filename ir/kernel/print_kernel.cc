#include <fmt/format.h>

#include <cmath>

#include "base/util.h"
#include "ir/kernel/kernel.h"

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
  if (value->op == Op::kReduce) return ShowsItsType(value->args[0]);
  if (!IsPointwise(value->op) || value->op == Op::kCast) return !value->IsConst();
  return std::any_of(value->args.begin() + (value->op == Op::kSelect ? 1 : 0), value->args.end(),
                     ShowsItsType);
}

class KernelPrinter {
 public:
  explicit KernelPrinter(const Kernel& kernel) : kernel_(kernel) {}

  std::string Print() const {
    std::vector<std::string> inputs;
    std::vector<std::string> outputs;
    for (const Param& param : kernel_.params) {
      if (param.input) inputs.push_back(Declaration(param, true));
      if (param.output) outputs.push_back(Declaration(param, false));
    }
    std::string text = fmt::format("kernel {}({}) -> ({}) {{\n", kernel_.name,
                                   fmt::join(inputs, ", "), fmt::join(outputs, ", "));
    std::vector<std::string> axes;

    for (const Axis& axis : kernel_.axes)
      axes.push_back(fmt::format("{}: {}", axis.name, axis.extent));
    if (!axes.empty()) text += fmt::format("  axis {}\n", fmt::join(axes, ", "));
    for (const Statement& statement : kernel_.statements) {
      const bool kept = statement.output < 0;
      text += fmt::format("  {}[{}] = {}\n", statement.name,
                          List(kept ? kernel_.AxisValues(statement.axes) : statement.indices),
                          kept ? Typed(statement.value) : Text(statement.value));
    }
    return text + "}\n";
  }

 private:
  static std::string Declaration(const Param& param, bool with_range) {
    std::string text = fmt::format("{}: {}", param.name, Name(param.type));
    if (!param.scalar) text += fmt::format("[{}]", fmt::join(param.shape, ", "));
    Param usual = param;
    usual.UseDefaultRange();
    if (with_range && (usual.low != param.low || usual.high != param.high))
      text += fmt::format(" in {}..{}", param.low, param.high);
    return text;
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
    const std::string text =
        fmt::format("{}[{}]",
                    value->op == Op::kLoad ? kernel_.params[value->buffer()].name
                                           : kernel_.statements[value->temporary()].name,
                    List({value->args.begin(), value->args.end() - (padded ? 1 : 0)}));
    return padded ? fmt::format("pad({}, {})", text, Text(value->args.back())) : text;
  }

  std::string Text(Expr value, int outer = 0) const {
    const OpTraits& traits = TraitsOf(value->op);
    const std::vector<Expr>& args = value->args;
    switch (value->op) {
      case Op::kConst: return Literal(value);
      case Op::kVar: return kernel_.axes[value->var()].name;
      case Op::kScalar: return kernel_.params[value->buffer()].name;
      case Op::kLoad:
      case Op::kRead: return Access(value);
      case Op::kCast:
        // Bare literals in there would be read as f64.
        if (value->type == DType::kF64 && args[0]->type == DType::kF32 && !ShowsItsType(args[0]))
          return fmt::format("f64(f32({}))", Text(args[0]));
        return fmt::format("{}({})", Name(value->type), Typed(args[0]));
      case Op::kBitcast: return fmt::format("as_{}({})", Name(value->type), Typed(args[0]));
      case Op::kNeg:
      case Op::kNot: return fmt::format("{}{}", traits.name, Text(args[0], kUnaryPrecedence));
      case Op::kReduce:
        return fmt::format("{}[{}]({})", ReductionName(value->reduction()),
                           List({args.begin() + 1, args.end()}), Text(args[0]));
      default: break;
    }
    if (traits.precedence == 0) return fmt::format("{}({})", traits.name, List(args));
    const std::string text = fmt::format("{} {} {}", Text(args[0], traits.precedence), traits.name,
                                         Text(args[1], traits.precedence + 1));
    return traits.precedence < outer ? "(" + text + ")" : text;
  }

  const Kernel& kernel_;
};

}  // namespace

std::string PrintKernel(const Kernel& kernel) { return KernelPrinter(kernel).Print(); }

}  // namespace ugtune
