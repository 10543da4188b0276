#include <algorithm>
#include <functional>
#include <span>

#include "base/util.h"
#include "ir/ug/folds.h"
#include "ir/ug/trace.h"

namespace ugtune::ug {
namespace {

// Each element of a running reduction is computed afresh, so the work grows as its length squared.
constexpr int64_t kLongestScan = 4096;

class LoopCloser {
 public:
  LoopCloser(const Ssa& ssa, Trace& trace, const TracedLoop& loop, std::vector<Carried>& carried)
      : ssa_(ssa),
        trace_(trace),
        b_(trace.builder),
        loop_(loop),
        carried_(carried),
        accesses_(trace.accesses.begin() + loop.first_access, trace.accesses.end()) {}

  void Run() {
    // An accumulator can be closed once it depends on no other that is still open.
    std::vector<Carried*> open = Map(carried_, [](Carried& acc) { return &acc; });
    if (Count(open) > kMostParams)
      ssa_.PlaceOf(loop_.line).Refuse("it assigns over {} accumulators", kMostParams);
    while (!open.empty()) {
      if (std::erase_if(open, [&](Carried* acc) { return Close(*acc); }) > 0) continue;
      throw OrderMatters{loop_.line,
                         fmt::format("the accumulator of {} is not a plain sum, product, "
                                     "minimum or maximum",
                                     ssa_.NameOf(open[0]->line))};
    }
    std::map<int, std::vector<Access*>> by_memory;
    for (Access& access : accesses_) by_memory[access.memory].push_back(&access);
    for (const auto& [memory, pair] : by_memory) {
      if (pair.size() == 2) HoistAccumulation(*pair[0], *pair[1]);
    }
  }

 private:
  Expr At(Expr value, Expr counter) {
    return Substitution(b_, {{loop_.counter->var(), counter}})(value);
  }

  Expr Folded(Expr before, const Fold& fold, Expr counter, Expr guard) {
    const Expr identity = b_.Identity(fold.op, before->type);
    const Expr total = trace_.Reduce(fold.op, b_.Select(guard, fold.term, identity), {counter});
    return before == identity ? total : b_.Apply(fold.op, {before, total});
  }

  // Every expression of the body that is still in use.
  std::vector<Expr*> Slots() {
    std::vector<Expr*> slots;
    for (Access& access : accesses_) {
      Append(slots, {&access.index, &access.guard});
      if (access.value != nullptr) slots.push_back(&access.value);
    }
    for (Carried& acc : carried_) slots.push_back(&acc.value);
    return slots;
  }

  std::vector<Expr> Values(const Expr* except = nullptr) {
    return Map(Filter(Slots(), [&](Expr* slot) { return slot != except; }),
               [](Expr* slot) { return *slot; });
  }

  bool IsUsed(Expr start, const Expr* except) {
    return UsersOf(start, Values(except)).contains(start);
  }

  void Replace(Expr start, Expr value) {
    Rewriter rewriter(b_, [&](Expr node, Rewriter&) -> Expr {
      return node == start ? value : (node->serial < start->serial ? node : nullptr);
    });
    for (Expr* slot : Slots()) {
      *slot = rewriter(*slot);
      if ((*slot)->depth > kMostDepth)
        ssa_.PlaceOf(loop_.line).Refuse("it is over {} operators deep", kMostDepth);
    }
  }

  bool DependsOnOthers(const Carried& acc) const {
    const auto is_new = [&](Expr node) { return node->serial >= carried_[0].start->serial; };
    return std::ranges::any_of(Reachable({acc.value}, is_new), [&](Expr node) {
      return node->op == Op::kScalar && node != acc.start && is_new(node);
    });
  }

  bool Close(Carried& acc) {
    if (DependsOnOthers(acc)) return false;

    const Expr step = b_.Sub(loop_.counter, loop_.first);
    const auto times = [&](Expr count, Expr term) {
      return b_.Add(acc.before, b_.Mul(b_.Cast(term->type, count), term));
    };
    const auto previous = [&](Expr steps) {
      return b_.Select(b_.Less(steps, 1), acc.before,
                       At(acc.value, b_.Add(b_.Add(loop_.first, steps), -1)));
    };
    Expr as_a_step_begins = acc.before;
    Expr after = acc.before;
    if (UsersOf(acc.start, {acc.value}).empty()) {
      as_a_step_begins = previous(step);
      after = previous(loop_.trips);
    } else if (const std::optional<Fold> fold = AsFold(b_, acc.value, acc.start); !fold) {
      return false;
    } else if (fold->term == nullptr) {
      // It keeps its value.
    } else if (fold->op == Op::kAdd && IsInteger(fold->term->type) &&
               !fold->term->Uses(loop_.counter)) {
      as_a_step_begins = times(step, fold->term);
      after = times(loop_.trips, fold->term);
    } else {
      after = Folded(acc.before, *fold, loop_.counter, loop_.guard);
      if (!IsUsed(acc.start, &acc.value)) {
        acc.value = after;
        return true;
      }
      if (loop_.counter->extent() > kLongestScan) {
        throw OrderMatters{loop_.line, fmt::format("its body reads the running value of {}",
                                                   ssa_.NameOf(acc.line))};
      }
      const Expr earlier = trace_.NewVar(loop_.counter->extent());
      as_a_step_begins = Folded(acc.before, {fold->op, At(fold->term, earlier)}, earlier,
                                b_.And(At(loop_.guard, earlier), b_.Less(earlier, loop_.counter)));
    }
    acc.value = after;
    Replace(acc.start, as_a_step_begins);
    return true;
  }

  int NumberOf(const Access& access) const {
    return static_cast<int>(&access - trace_.accesses.data());
  }

  // The conjuncts of `test` that `keep` accepts.
  Expr TestsOf(Expr test, const std::function<bool(Expr)>& keep) {
    Expr kept = b_.Bool(true);
    for (const Expr part : Filter(Conjuncts(test), keep)) kept = b_.And(kept, part);
    return kept;
  }

  // With no step at all, the element would not be touched, and might lie outside the buffer. A test
  // of data, or of the counter alone, has no bearing on that.
  bool SomeStepMayRun(Expr fixed, Expr varying) {
    const auto is_local = [&](Expr test) {
      return !Contains(Conjuncts(loop_.guard), test) &&
             (test->reads_memory || test->vars.size() == 1);
    };
    const Expr others = TestsOf(varying, std::not_fn(is_local));
    IndexSolver& solver = trace_.solver;
    return solver.Never(b_.And(fixed, b_.Not(At(others, loop_.first)))) &&
           solver.Never(b_.Less(loop_.trips, 1)) && !solver.Never(TestsOf(varying, is_local));
  }

  // y[i] += f(k), for each step k of this loop, becomes y[i] += sum[k](f(k)) at its first step.
  void HoistAccumulation(Access& load, Access& store) {
    const int counter = loop_.counter->var();
    if (load.guard != store.guard || load.phase != store.phase || load.phase->Uses(counter) ||
        !Contains(load.loops, counter))
      return;
    const int number = NumberOf(load);
    const std::optional<Fold> fold = FoldInMemory(trace_, number, NumberOf(store));
    if (!fold) return;
    std::vector<Expr> others = Values(&store.value);
    others.push_back(fold->term);
    if (std::ranges::count(NodesOf(Op::kRead, others), number, &Node::temporary) > 0) return;

    const auto uses_counter = [&](Expr test) { return test->Uses(counter); };
    const Expr fixed = TestsOf(store.guard, std::not_fn(uses_counter));
    Expr varying = TestsOf(store.guard, uses_counter);
    if (trace_.OffsetOf(load)->Uses(counter)) {
      const Expr chosen = VisitEveryElement(load, store);
      if (chosen == nullptr) return;
      varying = b_.And(varying, chosen);
    } else if (!SomeStepMayRun(fixed, varying)) {
      return;
    }
    for (Access* access : {&load, &store}) {
      std::erase(access->loops, counter);
      access->guard = fixed;
      access->index = At(access->index, b_.Int(0));
      access->time = At(access->time, b_.Int(0));
    }
    store.value = Folded(trace_.ReadOf(number), *fold, loop_.counter, varying);
  }

  // Turns y[ids[k]] into y[e], in a new loop over every e, and gives the test ids[k] == e. Null if
  // the offset has another form, or may yet become a scatter.
  Expr VisitEveryElement(Access& load, Access& store) {
    const Expr offset = trace_.OffsetOf(load);
    const Linear moving =
        Linear::Of(offset).Where([&](Expr term, int64_t) { return term->Uses(loop_.counter); });
    if (!trace_.not_scattered.contains(load.memory) || moving.terms.size() != 1) return nullptr;
    const auto [term, stride] = moving.terms[0];
    Access anywhere = store;
    const Expr element = term->reads_memory ? trace_.LoopOverValues(term, anywhere) : nullptr;
    if (element == nullptr) return nullptr;
    for (const int var : element->vars) trace_.loop_lines[var] = loop_.line;
    load.loops = store.loops = anywhere.loops;
    load.index = store.index = b_.Add(offset, b_.Mul(b_.Sub(element, term), stride));
    return b_.Apply(Op::kEq, {term, element});
  }

  const Ssa& ssa_;
  Trace& trace_;
  Builder& b_;
  const TracedLoop& loop_;
  std::vector<Carried>& carried_;
  std::span<Access> accesses_;
};

}  // namespace

void CloseLoop(const Ssa& ssa, Trace& trace, const TracedLoop& loop,
               std::vector<Carried>& carried) {
  LoopCloser(ssa, trace, loop, carried).Run();
}

}  // namespace ugtune::ug
