// Four lanes hold a run of 8 of an atom's sums. In 16 bits that is half a sector, which costs as
// much to write as a whole one.
#include <algorithm>

#include "codegen/passes/passes.h"

namespace ugtune {
namespace {

constexpr int kPair = 2;
constexpr int kRun = 4 * kPair;

class LaneTrader {
 public:
  explicit LaneTrader(Routine& routine)
      : routine_(routine),
        b_(*routine.builder),
        lane_(routine.NewVar("lane", kWarpThreads)),
        odd_(routine.NewVar("odd", 2)),
        by_lane_(Split(lane_)),
        by_parity_(Split(odd_)) {}

  // Stays out of where a warp's lanes may part.
  void Run(Block& block) {
    for (Stmt& stmt : block) {
      if (Assign* assign = std::get_if<Assign>(&stmt)) TradeIn(assign->writes);
      const If* branch = stmt.As<If>();
      const For* loop = stmt.As<For>();
      if ((branch != nullptr && IsUniform(branch->test)) ||
          (loop != nullptr && IsUniform(loop->begin) && IsUniform(loop->end))) {
        for (Block* inner : stmt.Blocks()) Run(*inner);
      }
    }
  }

 private:
  // Puts `low` for the thread's last digit.
  Rewriter Split(Expr low) {
    const Expr high = routine_.NewVar("high", CeilDiv(routine_.thread->extent(), low->extent()));
    return Substitution(b_, {{routine_.thread->var(), b_.Add(b_.Mul(high, low->extent()), low)}});
  }

  bool IsUniform(Expr value) { return !value->reads_memory && !by_lane_(value)->Uses(lane_); }

  // True if an odd lane's pair follows its neighbour's, and the two could be stored as one.
  bool IsHalf(const Write& write) {
    if (!routine_.buffers[write.buffer].IsGlobal() || write.kind != Write::Kind::kStore ||
        write.value->lanes != kPair || SizeOf(write.value->type) != 2 || !write.mask->IsConst(1))
      return false;
    const Expr index = by_parity_(write.index);
    return Linear::Of(index).Stride(odd_->var()) == kPair &&
           b_.Sub(index, b_.Mul(odd_, kPair))->multiple % (2 * kPair) == 0;
  }

  // The even lane stores both pairs of the first write, and the odd lane those of the second.
  Write Traded(const Write& first, const Write& second) {
    const Expr parity = b_.Mod(routine_.thread, 2);
    const Expr even = b_.Equals(parity, 0);
    const Expr low = b_.Bitcast(DType::kU32, first.value);
    const Expr high = b_.Bitcast(DType::kU32, second.value);
    const Expr got = FromLane(b_, b_.Select(even, high, low), 1);
    const Expr words = b_.Pack({b_.Select(even, low, got), b_.Select(even, got, high)});
    return {first.buffer, b_.Add(first.index, b_.Mul(parity, kRun - kPair)),
            b_.Bitcast(first.value->type, words), first.mask};
  }

  void TradeIn(std::vector<Write>& writes) {
    for (auto first = writes.begin(); first != writes.end(); ++first) {
      if (!IsHalf(*first)) continue;
      const Expr next = b_.Add(first->index, kRun);
      const auto second = std::find_if(first + 1, writes.end(), [&](const Write& write) {
        return write.buffer == first->buffer && write.index == next && IsHalf(write);
      });
      if (second == writes.end()) continue;
      *first = Traded(*first, *second);
      writes.erase(second);
    }
  }

  Routine& routine_;
  Builder& b_;
  Expr lane_;
  Expr odd_;
  Rewriter by_lane_;
  Rewriter by_parity_;
};

}  // namespace

Block FillSectors(Routine& routine, const Target& target) {
  Block block = routine.body;
  if (target.gpu && !target.hip && target.alignment >= 4 * kPair) LaneTrader(routine).Run(block);
  return block;
}

}  // namespace ugtune
