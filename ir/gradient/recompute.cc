#include <algorithm>
#include <tuple>
#include <utility>

#include "base/util.h"
#include "ir/gradient/steps.h"

namespace ugtune::gradient {
namespace {

// A *wide* temporary is a large sum, or a large value that is computed from one. A reduction that
// reads it needs only its own *rows* of it, and those with the same rows can share a copy, unless
// one must wait for all the rows of another.
class Recomputer {
 public:
  Recomputer(Draft& draft, const std::set<int>& chosen, const std::set<int>& compared,
             bool in_one_pass)
      : d_(draft), chosen_(chosen), in_one_pass_(in_one_pass) {
    const auto values = Map(compared, [&](int id) { return draft.ValueOf(id); });
    pinned_ = TemporariesUnder(draft, values, [&](int id) { return !draft.ValueOf(id)->IsFold(); });
  }

  void Run(const std::set<int>& live) {
    for (const int id : live) {
      const Statement temporary = d_.kernel().statements[id];
      const Expr value = temporary.value;
      const bool is_large = d_.IsLarge(temporary.axes) || chosen_.contains(id);
      const std::vector<Expr> reads = NodesOf(Op::kRead, {value});
      const auto is_wide = [&](Expr read) { return wide_.contains(read->temporary()); };
      const auto is_whole = [&](Expr read) { return is_wide(read) && read->vars == value->vars; };
      if (value->op == Op::kReduce ? is_large && !pinned_.contains(id)
                                   : !value->IsFold() && std::ranges::any_of(reads, is_whole)) {
        wide_.insert(id);
        continue;
      }
      // Only the axes that it shares with what is wide are rows.
      Axes rows;
      for (const Expr read : Filter(reads, is_wide)) Append(rows, Except(read->vars, rows));
      rows = Filter(temporary.axes, [&](int axis) { return Contains(rows, axis); });
      const int round = RoundOf(value, rows);
      const auto follows = [&](Expr read) {
        return is_wide(read) || rounds_.contains(read->temporary());
      };
      if (std::ranges::any_of(reads, follows)) rounds_[id] = round;
      const auto is_total = [&](Expr read) { return totals_.contains(read->temporary()); };
      if ((value->IsFold() && value->reduction() != Op::kMax) ||
          std::ranges::any_of(reads, is_total))
        totals_.insert(id);
      if (value->op != Op::kReduce) continue;
      const Expr copy = WithCopies(value, rows, round);
      d_.kernel().statements[id].value = copy;
    }
  }

 private:
  static Axes AllAxesOf(Expr value) { return value->IsFold() ? value->args[0]->vars : value->vars; }

  // The temporary's axes at which a read has one of `rows`.
  Axes RowsOf(Expr read, const Axes& rows) const {
    const Axes& axes = d_.kernel().statements[read->temporary()].axes;
    Axes own;
    for (int i = 0; i < Count(axes); ++i) {
      if (read->args[i]->op == Op::kVar && Contains(rows, read->args[i]->var()))
        own.push_back(axes[i]);
    }
    return own;
  }

  // How many times it must wait for all the rows of an earlier reader.
  int RoundOf(Expr value, const Axes& rows) {
    const auto [entry, fresh] = waits_.try_emplace({value, rows}, 0);
    if (!fresh) return entry->second;
    const std::vector<Expr> reads = NodesOf(Op::kRead, {value});
    int round = 0;
    for (const Expr read : reads) {
      const int id = read->temporary();
      if (wide_.contains(id)) round = std::max(round, RoundOf(d_.ValueOf(id), RowsOf(read, rows)));
      if (!rounds_.contains(id)) continue;
      const bool waits = RowsOf(read, rows).size() < rows.size() ||
                         (in_one_pass_ && totals_.contains(id) && d_.IsLarge(AllAxesOf(value)));
      round = std::max(round, rounds_[id] + (waits ? 1 : 0));
    }
    return entry->second = round;
  }

  Expr WithCopies(Expr value, const Axes& rows, int round) {
    return d_.Rewritten(value, [&](Expr node) -> Expr {
      if (node->op != Op::kRead || !wide_.contains(node->temporary())) return nullptr;
      const Axes own = RowsOf(node, rows);
      if (own.empty() || node->padded()) return node;
      return d_.Read(CopyOf(node->temporary(), own, round), node->args);
    });
  }

  int CopyOf(int id, const Axes& rows, int round) {
    if (const auto found = copies_.find({id, rows, round}); found != copies_.end())
      return found->second;
    const Statement temporary = d_.kernel().statements[id];
    Expr value = WithCopies(temporary.value, rows, round);
    if (value->IsFold()) {
      Node marked = *value;
      marked.integer = Count(d_.kernel().statements);
      value = d_.Intern(std::move(marked));
    }
    const Expr read = d_.Define(temporary.name, temporary.axes, value);
    return copies_[{id, rows, round}] = read->temporary();
  }

  Draft& d_;
  const std::set<int>& chosen_;
  const bool in_one_pass_;
  std::set<int> pinned_;
  std::set<int> totals_;  // Unlike a maximum, these are of no use before their rows have ended.
  std::set<int> wide_;
  std::map<int, int> rounds_;  // Of the other temporaries that depend on a wide one.
  std::map<std::pair<Expr, Axes>, int> waits_;
  std::map<std::tuple<int, Axes, int>, int> copies_;
};

}  // namespace

void RecomputeLargeSums(Draft& draft, const std::vector<Statement>& outputs,
                        const std::set<int>& chosen, const std::set<int>& compared,
                        bool in_one_pass) {
  Recomputer(draft, chosen, compared, in_one_pass).Run(TemporariesUnder(draft, RootsOf(outputs)));
}

}  // namespace ugtune::gradient
