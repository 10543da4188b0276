#include <algorithm>
#include <span>

#include "base/util.h"
#include "ir/ug/trace.h"

namespace ugtune::ug {
namespace {

// Each element of a running reduction is computed afresh, so the work grows as its length squared.
constexpr int64_t kLongestScan = 4096;

// A value as `start` folded with a term. The term is null if the value is `start` itself.
struct Fold {
  Op op = Op::kAdd;
  Expr term = nullptr;
};

// The nodes under `roots` that use `start`. None is older than it.
absl::flat_hash_set<Expr> UsersOf(Expr start, const std::vector<Expr>& roots) {
  absl::flat_hash_set<Expr> users;
  for (const Expr node :
       Reachable(roots, [&](Expr node) { return node->serial > start->serial; })) {
    if (node == start || std::ranges::any_of(node->args, [&](Expr a) { return users.contains(a); }))
      users.insert(node);
  }
  return users;
}

std::optional<Fold> MatchFold(Builder& b, Expr value, Expr start,
                              const absl::flat_hash_set<Expr>& users) {
  if (value == start) return Fold{};
  const std::vector<Expr>& args = value->args;
  const auto uses = [&](Expr arg) { return users.contains(arg); };
  if (value->op == Op::kSelect && !uses(args[0]) && uses(args[1]) && uses(args[2])) {
    // The branch that runs goes on from the one that is skipped.
    const std::optional<Fold> before = MatchFold(b, args[2], start, users);
    const std::optional<Fold> step = MatchFold(b, args[1], args[2], UsersOf(args[2], {args[1]}));
    if (!before || !step || step->term == nullptr ||
        (before->term != nullptr && before->op != step->op))
      return std::nullopt;
    const Expr term = b.Select(args[0], step->term, b.Identity(step->op, value->type));
    return Fold{step->op, before->term == nullptr ? term : b.Apply(step->op, {before->term, term})};
  }
  const Op op = value->op == Op::kSub ? Op::kAdd : value->op;
  if ((op != Op::kAdd && op != Op::kMul && op != Op::kMin && op != Op::kMax) ||
      uses(args[0]) == uses(args[1]) || (value->op == Op::kSub && uses(args[1])))
    return std::nullopt;
  const Expr other = args[uses(args[0]) ? 1 : 0];
  const std::optional<Fold> inner = MatchFold(b, args[uses(args[0]) ? 0 : 1], start, users);
  if (!inner || (inner->term != nullptr && inner->op != op)) return std::nullopt;
  if (inner->term != nullptr) return Fold{op, b.Apply(value->op, {inner->term, other})};
  return Fold{op, value->op == Op::kSub ? b.Neg(other) : other};
}

std::optional<Fold> AsFold(Builder& b, Expr value, Expr start) {
  const std::optional<Fold> fold = MatchFold(b, value, start, UsersOf(start, {value}));
  return fold && fold->term != nullptr && !UsersOf(start, {fold->term}).empty() ? std::nullopt
                                                                                : fold;
}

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
      if (pair.size() == 2 && pair[0]->value == nullptr && pair[1]->value != nullptr)
        HoistAccumulation(*pair[0], *pair[1]);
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

  // y[i] += f(k), for each step k of this loop, becomes y[i] += sum[k](f(k)) at its first step.
  void HoistAccumulation(Access& load, Access& store) {
    const int counter = loop_.counter->var();
    const auto offset = [&](const Access& access) {
      const Expr index = access.index;
      return index->op == Op::kCast ? trace_.solver.Widened(index->args[0]) : index;
    };
    if (offset(load) != offset(store) || offset(load)->Uses(counter) || load.loops != store.loops ||
        load.guard != store.guard || load.phase != store.phase || load.phase->Uses(counter) ||
        !Contains(load.loops, counter))
      return;
    const int number = static_cast<int>(&load - trace_.accesses.data());
    const std::vector<Expr> olds = Filter(NodesOf(Op::kRead, Values()),
                                          [&](Expr read) { return read->temporary() == number; });
    if (olds.size() != 1 || IsUsed(olds[0], &store.value)) return;
    const std::optional<Fold> fold = AsFold(b_, store.value, olds[0]);
    if (!fold || fold->term == nullptr || !olds[0]->Uses(counter)) return;

    Expr varying = b_.Bool(true);
    Expr fixed = b_.Bool(true);
    for (const Expr test : Conjuncts(store.guard)) {
      Expr& part = test->Uses(counter) ? varying : fixed;
      part = b_.And(part, test);
    }
    // With no step at all, the element would not be touched, and might lie outside the buffer.
    if (!trace_.solver.Never(b_.And(fixed, b_.Not(At(varying, loop_.first)))) ||
        !trace_.solver.Never(b_.Less(loop_.trips, 1)))
      return;

    for (Access* access : {&load, &store}) {
      std::erase(access->loops, counter);
      access->guard = fixed;
      access->index = At(access->index, b_.Int(0));
      access->time = At(access->time, b_.Int(0));
    }
    store.value = Folded(trace_.ReadOf(number), *fold, loop_.counter, varying);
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
