#include "ir/canonical/recomputing.h"

#include <algorithm>
#include <set>
#include <utility>

#include "base/util.h"

namespace ugtune {
namespace {

using StageLinks = std::vector<std::vector<int>>;

// `start`, and all that the links lead to from there.
std::set<int> LinkedFrom(const StageLinks& links, const std::set<int>& start) {
  std::set<int> found = start;
  for (std::vector<int> pending(start.begin(), start.end()); !pending.empty();) {
    const int id = pending.back();
    pending.pop_back();
    for (const int next : links[id]) {
      if (found.insert(next).second) pending.push_back(next);
    }
  }
  return found;
}

// Exchanges two axes of one length in a stage. Its readers still get the same elements.
void ExchangeAxes(Program& program, int id, int a, int b) {
  Builder& builder = *program.builder;
  Stage& stage = program.stages[id];
  const int64_t extent = program.axes[a].extent;
  Rewriter exchange =
      Substitution(builder, {{a, builder.Var(b, extent)}, {b, builder.Var(a, extent)}});
  stage.Rewrite(exchange);
  const auto other = [&](int axis) { return axis == a ? b : (axis == b ? a : axis); };
  const std::vector<int> dimensions = Map(stage.axes, other);
  stage.axes = dimensions;
  stage.reduced = Map(stage.reduced, other);
  stage.scanned = other(stage.scanned);
  std::ranges::sort(stage.axes);
  std::ranges::sort(stage.reduced);
  Rewriter reorder(builder, [&](Expr node, Rewriter& self) -> Expr {
    if (node->op != Op::kRead || node->temporary() != id) return nullptr;
    const auto index = [&](int axis) { return self(node->args[IndexOf(dimensions, axis)]); };
    return builder.Read(id, node->type, Map(stage.axes, index), self(node->mask()));
  });
  program.Rewrite(reorder);
}

// Renames the axes of `moved`, which is the reader or what it reads.
void AlignRead(Program& program, int reader, int read_stage, int moved) {
  for (size_t step = 0; step < program.stages[read_stage].axes.size(); ++step) {
    const std::vector<Expr> reads = NodesOf(Op::kRead, program.stages[reader].Roots());
    const Expr read = *std::ranges::find(reads, read_stage, &Node::temporary);
    const std::vector<int> axes = program.stages[read_stage].axes;
    for (int i = 0; i < Count(axes); ++i) {
      const Expr index = read->args[i];
      if (!program.IsAxisLike(index, program.axes[axes[i]]) || index->var() == axes[i]) continue;
      ExchangeAxes(program, moved, index->var(), axes[i]);
      break;
    }
  }
}

}  // namespace

std::vector<std::vector<int>> RecomputingGroups(const Program& program) {
  if (std::ranges::none_of(program.stages, &Stage::recomputed)) return {};
  const int count = Count(program.stages);
  StageLinks needs(count);
  StageLinks users(count);
  for (int id = 0; id < count; ++id) {
    for (const Expr read : NodesOf(Op::kRead, program.stages[id].Roots())) {
      needs[id].push_back(read->temporary());
      users[read->temporary()].push_back(id);
    }
  }
  // With a link back from each user of what is recomputed, a group is a cycle of links.
  const StageLinks plain_users = users;
  std::set<int> wide;
  const auto tie = [&](const auto& self, int id) -> void {
    if (!wide.insert(id).second) return;
    for (const int user : plain_users[id]) {
      const Stage& stage = program.stages[user];
      if (stage.Scatters()) continue;
      users[user].push_back(id);
      needs[id].push_back(user);
      if (stage.IsInlinable() && stage.axes.size() >= program.stages[id].axes.size())
        self(self, user);
    }
  };
  for (int id = 0; id < count; ++id) {
    if (program.stages[id].recomputed != 0) tie(tie, id);
  }
  std::vector<std::vector<int>> groups;
  while (!wide.empty()) {
    std::vector<int>& group = groups.emplace_back();
    std::ranges::set_intersection(LinkedFrom(users, {*wide.begin()}),
                                  LinkedFrom(needs, {*wide.begin()}), std::back_inserter(group));
    for (const int id : group) wide.erase(id);
  }
  return Filter(groups, [](const std::vector<int>& group) { return group.size() > 1; });
}

void AlignRecomputingGroups(Program& program) {
  for (const std::vector<int>& group : RecomputingGroups(program)) {
    // Each is a reader and what it reads. Those of recomputed stages settle the most axes.
    std::vector<std::pair<int, int>> reads;
    for (const int id : group) {
      for (const Expr read : NodesOf(Op::kRead, program.stages[id].Roots())) {
        if (Contains(group, read->temporary())) reads.emplace_back(id, read->temporary());
      }
    }
    std::ranges::stable_partition(
        reads, [&](const auto& read) { return program.stages[read.second].recomputed != 0; });
    for (std::set<int> settled = {reads[0].second};;) {
      const auto next = std::ranges::find_if(reads, [&](const auto& read) {
        return settled.contains(read.first) != settled.contains(read.second);
      });
      if (next == reads.end()) break;
      const int moved = settled.contains(next->first) ? next->second : next->first;
      AlignRead(program, next->first, next->second, moved);
      settled.insert(moved);
    }
  }
}

}  // namespace ugtune
