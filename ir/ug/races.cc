#include "ir/ug/inverse.h"

namespace ugtune::ug {

void RefuseRace(const Ssa& ssa, Trace& trace, const Access& store, const Inverse& inverse,
                const Access& other) {
  if (trace.extents[Trace::kBlock] == 1 && trace.extents[Trace::kThread] == 1) return;
  if (inverse.IsOneToOne() && store.index == other.index && store.guard == other.guard &&
      store.loops == other.loops)
    return;
  Builder& b = trace.builder;
  const Inverse::Run run = inverse.AnyAt(other.index);
  Rewriter at_store = Substitution(b, run.point);
  const auto same = [&](Expr a, Expr c) { return b.Equals(b.Sub(a, c), 0); };
  const auto differs = [&](Expr var) { return b.Not(same(at_store(var), var)); };
  const Expr block = trace.Var(Trace::kBlock);
  const Expr thread = trace.Var(Trace::kThread);
  const Expr meet = b.And(other.guard, run.exists);
  const Expr unordered = b.And(differs(thread), same(at_store(store.phase), other.phase));

  for (const bool across_blocks : {false, true}) {
    const IndexSolver::Finding race = trace.solver.Find(b.And(
        meet, across_blocks ? differs(block) : b.And(same(at_store(block), block), unordered)));
    if (race.answer == IndexSolver::Answer::kNever) continue;
    const std::string& memory = trace.memories[store.memory].name;
    const Place place = ssa.PlaceOf(store.line);
    if (race.answer == IndexSolver::Answer::kUnknown) {
      place.Refuse("it may race with {} on {}: their offsets cannot be proven apart",
                   ssa.NameOf(other.line), memory);
    }
    Rewriter at_race(b, [&](Expr node, Rewriter&) -> Expr {
      if (node->op != Op::kVar) return nullptr;
      return race.point.contains(node->var()) ? race.point.at(node->var()) : b.Int(0);
    });
    const char* runner = across_blocks ? "block" : "thread";
    const Expr who = across_blocks ? block : thread;
    place.Refuse("data race on {}[{}]: {} {} writes it here, and {} {} {} it in {}, {}", memory,
                 at_race(other.index)->integer, runner, at_race(at_store(who))->integer, runner,
                 at_race(who)->integer, other.value == nullptr ? "reads" : "writes",
                 ssa.NameOf(other.line),
                 across_blocks ? "and blocks run in no order" : "with no barrier between them");
  }
}

}  // namespace ugtune::ug
