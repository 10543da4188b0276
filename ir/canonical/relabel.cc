#include <absl/container/inlined_vector.h>

#include <algorithm>
#include <numeric>
#include <tuple>

#include "ir/canonical/canonical_steps.h"
#include "ir/canonical/colours.h"

namespace ugtune {
namespace {

// Copies a program, always going on with the thing of the lowest colour. Of two with one colour,
// what has been copied already decides, so that symmetric choices agree with each other.
class Relabeller {
 public:
  explicit Relabeller(const Program& source)
      : source_(source),
        colours_(source),
        copies_(colours_.units.size()),
        param_numbers_(source.params.size()),
        result_{.name = source.name, .sizes = source.sizes, .deterministic = source.deterministic},
        b_(*result_.builder) {}

  Program Run() {
    FindTwins();
    std::vector<int> stores(copies_.size() - source_.stages.size());
    std::iota(stores.begin(), stores.end(), Count(source_.stages));
    const auto rank = [&](int id) {
      const Unit& unit = colours_.units[id];
      if (unit.store->scatters) return std::tuple(INT64_MAX, int64_t{id}, unit.colour);
      return std::tuple(source_.Points(unit.stage->axes), Linear::Of(unit.store->index).constant,
                        unit.colour);
    };
    std::ranges::stable_sort(stores, {}, rank);
    for (auto next = stores.begin(); next != stores.end(); ++next) {
      const auto tied = std::ranges::upper_bound(next, stores.end(), rank(*next), {}, rank);
      if (tied - next > 1) {
        std::iter_swap(next, std::ranges::min_element(next, tied, {}, [&](int id) {
                         const Unit& unit = colours_.units[id];
                         return Mix(Familiarity(id, unit.value), param_numbers_[unit.store->param]);
                       }));
      }
      CopyStore(*next);
    }
    return std::move(result_);
  }

 private:
  struct Copy {
    int twin = 0;  // The first temporary that is the same but for its axes.
    int stage = -1;
    std::map<int, int> axes;
    std::vector<Expr> nodes;
    // Pairs of its dimensions that can change places, so that a read must put them in order.
    std::vector<std::pair<int, int>> symmetries;
  };

  // Writes each temporary over axes numbered in their own order, so that twins are one node.
  void FindTwins() {
    std::map<uint64_t, int> counts;
    for (const Unit& unit : colours_.units) ++counts[unit.colour];
    Builder scratch;
    std::map<std::tuple<Expr, Op, size_t, int, std::vector<Expr>, int>, int> seen;
    for (int id = 0; id < Count(source_.stages); ++id) {
      const Unit& unit = colours_.units[id];
      copies_[id].twin = id;
      if (unit.stage == nullptr || counts[unit.colour] == 1) continue;
      std::vector<int> axes = unit.InOrder(unit.stage->axes);
      Append(axes, unit.InOrder(unit.stage->reduced));
      Rewriter rename(scratch, [&](Expr node, Rewriter& self) -> Expr {
        if (node->op == Op::kVar) return scratch.Var(IndexOf(axes, node->var()), node->extent());
        if (node->op != Op::kRead) return nullptr;
        const Unit& read = colours_.units[node->temporary()];
        std::vector<Expr> indices;
        for (const int axis : read.InOrder(read.stage->axes))
          indices.push_back(self(node->args[IndexOf(read.stage->axes, axis)]));
        return scratch.Read(copies_[node->temporary()].twin, node->type, indices,
                            self(node->mask()));
      });
      const auto lengths = Map(axes, [&](int axis) {
        return source_.axes[axis].Length().ToExpr(scratch, source_.sizes);
      });
      const auto signature =
          std::tuple(rename(unit.stage->value), unit.stage->reduction, unit.stage->axes.size(),
                     IndexOf(axes, unit.stage->scanned), lengths, unit.stage->recomputed);
      copies_[id].twin = seen.try_emplace(signature, id).first->second;
    }
  }

  // A node's colour, with the new numbers of whatever under it has been copied.
  uint64_t Familiarity(int id, int root) const {
    const Unit& unit = colours_.units[id];
    const Copy& copy = copies_[id];
    absl::flat_hash_map<int, uint64_t> known;
    const auto visit = [&](const auto& self, int entry) -> uint64_t {
      if (!copy.nodes.empty() && copy.nodes[entry] != nullptr) return copy.nodes[entry]->serial;
      if (const auto found = known.find(entry); found != known.end()) return found->second;
      const Expr node = unit.entries[entry].node;
      uint64_t own = 0;
      if (node->op == Op::kVar && copy.axes.contains(node->var())) own = copy.axes.at(node->var());
      if (node->op == Op::kLoad || node->op == Op::kScalar) own = param_numbers_[node->buffer()];
      if (node->op == Op::kRead) own = FamiliarityOfStage(copies_[node->temporary()].twin);
      const uint64_t hash = colours_.Combine(node, Mix(unit.entries[entry].colour, own),
                                             [&](int i) { return self(self, unit.Arg(entry, i)); });
      return known[entry] = hash;
    };
    return visit(visit, root);
  }

  // Its own loads are enough to go by, and keep the cost in step with the program.
  uint64_t FamiliarityOfStage(int id) const {
    if (copies_[id].stage >= 0) return copies_[id].stage;
    uint64_t hash = 0;
    for (const Unit::Entry& entry : colours_.units[id].entries) {
      if (entry.node->op == Op::kLoad)
        hash += Mix(entry.colour, param_numbers_[entry.node->buffer()]);
    }
    return hash;
  }

  int CopyParam(int param) {
    if (param_numbers_[param] == 0) {
      result_.params.push_back(source_.params[param]);
      result_.positions.push_back(source_.positions[param]);
      param_numbers_[param] = Count(result_.params);
    }
    return param_numbers_[param] - 1;
  }

  void TakeAxis(int id, int axis, std::vector<int>& taken) {
    copies_[id].axes[axis] = result_.TakeAxis(source_.axes[axis], taken);
  }

  void CopyStore(int id) {
    const Unit& unit = colours_.units[id];
    const Linear index = Linear::Of(unit.store->index);
    std::vector<int> order = unit.stage->axes;
    std::ranges::stable_sort(order, std::greater(),
                             [&](int axis) { return LongestStrideOf(index, axis).value_or(0); });
    if (unit.store->scatters) order = unit.InOrder(order);
    std::vector<int> axes;
    for (const int axis : order) TakeAxis(id, axis, axes);
    std::ranges::sort(axes);
    Store store = *unit.store;
    store.param = CopyParam(store.param);
    store.index = CopyNode(id, unit.index);
    store.value = CopyNode(id, unit.value);
    store.mask = store.scatters ? CopyNode(id, unit.places[0]) : b_.Bool(true);
    for (int i = 0; i < Count(store.indices); ++i)
      store.indices[i] = CopyNode(id, unit.places[i + 1]);
    Stage& stage = store.scatters ? result_.stages.emplace_back(Stage{unit.stage->name, axes})
                                  : result_.OutputsOver(axes, unit.stage->name);
    stage.stores.push_back(std::move(store));
  }

  bool IsSymmetric(Expr value, int a, int b) {
    const int64_t extent = result_.axes[a].extent;
    return result_.axes[b].Length() == result_.axes[a].Length() &&
           Substitution(b_, {{a, b_.Var(b, extent)}, {b, b_.Var(a, extent)}})(value) == value;
  }

  // `indices` are those of the first read, by axis.
  void CopyTemporary(int id, const std::map<int, Expr>& indices) {
    const Unit& unit = colours_.units[id];
    Copy& copy = copies_[id];
    std::vector<int> taken;
    const std::vector<int> order = unit.InOrder(unit.stage->axes);
    for (const int axis : order) {
      const Expr given = indices.at(axis);
      if (result_.IsAxisLike(given, source_.axes[axis]) && !Contains(taken, given->var()))
        taken.push_back(copy.axes[axis] = given->var());
    }
    for (const int axis : order) {
      if (!copy.axes.contains(axis)) TakeAxis(id, axis, taken);
    }
    Stage stage = {.name = unit.stage->name,
                   .axes = taken,
                   .reduction = unit.stage->reduction,
                   .recomputed = unit.stage->recomputed};
    for (const int axis : unit.InOrder(unit.stage->reduced)) {
      TakeAxis(id, axis, taken);
      stage.reduced.push_back(taken.back());
    }
    if (unit.stage->IsScan()) stage.scanned = copy.axes.at(unit.stage->scanned);
    std::ranges::sort(stage.axes);
    std::ranges::sort(stage.reduced);
    stage.value = CopyNode(id, unit.value);
    std::map<int, uint64_t> colours;
    for (const auto& [own, axis] : copy.axes) colours[axis] = unit.axes.at(own).colour;
    for (int i = 0; i < Count(stage.axes); ++i) {
      for (int j = i + 1; j < Count(stage.axes); ++j) {
        if (colours[stage.axes[i]] == colours[stage.axes[j]] &&
            IsSymmetric(stage.value, stage.axes[i], stage.axes[j]))
          copy.symmetries.emplace_back(i, j);
      }
    }
    copy.stage = Count(result_.stages);
    result_.stages.push_back(std::move(stage));
  }

  Expr CopyRead(Expr read, const std::vector<Expr>& args) {
    const int twin = copies_[read->temporary()].twin;
    const Unit& unit = colours_.units[read->temporary()];
    const std::vector<int> own = unit.InOrder(unit.stage->axes);
    const std::vector<int> theirs = colours_.units[twin].InOrder(source_.stages[twin].axes);
    std::map<int, Expr> given;
    for (size_t i = 0; i < own.size(); ++i)
      given[theirs[i]] = args[IndexOf(unit.stage->axes, own[i])];
    if (copies_[twin].stage < 0) CopyTemporary(twin, given);
    const int stage = copies_[twin].stage;
    std::vector<Expr> indices(own.size());
    for (const auto& [axis, index] : given)
      indices[IndexOf(result_.stages[stage].axes, copies_[twin].axes.at(axis))] = index;
    const auto rank = [](Expr index) {
      return std::pair(index->op == Op::kVar ? index->var() : INT32_MAX, index->serial);
    };
    for (const auto& [a, b] : copies_[twin].symmetries) {
      if (rank(indices[b]) < rank(indices[a])) std::swap(indices[a], indices[b]);
    }
    return b_.Read(stage, read->type, indices, args.back());
  }

  std::vector<Expr> CopyOperands(int id, int entry) {
    const Unit& unit = colours_.units[id];
    const Expr node = unit.entries[entry].node;
    std::vector<Expr> args(node->args.size());
    absl::InlinedVector<std::pair<std::pair<uint64_t, uint64_t>, int>, 4> order;
    for (int i = 0; i < Count(args); ++i)
      order.push_back({{colours_.RoleOf(node, i), unit.entries[unit.Arg(entry, i)].colour}, i});
    std::ranges::sort(order);
    for (auto next = order.begin(); next != order.end(); ++next) {
      const auto tied = std::find_if(next, order.end(),
                                     [&](const auto& other) { return other.first != next->first; });
      if (tied - next > 1) {
        std::iter_swap(next, std::ranges::min_element(next, tied, {}, [&](const auto& operand) {
                         return Familiarity(id, unit.Arg(entry, operand.second));
                       }));
      }
      args[next->second] = CopyNode(id, unit.Arg(entry, next->second));
    }
    return args;
  }

  Expr CopyNode(int id, int entry) {
    Copy& copy = copies_[id];
    copy.nodes.resize(colours_.units[id].entries.size());
    Expr& result = copy.nodes[entry];
    if (result != nullptr) return result;
    const Expr node = colours_.units[id].entries[entry].node;
    if (node->op == Op::kVar) return result = b_.Var(copy.axes.at(node->var()), node->extent());
    if (node->op == Op::kScalar)
      return result =
                 b_.Intern({.op = node->op, .type = node->type, .id = CopyParam(node->buffer())});
    std::vector<Expr> args = CopyOperands(id, entry);
    if (node->op == Op::kLoad)
      return result = b_.Load(CopyParam(node->buffer()), node->type, args[0], args[1]);
    return result =
               node->op == Op::kRead ? CopyRead(node, args) : b_.Rebuild(node, std::move(args));
  }

  const Program& source_;
  const Colours colours_;
  std::vector<Copy> copies_;        // By unit.
  std::vector<int> param_numbers_;  // From 1, in order of first use.

  Program result_;
  Builder& b_;
};

}  // namespace

void Relabel(Program& program) { program = Relabeller(program).Run(); }

}  // namespace ugtune
