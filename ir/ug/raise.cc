// From a trace to a Kernel: each load from written memory becomes the value of the last store to
// its element, and each output what its elements hold at the end.
#include <algorithm>

#include "base/util.h"
#include "ir/expr/assumptions.h"
#include "ir/ug/inverse.h"
#include "ir/ug/kernel_writer.h"
#include "ir/ug/scatters.h"

namespace ugtune::ug {
namespace {

// Each costs another trace.
constexpr int kMostUnrolledLoops = 32;
constexpr int kMostMemoriesNotScattered = 32;
// Of loads and stores that may touch one element, each of which takes some algebra.
constexpr int kMostPairs = 200'000;
// For an irregular store, each element searches for its writer.
constexpr int64_t kMostSearchWork = int64_t{1} << 32;

// Thrown at a store whose offset is from data, if other accesses keep it from being a scatter.
struct NotAScatter {
  int line = 0;
  int memory = 0;
};

std::vector<int> SharedLoops(const Access& a, const Access& b) {
  return Filter(a.loops, [&](int loop) { return Contains(b.loops, loop); });
}

class Raiser {
 public:
  Raiser(const Ssa& ssa, Trace& trace)
      : ssa_(ssa),
        trace_(trace),
        b_(trace.builder),
        kernel_(KernelNamed(ssa.code.name())),
        live_(trace.memories.size()),
        resolve_(b_, [this](Expr node, Rewriter& self) { return Resolved(node, self); }) {}

  Kernel Run() {
    for (const Memory& memory : trace_.memories) {
      if (memory.IsLocal()) break;
      kernel_.params.push_back(Argument(Count(kernel_.params), memory.type));
      kernel_.params.back().output = memory.written;
    }
    for (int i = 0; i < Count(trace_.accesses); ++i) Add(i);
    for (const std::vector<Live>& accesses : live_) {
      for (const Live& load : accesses) {
        if (!load.IsStore()) RequireOrder(load);
      }
    }
    for (int arg = 0; arg < Count(kernel_.params); ++arg) AddOutputs(arg);
    RequireAtMost(Count(draft_.outputs), kMostStatements, "stores");
    WriteStatements(draft_, kernel_);
    MarkInputs(kernel_);
    return std::move(kernel_);
  }

 private:
  // An access that runs, to memory that the kernel writes.
  struct Live : Access {
    int number = 0;
    Interval span;
    Expr written_at = nullptr;  // For a load, the time of the store that it was taken to read.

    bool IsStore() const { return value != nullptr; }
    bool IsStoreFromData() const { return IsStore() && index->reads_memory; }
  };

  Expr Resolved(Expr node, Rewriter& self) {
    if (node->op == Op::kCast && node->type == DType::kI64)
      return trace_.solver.Widened(self(node->args[0]));
    if (node->op != Op::kRead) return nullptr;
    const Access& load = trace_.accesses[node->temporary()];
    if (!loaded_.contains(node->temporary())) {
      const std::vector<int> shared = SharedLoops(load, trace_.accesses[loaded_.size()]);
      const std::string reason = fmt::format(
          "an accumulator brings what {} loads into the next step", ssa_.NameOf(load.line));
      if (shared.empty())
        ssa_.PlaceOf(load.line).Refuse("the result depends on a loop's order: {}", reason);
      throw OrderMatters{trace_.loop_lines.at(shared.back()), reason};
    }
    const std::vector<int> vars = trace_.VarsOf(load);
    Point point;
    for (size_t i = 0; i < vars.size(); ++i) point[vars[i]] = self(node->args[i]);
    return Substitution(b_, point)(loaded_.at(node->temporary()));
  }

  void CheckSize(const Access& access, Expr value) const {
    if (value->depth > kMostDepth || b_.size() > 2 * kMostNodes) {
      ssa_.PlaceOf(access.line)
          .Refuse(
              "with what it reads back from memory, the kernel has over {} nodes, or is over {} "
              "deep",
              kMostNodes, kMostDepth);
    }
  }

  // Also lengthens an argument to hold it. Nothing if the access never runs.
  std::optional<Interval> SpanOf(const Access& access) {
    const std::optional<IndexSolver::Reach> reach =
        trace_.solver.ReachOf(access.index, access.guard);
    if (!reach) return std::nullopt;
    const Memory& memory = trace_.memories[access.memory];
    const Place place = ssa_.PlaceOf(access.line);
    const auto [first, last] = reach->range;
    if (access.index->reads_memory && (first < 0 || last >= INT32_MAX)) {
      place.Refuse(
          "its offset depends on data, so the length of {} is unknown; clamp it with Min and Max",
          memory.name);
    }
    if (first < 0 || last > INT32_MAX || (memory.IsLocal() && last >= memory.local_size)) {
      place.Refuse("it {} element {} of {}, which is outside it",
                   reach->exact ? "touches" : "may touch", first < 0 ? first : last, memory.name);
    }
    if (!memory.IsLocal()) {
      int64_t& length = kernel_.params[access.memory].shape[0];
      length = std::max(length, last + 1);
    }
    return reach->range;
  }

  bool MayMeet(const Live& a, const Live& b) {
    if (a.span.max < b.span.min || b.span.max < a.span.min) return false;
    if (++pairs_ > kMostPairs) {
      ssa_.PlaceOf(a.line).Refuse("over {} pairs of accesses may touch one element of {}",
                                  kMostPairs, trace_.memories[a.memory].name);
    }
    CheckSize(a, a.index);
    return true;
  }

  const Inverse& InverseOf(const Live& store, const std::vector<int>& pinned) {
    return inverses_.try_emplace({store.number, pinned}, trace_, store, pinned).first->second;
  }
  // Leaves any of its runs that could touch the asker's memory.
  std::vector<int> PinnedFor(const Live& store) const {
    return trace_.memories[store.memory].IsLocal() ? std::vector{Trace::kBlock}
                                                   : std::vector<int>{};
  }
  const Inverse& InverseOf(const Live& store) { return InverseOf(store, PinnedFor(store)); }

  void RequireNoRace(const Live& store, const Live& other) {
    if (!store.IsStoreFromData() && !other.IsStoreFromData())
      return RefuseRace(ssa_, trace_, store, InverseOf(store), other);
    const Access anywhere = AtAnyData(trace_, store);
    const Inverse inverse(trace_, anywhere, PinnedFor(store));
    RefuseRace(ssa_, trace_, anywhere, inverse, AtAnyData(trace_, other));
  }

  // An argument's first access decides. If data lets a scatter's threads meet, they take turns.
  bool AddToScatters(const Live& access) {
    const auto [entry, first] = scatters_.try_emplace(access.memory);
    std::map<int, Expr>& terms = entry->second;
    if (first && access.index->reads_memory && !trace_.memories[access.memory].IsLocal())
      terms = ScattersInto(trace_, access.memory);
    if (!terms.empty() && access.IsStore()) {
      const Expr term = terms.at(access.number);
      Access store = access;
      if (term != nullptr) store.value = resolve_(term);
      draft_.outputs.push_back(ScatterOutput(trace_, store, access.span, term != nullptr));
    }
    return !terms.empty();
  }

  void Add(int number) {
    Live access = {trace_.accesses[number], number};
    const Memory& memory = trace_.memories[access.memory];
    access.guard = resolve_(access.guard);
    access.index = resolve_(access.index);
    if (access.IsStore()) CheckSize(access, access.value = resolve_(access.value));
    loaded_[number] = b_.Number(0, memory.type);
    const std::optional<Interval> span = SpanOf(access);
    if (!span || !memory.written) return;
    access.span = *span;
    if (AddToScatters(access)) return;
    if (access.IsStoreFromData() && !trace_.not_scattered.contains(access.memory))
      throw NotAScatter{access.line, access.memory};
    std::vector<Live>& earlier = live_[access.memory];
    if (Count(earlier) > 2 * kMostStatements)
      ssa_.PlaceOf(access.line)
          .Refuse("over {} loads and stores touch {}", 2 * kMostStatements, memory.name);
    if (access.IsStore()) RequireNoRace(access, access);
    for (const Live& other : earlier) {
      const Live& store = access.IsStore() ? access : other;
      if (store.IsStore() && MayMeet(access, other))
        RequireNoRace(store, access.IsStore() ? other : access);
    }
    if (!access.IsStore()) CheckSize(access, loaded_[number] = Contents(access, {Trace::kBlock}));
    earlier.push_back(std::move(access));
  }

  // A reduction goes through a temporary, so that it is not computed again for each reader.
  Expr ValueOf(const Live& store, const Point& point, bool may_share) {
    const auto is_itself = [&](const auto& entry) {
      return entry.second == trace_.Var(entry.first);
    };
    if (std::ranges::all_of(point, is_itself)) return store.value;
    Rewriter at_point = Substitution(b_, point);
    if (!may_share) return at_point(store.value);
    const auto [entry, fresh] = temporaries_.try_emplace(store.number, -1);
    if (fresh && !NodesOf(Op::kReduce, {store.value}).empty()) {
      entry->second = Count(draft_.temporaries);
      Draft::Temporary& temporary =
          draft_.temporaries.emplace_back(Draft::Temporary{.value = store.value});
      for (const int var : store.value->vars) temporary.vars.push_back(trace_.Var(var));
    }
    if (entry->second < 0) return at_point(store.value);
    return b_.Read(entry->second, store.value->type,
                   at_point(draft_.temporaries[entry->second].vars), b_.Bool(true));
  }

  // What `load` finds, if later stores in the text come later in time, and if the loops that it
  // shares with a store are at the same step. RequireOrder checks both.
  Expr Contents(Live& load, const std::vector<int>& pinned) {
    const Memory& memory = trace_.memories[load.memory];
    Assumptions assumed(b_);
    assumed.Add(load.guard);
    std::vector<std::array<Expr, 3>> choices;  // A test, and the value and time if it holds.
    Expr value = memory.IsLocal() ? b_.Number(0, memory.type)
                                  : b_.Load(load.memory, memory.type, load.index, b_.Bool(true));
    load.written_at = b_.Int(-1);
    Expr unwritten = load.guard;
    const std::vector<Live>& earlier = live_[load.memory];
    for (auto store = earlier.rbegin(); store != earlier.rend(); ++store) {
      if (!store->IsStore() || !MayMeet(load, *store)) continue;
      std::vector<int> same = SharedLoops(load, *store);
      Append(same, pinned);
      const Inverse& inverse = InverseOf(*store, same);
      if (inverse.SearchedPoints() > 1 &&
          Product({inverse.SearchedPoints(), load.span.max - load.span.min + 1}) > kMostSearchWork)
        ssa_.PlaceOf(store->line).Refuse("its offsets are too irregular to schedule at this size");
      Inverse::Run run = inverse.LastAt(load.index);
      const Expr exists = assumed.Simplify(run.exists);
      if (trace_.solver.Never(b_.And(unwritten, exists))) continue;
      for (auto& [var, at] : run.point) at = assumed.Simplify(at);
      const Expr stored = ValueOf(*store, run.point, !pinned.empty());
      const Expr time = Substitution(b_, run.point)(store->time);
      CheckSize(load, unwritten = b_.And(unwritten, b_.Not(exists)));
      if (trace_.solver.Never(unwritten)) {
        value = stored;
        load.written_at = time;
        break;
      }
      choices.push_back({exists, stored, time});
    }
    for (auto choice = choices.rbegin(); choice != choices.rend(); ++choice) {
      value = b_.Select((*choice)[0], (*choice)[1], value);
      load.written_at = b_.Select((*choice)[0], (*choice)[2], load.written_at);
    }
    return value;
  }

  // The outermost loop that `store` shares with the load, or else with another store.
  std::optional<int> LoopThatMayReorder(const Live& store, const Live& load) const {
    if (const std::vector<int> shared = SharedLoops(store, load); !shared.empty()) return shared[0];
    for (const Live& other : live_[store.memory]) {
      if (!other.IsStore() || other.number == store.number || store.loops.empty()) continue;
      if (const std::vector<int> shared = SharedLoops(store, other); !shared.empty())
        return shared[0];
    }
    return std::nullopt;
  }

  // No store may come between the one that a load was taken to read and the load.
  void RequireOrder(const Live& load) {
    for (const Live& store : live_[load.memory]) {
      if (!store.IsStore() || store.loops.empty() || !MayMeet(load, store)) continue;
      const std::optional<int> outermost = LoopThatMayReorder(store, load);
      if (!outermost) continue;
      const Inverse::Run run = InverseOf(store).AnyAt(load.index);
      const Expr time = Substitution(b_, run.point)(store.time);
      const Expr between = b_.And(b_.And(load.guard, run.exists),
                                  b_.And(b_.Less(load.written_at, time), b_.Less(time, load.time)));
      if (trace_.solver.Never(between)) continue;
      // The loop to blame is the outermost in which the two can be at different steps.
      int loop = *outermost;
      for (const int counter : SharedLoops(store, load)) {
        loop = counter;
        const Expr apart = b_.Apply(Op::kNe, {run.point.at(counter), trace_.Var(counter)});
        if (!trace_.solver.Never(b_.And(between, apart))) break;
      }
      const std::string& memory = trace_.memories[load.memory].name;
      throw OrderMatters{
          trace_.loop_lines.at(loop),
          SharedLoops(store, load).empty()
              ? fmt::format("{} overwrites what another step stored in {}", ssa_.NameOf(store.line),
                            memory)
              : fmt::format("{} reads what {} wrote to {} in an earlier step",
                            ssa_.NameOf(load.line), ssa_.NameOf(store.line), memory)};
    }
  }

  // One statement for each store, if each has a lattice of its own.
  bool AddLatticeOutputs(int arg) {
    struct Written {
      const Live* store;
      Inverse::Lattice lattice;
    };
    std::vector<Written> all;
    for (const Live& store : live_[arg]) {
      if (!store.IsStore()) continue;
      std::optional<Inverse::Lattice> lattice = InverseOf(store).AsLattice();
      if (!lattice) return false;
      std::erase_if(all, [&](const Written& old) {
        return old.lattice.elements == lattice->elements &&
               (SharedLoops(*old.store, store).empty() ||
                (old.store->index == store.index && old.store->loops == store.loops));
      });
      for (const Written& old : all) {
        if (!old.lattice.elements.DisjointFrom(lattice->elements)) return false;
      }
      all.push_back({&store, std::move(*lattice)});
    }
    for (const auto& [store, lattice] : all) {
      const Expr value = ValueOf(*store, lattice.point, temporaries_.contains(store->number));
      draft_.outputs.push_back({arg, lattice.vars, lattice.elements, value});
    }
    return true;
  }

  // Otherwise one statement gives every element from the first that is written to the last.
  void AddOutputs(int arg) {
    if (AddLatticeOutputs(arg)) return;
    Live end = {{.memory = arg, .guard = b_.Bool(true), .time = b_.Int(kMostLoopPoints)}};
    end.span = {INT64_MAX, 0};
    for (const Live& store : live_[arg]) {
      if (!store.IsStore()) continue;
      end.line = store.line;
      end.span = Hull(end.span, store.span);
    }
    const Expr element = trace_.NewVar(end.span.max - end.span.min + 1);
    end.index = b_.Add(element, end.span.min);
    Draft::Output output = {
        .param = arg, .written = {.offset = end.span.min}, .value = Contents(end, {})};
    CheckSize(end, output.value);
    RequireOrder(end);
    if (!element->IsConst())
      output = {arg, {element}, {{element->integer}, {1}, end.span.min}, output.value};
    draft_.outputs.push_back(output);
  }

  const Ssa& ssa_;
  Trace& trace_;
  Builder& b_;
  Kernel kernel_;
  Draft draft_;
  std::vector<std::vector<Live>> live_;          // By memory, in the order of the text.
  std::map<int, Expr> loaded_;                   // By access.
  std::map<int, int> temporaries_;               // By access; -1 for one that needs none.
  std::map<int, std::map<int, Expr>> scatters_;  // By memory. See ScattersInto.
  std::map<std::pair<int, std::vector<int>>, Inverse> inverses_;
  int pairs_ = 0;
  Rewriter resolve_;
};

}  // namespace

Kernel Raise(const Ssa& ssa) {
  std::set<int> not_scattered;
  for (std::map<int, std::string> unrolled;;) {
    try {
      Trace trace;
      trace.not_scattered = not_scattered;
      Execute(ssa, unrolled, trace);
      return Raiser(ssa, trace).Run();
    } catch (const OrderMatters& loop) {
      if (!unrolled.emplace(loop.loop_line, loop.reason).second ||
          Count(unrolled) > kMostUnrolledLoops)
        ssa.PlaceOf(loop.loop_line)
            .Refuse("the result depends on this loop's order: {}", loop.reason);
    } catch (const NotAScatter& store) {
      not_scattered.insert(store.memory);
      if (Count(not_scattered) > kMostMemoriesNotScattered) {
        ssa.PlaceOf(store.line)
            .Refuse("over {} buffers have stores at offsets from data among other accesses",
                    kMostMemoriesNotScattered);
      }
    }
  }
}

}  // namespace ugtune::ug
