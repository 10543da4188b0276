#include "ir/graph/flow.h"

#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <utility>

#include "base/util.h"
#include "ir/expr/assumptions.h"
#include "ir/kernel/sizes.h"
#include "ir/kernel/uncut.h"

namespace ugtune::cut {
namespace {

bool IsWidening(Expr node) {
  return node->op == Op::kCast && node->type == DType::kF32 && IsNarrowFloat(node->args[0]->type);
}

Expr Unwidened(Expr node) { return IsWidening(node) ? node->args[0] : node; }

// Without a last cast to more bits, which is best left to whoever loads the value.
Expr Smallest(Expr node) {
  const bool grows = node->op == Op::kCast && SizeOf(node->type) > SizeOf(node->args[0]->type);
  return grows && node->reads_memory ? node->args[0] : Unwidened(node);
}

// True if it costs no more to write out than to read. The text of a literal has no other types.
bool IsView(Expr body) {
  const Expr inner = Smallest(body);
  if (inner->IsConst())
    return Contains(std::array{DType::kF32, DType::kI64, DType::kBool}, inner->type);
  if (!AreShort({inner})) return false;
  if (inner->IsAccess()) {
    return std::ranges::none_of(inner->args, IsFromData) &&
           (!inner->padded() || inner->args.back()->IsConst());
  }
  return inner->op == Op::kScalar ||
         (inner->type == DType::kI64 && !inner->IsFold() && !IsFromData(inner));
}

class FlowReader {
 public:
  FlowReader(Flow& flow, const std::set<int>& snapshots)
      : flow_(flow), whole_(flow.whole), space_(flow.space), b_(space_.builder()) {
    for (const Axis& axis : whole_.axes) lengths_.push_back(space_.Of(axis.Length()));
    for (const int param : snapshots) AddSnapshot(param);
  }

  void Read() {
    for (const Statement& statement : whole_.statements) {
      name_ = statement.name;
      Scope scope;
      for (const int axis : statement.axes) Bind(axis, scope);
      definitions_.push_back({Map(statement.axes, [&](int axis) { return scope.values[axis]; })});
      if (statement.output < 0) {
        definitions_.back().body = Named(Convert(statement.value, scope), scope.axes);
      } else if (statement.WritesAny()) {
        AddOutput(statement, scope);
      }
    }
    DropUnused();
  }

 private:
  // What a read of one of the kernel's temporaries becomes: always a view.
  struct Definition {
    std::vector<Expr> axes;  // A constant for one of one element.
    Expr body = nullptr;
  };

  struct Scope {
    std::map<int, Expr> values;  // Of the kernel's axes.
    std::vector<Expr> axes;      // Outermost first.
    absl::flat_hash_map<Expr, Expr> converted;
  };

  void Bind(int axis, Scope& scope) {
    scope.values[axis] =
        lengths_[axis]->IsConst(1) ? b_.Int(0) : space_.TakeAxis(lengths_[axis], scope.axes);
  }

  void AddSnapshot(int param) {
    Value copy = {.name = whole_.params[param].name, .snapshot = true};
    for (const Expr length : flow_.ShapeOf(param)) space_.TakeAxis(length, copy.axes);
    copy.body =
        space_.Make({.op = Op::kLoad, .type = whole_.params[param].type, .id = param}, copy.axes);
    snapshots_[param] = Count(flow_.values);
    flow_.values.push_back(std::move(copy));
  }

  void AddOutput(const Statement& statement, Scope& scope) {
    Value value = {.name = name_,
                   .axes = scope.axes,
                   .body = Rounded(Convert(statement.value, scope), statement.value->type),
                   .output = statement.output,
                   .indices = Map(statement.indices, [&](Expr i) { return Convert(i, scope); }),
                   .from_data = Map(statement.indices, IsFromData),
                   .scatters = statement.scatters,
                   .adds = statement.adds};
    flow_.values.push_back(std::move(value));
  }

  // A read, at `axes`, of a value over them.
  Expr Define(Expr body, const std::vector<Expr>& axes) {
    std::vector<Expr> loops = axes;
    Append(loops, Value{.body = body}.Folded());
    std::vector<Expr> own = space_.FirstAxesLike(loops);
    const Expr renamed = space_.Substitute(body, loops, own);
    own.resize(axes.size());
    const auto [entry, fresh] = ids_.try_emplace({renamed, own}, Count(flow_.values));
    if (fresh) flow_.values.push_back({name_, own, renamed});
    return space_.Make({.op = Op::kRead, .type = body->type, .id = entry->second}, axes);
  }

  // A view that gives `body`.
  Expr Named(Expr body, const std::vector<Expr>& axes) {
    if (IsView(body)) return body;
    const Expr read = Define(Smallest(body), Filter(axes, [&](Expr a) { return body->Uses(a); }));
    return Smallest(body) == body ? read : space_.Make(*body, {read});
  }

  Expr Widened(Expr value) {
    return IsNarrowFloat(value->type) ? space_.Make(Op::kCast, DType::kF32, {value}) : value;
  }

  // The same value in `type`, or null unless it is exact in that.
  Expr Exactly(Expr value, DType type) {
    if (Unwidened(value)->type == type) return Unwidened(value);
    const bool fits = value->IsConst() && value->type == DType::kF32 &&
                      (std::isnan(value->real) || RoundTo(value->real, type) == value->real);
    return fits ? b_.Intern({.type = type, .real = value->real}) : nullptr;
  }

  Expr Rounded(Expr value, DType type) {
    if (!IsNarrowFloat(type)) return value;
    return Unwidened(value)->type == type ? Unwidened(value)
                                          : space_.Make(Op::kCast, type, {value});
  }

  // A 16-bit float comes out as an f32.
  Expr Convert(Expr node, Scope& scope) {
    if (const auto found = scope.converted.find(node); found != scope.converted.end())
      return found->second;
    const Expr result = ConvertAnew(node, scope);
    return scope.converted[node] = result;
  }

  Expr ConvertAnew(Expr node, Scope& scope) {
    const DType type = IsNarrowFloat(node->type) ? DType::kF32 : node->type;
    if (node->IsConst())
      return b_.Intern({.type = type, .integer = node->integer, .real = node->real});
    if (node->op == Op::kVar) return scope.values.at(node->var());
    if (node->op == Op::kSize) return space_.Of(Formula::OfSize(node->size()));
    if (node->IsFold()) return Fold(node, type, scope);
    std::vector<Expr> args = Map(node->args, [&](Expr arg) { return Convert(arg, scope); });
    switch (node->op) {
      case Op::kLoad: return Load(node, std::move(args));
      case Op::kRead: return ReadTemporary(node, std::move(args), scope);
      case Op::kScalar:
      case Op::kBitcast: return Widened(space_.Make(*node, std::move(args)));
      case Op::kCast:
        if (IsNarrowFloat(node->type) && !IsUnroundedCast(node))
          return Widened(Rounded(args[0], node->type));
        if (type == args[0]->type && (type == DType::kF32 || type == DType::kI64)) return args[0];
        return space_.Make(Op::kCast, type, std::move(args));
      default: return Operation(node, type, std::move(args), scope);
    }
  }

  Expr Operation(Expr node, DType type, std::vector<Expr> args, const Scope& scope) {
    if (node->op == Op::kNeg && args[0]->IsConst() && IsFloat(type))
      return b_.Real(-args[0]->real, type);
    // An operand that serves many points is a value of its own, which may be stored.
    const size_t axes = IndexSpace::AxesIn(args).size();
    for (Expr& arg : args) {
      if (IsFloat(arg->type) && arg->reads_memory && arg->vars.size() < axes)
        arg = Named(arg, scope.axes);
    }
    constexpr std::array kExact = {Op::kSelect,  Op::kMin, Op::kMax, Op::kMinimum,
                                   Op::kMaximum, Op::kNeg, Op::kAbs};
    if (IsNarrowFloat(node->type) && Contains(kExact, node->op) &&
        std::ranges::any_of(args, IsWidening)) {
      std::vector<Expr> narrow =
          Map(args, [&](Expr arg) { return IsFloat(arg->type) ? Exactly(arg, node->type) : arg; });
      if (!Contains(narrow, nullptr))
        return Widened(space_.Make(node->op, node->type, std::move(narrow)));
    }
    return space_.Make(node->op, type, std::move(args));
  }

  Expr Fold(Expr node, DType type, const Scope& outer) {
    Node fold = {.op = node->op, .type = type, .id = node->id, .integer = node->integer};
    Scope inner = {outer.values, outer.axes};
    std::vector<Expr> args = {nullptr};
    for (const int axis : node->folded()) {
      if (node->op != Op::kScan) Bind(axis, inner);
      if (!inner.values.at(axis)->IsConst()) args.push_back(inner.values.at(axis));
    }
    // Even a fold of one term ignores a NaN.
    if (args.size() == 1) {
      args.push_back(space_.TakeAxis(b_.Int(1), inner.axes));
      if (fold.op == Op::kScan) fold.op = Op::kReduce;
    }
    args[0] = Convert(node->args[0], inner);
    return Named(space_.Make(fold, std::move(args)), outer.axes);
  }

  // `like` is an access to something of this shape, and `args` may end with a fill.
  Expr Access(Node like, std::vector<Expr> args, const std::vector<Expr>& shape) {
    const bool inside =
        std::ranges::equal(std::vector(args.begin(), args.begin() + Count(shape)), shape,
                           [&](Expr index, Expr length) { return space_.IsBelow(index, length); });
    if (inside) args.resize(shape.size());
    like.integer = args.size() > shape.size() ? 1 : 0;
    if (like.integer == 1 && IsNarrowFloat(like.type)) {
      const Expr fill = Exactly(args.back(), like.type);
      if (fill == nullptr) return WithWideFill(like, std::move(args), shape);
      args.back() = fill;
    }
    return Widened(space_.Make(std::move(like), std::move(args)));
  }

  Expr WithWideFill(Node like, std::vector<Expr> args, const std::vector<Expr>& shape) {
    Value wide = {.name = name_};
    for (const Expr length : shape) space_.TakeAxis(length, wide.axes);
    like.integer = 0;
    wide.body = Widened(space_.Make(std::move(like), wide.axes));
    flow_.values.push_back(std::move(wide));
    return space_.Make(
        {.op = Op::kRead, .type = DType::kF32, .id = Count(flow_.values) - 1, .integer = 1},
        std::move(args));
  }

  Expr Load(Expr node, std::vector<Expr> args) {
    Node like = *node;
    if (!IsFinalRead(node) && snapshots_.contains(node->buffer())) {
      like.op = Op::kRead;
      like.id = snapshots_.at(node->buffer());
    }
    return Access(like, std::move(args), flow_.ShapeOf(node->buffer()));
  }

  std::vector<Expr> ShapeOf(Expr access) {
    return access->op == Op::kLoad ? flow_.ShapeOf(access->buffer())
                                   : space_.LengthsOf(flow_.values[access->temporary()].axes);
  }

  Expr ReadTemporary(Expr node, std::vector<Expr> args, const Scope& scope) {
    const Definition& definition = definitions_[node->temporary()];
    const std::vector<Expr> shape =
        Map(whole_.statements[node->temporary()].axes, [&](int axis) { return lengths_[axis]; });
    const Expr fill = node->padded() ? args.back() : nullptr;
    args.resize(shape.size());
    // An index from data may come to stand in several places.
    for (Expr& index : args) {
      if (!AreShort({index})) index = Named(index, scope.axes);
    }
    const Expr viewed = Unwidened(definition.body);
    const std::vector<Expr> viewed_shape = viewed->IsAccess() ? ShapeOf(viewed) : shape;
    bool inside = true;
    bool pads_alike = viewed->IsAccess() && !viewed->padded();
    for (size_t dim = 0; fill != nullptr && dim < shape.size(); ++dim) {
      if (space_.IsBelow(args[dim], shape[dim])) continue;
      inside = false;
      const int place = pads_alike ? IndexOf(viewed->args, definition.axes[dim]) : -1;
      pads_alike = place >= 0 && viewed_shape[place] == shape[dim];
      // An axis of one element leaves no trace in a view, so it needs a dimension to be tested in.
      pads_alike = pads_alike && !definition.axes[dim]->IsConst();
    }
    if (inside) return space_.Substitute(definition.body, definition.axes, args);
    if (pads_alike) {
      std::vector<Expr> indices = space_.Substitute(viewed->args, definition.axes, args);
      indices.push_back(fill);
      return Access(*viewed, std::move(indices), viewed_shape);
    }
    std::vector<Expr> taken = definition.axes;
    const std::vector<Expr> axes = Map(definition.axes, [&](Expr axis) {
      return axis->IsConst() ? space_.TakeAxis(b_.Int(1), taken) : axis;
    });
    args.push_back(fill);
    return Access(*Define(viewed, axes), std::move(args), shape);
  }

  void DropUnused() {
    std::vector<Value>& values = flow_.values;
    std::vector<bool> used(values.size());
    for (int id = Count(values) - 1; id >= 0; --id) {
      if (!values[id].IsOutput() && !used[id]) continue;
      used[id] = true;
      for (const Expr read : NodesOf(Op::kRead, values[id].Roots())) used[read->temporary()] = true;
    }
    if (!Contains(used, false)) return;
    std::vector<int> places(values.size());
    const IndexSpace::Rule renumber = [&](Expr node, const std::vector<Expr>& args) -> Expr {
      if (node->op != Op::kRead) return nullptr;
      Node moved = *node;
      moved.id = places[node->temporary()];
      return space_.Make(std::move(moved), args);
    };
    std::vector<Value> kept;
    for (int id = 0; id < Count(values); ++id) {
      if (!used[id]) continue;
      places[id] = Count(kept);
      Value& value = kept.emplace_back(std::move(values[id]));
      value.body = space_.Rewrite(value.body, renumber);
      for (Expr& index : value.indices) index = space_.Rewrite(index, renumber);
    }
    values = std::move(kept);
  }

  Flow& flow_;
  const Kernel& whole_;
  IndexSpace& space_;
  Builder& b_;
  std::vector<Expr> lengths_;            // Of the kernel's axes.
  std::vector<Definition> definitions_;  // By the kernel's statements.
  std::map<int, int> snapshots_;         // Values, by parameter.
  absl::flat_hash_map<std::pair<Expr, std::vector<Expr>>, int> ids_;
  std::string name_;  // Of the statement being read.
};

}  // namespace

std::vector<Expr> Value::Folded() const {
  if (!body->IsFold() || body->op == Op::kScan) return {};
  return {body->args.begin() + 1, body->args.end()};
}

std::vector<Expr> Value::Loops() const {
  std::vector<Expr> loops = axes;
  Append(loops, Folded());
  return loops;
}

std::vector<Expr> Value::Roots() const {
  std::vector<Expr> roots = indices;
  roots.push_back(body);
  return roots;
}

Flow::Flow(const Kernel& kernel, const std::set<int>& snapshots)
    : whole(kernel), space(kernel.sizes) {
  FlowReader(*this, snapshots).Read();
}

std::vector<Expr> Flow::ShapeOf(int param) {
  return Map(LengthsOf(whole.params[param]),
             [&](const Formula& length) { return space.Of(length); });
}

}  // namespace ugtune::cut
