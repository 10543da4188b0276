#include <absl/container/inlined_vector.h>

#include <algorithm>
#include <bit>
#include <map>
#include <tuple>

#include "base/error.h"
#include "base/util.h"
#include "ir/canonical/canonical_steps.h"
#include "ir/canonical/expansion.h"
#include "ir/canonical/multiply_adds.h"
#include "ir/canonical/quotients.h"
#include "ir/kernel/prover.h"
#include "ir/kernel/sizes.h"

namespace ugtune {
namespace {

// The values of the source's axes at some place, and the condition under which that place is
// really read: inside `pad`, an inlined temporary's loads may be out of range.
struct Binding {
  absl::InlinedVector<std::pair<int, Expr>, 8> axes;
  Expr mask = nullptr;

  // Null if it has none.
  Expr At(int axis) const {
    const auto found = std::ranges::find(axes, axis, &std::pair<int, Expr>::first);
    return found == axes.end() ? nullptr : found->second;
  }
  void Set(int axis, Expr value) {
    const auto found = std::ranges::find(axes, axis, &std::pair<int, Expr>::first);
    (found == axes.end() ? axes.emplace_back() : *found) = {axis, value};
  }
};

// A reduction that became a stage: which of the stage's axes stands for each free source axis.
struct Lifted {
  int stage = 0;
  std::map<int, int> source_of;
};

// A source node, then the mask and the axes' values that it is read with.
using Instance = absl::InlinedVector<Expr, 8>;

class StageLifter {
 public:
  StageLifter(const Kernel& kernel, Form form)
      : kernel_(kernel),
        b_(*program_.builder),
        form_(form),
        multiply_adds_(kernel),
        exact_(ExactQuotients(kernel, multiply_adds_)) {}

  Program Run() {
    program_.name = kernel_.name;
    program_.params = kernel_.params;
    program_.sizes = kernel_.sizes;
    axes_ = Map(kernel_.axes, [&](const Axis& axis) { return Normalized(axis); });
    may_be_empty_ = std::ranges::any_of(axes_, [&](const Axis& axis) {
      return axis.length && axis.length->Range(kernel_.sizes).min <= 0;
    });
    for (int i = 0; i < Count(kernel_.params); ++i) program_.positions.push_back(i);
    std::vector<const Statement*> outputs;
    for (const Statement& statement : kernel_.statements) {
      if (statement.WritesAny()) outputs.push_back(&statement);
      if (statement.output < 0) temporaries_.insert(statement.value);
    }
    std::ranges::stable_sort(outputs, {}, [&](const Statement* output) {
      // Scatters come last, and in the source's order.
      if (output->scatters) return std::tuple(INT64_MAX, int64_t{0}, uint64_t{0});
      return std::tuple(output->written.count(), output->written.offset, Shape(output->value));
    });
    for (const Statement* output : outputs) AddOutput(*output);
    return std::move(program_);
  }

 private:
  // A hash that ignores names and ids, to order what the source may write in any order. The
  // canonical form leaves that to Relabel.
  uint64_t Shape(Expr node) {
    if (form_ == Form::kCanonical) return 0;
    if (const auto known = shapes_.find(node); known != shapes_.end()) return known->second;
    uint64_t hash = Mix(static_cast<int>(node->op), static_cast<int>(node->type));
    hash = Mix(hash, node->integer ^ std::bit_cast<int64_t>(node->real));
    if (node->IsFold()) hash = Mix(hash, static_cast<int>(node->reduction()));
    if (node->op == Op::kLoad) hash = Mix(hash, kernel_.params[node->buffer()].elements());
    uint64_t operands = 0;
    for (const Expr arg : node->args)
      operands = TraitsOf(node->op).commutative ? operands + Shape(arg) : Mix(operands, Shape(arg));
    hash = node->op == Op::kRead ? Shape(kernel_.statements[node->temporary()].value)
                                 : Mix(hash, operands);
    return shapes_[node] = hash;
  }

  Expr AxisValue(int axis) { return b_.Var(axis, program_.axes[axis].extent); }

  Expr ValueOf(const Formula& formula) { return formula.ToExpr(b_, kernel_.sizes); }

  // Equal lengths become equal formulas. An extent of 2 keeps the variable of an axis that has one
  // element at most, and perhaps none.
  Axis Normalized(const Axis& axis) {
    if (!axis.length) return axis;
    const Expr length = ValueOf(*axis.length);
    if (length->IsConst()) return {axis.name, length->integer};
    return {axis.name, std::max<int64_t>(axis.extent, 2), Formula::Of(length)};
  }

  // `test`, and that `index` is below `length` and not negative.
  Expr AndInside(Expr test, Expr index, const Formula& length) {
    if (index->op == Op::kVar && !length.IsConst() &&
        program_.LengthOf(index->var()) == ValueOf(length))
      return test;
    test = b_.And(test, b_.AtMost(b_.Int(0), index));
    return b_.And(test, b_.Less(index, ValueOf(length)));
  }

  Expr Flat(int param, const std::vector<Expr>& indices) {
    const Param& buffer = kernel_.params[param];
    Expr flat = b_.Int(0);
    for (int dim = 0; dim < Count(indices); ++dim) {
      flat = buffer.strides.empty()
                 ? b_.Add(b_.Mul(flat, ValueOf(buffer.Length(dim))), indices[dim])
                 : b_.Add(flat, b_.Mul(indices[dim], ValueOf(buffer.strides[dim])));
    }
    return flat;
  }

  // Gives each axis of the statement one of the program's, outermost in the output first.
  Binding BindAxes(const Statement& statement, std::vector<int>& axes) {
    std::vector<int> order = statement.axes;
    if (!statement.scatters) {
      std::ranges::stable_sort(order, std::greater(), [&](int axis) {
        return std::abs(statement.written.strides[IndexOf(statement.axes, axis)]);
      });
    }
    Binding binding = {.mask = b_.Bool(true)};
    for (const int axis : order) {
      binding.Set(axis, axes_[axis].extent == 1 ? b_.Int(0)
                                                : AxisValue(program_.TakeAxis(axes_[axis], axes)));
    }
    return binding;
  }

  // True if each term has an element of its own, which nothing else writes.
  bool IsPlainUpdate(const Statement& statement, const Store& store, const std::vector<int>& axes) {
    return store.mask->IsConst(1) &&
           std::ranges::count(kernel_.statements, statement.output, &Statement::output) == 1 &&
           std::ranges::all_of(
               store.indices,
               [](Expr index) { return index->IsConst() || index->op == Op::kVar; }) &&
           std::ranges::all_of(axes,
                               [&](int axis) { return Contains(store.indices, AxisValue(axis)); });
  }

  void AddOutput(const Statement& statement) {
    std::vector<int> axes;
    const Binding binding = BindAxes(statement, axes);
    name_ = statement.name;
    const Param& output = kernel_.params[statement.output];
    const DType type = StorageType(output.type);
    Store store = {.param = statement.output,
                   .mask = b_.Bool(true),
                   .scatters = statement.scatters,
                   .adds = statement.adds};
    store.indices = Map(statement.indices, [&](Expr index) { return Convert(index, binding); });
    store.index = Flat(statement.output, store.indices);
    store.value = Convert(statement.value, binding);
    for (int dim = 0; store.scatters && dim < Count(store.indices); ++dim)
      store.mask = AndInside(store.mask, store.indices[dim], output.Length(dim));
    if (store.adds && IsPlainUpdate(statement, store, axes)) {
      const Expr old = FromStorage(b_.Load(store.param, type, store.index), store.value->type);
      store.value = b_.Add(old, store.value);
      store.scatters = store.adds = false;
    }
    if (!store.adds) store.value = b_.Cast(type, store.value);
    std::ranges::sort(axes);
    if (store.scatters) {
      program_.deterministic |= kernel_.deterministic && (!store.adds || IsFloat(type));
      program_.stages.push_back({.name = name_, .axes = axes, .stores = {store}});
      return;
    }
    store.indices.clear();
    Stage& group = program_.OutputsOver(axes, name_);
    const Statement*& first = first_outputs_[axes];
    if (first == nullptr || &statement < first) first = &statement;
    group.name = first->name;
    group.stores.push_back(store);
  }

  // The result has the compute type of `node`'s type.
  Expr Convert(Expr node, const Binding& binding) {
    // Inlining can multiply a kernel's size when temporaries read each other at computed indices.
    if (std::max(b_.size(), Count(converted_) / 2) > most_values_) {
      Refuse("kernel `{}` has over {} values once its temporaries are expanded", kernel_.name,
             most_values_);
    }
    Instance instance = {node, node->reads_memory ? binding.mask : nullptr};
    for (const int axis : node->vars) instance.push_back(binding.At(axis));
    if (const auto found = converted_.find(instance); found != converted_.end())
      return found->second;
    const Expr result = ConvertAnew(node, binding);
    converted_.emplace(std::move(instance), result);
    return result;
  }

  Expr ConvertAnew(Expr node, const Binding& binding) {
    const DType type = ComputeType(node->type);
    switch (node->op) {
      case Op::kConst:
        return IsFloat(type) ? b_.Real(node->real, type) : b_.Int(node->integer, type);
      case Op::kVar: return binding.At(node->var());
      case Op::kScalar:
        return FromStorage(
            b_.Intern({.op = Op::kScalar, .type = StorageType(node->type), .id = node->buffer()}),
            type);
      case Op::kSize: return ValueOf(Formula::OfSize(node->size()));
      case Op::kCast:
        return b_.Cast(type, b_.Cast(IsUnroundedCast(node) ? type : node->type,
                                     Convert(node->args[0], binding)));
      case Op::kBitcast:
        return b_.Cast(type,
                       b_.Rebuild(node, {b_.Cast(DType::kU32, Convert(node->args[0], binding))}));
      case Op::kLoad:
      case Op::kRead: return Access(node, binding);
      case Op::kReduce:
      case Op::kScan: return Wrapped(node, Reduce(node, binding));
      default: return Wrapped(node, Operation(node, binding));
    }
  }

  Expr FromStorage(Expr value, DType type) {
    return b_.Cast(type, b_.Cast(ComputeType(value->type), value));
  }

  // Narrow integers are computed in 32 bits, and then wrap.
  Expr Wrapped(Expr node, Expr value) {
    return IsInteger(node->type) ? b_.Cast(value->type, b_.Cast(node->type, value)) : value;
  }

  // In an order that does not depend on the source's.
  std::vector<Expr> Ordered(Expr parent) {
    std::vector<Expr> operands = parent->args;
    if (TraitsOf(parent->op).commutative && Shape(operands[1]) < Shape(operands[0]))
      std::swap(operands[0], operands[1]);
    return operands;
  }

  // The factors of a product, which may be a temporary's.
  std::vector<Expr> Factors(Expr product, const Binding& binding) {
    if (product->op != Op::kRead) {
      const std::vector<Expr> factors = Ordered(product);
      return {Convert(factors[0], binding), Convert(factors[1], binding)};
    }
    const Statement& temporary = kernel_.statements[product->temporary()];
    Binding inner = {.mask = binding.mask};
    for (size_t i = 0; i < temporary.axes.size(); ++i)
      inner.Set(temporary.axes[i], Convert(product->args[i], binding));
    return Factors(temporary.value, inner);
  }

  // Whether a divisor serves many points shows only once the axes are final. Until
  // ChooseReciprocals, such a division carries the number of its form.
  Expr Quotient(Expr node, Expr a, Expr b) {
    const uint64_t form = multiply_adds_.FormOf(node);
    const bool exact = exact_.contains(form);
    const bool literal_over = multiply_adds_.IsLiteral(node->args[0]);
    if (!literal_over && multiply_adds_.IsLiteral(node->args[1]))
      return TimesReciprocal(b_, a, b, exact);
    if (literal_over || exact) return b_.Apply(Op::kDiv, {a, b});
    const int id = quotients_.try_emplace(form, Count(quotients_) + 1).first->second;
    return b_.Intern({.op = Op::kDiv, .type = a->type, .id = id, .args = {a, b}});
  }

  // Schedule files in the source's own axes rely on the order of stages that their form's
  // multiply-adds give.
  bool Fuses(Expr term) {
    return form_ == Form::kCanonical ? multiply_adds_.Fuses(term) : term->op == Op::kMul;
  }

  // Multiply-adds and reciprocals are decided from the source alone, and the compilers' own are
  // turned off: so each use of an inlined temporary gives the same bits.
  Expr Operation(Expr node, const Binding& binding) {
    const std::vector<Expr> operands = Ordered(node);
    const Op op = node->op;
    for (int i = 0; i < 2 && IsFloat(node->type) && (op == Op::kAdd || op == Op::kSub); ++i) {
      if (!Fuses(operands[i])) continue;
      std::vector<Expr> args = Factors(operands[i], binding);
      args.push_back(Convert(operands[1 - i], binding));
      if (op == Op::kSub && i == 0) args[2] = b_.Neg(args[2]);
      if (op == Op::kAdd || i == 0) return b_.Apply(Op::kFma, args);
      if (form_ == Form::kCanonical && !args[0]->IsConst() && !args[1]->IsConst()) {
        // Negating a factor would have to pick one. c - a * b is 0 - (a * b - c), to the bit.
        args[2] = b_.Neg(args[2]);
        return b_.Apply(Op::kFromZero, {b_.Apply(Op::kFma, args)});
      }
      Expr& negated = args[args[1]->IsConst() ? 1 : 0];
      negated = b_.Neg(negated);
      return b_.Apply(Op::kFma, args);
    }
    std::vector<Expr> args = Map(operands, [&](Expr operand) { return Convert(operand, binding); });
    if (op == Op::kDiv && IsFloat(node->type)) return Quotient(node, args[0], args[1]);
    if ((op == Op::kShl || op == Op::kShr) && SizeOf(node->type) < 4)
      args[1] = b_.And(args[1], b_.Int(8 * SizeOf(node->type) - 1, args[1]->type));
    return b_.Apply(op, std::move(args));
  }

  // A read was proven in range where all the axes around it have a point, but it may be computed
  // wherever its own have.
  bool NeedsOtherAxes(Expr access, int dim, const Formula& length) const {
    if (!may_be_empty_) return false;
    Prover prover(kernel_);
    const Polynomial index = prover.Of(access->args[dim], prover.AnyPoint(access->vars));
    return !prover.AtMost(prover.Of(Formula()), index) || !prover.Less(index, prover.Of(length));
  }

  Expr Access(Expr node, const Binding& binding) {
    const std::vector<int64_t> shape = kernel_.ShapeOf(node);
    const bool padded = node->padded();
    const DType type = ComputeType(node->type);
    std::vector<Expr> indices;
    Expr inside = b_.Bool(Product(shape) > 0);
    for (int i = 0; i < Count(shape); ++i) {
      indices.push_back(Convert(node->args[i], binding));
      const Formula length = node->op == Op::kLoad
                                 ? kernel_.params[node->buffer()].Length(i)
                                 : axes_[kernel_.statements[node->temporary()].axes[i]].Length();
      if (padded || NeedsOtherAxes(node, i, length)) inside = AndInside(inside, indices[i], length);
    }
    const Expr mask = inside->IsConst(1) ? binding.mask : b_.And(binding.mask, inside);
    Expr value = b_.Number(0, type);
    if (node->op == Op::kLoad) {
      const Expr flat = Flat(node->buffer(), indices);
      value = FromStorage(b_.Load(node->buffer(), StorageType(node->type), flat, mask), type);
    } else if (!mask->IsConst(0)) {
      const Statement& temporary = kernel_.statements[node->temporary()];
      Binding inner = {.mask = mask};
      for (size_t i = 0; i < shape.size(); ++i) inner.Set(temporary.axes[i], indices[i]);
      const std::string outer = std::exchange(name_, temporary.name);
      value = Convert(temporary.value, inner);
      name_ = outer;
    }
    return padded ? b_.Select(inside, value, Convert(node->args.back(), binding)) : value;
  }

  Expr Reduce(Expr node, const Binding& binding) {
    const DType type = ComputeType(node->type);
    const std::vector<int> over = node->folded();
    const int64_t terms = Product(Map(over, [&](int axis) { return axes_[axis].extent; }));
    if (terms == 0) {
      return IsFloat(type) ? b_.Identity(node->reduction(), type)
                           : b_.Int(IntIdentity(node->reduction(), node->type), type);
    }
    if (terms == 1) {
      Binding inner = binding;
      for (const int axis : over) inner.Set(axis, b_.Int(0));
      // Through the fold, as a lone NaN is ignored like any other.
      return b_.Apply(node->reduction(),
                      {Convert(node->args[0], inner), b_.Identity(node->reduction(), type)});
    }
    if (!lifted_.contains(node))
      lifted_[node] = Lift(node, node->op == Op::kScan ? kNoIds : over, binding);
    const Lifted& lifted = lifted_[node];
    const Stage& stage = program_.stages[lifted.stage];
    const auto index = [&](int axis) { return binding.At(lifted.source_of.at(axis)); };
    const Expr read =
        b_.Read(lifted.stage, stage.value->type, Map(stage.axes, index), binding.mask);
    return b_.Cast(type, read);
  }

  Lifted Lift(Expr node, const std::vector<int>& over, const Binding& binding) {
    Lifted lifted;
    Binding inner = {.mask = b_.Bool(true)};
    std::vector<int> taken;
    // Where the first reader passes a plain axis, the stage takes that axis as its own.
    for (const int source : node->vars) {
      const Expr given = binding.At(source);
      if (program_.IsAxisLike(given, axes_[source]) && !Contains(taken, given->var())) {
        taken.push_back(given->var());
        inner.Set(source, given);
      }
    }
    Stage stage = {.name = name_,
                   .reduction = node->reduction(),
                   .recomputed = static_cast<int>(node->integer)};
    std::vector<int> sources = node->vars;
    Append(sources, over);
    for (const int source : sources) {
      const Axis& axis = axes_[source];
      if (inner.At(source) == nullptr)
        inner.Set(source, axis.extent == 1 ? b_.Int(0) : AxisValue(program_.TakeAxis(axis, taken)));
      if (axis.extent == 1) continue;
      const int id = inner.At(source)->var();
      if (Contains(over, source)) stage.reduced.push_back(id);
      lifted.source_of[id] = source;
    }
    if (node->op == Op::kScan) stage.scanned = inner.At(node->folded()[0])->var();
    if (!temporaries_.contains(node))
      stage.name +=
          fmt::format("_{}{}", stage.IsScan() ? "cum" : "", ReductionName(stage.reduction));
    stage.value = Convert(node->args[0], inner);
    if (stage.value->type == DType::kBool) stage.value = b_.Cast(DType::kI32, stage.value);
    std::ranges::sort(stage.reduced);
    stage.axes = AxesInUse(stage);

    const auto [entry, fresh] = reductions_.try_emplace(
        {stage.value, stage.reduced, stage.reduction, stage.scanned, stage.recomputed},
        Count(program_.stages));
    if (Count(reductions_) > kMostStatements)
      Refuse("kernel `{}` has over {} reductions", kernel_.name, kMostStatements);
    if (fresh) program_.stages.push_back(std::move(stage));
    lifted.stage = entry->second;
    return lifted;
  }

  const Kernel& kernel_;
  const int most_values_ = MostExpandedValues(kernel_);
  Program program_;
  Builder& b_;
  std::vector<Axis> axes_;     // The source's.
  bool may_be_empty_ = false;  // One of those, at some size.
  std::string name_;           // Of the statement being expanded.
  // For each set of axes, the output that comes first in the source. It names their stage.
  std::map<std::vector<int>, const Statement*> first_outputs_;
  Form form_;
  MultiplyAdds multiply_adds_;
  std::unordered_set<uint64_t> exact_;  // Forms of divisions.
  std::map<uint64_t, int> quotients_;
  std::map<Expr, uint64_t> shapes_;
  absl::flat_hash_map<Instance, Expr> converted_;
  absl::flat_hash_set<Expr> temporaries_;
  std::map<std::tuple<Expr, std::vector<int>, Op, int, int>, int> reductions_;
  std::map<Expr, Lifted> lifted_;
};

}  // namespace

Program LiftStages(const Kernel& kernel, Form form) { return StageLifter(kernel, form).Run(); }

}  // namespace ugtune
