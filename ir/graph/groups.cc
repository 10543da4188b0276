// Walks from the outputs back. When a value's turn comes, all its uses are known: it joins the
// first group that needs it, or is stored and starts a group of its own.
#include "ir/graph/groups.h"

#include <absl/container/flat_hash_set.h>

#include <algorithm>
#include <map>
#include <tuple>
#include <utility>

#include "base/util.h"
#include "ir/expr/assumptions.h"

namespace ugtune::cut {
namespace {

// These keep a part quick to tune. Attention has four folds, and about 40 operators.
constexpr int kMostFoldsInAPart = 8;
constexpr int kMostWeightOfAPart = 400;
constexpr int kMostUsesInAStage = 32;
// What a store and a load cost, in the units of OpTraits.
constexpr double kCostOfStoring = 8;
// Of a value that is computed again for each use, where that hides behind a pass over memory.
constexpr int kMostCostOfABroadcast = 2;
// A product whose operand serves more points than this runs in tiles, which want plain loads.
constexpr double kMostReuseOfAComputedOperand = 8;
// A step with no more points than this costs what its launch does.
constexpr double kMostTinyPoints = 64;
// The most terms in a block of quantised weights.
constexpr double kLongestBlock = 256;

struct OpenGroup {
  Group group;
  // It may load what groups with a lower number store. One that nothing waits for is late.
  int position = 0;
  bool late = false;
  bool in_place = false;  // It writes an input.
  bool scatters = false;
  int weight = 0;
  int block_sums = 0;
  std::vector<int> folds;     // But for sums of blocks.
  std::vector<int> products;  // Those of them that set its tiles.
  int scores = -1;            // If it is attention.
  int merged_into = -1;
};

class GroupChooser {
 public:
  GroupChooser(Flow& flow, const std::vector<Traits>& traits, const Homes& homes)
      : flow_(flow),
        values_(flow.values),
        traits_(traits),
        homes_(homes),
        written_(FindWritten(flow)),
        uses_(values_.size()) {}

  Grouping Choose() && {
    for (int id = Count(values_) - 1; id >= 0; --id) {
      if (homes_.replaced[id]) continue;
      if (values_[id].IsOutput()) {
        PlaceOutput(id);
      } else {
        DropRepeats(uses_[id]);
        Place(id);
      }
    }
    MergeTinyGroups();
    Grouping result = {.stored_by = std::vector<int>(values_.size(), -1)};
    for (OpenGroup& open : groups_) {
      if (open.merged_into >= 0) continue;
      std::ranges::sort(open.group.results, std::greater());
      open.group.attention = open.scores >= 0;
      for (const int id : open.group.results) result.stored_by[id] = Count(result.groups);
      result.groups.push_back(std::move(open.group));
    }
    result.loads = std::move(uses_);
    return result;
  }

 private:
  static void DropRepeats(std::vector<Use>& uses) {
    absl::flat_hash_set<std::tuple<int, int, std::vector<Expr>, bool, bool>> seen;
    std::erase_if(uses, [&](const Use& use) {
      return !seen.emplace(use.group, use.stage, use.indices, use.irregular, use.unpacking).second;
    });
  }

  int GroupOf(const Use& use) const {
    int group = use.group;
    while (groups_[group].merged_into >= 0) group = groups_[group].merged_into;
    return group;
  }

  std::vector<int> GroupsOf(const std::vector<Use>& uses) const {
    std::vector<int> groups = Map(uses, [&](const Use& use) { return GroupOf(use); });
    std::ranges::sort(groups, {},
                      [&](int group) { return std::pair(groups_[group].position, group); });
    groups.erase(std::unique(groups.begin(), groups.end()), groups.end());
    return groups;
  }

  // Hands these uses of a value on to its operands.
  void PassOn(int id, const std::vector<Use>& uses) {
    for (const Expr read : traits_[id].reads) {
      const std::vector<Expr> indices = IndicesOf(read);
      const bool irregular = read->padded() || std::ranges::any_of(indices, IsFromData);
      for (const Use& use : uses) {
        uses_[read->temporary()].push_back(
            {use.group, use.stage, flow_.space.Substitute(indices, values_[id].axes, use.indices),
             use.irregular || irregular,
             use.unpacking || (traits_[id].unpacks && use.stage != id)});
      }
    }
  }

  // The value gets loops of its own in the group.
  void AddStage(int id, int group) {
    OpenGroup& open = groups_[group];
    open.weight += traits_[id].weight;
    open.scatters |= values_[id].scatters;
    if (traits_[id].work > traits_[open.group.main].work) open.group.main = id;
    PassOn(id, {{group, id, values_[id].axes}});
  }

  void AddFold(int id, int group, bool sets_tiles) {
    OpenGroup& open = groups_[group];
    open.folds.push_back(id);
    if (!sets_tiles) return;
    open.products.push_back(id);
    if (open.scores < 0) open.scores = traits_[id].SoftmaxOf();
  }

  int StartGroup(int id, bool late) {
    groups_.push_back({.group = {{id}, id, traits_[id].constant},
                       .position = 2 * (id + (late ? Count(values_) : 0)),
                       .late = late});
    const int group = Count(groups_) - 1;
    if (values_[id].body->IsFold()) AddFold(id, group, traits_[id].product);
    // Attention may divide by its sums after its second product.
    if (const int product = traits_[id].tail_of; product >= 0)
      groups_[group].scores = traits_[product].SoftmaxOf();
    AddStage(id, group);
    return group;
  }

  // A part sees to the order of the statements that may meet, or that write what others read.
  void PlaceOutput(int id) {
    const int param = values_[id].output;
    const bool in_place = flow_.whole.params[param].input;
    if (const auto writer = writers_.find(param); writer != writers_.end()) {
      const int group = GroupOf({writer->second});
      groups_[group].group.results.push_back(id);
      return AddStage(id, group);
    }
    const int reader = written_[param].read_after;
    const int group = StartGroup(id, reader < 0);
    groups_[group].in_place = in_place;
    if (reader >= 0) groups_[group].position = std::min(2 * id, 2 * reader - 1);
    if (in_place || written_[param].scatters) writers_[param] = group;
  }

  void Place(int id) {
    const Traits& traits = traits_[id];
    std::vector<Use>& uses = uses_[id];
    const bool has_home = homes_.of_value.contains(id);
    const auto in_setup = [&](const Use& use) { return groups_[GroupOf(use)].group.setup; };
    const bool tangled = IsTangled(uses);
    if (!has_home && !tangled && traits.transient && values_[id].body->IsFold()) {
      for (const int group : GroupsOf(std::exchange(uses, {}))) {
        AddFold(id, group, true);
        AddStage(id, group);
      }
      return;
    }
    if (!has_home && !tangled &&
        (traits.unpacks || traits.transient || traits.spreads ||
         std::ranges::all_of(uses, &Use::unpacking)))
      return PassOn(id, std::exchange(uses, {}));
    if (uses.empty() || tangled || values_[id].snapshot ||
        (traits.constant && !std::ranges::all_of(uses, in_setup))) {
      StartGroup(id, uses.empty());
      return;
    }

    MergeLateGroups(id);
    const std::vector<int> groups = GroupsOf(uses);
    OpenGroup& first = groups_[groups[0]];
    const auto is_first = [&](const Use& use) { return GroupOf(use) == groups[0]; };
    const std::vector<Use> own = Filter(uses, is_first);
    const bool shared = has_home || groups.size() > 1;
    const bool may_store = !first.in_place && !(first.late && groups.size() > 1);
    if (first.weight + traits.weight > kMostWeightOfAPart ||
        !(shared ? may_store && MayStoreToo(id, first, own) : MayJoin(id, first, own))) {
      StartGroup(id, false);
      return;
    }
    std::erase_if(uses, is_first);
    if (shared) first.group.results.push_back(id);
    if (!values_[id].body->IsFold()) {
      first.weight += traits.weight * Count(own);
      return PassOn(id, own);
    }
    if (IsBlockSum(id, own)) {
      ++first.block_sums;
    } else {
      AddFold(id, groups[0], traits.product && !IsStatistic(id, own));
    }
    AddStage(id, groups[0]);
  }

  // True if writing the value out at each use would multiply the size of a part.
  static bool IsTangled(const std::vector<Use>& uses) {
    std::map<int, int> counts;
    return std::ranges::any_of(uses, [&](const Use& use) {
      return ++counts[use.stage] > kMostUsesInAStage || !AreShort(use.indices);
    });
  }

  // Pointwise outputs that share a value, as an optimiser's do, are written in one pass.
  void MergeLateGroups(int id) {
    const std::vector<int> groups = GroupsOf(uses_[id]);
    int weight = 0;
    for (const int group : groups) weight += groups_[group].weight;
    if (groups.size() < 2 || weight > kMostWeightOfAPart) return;
    for (const Use& use : uses_[id]) {
      const OpenGroup& open = groups_[GroupOf(use)];
      if (!open.late || !open.folds.empty() || values_[use.stage].scatters || use.irregular ||
          traits_[use.stage].work != traits_[id].points)
        return;
    }
    for (size_t i = 1; i < groups.size(); ++i) Merge(groups[0], groups[i]);
  }

  void Merge(int group, int other) {
    OpenGroup& open = groups_[group];
    Append(open.group.results, std::move(groups_[other].group.results));
    open.weight += groups_[other].weight;
    open.in_place |= groups_[other].in_place;
    groups_[other].merged_into = group;
  }

  // Such as each layer's count of cached tokens.
  void MergeTinyGroups() {
    std::map<std::vector<Expr>, int> latest;  // By their axes.
    for (int group = 0; group < Count(groups_); ++group) {
      const OpenGroup& open = groups_[group];
      const Value& main = values_[open.group.main];
      if (!open.late || open.merged_into >= 0 || open.group.results.size() > 1 ||
          !open.folds.empty() || open.scatters || traits_[open.group.main].work > kMostTinyPoints)
        continue;
      const auto [entry, fresh] = latest.try_emplace(main.axes, group);
      if (fresh || groups_[entry->second].weight + open.weight > kMostWeightOfAPart ||
          Count(groups_[entry->second].group.results) >= kMostUsesInAStage) {
        entry->second = group;
      } else {
        Merge(entry->second, group);
      }
    }
  }

  // How often the busiest stage computes each element.
  double Repeats(int id, const std::vector<Use>& uses) const {
    std::map<int, double> points;
    double most = 0;
    for (const Use& use : uses) most = std::max(most, points[use.stage] += traits_[use.stage].work);
    return most / traits_[id].points;
  }

  // True if one stage takes each element at most once, so that it need never be in memory.
  bool IsDirect(int id, const std::vector<Use>& uses) const {
    return Repeats(id, uses) <= 1 && std::ranges::all_of(uses, [&](const Use& use) {
             return use.stage == uses[0].stage && !use.irregular;
           });
  }

  // True if it is like a row's maximum or mean: a pass over no more than its users pass over.
  bool IsStatistic(int fold, const std::vector<Use>& uses) const {
    const auto is_per_row = [&](const Use& use) {
      const std::vector<Expr> folded = values_[use.stage].Folded();
      return !use.irregular && !Intersects(IndexSpace::AxesIn(use.indices), folded) &&
             flow_.space.Points(IndexSpace::AxesIn(use.indices)) == traits_[fold].points;
    };
    return std::ranges::all_of(uses, is_per_row) && std::ranges::any_of(uses, [&](const Use& use) {
             return traits_[use.stage].work >= traits_[fold].work;
           });
  }

  bool IsBlockSum(int fold, const std::vector<Use>& uses) const {
    const Expr outer = values_[uses[0].stage].body;
    return IsDirect(fold, uses) && outer->op == Op::kReduce && outer->reduction() == Op::kAdd &&
           traits_[fold].product && traits_[fold].work <= kLongestBlock * traits_[fold].points &&
           (traits_[uses[0].stage].product || !IsFloat(values_[fold].body->type));
  }

  // Two products that can share a tile's loop, and its loads of one operand.
  bool AreSiblings(int a, int b) const {
    const auto operands = [&](int id) {
      return Map(traits_[id].factors,
                 [](Expr factor) { return std::pair(factor->op, factor->id); });
    };
    return traits_[a].work == traits_[b].work &&
           flow_.space.LengthsOf(values_[a].Folded()) ==
               flow_.space.LengthsOf(values_[b].Folded()) &&
           Intersects(operands(a), operands(b));
  }

  bool IsOfAttention(int id, const OpenGroup& open) const {
    const Traits& traits = traits_[id];
    if (open.scores < 0 || id == open.scores) return id == open.scores;
    return !traits.product && (traits.scores == open.scores || traits.statistic_of == open.scores);
  }

  bool MayTakeFold(int fold, const OpenGroup& open, const std::vector<Use>& uses) const {
    if (Count(open.folds) + open.block_sums >= kMostFoldsInAPart) return false;
    if (IsOfAttention(fold, open) || IsBlockSum(fold, uses)) return true;
    if (open.products.empty() && IsStatistic(fold, uses)) return true;
    if (!IsDirect(fold, uses)) return false;
    if (!traits_[fold].product) return open.products.empty();
    // A scatter is a launch of its own in any case.
    if (values_[uses[0].stage].body->IsFold() || open.scatters) return false;
    // Its divisions would not cancel, as they do in a reshape.
    if (Repeats(fold, uses) < 1 && !NodesOf(Op::kMod, uses[0].indices).empty()) return false;
    const int scores = traits_[fold].SoftmaxOf();
    return std::ranges::all_of(open.folds, [&](int other) {
      if (traits_[other].product) return open.folds.size() == 1 && AreSiblings(fold, other);
      return scores >= 0 && traits_[other].scores == scores;
    });
  }

  // True for the like of rsqrt(variance + eps), which is computed once for each row.
  bool IsOfARow(int id, const OpenGroup& open, const std::vector<Use>& uses) const {
    const int fold = traits_[id].row_of;
    return fold >= 0 && open.products.empty() && IsStatistic(fold, uses);
  }

  bool MayJoin(int id, const OpenGroup& open, const std::vector<Use>& uses) const {
    const Traits& traits = traits_[id];
    if (values_[id].body->IsFold()) return MayTakeFold(id, open, uses);
    if (IsOfAttention(id, open)) return true;
    // That product is stored in any case, so this is free as its epilogue.
    if (traits.tail_of >= 0 && !MayTakeFold(traits.tail_of, open, uses)) return false;
    const double repeats = Repeats(id, uses);
    // A part can keep a costly value for several stages only if they read it alike.
    const auto is_alike = [&](const Use& use) {
      return IndexSpace::AxesIn(use.indices).size() == IndexSpace::AxesIn(uses[0].indices).size();
    };
    if (traits.cost > kCostOfStoring && traits.points > 1 && !std::ranges::all_of(uses, is_alike))
      return false;
    if (repeats <= 1 || IsOfARow(id, open, uses)) return true;
    const auto in_product = [&](const Use& use) { return Contains(open.products, use.stage); };
    const auto is_broadcast = [&](const Use& use) {
      return flow_.space.Points(IndexSpace::AxesIn(use.indices)) < traits_[use.stage].work;
    };
    if (traits.cost <= kMostCostOfABroadcast && std::ranges::none_of(uses, in_product) &&
        std::ranges::all_of(uses, is_broadcast))
      return true;
    return (repeats - 1) * traits.cost <= kCostOfStoring &&
           (repeats <= kMostReuseOfAComputedOperand || std::ranges::none_of(uses, in_product));
  }

  // The same, for a value that the group must also store.
  bool MayStoreToo(int id, const OpenGroup& open, const std::vector<Use>& uses) const {
    if (IsOfAttention(id, open)) return traits_[id].points < traits_[open.scores].points;
    if (Count(open.folds) < kMostFoldsInAPart && IsOfARow(id, open, uses)) return true;
    const std::vector<Expr> lengths = flow_.space.LengthsOf(values_[id].axes);
    const auto takes_all = [&](const Use& use) {
      return !use.irregular && flow_.space.IsReshape(use.indices, lengths);
    };
    if (open.scatters || Repeats(id, uses) > 1 || !std::ranges::all_of(uses, takes_all))
      return false;
    // As the sum before a norm is, unless a product can make it.
    const bool is_plain = !values_[id].body->IsFold() && traits_[id].tail_of < 0;
    return open.folds.empty() ? uses.size() == 1 : is_plain && open.products.empty();
  }

  Flow& flow_;
  const std::vector<Value>& values_;
  const std::vector<Traits>& traits_;
  const Homes& homes_;
  std::vector<Written> written_;
  std::vector<std::vector<Use>> uses_;
  std::vector<OpenGroup> groups_;
  std::map<int, int> writers_;  // By parameter, where one group must write all of it.
};

}  // namespace

Grouping ChooseGroups(Flow& flow, const std::vector<Traits>& traits, const Homes& homes) {
  return GroupChooser(flow, traits, homes).Choose();
}

}  // namespace ugtune::cut
