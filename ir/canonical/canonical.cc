#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <map>
#include <set>

#include "base/error.h"
#include "base/sha256.h"
#include "base/util.h"
#include "ir/canonical/arg_reductions.h"
#include "ir/canonical/canonical_steps.h"
#include "ir/canonical/quotients.h"
#include "ir/canonical/recomputing.h"
#include "ir/kernel/uncut.h"

namespace ugtune {
namespace {

// From about a division's cost on, a store and a load are cheaper than computing a value again.
constexpr int kCostWorthKeeping = 8;
// Each is a pass over the program, and a knob of the search.
constexpr int kMostKeptValues = 64;
// Real kernels settle in three.
constexpr int kMostSimplifyingRounds = 6;

Expr ReadInPlace(Program& program, int stage) {
  Builder& b = *program.builder;
  std::vector<Expr> indices;
  for (const int axis : program.stages[stage].axes)
    indices.push_back(b.Var(axis, program.axes[axis].extent));
  return b.Read(stage, program.stages[stage].value->type, indices, b.Bool(true));
}

// An outermost value that two stages compute and that has a costly step at each point, or null.
Expr FindSharedValue(const Program& program) {
  std::vector<int> users(program.builder->size());
  for (const Stage& stage : program.stages) {
    for (const Expr node : Reachable(stage.Roots())) ++users[node->serial];
  }
  Expr outermost = nullptr;
  std::vector<bool> costly(users.size());
  for (const Expr node : Reachable(program.Roots())) {
    const auto is_costly = [&](Expr arg) { return costly[arg->serial] && arg->vars == node->vars; };
    costly[node->serial] = (IsFloat(node->type) && TraitsOf(node->op).cost >= kCostWorthKeeping) ||
                           std::ranges::any_of(node->args, is_costly);
    if (users[node->serial] > 1 && costly[node->serial] && IsFloat(node->type) &&
        SizeOf(node->type) >= 4 && !node->vars.empty())
      outermost = node;
  }
  return outermost;
}

// The loads of a stage, with those of the temporaries that a schedule may inline into it.
std::vector<Expr> LoadsOf(const Program& program, const Stage& stage) {
  std::vector<Expr> loads;
  std::set<int> inlined;
  for (std::vector<Expr> roots = stage.Roots(); !roots.empty();) {
    for (const Expr node : Reachable(std::exchange(roots, {}))) {
      if (node->op == Op::kLoad) loads.push_back(node);
      if (node->op == Op::kRead && program.stages[node->temporary()].IsInlinable() &&
          inlined.insert(node->temporary()).second)
        roots.push_back(program.stages[node->temporary()].value);
    }
  }
  return loads;
}

template <typename Item>
void MakeNamesDistinct(std::vector<Item>& items) {
  std::set<std::string> names;
  std::map<std::string, int> suffixes;
  for (Item& item : items) {
    const std::string base = item.name;
    while (!names.insert(item.name).second)
      item.name = fmt::format("{}{}", base, ++suffixes[base] + 1);
  }
}

// Drops the parameters and axes that are not in use.
void Compact(Program& program) {
  std::vector<int> axes;
  std::vector<int> params;
  for (const Stage& stage : program.stages) {
    Append(axes, stage.axes);
    Append(axes, stage.reduced);
    for (const Store& store : stage.stores) params.push_back(store.param);
  }
  for (const Expr node : Reachable(program.Roots())) {
    if (node->op == Op::kLoad || node->op == Op::kScalar) params.push_back(node->buffer());
  }
  const auto keep = [](auto& items, std::vector<int>& used) {
    std::ranges::sort(used);
    used.erase(std::unique(used.begin(), used.end()), used.end());
    for (int i = 0; i < Count(used); ++i) items[i] = items[used[i]];
    items.resize(used.size());
    return !used.empty() && used.back() >= Count(used);
  };
  keep(program.positions, params);
  const bool params_moved = keep(program.params, params);
  if (!keep(program.axes, axes) && !params_moved) return;

  Builder& b = *program.builder;
  Rewriter rewriter(b, [&](Expr node, Rewriter& self) -> Expr {
    if (node->op == Op::kVar) return b.Var(IndexOf(axes, node->var()), node->extent());
    if (node->op != Op::kLoad && node->op != Op::kScalar) return nullptr;
    Node renumbered = *node;
    renumbered.id = IndexOf(params, node->buffer());
    return b.Rebuild(&renumbered, self(node->args));
  });
  program.Rewrite(rewriter);
  for (Stage& stage : program.stages) {
    for (int& axis : stage.axes) axis = IndexOf(axes, axis);
    for (int& axis : stage.reduced) axis = IndexOf(axes, axis);
    stage.scanned = IndexOf(axes, stage.scanned);
    for (Store& store : stage.stores) store.param = IndexOf(params, store.param);
  }
}

// Elements past the last that is touched make no difference.
void TrimBuffers(Program& program) {
  std::vector<int64_t> last(program.params.size());
  for (const Expr load : NodesOf(Op::kLoad, program.Roots()))
    last[load->buffer()] = std::max(last[load->buffer()], load->index()->range.max);
  for (const Stage& stage : program.stages) {
    for (const Store& store : stage.stores)
      last[store.param] =
          std::max(last[store.param], store.scatters ? INT64_MAX : store.index->range.max);
  }
  for (size_t i = 0; i < last.size(); ++i) {
    Param& param = program.params[i];
    if (param.lengths.empty() && param.strides.empty() && last[i] < param.elements() - 1)
      param.shape = {last[i] + 1};
  }
}

// An axis over all the memory of a buffer, and the offset at which that starts.
std::pair<Axis, Expr> AxisOverMemory(const Program& program, const Param& buffer) {
  Builder& b = *program.builder;
  const auto value = [&](const Formula& formula) { return formula.ToExpr(b, program.sizes); };
  Expr first = b.Int(0);
  Expr last = b.Int(0);
  Expr count = b.Int(1);
  for (int dim = 0; dim < Count(buffer.shape); ++dim) {
    const Expr length = value(buffer.Length(dim));
    count = b.Mul(count, length);
    if (buffer.strides.empty()) continue;
    const Expr reach = b.Mul(b.Add(length, -1), value(buffer.strides[dim]));
    first = b.Add(first, b.Min(reach, b.Int(0)));
    last = b.Add(last, b.Max(reach, b.Int(0)));
  }
  if (!buffer.strides.empty()) count = b.Mul(b.Min(count, b.Int(1)), b.Add(b.Sub(last, first), 1));
  Axis axis = {buffer.name + "_element", count->range.max};
  if (!count->IsConst()) axis = {axis.name, std::max<int64_t>(axis.extent, 2), Formula::Of(count)};
  return {axis, first};
}

// What a program of fixed sizes, dense buffers, plain stores and no scans has none of.
std::string DescribeRunTimeWork(const Program& program) {
  std::vector<Size> sizes = program.sizes;
  std::string text = program.deterministic ? "deterministic" : "";
  for (int i = 0; i < Count(sizes); ++i) {
    sizes[i].name = fmt::format("@{}", i);
    text += fmt::format(" size {} {} {}", sizes[i].least, sizes[i].most, sizes[i].typical);
  }
  for (int i = 0; i < Count(program.params); ++i) {
    const Param& param = program.params[i];
    if (param.constant) text += fmt::format(" const {}", i);
    for (const auto& [dim, length] : param.lengths)
      text += fmt::format(" length {} {} {}", i, dim, length.Text(sizes));
    for (int dim = 0; dim < Count(param.strides); ++dim)
      text += fmt::format(" stride {} {} {}", i, param.shape[dim], param.strides[dim].Text(sizes));
  }
  for (int i = 0; i < Count(program.axes); ++i) {
    if (const auto& length = program.axes[i].length)
      text += fmt::format(" axis {} {}", i, length->Text(sizes));
  }
  for (int i = 0; i < Count(program.stages); ++i) {
    const Stage& stage = program.stages[i];
    if (stage.recomputed != 0) text += fmt::format(" recompute {}", i);
    if (stage.IsScan()) text += fmt::format(" scan {} {}", i, stage.scanned);
    if (stage.Scatters()) {
      text += fmt::format(" scatter {} {} {}", i, stage.stores[0].adds,
                          fmt::join(program.params[stage.stores[0].param].shape, " "));
    }
  }
  return text;
}

}  // namespace

void ShareCostlyValues(Program& program) {
  if (program.stages.size() < 2) return;
  for (int kept = 0; kept < kMostKeptValues; ++kept) {
    const Expr shared = FindSharedValue(program);
    if (shared == nullptr) return;
    const int id = Count(program.stages);
    program.stages.push_back({.name = "kept", .axes = shared->vars, .value = shared});
    const Expr read = ReadInPlace(program, id);
    Rewriter rewriter(*program.builder,
                      [&](Expr node, Rewriter&) { return node == shared ? read : nullptr; });
    program.Rewrite(rewriter);
    program.stages[id].value = shared;
  }
}

void OrderStages(Program& program) {
  if (program.stages.size() == 1) return;
  std::vector<int> order;
  std::vector<int> places(program.stages.size(), -1);
  const auto needs_of = [&](int id) {
    return Map(NodesOf(Op::kRead, program.stages[id].Roots()), &Node::temporary);
  };
  std::vector<std::vector<int>> groups = RecomputingGroups(program);
  const auto visit = [&](const auto& self, int id) -> void {
    if (places[id] >= 0) return;
    // A group's stages come in a row, after all else that they need.
    const auto has_it = [&](const std::vector<int>& group) { return Contains(group, id); };
    if (const auto found = std::ranges::find_if(groups, has_it); found != groups.end()) {
      const std::vector<int> group = std::exchange(*found, {});
      for (const int member : group) {
        for (const int need : needs_of(member)) {
          if (!Contains(group, need)) self(self, need);
        }
      }
      for (const int member : group) self(self, member);
      return;
    }
    std::vector<int> needs = needs_of(id);
    std::ranges::stable_partition(
        needs, [&](int need) { return program.stages[need].axes != program.stages[id].axes; });
    for (const int need : needs) self(self, need);
    places[id] = Count(order);
    order.push_back(id);
  };
  for (int id = 0; id < Count(program.stages); ++id) {
    if (program.stages[id].snapshot) visit(visit, id);
  }
  // Scatters come last, so that all else reads their buffers before they change.
  std::vector<int> scatters;
  for (int id = 0; id < Count(program.stages); ++id) {
    if (program.stages[id].Scatters())
      scatters.push_back(id);
    else if (!program.stages[id].IsTemporary())
      visit(visit, id);
  }
  for (const int id : scatters) {
    for (const int need : needs_of(id)) visit(visit, need);
  }
  for (const int id : scatters) visit(visit, id);
  if (order.size() == program.stages.size() && std::ranges::is_sorted(order)) return;
  program.stages = Map(order, [&](int id) { return program.stages[id]; });
  Rewriter rewriter(*program.builder, [&](Expr node, Rewriter& self) -> Expr {
    if (node->op != Op::kRead) return nullptr;
    Node moved = *node;
    moved.id = places[node->temporary()];
    return program.builder->Rebuild(&moved, self(node->args));
  });
  program.Rewrite(rewriter);
}

// A load is safe if it is at the index of a store to that buffer, and no stage before its own
// stores there: then the tile that reads the element is the one that later writes it. A scatter is
// a launch of its own, so a load in any stage before it is safe.
void SnapshotInPlaceReads(Program& program) {
  Builder& b = *program.builder;
  std::map<int, std::set<Expr>> stored_at;
  std::map<int, int> first_store;
  for (int id = 0; id < Count(program.stages); ++id) {
    for (const Store& store : program.stages[id].stores) {
      if (program.params[store.param].input &&
          first_store.try_emplace(store.param, id).first->second == id)
        stored_at[store.param].insert(store.index);
    }
  }
  if (stored_at.empty()) return;
  std::map<int, int> snapshots;
  for (int id = 0; id < Count(program.stages); ++id) {
    for (const Expr load : LoadsOf(program, program.stages[id])) {
      if (!stored_at.contains(load->buffer())) continue;
      const int first = first_store[load->buffer()];
      if (program.stages[first].Scatters()
              ? id >= first
              : id > first || !stored_at[load->buffer()].contains(load->index()))
        snapshots[load->buffer()] = 0;
    }
  }
  if (snapshots.empty()) return;

  std::vector<Stage> copies;
  std::map<int, Expr> starts;
  for (auto& [param, id] : snapshots) {
    id = Count(program.stages) + Count(copies);
    const Param& buffer = program.params[param];
    const auto [axis, start] = AxisOverMemory(program, buffer);
    const Expr index = b.Var(Count(program.axes), axis.extent);
    program.axes.push_back(axis);
    if (axis.extent > 1) starts[param] = start;
    const DType type = StorageType(buffer.type);
    copies.push_back({.name = buffer.name + "_old",
                      .axes = index->vars,
                      .value = b.Load(param, type, b.Add(index, start)),
                      .snapshot = true});
  }
  Rewriter rewriter(b, [&](Expr node, Rewriter& self) -> Expr {
    if (node->op != Op::kLoad || !snapshots.contains(node->buffer())) return nullptr;
    std::vector<Expr> indices;
    if (starts.contains(node->buffer()))
      indices.push_back(b.Sub(self(node->index()), starts[node->buffer()]));
    return b.Read(snapshots[node->buffer()], node->type, indices, self(node->mask()));
  });
  program.Rewrite(rewriter);
  Append(program.stages, std::move(copies));
  OrderStages(program);
}

void ChooseReciprocals(Program& program) {
  Builder& b = *program.builder;
  std::map<int, bool> shared;
  for (const Expr node : Reachable(program.Roots())) {
    if (node->form() != 0) shared[node->form()] |= node->args[1]->vars != node->vars;
  }
  if (shared.empty()) return;
  Rewriter rewriter(b, [&](Expr node, Rewriter& self) -> Expr {
    if (node->form() == 0) return nullptr;
    const std::vector<Expr> args = self(node->args);
    return shared[node->form()] ? TimesReciprocal(b, args[0], args[1]) : b.Apply(Op::kDiv, args);
  });
  program.Rewrite(rewriter);
}

// The steps choose among equals by order, so each round starts from the canonical one.
void Simplify(Program& program) {
  // In a lone stage, order makes no difference to this, and it saves a round.
  if (program.stages.size() == 1 && program.stages[0].stores.size() == 1) MergeAxes(program);
  Relabel(program);
  for (int round = 0; round < kMostSimplifyingRounds; ++round) {
    bool changed = SimplifyIndices(program);
    changed |= SimplifyReductions(program);
    if (changed) Relabel(program);
    const bool merged = MergeAxes(program);
    const bool split = SplitAxes(program);
    if (merged || split) Relabel(program);
    if (!changed && !merged && !split) break;
  }
}

std::string Describe(const Program& program) {
  std::vector<int64_t> words = {Count(program.params), Count(program.axes), Count(program.stages)};
  const auto add = [&](auto... values) { (words.push_back(static_cast<int64_t>(values)), ...); };
  const auto add_list = [&](const auto& list) {
    add(list.size());
    words.insert(words.end(), list.begin(), list.end());
  };
  for (const Param& param : program.params) add(param.type, param.scalar, param.elements());
  for (const Axis& axis : program.axes) add(axis.extent);
  const std::vector<Expr> nodes = Reachable(program.Roots());
  std::vector<int> numbers(program.builder->size());
  add(nodes.size());
  for (int i = 0; i < Count(nodes); ++i) {
    const Node& node = *nodes[i];
    numbers[node.serial] = i;
    add(node.op, node.type, node.id, node.integer, std::bit_cast<int64_t>(node.real),
        node.args.size());
    for (const Expr arg : node.args) add(numbers[arg->serial]);
    add_list(node.ints);
  }
  for (const Stage& stage : program.stages) {
    add_list(stage.axes);
    add_list(stage.reduced);
    add(stage.reduction, stage.snapshot, stage.stores.size());
    for (const Expr root : stage.Roots()) add(numbers[root->serial]);
    for (const Store& store : stage.stores) add(store.param);
  }
  return std::string(reinterpret_cast<const char*>(words.data()), words.size() * sizeof(int64_t)) +
         DescribeRunTimeWork(program);
}

Program Canonicalize(const Kernel& kernel, Form form) {
  if (const std::optional<std::string> reason = WhyOnlyAGraph(kernel))
    Refuse("kernel `{}` {}, so it can only be built as a graph", kernel.name, *reason);
  Program program = LiftStages(WithoutArgReductions(kernel), form);
  FindScatteredRows(program);
  if (form == Form::kCanonical) Simplify(program);
  ChooseReciprocals(program);
  TrimBuffers(program);
  OrderStages(program);
  AlignRecomputingGroups(program);
  ShareCostlyValues(program);
  OrderStages(program);
  SnapshotInPlaceReads(program);
  MergeAxes(program);
  Compact(program);
  MakeNamesDistinct(program.axes);
  MakeNamesDistinct(program.stages);
  program.key = Sha256(Describe(program));
  return program;
}

}  // namespace ugtune
