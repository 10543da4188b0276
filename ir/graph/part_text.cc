#include "ir/graph/part_text.h"

#include <absl/container/flat_hash_map.h>
#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "base/util.h"
#include "ir/expr/assumptions.h"
#include "ir/kernel/kernel_builder.h"
#include "ir/kernel/prover.h"
#include "ir/kernel/sizes.h"

namespace ugtune::cut {
namespace {

class PartPrinter {
 public:
  PartPrinter(const Flow& flow, const Draft& draft) : flow_(flow), draft_(draft) {}

  PartText Print(const std::string& name, const std::vector<bool>& constant) && {
    part_.name = name;
    for (int id = 0; id < Count(draft_.operands); ++id) AddParam(draft_.operands[id], constant[id]);
    for (const Value& statement : draft_.statements) AddStatement(statement);
    for (int size = 0; size < Count(part_.sizes); ++size) {
      if (HomeOf(part_, size).first >= 0) continue;
      Param empty = {.name = fmt::format("n{}", size), .type = DType::kU8, .input = true};
      SetShape(empty, {Formula::OfSize(size), Formula::Constant(0)}, part_.sizes);
      empty.UseDefaultRange();
      part_.params.push_back(std::move(empty));
    }
    result_.text = PrintKernel(part_);
    for (const bool input : {true, false}) {
      for (int id = 0; id < Count(part_.params); ++id) {
        if (part_.params[id].input == input)
          result_.operands.push_back(id < Count(draft_.operands) ? id : -1);
      }
    }
    const auto text = [&](const Formula& stride) { return stride.Text(part_.sizes); };
    for (const Param& param : part_.params) {
      if (!param.strides.empty())
        result_.strides[param.name] = fmt::format("{}", fmt::join(Map(param.strides, text), ", "));
    }
    return std::move(result_);
  }

 private:
  // In the part's own sizes.
  Formula Own(const Formula& formula) {
    if (formula.IsConst()) return formula;
    if (formula.op != Op::kSize) {
      Formula first = Own(formula.operands[0]);
      return Formula::Apply(formula.op, std::move(first), Own(formula.operands[1]));
    }
    const int size = static_cast<int>(formula.value);
    if (!Contains(result_.sizes, size)) {
      part_.sizes.push_back(flow_.whole.sizes[size]);
      part_.sizes.back().name = fmt::format("N{}", result_.sizes.size());
      result_.sizes.push_back(size);
    }
    return Formula::OfSize(IndexOf(result_.sizes, size));
  }

  void AddParam(const Operand& operand, bool constant) {
    const Param* whole = operand.param >= 0 ? &flow_.whole.params[operand.param] : nullptr;
    Param param = {.name = fmt::format("p{}", part_.params.size()),
                   .type = operand.type,
                   .scalar = operand.scalar,
                   .input = !operand.written || (whole != nullptr && whole->input),
                   .output = operand.written,
                   .constant = constant};
    const std::vector<Formula> shape =
        Map(operand.shape, [&](Expr length) { return Own(Formula::Of(length)); });
    SetShape(param, shape, part_.sizes);
    param.strides = Map(operand.strides, [&](const Formula& stride) { return Own(stride); });
    param.UseDefaultRange();
    if (whole != nullptr && whole->input) {
      param.low = whole->low;
      param.high = whole->high;
      if (whole->low_formula) param.low_formula = Own(*whole->low_formula);
      if (whole->high_formula) param.high_formula = Own(*whole->high_formula);
    }
    part_.params.push_back(std::move(param));
  }

  int AxisOf(Expr axis) {
    const auto [entry, fresh] = axes_.try_emplace(axis, Count(part_.axes));
    if (fresh) {
      const Formula length = Own(Formula::Of(flow_.space.LengthOf(axis)));
      SetLength(part_.axes.emplace_back(Axis{fmt::format("a{}", entry->second)}), length,
                part_.sizes);
    }
    return entry->second;
  }

  void AddStatement(const Value& value) {
    const auto axes_of = [&](const std::vector<Expr>& axes) {
      return Map(axes, [&](Expr axis) { return AxisOf(axis); });
    };
    Statement statement = {.axes = axes_of(value.axes)};
    loops_ = axes_of(value.Loops());
    converted_.clear();
    statement.value = Convert(value.body);
    if (!value.IsOutput()) {
      temporaries_.push_back(b_.AddTemporary(statement.axes, statement.value));
      return;
    }
    const Param& param = part_.params[value.output];
    statement.name = param.name;
    statement.output = value.output;
    statement.adds = value.adds;
    for (int dim = 0; dim < Count(value.indices); ++dim) {
      // An index from a temporary that proved to be a view must still be one from data.
      const Expr index = Convert(value.indices[dim]);
      const bool stays = IsFromData(index) || !value.scatters ||
                         (!value.from_data[dim] && IsInside(index, param.Length(dim)));
      statement.indices.push_back(stays ? index : b_.Named(index));
    }
    if (value.scatters) NameAllAxes(statement);
    part_.statements.push_back(std::move(statement));
  }

  // A scatter runs over the axes that it names, which for `=` are on the left. One may have dropped
  // out, as from a view that broadcasts.
  void NameAllAxes(Statement& statement) {
    const auto is_named = [&](int axis) {
      const auto uses = [&](Expr index) { return index->Uses(axis); };
      return (statement.adds && uses(statement.value)) ||
             std::ranges::any_of(statement.indices, uses);
    };
    if (std::ranges::all_of(statement.axes, is_named)) return;
    Expr& namer =
        statement.adds ? statement.value : *std::ranges::find_if(statement.indices, IsFromData);
    namer = b_.ReadInPlace(b_.AddTemporary(statement.axes, namer));
  }

  // As the notation proves it.
  bool IsInside(Expr index, const Formula& length) const {
    const int64_t least = length.IsConst() ? length.value : length.Range(part_.sizes).min;
    if (index->range.Within({0, least - 1}) || Product(part_.Extents(loops_)) == 0) return true;
    Prover prover(part_);
    const Polynomial value = prover.Of(index, prover.AnyPoint(loops_));
    return prover.AtMost({}, value) && prover.Less(value, prover.Of(length));
  }

  // The whole was proven in range. Where the proof needed what another part computes, the read is
  // padded instead.
  Expr Access(Expr node, std::vector<Expr> args) {
    const bool loads = node->op == Op::kLoad;
    const int id = loads ? node->buffer() : temporaries_[node->temporary()];
    const std::vector<Formula> shape =
        loads ? LengthsOf(part_.params[id])
              : Map(part_.statements[id].axes, [&](int axis) { return part_.axes[axis].Length(); });
    const auto inside = [&](Expr index, const Formula& length) { return IsInside(index, length); };
    Expr fill = node->padded() ? args.back() : nullptr;
    args.resize(shape.size());
    if (fill == nullptr && !std::ranges::equal(args, shape, inside)) fill = b_.Zero(node->type);
    return loads ? b_.Load(id, std::move(args), fill) : b_.Read(id, std::move(args), fill);
  }

  Expr Sum(Expr affine, const std::vector<Expr>& terms) const {
    Expr sum = nullptr;
    const auto subtracts = [&](int64_t coefficient) {
      return coefficient < 0 && coefficient > INT64_MIN;
    };
    for (size_t i = 0; i < terms.size(); ++i) {
      if (!subtracts(affine->ints[i])) sum = b_.AddTerm(sum, terms[i], affine->ints[i]);
    }
    if (sum == nullptr) {
      sum = b_.Int(affine->integer);
    } else if (affine->integer != 0) {
      sum = subtracts(affine->integer) ? b_.Apply(Op::kSub, sum, -affine->integer)
                                       : b_.Apply(Op::kAdd, sum, affine->integer);
    }
    for (size_t i = 0; i < terms.size(); ++i) {
      if (subtracts(affine->ints[i]))
        sum = b_.Apply(Op::kSub, {sum, b_.AddTerm(nullptr, terms[i], -affine->ints[i])});
    }
    return sum;
  }

  Expr Convert(Expr node) {
    if (const auto found = converted_.find(node); found != converted_.end()) return found->second;
    const Expr result = ConvertAnew(node);
    return converted_[node] = result;
  }

  Expr ConvertAnew(Expr node) {
    if (node->op == Op::kVar) return part_.AxisValue(AxisOf(node));
    if (node->op == Op::kSize) return b_.SizeAs(DType::kI64, Own(Formula::OfSize(node->size())));
    std::vector<Expr> args = Map(node->args, [&](Expr arg) { return Convert(arg); });
    if (node->op == Op::kAffine) return Sum(node, args);
    if (node->IsAccess()) return Access(node, std::move(args));
    Node copy = *node;
    copy.args = std::move(args);
    return b_.Intern(std::move(copy));
  }

  const Flow& flow_;
  const Draft& draft_;
  Kernel part_;
  KernelBuilder b_{part_};
  PartText result_;
  absl::flat_hash_map<Expr, int> axes_;
  std::vector<int> temporaries_;  // The part's statement for each of the draft's.
  // Of the statement in hand.
  std::vector<int> loops_;
  absl::flat_hash_map<Expr, Expr> converted_;
};

}  // namespace

PartText PrintPart(const Flow& flow, const Draft& draft, const std::string& name,
                   const std::vector<bool>& constant) {
  return PartPrinter(flow, draft).Print(name, constant);
}

}  // namespace ugtune::cut
