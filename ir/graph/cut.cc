// The cutter's passes, in order. docs/graphs.md says what they decide.
#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "base/cancellation.h"
#include "base/error.h"
#include "base/util.h"
#include "ir/graph/draft.h"
#include "ir/graph/graph.h"
#include "ir/graph/layouts.h"
#include "ir/graph/part_text.h"
#include "ir/graph/step_order.h"
#include "ir/graph/void_terms.h"
#include "ir/notation/notation.h"

namespace ugtune::cut {
namespace {

class Cutter {
 public:
  Cutter(const Kernel& kernel, const std::set<int>& snapshots)
      : flow_(kernel, snapshots), traits_(FindTraits(flow_)) {
    const Homes homes = FindHomes(flow_, traits_);
    grouping_ = ChooseGroups(flow_, traits_, homes);
    const std::map<int, Memory> memories = ChooseLayouts(flow_, traits_, homes, grouping_);
    KeepTermsVoid(flow_, grouping_);
    for (int group = 0; group < Count(grouping_.groups); ++group) {
      StopIfAbandoned();
      drafts_.push_back(DraftOf(flow_, traits_, grouping_, memories, group));
    }
    order_ = OrderSteps(drafts_, Map(grouping_.groups, [&](const Group& g) { return RankOf(g); }));
  }

  const std::set<int>& overwritten() const { return order_.overwritten; }

  Graph Finish() && {
    for (const int group : order_.drafts) {
      StopIfAbandoned();
      AddStep(grouping_.groups[group], drafts_[group]);
    }
    return std::move(graph_);
  }

 private:
  // The source's order, which is kind to caches. An output is written as soon as it can be.
  int RankOf(const Group& group) const {
    const int last = group.results[0];
    if (group.setup) return last - Count(flow_.values);
    if (!flow_.values[last].IsOutput()) return last;
    int rank = 0;
    for (const Expr read : traits_[last].reads) rank = std::max(rank, read->temporary());
    return rank;
  }

  std::string KindOf(const Group& group, const Draft& draft) const {
    if (group.attention) return "attention";
    if (traits_[group.main].product) return "product";
    if (std::ranges::any_of(draft.statements, &Value::scatters)) return "scatter";
    const auto folds = [](const Value& statement) { return statement.body->IsFold(); };
    return std::ranges::any_of(draft.statements, folds) ? "reduction" : "pointwise";
  }

  Graph::Argument ArgumentFor(const Operand& operand, bool setup) {
    if (operand.param >= 0) return {Graph::Argument::Kind::kParam, operand.param};
    const auto [entry, fresh] = buffers_.try_emplace(operand.value, Count(graph_.buffers));
    if (fresh) {
      Builder& b = flow_.space.builder();
      Expr bytes = b.Int(SizeOf(operand.type));
      for (const Expr length : operand.shape) bytes = b.Mul(bytes, length);
      graph_.buffers.push_back({flow_.values[operand.value].name, Formula::Of(bytes)});
    }
    graph_.buffers[entry->second].kept |= !setup && IsMadeInSetup(operand);
    return {Graph::Argument::Kind::kBuffer, entry->second};
  }

  bool IsMadeInSetup(const Operand& operand) const {
    return operand.param < 0 && grouping_.groups[grouping_.stored_by[operand.value]].setup;
  }

  void AddStep(const Group& group, const Draft& draft) {
    // The setup runs once, so it has nothing to gain from packing its operands.
    const std::vector<bool> constant = Map(draft.operands, [&](const Operand& operand) {
      return !group.setup && (IsMadeInSetup(operand) ||
                              (operand.param >= 0 && flow_.whole.params[operand.param].constant));
    });
    PartText part = PrintPart(flow_, draft, KindOf(group, draft), constant);
    Graph::Step step = {.name = flow_.values[group.main].name,
                        .sizes = Map(part.sizes, Formula::OfSize)};
    for (const int operand : part.operands) {
      step.arguments.push_back(operand < 0 ? Graph::Argument()
                                           : ArgumentFor(draft.operands[operand], group.setup));
    }
    const auto [entry, fresh] = parts_.try_emplace(part.text, Count(graph_.parts));
    if (fresh) AddPart(std::move(part), step.name);
    step.part = entry->second;
    graph_.steps.push_back(std::move(step));
    graph_.setup += group.setup ? 1 : 0;
  }

  void AddPart(PartText part, const std::string& name) {
    const NotationOptions options = {
        .file_name = fmt::format("the part of `{}` that makes `{}`", flow_.whole.name, name),
        .strides = part.strides};
    Kernel kernel = std::move(ParseNotation(part.text, options)[0]);
    kernel.deterministic = flow_.whole.deterministic;
    graph_.parts.push_back({std::move(part.text), std::move(part.strides), std::move(kernel)});
  }

  Flow flow_;
  std::vector<Traits> traits_;
  Grouping grouping_;
  std::vector<Draft> drafts_;  // By group.
  StepOrder order_;
  Graph graph_;
  std::map<int, int> buffers_;        // By value.
  std::map<std::string, int> parts_;  // By text, which shows the strides too.
};

}  // namespace
}  // namespace ugtune::cut

ugtune::Graph ugtune::CutKernel(const Kernel& kernel) {
  for (std::set<int> snapshots;;) {
    cut::Cutter cutter(kernel, snapshots);
    if (cutter.overwritten().empty()) return std::move(cutter).Finish();
    const size_t before = snapshots.size();
    snapshots.insert(cutter.overwritten().begin(), cutter.overwritten().end());
    if (snapshots.size() == before) Broken("a copy of a parameter comes too late in a graph");
  }
}
