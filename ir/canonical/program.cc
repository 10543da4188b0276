#include "ir/canonical/program.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <set>
#include <utility>

#include "base/sha256.h"
#include "base/util.h"

namespace ugtune {
namespace {

// How many distinct elements an index reaches. Exact for nested and for sliding-window accesses.
double ElementsReached(const Program& program, const Linear& index) {
  std::vector<int> axes;
  std::vector<std::pair<int64_t, double>> steps;
  for (const auto& [term, coefficient] : index.terms) {
    for (const int axis : term->vars) AddUnique(axes, axis);
    const double values =
        static_cast<double>(term->range.max) - static_cast<double>(term->range.min) + 1;
    steps.emplace_back(std::abs(coefficient),
                       std::min(values, static_cast<double>(program.Points(term->vars))));
  }
  std::ranges::sort(steps);
  double count = 1;
  double span = 0;
  int64_t grain = 0;
  for (const auto& [stride, values] : steps) {
    grain = std::gcd(grain, stride);
    span += static_cast<double>(stride) * (values - 1);
    count = std::min(count * values, span / static_cast<double>(grain) + 1);
  }
  return std::min(count, static_cast<double>(program.Points(axes)));
}

// Its data may send all terms to one place.
double FewestElementsOf(const Program& program, const Store& scatter) {
  const auto is_axis = [](Expr term, int64_t) { return term->op == Op::kVar; };
  return ElementsReached(program, Linear::Of(scatter.index).Where(is_axis));
}

}  // namespace

std::vector<Expr> Store::Roots() const {
  std::vector<Expr> roots = {index, value, mask};
  Append(roots, indices);
  return roots;
}

std::vector<Expr> Stage::Roots() const {
  if (IsTemporary()) return {value};
  std::vector<Expr> roots;
  for (const Store& store : stores) Append(roots, store.Roots());
  return roots;
}

int64_t Program::TypicalPoints(const std::vector<int>& axis_ids) const {
  return Product(Map(axis_ids, [&](int axis) { return axes[axis].Length().Typical(sizes); }));
}

int64_t Program::Points(const std::vector<int>& axis_ids) const {
  return Product(Map(axis_ids, [&](int axis) { return axes[axis].extent; }));
}

bool Program::ReadsAlong(Expr read, int axis) const {
  const int position = IndexOf(stages[read->temporary()].axes, axis);
  return position >= 0 && read->args[position]->op == Op::kVar &&
         read->args[position]->var() == axis;
}

bool Program::ReadsInPlace(Expr read) const {
  return std::ranges::all_of(stages[read->temporary()].axes,
                             [&](int axis) { return ReadsAlong(read, axis); });
}

Linear Program::Offset(Expr access) const {
  if (access->op == Op::kLoad) return Linear::Of(access->args[0]);
  Linear offset;
  const std::vector<int>& dimensions = stages[access->temporary()].axes;
  for (size_t i = 0; i < dimensions.size(); ++i)
    offset = Linear::Of(access->args[i]).Add(offset, axes[dimensions[i]].extent);
  return offset;
}

void Stage::Rewrite(Rewriter& rewriter) {
  if (IsTemporary()) value = rewriter(value);
  for (Store& store : stores) {
    for (Expr* root : {&store.index, &store.value, &store.mask}) *root = rewriter(*root);
    store.indices = rewriter(store.indices);
  }
}

std::vector<Expr> Program::Roots() const {
  std::vector<Expr> roots;
  for (const Stage& stage : stages) Append(roots, stage.Roots());
  return roots;
}

bool Program::IsAxisLike(Expr index, const Axis& like) const {
  return index->op == Op::kVar && axes[index->var()].Length() == like.Length();
}

int Program::TakeAxis(const Axis& like, std::vector<int>& taken) {
  int axis = 0;
  while (axis < Count(axes) && (axes[axis].Length() != like.Length() || Contains(taken, axis)))
    ++axis;
  if (axis == Count(axes)) axes.push_back(like);
  taken.push_back(axis);
  return axis;
}

Stage& Program::OutputsOver(const std::vector<int>& axis_ids, const std::string& stage_name) {
  const auto found = std::ranges::find_if(stages, [&](const Stage& stage) {
    return !stage.IsTemporary() && !stage.Scatters() && stage.axes == axis_ids;
  });
  return found != stages.end() ? *found : stages.emplace_back(Stage{stage_name, axis_ids});
}

Program AtTypicalSizes(const Program& program) {
  Program typical = program;
  typical.sizes.clear();
  typical.builder = std::make_shared<Builder>();
  for (Axis& axis : typical.axes)
    axis = {axis.name, std::max<int64_t>(axis.Length().Typical(program.sizes), 1)};
  for (Param& param : typical.params) {
    for (const auto& [dim, length] : std::exchange(param.lengths, {}))
      param.shape[dim] = length.Typical(program.sizes);
    for (Formula& stride : param.strides) stride = Formula::Constant(stride.Typical(program.sizes));
  }
  Builder& b = *typical.builder;
  Rewriter rewriter(b, [&](Expr node, Rewriter&) -> Expr {
    if (node->op == Op::kSize) return b.Int(program.sizes[node->size()].typical);
    return node->op == Op::kVar ? b.Var(node->var(), typical.axes[node->var()].extent) : nullptr;
  });
  typical.Rewrite(rewriter);
  return typical;
}

std::string FamilyOf(const Program& program) {
  std::string text;
  for (const Stage& stage : program.stages) {
    text += fmt::format("{} {} {}:", stage.axes.size(), stage.reduced.size(),
                        ReductionName(stage.reduction));
    if (stage.IsScan() || stage.Scatters()) text += stage.IsScan() ? "scan" : "scatter";
    std::multiset<std::string> steps;
    const auto is_value = [](Expr node) { return node->type != DType::kI64 && node->reads_memory; };
    for (const Expr node : Reachable(stage.Roots(), is_value)) {
      if (is_value(node))
        steps.insert(
            fmt::format(" {}.{}.{}", TraitsOf(node->op).name, Name(node->type), node->vars.size()));
    }
    for (const std::string& step : steps) text += step;
  }
  return Sha256(text);
}

Work WorkOf(const Program& program) {
  if (!program.sizes.empty()) return WorkOf(AtTypicalSizes(program));
  Work work;
  std::vector<double> written(program.params.size());
  std::vector<double> updated = written;
  std::vector<Expr> range_tests;
  for (const Stage& stage : program.stages) {
    const auto points = static_cast<double>(program.Points(stage.axes));
    if (!stage.reduced.empty() || stage.IsScan())
      work.flops += points * static_cast<double>(program.Points(stage.reduced));
    for (const Store& store : stage.stores) {
      const double elements = store.scatters ? FewestElementsOf(program, store) : points;
      written[store.param] += elements;
      Append(range_tests, Reachable({store.mask}, [](Expr node) { return node->op == Op::kAnd; }));
      if (!store.adds) continue;
      updated[store.param] += elements;
      work.flops += points;
    }
  }
  std::vector<std::set<Expr>> indices(program.params.size());
  for (const Expr node : Reachable(program.Roots())) {
    if (node->op == Op::kLoad) indices[node->buffer()].insert(node->args[0]);
    // Arithmetic on indices and masks is the loops' overhead, not the kernel's work.
    if (Contains(range_tests, node)) continue;
    if (IsFloat(node->type) || (node->reads_memory && node->type != DType::kI64))
      work.flops += TraitsOf(node->op).flops * static_cast<double>(program.Points(node->vars));
  }
  for (size_t i = 0; i < program.params.size(); ++i) {
    double read = updated[i];
    for (const Expr index : indices[i]) read += ElementsReached(program, Linear::Of(index));
    read = std::min(read, static_cast<double>(program.params[i].elements()));
    work.bytes += (read + written[i]) * SizeOf(program.params[i].type);
    work.footprint += std::max(read, written[i]) * SizeOf(program.params[i].type);
  }
  return work;
}

}  // namespace ugtune
