// Each slot of a ring has two barriers. `full` completes a phase when the slot's bytes have
// arrived, and `empty` when every warp is done with them.
#include <algorithm>

#include "codegen/passes/passes.h"

namespace ugtune {
namespace {

constexpr int kMultiprocessorRegisters = 65536;
// What a thread can be given: a multiple of 8, within these.
constexpr int kFewestRegisters = 24;
constexpr int kMostRegisters = 240;

// Counts a ring's steps on one side, modulo two rounds. It runs on from one loop or tile to the
// next.
class Cursor {
 public:
  Cursor(Routine& routine, const Ring& ring, const std::string& name)
      : b_(*routine.builder),
        ring_(ring),
        count_(b_.Load(routine.NewBuffer({name, DType::kU32, Space::kRegister, 1}), DType::kU32,
                       b_.Int(0))) {}

  Stmt Start() const { return Set(b_.Int(0, DType::kU32)); }
  Stmt Advance() const {
    return Set(b_.Select(b_.Equals(count_, 2 * ring_.depth - 1), b_.Int(0, DType::kU32),
                         b_.Add(count_, 1)));
  }
  Expr Slot(int back = 0) const {
    const Expr count = back == 0 ? count_ : b_.Add(count_, ring_.depth - back);
    return b_.Cast(DType::kI64, b_.Mod(count, ring_.depth));
  }
  Rewriter InSlot() const {
    return Substitution(b_, ring_.depth == 1 ? std::map<int, Expr>()
                                             : std::map<int, Expr>{{ring_.slot->var(), Slot()}});
  }
  Intrinsic::Operand Full() const { return AddressOf(ring_.barriers, Slot()); }
  Intrinsic::Operand Empty(int back = 0) const {
    return AddressOf(ring_.barriers, b_.Add(Slot(back), ring_.depth));
  }
  // The parity of this round, or of the one before. A fresh barrier counts as having ended that.
  Expr Parity(bool before) const {
    const Expr even = b_.Less(count_, ring_.depth);
    return b_.Cast(DType::kI32, before ? even : b_.Not(even));
  }

 private:
  Stmt Set(Expr value) const {
    return Assign{{{count_->buffer(), b_.Int(0), value, b_.Bool(true)}}};
  }

  Builder& b_;
  const Ring& ring_;
  Expr count_;
};

// The copy engine may not overwrite what ordinary loads have read until they are fenced.
Block WithFencedLoads(Block block, const std::vector<int>& tiles) {
  bool loads = false;
  for (Stmt& stmt : block) {
    if (stmt.As<If>() != nullptr || stmt.As<Ring>() != nullptr) {
      for (Block* inner : stmt.Blocks()) *inner = WithFencedLoads(std::move(*inner), tiles);
      continue;
    }
    for (const Block one = {stmt}; const Assign* assign : All<Assign>(one))
      loads |= Intersects(ReadBy({*assign}), tiles);
  }
  if (loads) block.emplace_back(Intrinsic{"proxy_fence"});
  return block;
}

class RingLowering {
 public:
  explicit RingLowering(Routine& routine) : routine_(routine), b_(*routine.builder) {
    for (const Ring* ring : All<Ring>(routine.body)) {
      sides_.emplace(ring->barriers,
                     Sides{Cursor(routine, *ring, "filled"), Cursor(routine, *ring, "used")});
    }
  }

  Block Run() {
    Block block = Prepare();
    Block consumer = Consumer(routine_.body, nullptr);
    if (!routine_.has_producer) {
      Append(block, std::move(consumer));
      return block;
    }
    const int threads = std::exchange(routine_.threads, routine_.threads + kWarpgroupThreads);
    consumer = RewriteBottomUp(std::move(consumer), [&](Stmt stmt) -> Block {
      return {stmt.As<Barrier>() == nullptr ? std::move(stmt) : Barrier{threads}};
    });
    const Expr warp = routine_.Warp();
    const Expr leads = b_.And(b_.Equals(warp, threads / kWarpThreads), IsFirstLane());
    If roles = {b_.Less(warp, threads / kWarpThreads),
                std::move(consumer),
                {If{leads, Producer(routine_.body), {}}}};
    ShareRegisters(roles, threads);
    block.emplace_back(std::move(roles));
    return block;
  }

 private:
  struct Sides {
    Cursor filled;
    Cursor used;
  };
  // The loop whose steps a ring serves, and what the ring needs around it.
  struct Around {
    const For* loop = nullptr;
    Block before;
    Block after;
  };

  Expr IsFirstLane() const { return b_.Equals(b_.Mod(routine_.thread, kWarpThreads), 0); }
  Expr IsFirstThread() const { return b_.Equals(routine_.thread, 0); }

  Block Prepare() const {
    Block barriers;
    Block block;
    for (const Ring* ring : All<Ring>(routine_.body)) {
      for (int i = 0; i < 2 * ring->depth; ++i) {
        const int arrivals = i < ring->depth ? 1 : routine_.threads / kWarpThreads;
        barriers.emplace_back(Intrinsic{
            "mbarrier_init", {}, {AddressOf(ring->barriers, b_.Int(i)), {b_.Int(arrivals)}}});
      }
      const auto& [filled, used] = sides_.at(ring->barriers);
      Append(block, {filled.Start(), used.Start()});
    }
    barriers.emplace_back(Intrinsic{"mbarrier_init_fence"});
    Append(block, {If{IsFirstThread(), std::move(barriers), {}}, Barrier{}});
    return block;
  }

  // The producer gives up the registers that it does not need.
  void ShareRegisters(If& roles, int consumers) const {
    const int at_start = kMultiprocessorRegisters / routine_.resident / routine_.threads / 8 * 8;
    const int pool = at_start * routine_.threads;
    const int many =
        std::min((pool - kFewestRegisters * kWarpgroupThreads) / consumers / 8 * 8, kMostRegisters);
    if (many <= at_start) return;
    const int few = (pool - many * consumers) / kWarpgroupThreads / 8 * 8;
    roles.then.insert(roles.then.begin(), Intrinsic{"grow_registers", {many}});
    roles.otherwise.insert(roles.otherwise.begin(), Intrinsic{"shrink_registers", {few}});
  }

  // One thread's work, to fill the next slot.
  Block Fill(const Ring& ring) const {
    const Cursor& filled = sides_.at(ring.barriers).filled;
    Rewriter in_slot = filled.InSlot();
    Block block = {Intrinsic{"mbarrier_wait", {}, {filled.Empty(), {filled.Parity(true)}}}};
    int64_t bytes = 0;
    for (const Ring::Box& box : ring.boxes) {
      const TensorMap& map = routine_.maps.at(box.map);
      bytes += SizeOf(map.type) * Product(Map(map.dimensions, &TensorMap::Dimension::box));
    }
    block.emplace_back(Intrinsic{"mbarrier_expect", {}, {filled.Full(), {b_.Int(bytes)}}});
    for (const Ring::Box& box : ring.boxes) {
      Intrinsic copy = {"tensor_copy",
                        {},
                        {AddressOf(box.tile, in_slot(box.element)), AddressOf(box.map, b_.Int(0)),
                         filled.Full()}};
      for (const Expr coordinate : box.coordinates) copy.operands.push_back({coordinate});
      block.emplace_back(std::move(copy));
    }
    block.push_back(filled.Advance());
    return block;
  }

  // Just the loops that lead to rings.
  Block Producer(const Block& block) const {
    Block result;
    for (const Stmt& stmt : block) {
      if (const Ring* ring = stmt.As<Ring>()) {
        Append(result, Fill(*ring));
        Append(result, Producer(ring->body));
      } else if (const For* loop = stmt.As<For>()) {
        Block body = Producer(loop->body);
        if (!body.empty())
          result.emplace_back(
              For{loop->var, loop->begin, loop->end, loop->repeats, std::move(body)});
      }
    }
    return result;
  }

  Block InFirstThread(Expr test, Block block) const {
    return {If{b_.And(IsFirstThread(), test), std::move(block), {}}, Intrinsic{"sync_warp"}};
  }

  // With no producer: fills all but one slot before the loop, and gives what each step does.
  Block FillAhead(const Ring& ring, Around* around) const {
    if (routine_.has_producer) return {};
    if (ring.depth == 1) return InFirstThread(b_.Bool(true), Fill(ring));
    const For& loop = *around->loop;
    const Expr ahead = b_.Add(loop.var, ring.depth - 1);
    const Expr first_end = b_.Min(b_.Add(loop.begin, ring.depth - 1), loop.end);
    Append(around->before,
           InFirstThread(b_.Bool(true), {For{loop.var, loop.begin, first_end, false, Fill(ring)}}));
    Rewriter at_step = Substitution(b_, {{loop.var->var(), ahead}});
    return InFirstThread(b_.Less(ahead, loop.end), RewriteValues(Fill(ring), at_step));
  }

  Block Release(const Intrinsic::Operand& empty, Expr test) const {
    return {Intrinsic{"sync_warp"},
            If{b_.And(IsFirstLane(), test), {Intrinsic{"mbarrier_arrive", {}, {empty}}}, {}}};
  }

  Block Use(const Ring& ring, Around* around) const {
    const Cursor& used = sides_.at(ring.barriers).used;
    const std::vector<int> tiles = Map(ring.boxes, &Ring::Box::tile);
    Rewriter in_slot = used.InSlot();
    Block block = {Intrinsic{"mbarrier_wait", {}, {used.Full(), {used.Parity(false)}}, {}, tiles}};
    Append(block, RewriteValues(Consumer(WithFencedLoads(ring.body, tiles), around), in_slot));
    Block fill = FillAhead(ring, around);
    if (PendingAfter(ring.body) == 0) {
      Append(block, Release(used.Empty(), b_.Bool(true)));
      block.insert(block.begin(), fill.begin(), fill.end());
    } else {
      // Only the step before is known to be done, and its slot is the one to fill next.
      Append(block, Release(used.Empty(1), b_.Less(around->loop->begin, around->loop->var)));
      Append(block, std::move(fill));
      Append(around->after, Release(used.Empty(1), b_.Bool(true)));
    }
    block.push_back(used.Advance());
    return block;
  }

  Block Consumer(const Block& block, Around* around) const {
    Block result;
    for (const Stmt& stmt : block) {
      if (const Ring* ring = stmt.As<Ring>()) {
        Append(result, Use(*ring, around));
      } else if (const For* loop = stmt.As<For>()) {
        Around own = {loop};
        Block body = Consumer(loop->body, &own);
        Append(result, std::move(own.before));
        result.emplace_back(For{loop->var, loop->begin, loop->end, loop->repeats, std::move(body)});
        Append(result, std::move(own.after));
      } else {
        result.push_back(stmt);
      }
    }
    return result;
  }

  Routine& routine_;
  Builder& b_;
  std::map<int, Sides> sides_;  // By the buffer of a ring's barriers.
};

}  // namespace

Block LowerRings(Routine& routine, const Target& /*target*/) {
  return All<Ring>(routine.body).empty() ? routine.body : RingLowering(routine).Run();
}

}  // namespace ugtune
