#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <map>
#include <set>

#include "base/sha256.h"
#include "base/util.h"
#include "ir/canonical_steps.h"

namespace ugtune {
namespace {

// From about a division's cost on, a store and a load are cheaper than computing a value again.
constexpr int kCostWorthKeeping = 8;

Expr ReadInPlace(Program& program, int stage) {
  Builder& b = *program.builder;
  std::vector<Expr> indices;
  for (const int axis : program.stages[stage].axes)
    indices.push_back(b.Var(axis, program.axes[axis].extent));
  return b.Read(stage, program.stages[stage].value->type, indices, b.Bool(true));
}

bool IsWorthKeeping(Expr value) {
  if (!IsFloat(value->type) || SizeOf(value->type) < 4 || value->vars.empty()) return false;
  return std::ranges::any_of(Reachable({value}), [&](Expr node) {
    return IsFloat(node->type) && node->vars == value->vars &&
           TraitsOf(node->op).cost >= kCostWorthKeeping;
  });
}

// An outermost value that is worth keeping and that two stages compute, or null.
Expr FindSharedValue(const Program& program) {
  std::map<Expr, int> users;
  std::vector<Expr> roots;
  for (const Stage& stage : program.stages) {
    for (const Expr node : Reachable(stage.Roots())) ++users[node];
    Append(roots, stage.Roots());
  }
  const std::vector<Expr> nodes = Reachable(roots);
  const auto found = std::find_if(nodes.rbegin(), nodes.rend(), [&](Expr node) {
    return users[node] > 1 && IsWorthKeeping(node);
  });
  return found == nodes.rend() ? nullptr : *found;
}

// The loads of a stage, with those of the temporaries that a schedule may inline into it.
std::vector<Expr> LoadsOf(const Program& program, const Stage& stage) {
  std::vector<Expr> loads;
  for (const Expr node : Reachable(stage.Roots())) {
    if (node->op == Op::kLoad) AddUnique(loads, node);
    if (node->op != Op::kRead || !program.stages[node->id].IsInlinable()) continue;
    for (const Expr load : LoadsOf(program, program.stages[node->id])) AddUnique(loads, load);
  }
  return loads;
}

// Numbers parameters, axes and nodes by first use, and makes display names distinct.
void Renumber(Program& program) {
  Program fresh = {.name = program.name, .stages = program.stages};
  Builder& b = *fresh.builder;
  std::vector<int> axes;
  for (const Stage& stage : program.stages) {
    for (const int axis : stage.axes) AddUnique(axes, axis);
    for (const int axis : stage.reduced) AddUnique(axes, axis);
  }
  std::ranges::sort(axes);
  for (const int axis : axes) fresh.axes.push_back(program.axes[axis]);
  const auto param = [&](int position) {
    AddUnique(fresh.positions, position);
    return IndexOf(fresh.positions, position);
  };
  Rewriter rewriter(b, [&](Expr node, Rewriter& self) -> Expr {
    if (node->op == Op::kVar) return b.Var(IndexOf(axes, node->id), node->integer);
    if (node->op != Op::kLoad && node->op != Op::kScalar) return nullptr;
    Node renumbered = *node;
    renumbered.id = param(node->id);
    return b.Rebuild(&renumbered, self(node->args));
  });
  fresh.Rewrite(rewriter);
  for (Stage& stage : fresh.stages) {
    for (int& axis : stage.axes) axis = IndexOf(axes, axis);
    for (int& axis : stage.reduced) axis = IndexOf(axes, axis);
    for (Store& store : stage.stores) store.param = param(store.param);
  }
  for (const int position : fresh.positions) fresh.params.push_back(program.params[position]);

  const auto make_distinct = [](auto& items) {
    std::set<std::string> names;
    for (auto& item : items) {
      const std::string base = item.name;
      for (int n = 2; !names.insert(item.name).second; ++n)
        item.name = fmt::format("{}{}", base, n);
    }
  };
  make_distinct(fresh.axes);
  make_distinct(fresh.stages);
  program = std::move(fresh);
}

// Everything that a result can depend on, and no name.
std::string Describe(const Program& program) {
  std::string text;
  const auto out = std::back_inserter(text);
  for (const Param& param : program.params) {
    fmt::format_to(out, "param {} {} {}\n", Name(param.type), param.scalar, param.elements());
  }
  for (const Axis& axis : program.axes) fmt::format_to(out, "axis {}\n", axis.extent);
  std::vector<Expr> roots;
  for (const Stage& stage : program.stages) Append(roots, stage.Roots());
  std::unordered_map<Expr, size_t> numbers;
  for (const Expr node : Reachable(roots)) {
    fmt::format_to(out, "{} {} {} {} {} {}:", TraitsOf(node->op).name, Name(node->type), node->id,
                   node->integer, std::bit_cast<uint64_t>(node->real), fmt::join(node->ints, ","));
    for (const Expr arg : node->args) fmt::format_to(out, " {}", numbers.at(arg));
    text += '\n';
    numbers.emplace(node, numbers.size());
  }
  for (const Stage& stage : program.stages) {
    fmt::format_to(out, "stage {} {} {} {}:", fmt::join(stage.axes, ","),
                   fmt::join(stage.reduced, ","), ReductionName(stage.reduction), stage.snapshot);
    for (const Expr root : stage.Roots()) fmt::format_to(out, " {}", numbers.at(root));
    for (const Store& store : stage.stores) fmt::format_to(out, " >{}", store.param);
    text += '\n';
  }
  return text;
}

}  // namespace

void ShareCostlyValues(Program& program) {
  while (const Expr shared = FindSharedValue(program)) {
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
  std::vector<int> order;
  const auto visit = [&](const auto& self, int id) -> void {
    if (Contains(order, id)) return;
    std::vector<int> needs;
    for (const Expr node : Reachable(program.stages[id].Roots())) {
      if (node->op == Op::kRead) AddUnique(needs, node->id);
    }
    std::ranges::stable_partition(
        needs, [&](int need) { return program.stages[need].axes != program.stages[id].axes; });
    for (const int need : needs) self(self, need);
    order.push_back(id);
  };
  for (int id = 0; id < Count(program.stages); ++id) {
    if (program.stages[id].snapshot) visit(visit, id);
  }
  for (int id = 0; id < Count(program.stages); ++id) {
    if (!program.stages[id].IsTemporary()) visit(visit, id);
  }
  std::vector<Stage> ordered;
  ordered.reserve(order.size());
  for (const int id : order) ordered.push_back(program.stages[id]);
  program.stages = std::move(ordered);
  Rewriter rewriter(*program.builder, [&](Expr node, Rewriter& self) -> Expr {
    if (node->op != Op::kRead) return nullptr;
    Node moved = *node;
    moved.id = IndexOf(order, node->id);
    return program.builder->Rebuild(&moved, self(node->args));
  });
  program.Rewrite(rewriter);
}

// A load is safe if it is at the index of a store to that buffer, and no stage before its own
// stores there: then the tile that reads the element is the one that later writes it.
void SnapshotInPlaceReads(Program& program) {
  Builder& b = *program.builder;
  std::map<int, std::set<Expr>> stored_at;
  std::map<int, int> first_store;
  for (int id = 0; id < Count(program.stages); ++id) {
    for (const Store& store : program.stages[id].stores) {
      if (first_store.try_emplace(store.param, id).first->second == id)
        stored_at[store.param].insert(store.index);
    }
  }
  std::map<int, int> snapshots;
  for (int id = 0; id < Count(program.stages); ++id) {
    for (const Expr load : LoadsOf(program, program.stages[id])) {
      if (!stored_at.contains(load->id)) continue;
      if (id > first_store[load->id] || !stored_at[load->id].contains(load->args[0]))
        snapshots[load->id] = 0;
    }
  }
  if (snapshots.empty()) return;

  std::vector<Stage> copies;
  for (auto& [param, id] : snapshots) {
    id = Count(program.stages) + Count(copies);
    const Param& buffer = program.params[param];
    const Expr index = b.Var(Count(program.axes), buffer.elements());
    program.axes.push_back({buffer.name + "_element", buffer.elements()});
    const DType type = StorageType(buffer.type);
    copies.push_back({.name = buffer.name + "_old",
                      .axes = index->vars,
                      .value = b.Load(param, type, index, b.Bool(true)),
                      .snapshot = true});
  }
  Rewriter rewriter(b, [&](Expr node, Rewriter& self) -> Expr {
    if (node->op != Op::kLoad || !snapshots.contains(node->id)) return nullptr;
    std::vector<Expr> indices;
    if (program.params[node->id].elements() > 1) indices.push_back(self(node->args[0]));
    return b.Read(snapshots[node->id], node->type, indices, self(node->mask()));
  });
  program.Rewrite(rewriter);
  Append(program.stages, std::move(copies));
  OrderStages(program);
}

Program Canonicalize(const Kernel& kernel) {
  Program program = LiftStages(kernel);
  OrderStages(program);
  ShareCostlyValues(program);
  OrderStages(program);
  SnapshotInPlaceReads(program);
  MergeAxes(program);
  Renumber(program);
  program.key = Sha256(Describe(program));
  return program;
}

}  // namespace ugtune
