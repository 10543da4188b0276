#include <absl/container/flat_hash_map.h>
#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/util.h"
#include "ir/gradient/steps.h"
#include "ir/kernel/fold_forms.h"
#include "ir/kernel/layout.h"
#include "ir/notation/notation.h"

namespace ugtune::gradient {
namespace {

// A value with more operators than these gets a name if it is used twice, or else in any case.
constexpr int kMostRepeatedOperators = 2;
constexpr int kMostOperatorsInALine = 14;

class GradientWriter {
 public:
  GradientWriter(const Draft& draft, const std::vector<std::pair<int, Param>>& params)
      : d_(draft), from_(draft.kernel()), kernel_{.sizes = from_.sizes}, b_(kernel_) {
    for (const auto& [id, param] : params) {
      params_[id] = Count(kernel_.params);
      kernel_.params.push_back(param);
      names_.insert(param.name);
    }
    for (const Size& size : kernel_.sizes) names_.insert(size.name);
  }

  Kernel Run(const std::vector<Statement>& outputs) {
    const std::set<int> live = TemporariesUnder(d_, RootsOf(outputs));
    std::vector<Expr> roots = RootsOf(outputs);
    for (const int id : live) roots.push_back(d_.ValueOf(id));
    CountUses(roots);
    for (const int id : live) {
      if (!IsWrittenInPlace(id)) Temporary(id);
    }
    for (Statement statement : outputs) {
      statement.output = params_.at(statement.output);
      const Param param = kernel_.params[statement.output];
      statement.name = owner_ = param.name;
      for (int& axis : statement.axes) axis = AxisFor(axis);
      for (Expr& index : statement.indices) index = Copy(index);
      statement.value = Stored(param.type, Copy(statement.value));
      kernel_.statements.push_back(std::move(statement));
    }
    return std::move(kernel_);
  }

 private:
  void CountUses(const std::vector<Expr>& roots) {
    const auto count = [&](Expr node) {
      ++uses_[node];
      if (node->op == Op::kRead) reads_[node->temporary()] += from_.ReadsInPlace(node) ? 1 : 2;
    };
    std::ranges::for_each(roots, count);
    std::set<int> axes;
    for (const Expr node : Reachable(roots)) {
      std::ranges::for_each(node->args, count);
      if (node->op == Op::kVar) axes.insert(node->var());
    }
    for (const int axis : axes) AxisFor(axis);
  }

  Expr Stored(DType type, Expr value) const {
    if (value->op == Op::kCast && value->args[0]->type == type) return value->args[0];
    if (value->IsConst(0)) return b_.Zero(type);
    return value->type == type ? value
                               : b_.Intern({.op = Op::kCast, .type = type, .args = {value}});
  }

  // True if it is only another name for a buffer or a temporary.
  bool IsAlias(int id) const {
    const Expr value = d_.ValueOf(id);
    const Axes& axes = from_.statements[id].axes;
    const auto length = [&](int axis) { return d_.AxisLength(axis); };
    return value->IsAccess() && value->args == from_.AxisValues(axes) &&
           d_.ShapeOf(value) == Map(axes, length);
  }

  // Integers keep their names, since inside an index they would widen.
  bool IsWrittenInPlace(int id) {
    const Expr value = d_.ValueOf(id);
    return IsAlias(id) || (d_.IsMinor(id) && reads_[id] == 1 && IsFloat(value->type));
  }

  int AxisFor(int axis) {
    const auto [entry, fresh] = axes_.try_emplace(axis, Count(kernel_.axes));
    if (fresh) {
      Axis& copy = kernel_.axes.emplace_back(from_.axes[axis]);
      copy.name = TakeName(copy.name, names_);
    }
    return entry->second;
  }

  int Add(const std::string& name, Axes axes, Expr value) {
    const int id = b_.AddTemporary(std::move(axes), value);
    kernel_.statements[id].name = TakeName(name, names_);
    return id;
  }

  int Temporary(int id) {
    if (temporaries_.contains(id)) return temporaries_[id];
    const Statement& temporary = from_.statements[id];
    const std::string outer = std::exchange(owner_, temporary.name);
    const Expr value = temporary.value;
    const bool is_new = !copies_.contains(value);
    const Expr copy = is_new ? Rebuild(value) : copies_[value];
    owner_ = outer;
    const Axes axes = Map(temporary.axes, [&](int axis) { return AxisFor(axis); });
    const int added = temporaries_[id] = Add(temporary.name, axes, copy);
    if (is_new && value->IsComputed() && IsFloat(value->type) && axes.size() == value->vars.size())
      copies_[value] = b_.ReadInPlace(added);
    return added;
  }

  Expr Access(Expr node) {
    const std::vector<Expr> indices = Map(IndicesOf(node), [&](Expr index) { return Copy(index); });
    Expr fill = node->padded() ? Copy(node->args.back()) : nullptr;
    const std::vector<Formula> shape = d_.ShapeOf(node);
    for (int dim = 0; fill == nullptr && dim < Count(shape); ++dim) {
      if (ProvenEnds(kernel_, indices[dim], shape[dim]) != std::pair(true, true))
        fill = b_.Zero(node->type);
    }
    while (node->op == Op::kRead && IsAlias(node->temporary()))
      node = d_.ValueOf(node->temporary());
    return node->op == Op::kLoad ? b_.Load(params_.at(node->buffer()), indices, fill)
                                 : b_.Read(Temporary(node->temporary()), indices, fill);
  }

  Expr Rebuild(Expr node) {
    if (node->op == Op::kVar) return kernel_.AxisValue(AxisFor(node->var()));
    if (node->op == Op::kRead && IsWrittenInPlace(node->temporary()) && !IsAlias(node->temporary()))
      return Copy(d_.ValueOf(node->temporary()));
    if (node->IsAccess()) return Access(node);
    Node copy = *node;
    if (node->op == Op::kScalar) copy.id = params_.at(node->buffer());
    int operators = node->IsComputed() && node->op != Op::kCast ? 1 : 0;
    for (Expr& arg : copy.args) {
      arg = Copy(arg);
      operators += operators_[arg];
    }
    const Expr result = b_.Intern(std::move(copy));
    operators_[result] = operators;
    return result;
  }

  Expr Copy(Expr node) {
    if (const auto found = copies_.find(node); found != copies_.end()) return found->second;
    Expr copy = Rebuild(node);
    const bool repeats = uses_[node] > 1;
    if (!IsInteger(node->type) && node->reads_memory &&
        operators_[copy] > (repeats ? kMostRepeatedOperators : kMostOperatorsInALine))
      copy = b_.ReadInPlace(Add(owner_ + "_part", copy->vars, copy));
    return copies_[node] = copy;
  }

  const Draft& d_;
  const Kernel& from_;
  Kernel kernel_;
  KernelBuilder b_;
  std::set<std::string> names_;
  std::string owner_;  // The statement being written.
  std::map<int, int> params_;
  std::map<int, int> axes_;
  std::map<int, int> temporaries_;
  std::map<int, int> reads_;  // One that is not in place counts as two.
  absl::flat_hash_map<Expr, int> uses_;
  absl::flat_hash_map<Expr, int> operators_;
  absl::flat_hash_map<Expr, Expr> copies_;
};

}  // namespace

std::vector<Expr> RootsOf(const std::vector<Statement>& statements) {
  std::vector<Expr> roots;
  for (const Statement& statement : statements) {
    Append(roots, statement.indices);
    roots.push_back(statement.value);
  }
  return roots;
}

std::set<int> TemporariesUnder(const Draft& draft, const std::vector<Expr>& values,
                               const std::function<bool(int)>& enter) {
  std::set<int> found;
  for (std::vector<Expr> pending = values; !pending.empty();) {
    for (const Expr read : NodesOf(Op::kRead, std::exchange(pending, {}))) {
      const int id = read->temporary();
      if (found.insert(id).second && (!enter || enter(id))) pending.push_back(draft.ValueOf(id));
    }
  }
  return found;
}

std::string TakeName(const std::string& name, std::set<std::string>& taken) {
  std::string free = name;
  for (int number = 2; !taken.insert(free).second; ++number)
    free = fmt::format("{}_{}", name, number);
  return free;
}

// The parser proves the reads and the writes, and fills in what follows from them.
Kernel WriteKernel(const Draft& draft, const std::string& name,
                   const std::vector<std::pair<int, Param>>& params,
                   const std::vector<Statement>& outputs) {
  Kernel written = GradientWriter(draft, params).Run(outputs);
  written.name = name;
  Kernel kernel = std::move(ParseNotation(PrintKernel(written), {.file_name = name})[0]);
  kernel.deterministic = draft.kernel().deterministic;
  for (int i = 0; i < Count(kernel.params); ++i) {
    const auto param = std::ranges::find(written.params, kernel.params[i].name, &Param::name);
    if (!param->strides.empty()) SetStrides(kernel, i, param->strides);
  }
  return kernel;
}

}  // namespace ugtune::gradient
