#include "tests/support/verify.h"

#include <algorithm>
#include <array>

#include "base/error.h"

namespace ugtune::test {
namespace {

// A new pass goes here too, with what it promises.
constexpr auto kPassOrder = std::to_array<std::string_view>(
    {"build", "copies", "atoms", "pipeline", "cascade", "order", "persist", "barriers", "rings",
     "waits", "allocate", "edges", "unroll", "vectorize", "sectors", "legalize", "number"});

class Verifier {
 public:
  Verifier(std::string_view pass, const Routine& routine) : pass_(pass), routine_(routine) {}

  void Run() {
    Expect(Contains(kPassOrder, pass_), "the verifier does not know the pass");
    Bind({routine_.block, routine_.thread, routine_.warp});
    Check(routine_.body);
    int64_t end = 0;
    std::vector<Buffer> buffers = routine_.buffers;
    std::ranges::stable_sort(buffers, {}, &Buffer::offset);
    for (const Buffer& buffer : buffers) {
      if (buffer.space != Space::kLocal || !After("allocate")) continue;
      Expect(buffer.offset >= end && buffer.offset % buffer.alignment == 0,
             "a local buffer overlaps another, or is misaligned");
      end = buffer.offset + buffer.elements * SizeOf(buffer.type);
    }
    Expect(end <= routine_.local_bytes, "a local buffer lies outside the local memory");
  }

 private:
  bool After(std::string_view pass) const {
    return IndexOf(kPassOrder, pass_) >= IndexOf(kPassOrder, pass);
  }

  void Expect(bool holds, std::string_view fault) const {
    if (!holds) Broken("after `{}`, {}", pass_, fault);
  }

  void Bind(const std::vector<Expr>& vars) {
    for (const Expr var : vars) {
      if (var != nullptr) Append(bound_, var->vars);
    }
  }

  bool Diverges(Expr value) const {
    return routine_.thread != nullptr && (value->Uses(routine_.thread->var()) ||
                                          !std::ranges::includes(routine_.bounds, value->buffers));
  }

  void CheckAccess(int id, Expr index, Expr mask) const {
    Expect(id >= 0 && id < Count(routine_.buffers), "an access names no buffer");
    Expect(
        index->type == (index->lanes > 1 ? DType::kI32 : DType::kI64) && mask->type == DType::kBool,
        "an index or a mask has the wrong type");
    const Buffer& buffer = routine_.buffers[id];
    if (buffer.space != Space::kRegister) return;
    Expect(index->range.Within({0, buffer.elements - 1}), "a register is out of range");
    Expect(!After("vectorize") || (index->IsConst() && mask->IsConst(1)),
           "a register has a mask, or an index that is not constant");
  }

  void Check(Expr value) {
    for (const int var : value->vars) Expect(Contains(bound_, var), "a variable is not bound");
    const auto is_new = [&](Expr node) { return !checked_.contains(node); };
    for (const Expr node : Reachable({value}, is_new)) {
      if (!checked_.insert(node).second) continue;
      Expect(node->op != Op::kRead, "a temporary has no buffer");
      Expect(node->op != Op::kReduce || !After("vectorize"), "a reduction is left");
      Expect((node->op != Op::kFromZero && node->op != Op::kDivisorScale) || !After("legalize"),
             "an operator is left that no target has");
      if (node->op == Op::kLoad) CheckAccess(node->buffer(), node->index(), node->mask());
    }
  }

  void Check(const Write& write) {
    CheckAccess(write.buffer, write.index, write.mask);
    Expect(write.kind == Write::Kind::kPrefetch ||
               write.value->type == routine_.buffers[write.buffer].type,
           "a value is stored in a buffer of another type");
    for (const Expr value : {write.index, write.value, write.mask}) Check(value);
  }

  void Check(const Assign& assign) {
    Expect(assign.unrolled.empty() || !After("unroll"), "a tile is not written out");
    Expect(assign.lane == nullptr || !After("vectorize"), "lanes are not vectors");
    Bind(assign.unrolled);
    Bind({assign.lane});
    for (const Write& write : assign.writes) Check(write);
  }

  void Check(const For& loop) {
    Expect(!loop.repeats || !After("unroll"), "a `repeat` loop is left");
    Expect(!Contains(bound_, loop.var->var()), "a loop lies inside itself");
    Check(loop.begin);
    Check(loop.end);
    Bind({loop.var});
    divergent_ |= Diverges(loop.begin) || Diverges(loop.end);
  }

  void Check(const If& branch) {
    Expect(branch.test->type == DType::kBool, "a test is no bool");
    Check(branch.test);
    divergent_ |= Diverges(branch.test);
  }

  void Check(const Barrier& /*barrier*/) const {
    Expect(routine_.thread != nullptr && !divergent_, "not every thread reaches a barrier");
  }
  void Check(const CopyFence& fence) const { Expect(fence.pending >= 0, "a wait is negative"); }
  void Check(const Let& let) {
    Expect(After("number"), "a value is named too early");
    Check(let.value);
  }

  void Check(const Intrinsic& call) {
    for (const auto& [value, kind, buffer] : call.operands) {
      Check(value);
      if (kind == Intrinsic::Operand::Kind::kValue) continue;
      CheckAccess(buffer, value, routine_.builder->Bool(true));
      Expect((kind == Intrinsic::Operand::Kind::kRegister) == routine_.InRegisters(buffer),
             "a call takes a register for memory, or memory for a register");
    }
  }

  void Check(const Ring& ring) {
    Expect(!After("rings"), "a ring is left");
    Bind({ring.slot});
    for (const Ring::Box& box : ring.boxes) {
      Expect(box.coordinates.size() == routine_.maps.at(box.map).dimensions.size(),
             "a box lacks a coordinate");
      CheckAccess(box.tile, box.element, routine_.builder->Bool(true));
      for (const Expr coordinate : box.coordinates) {
        Check(coordinate);
        Expect(!coordinate->Uses(routine_.thread), "a box depends on the thread");
      }
    }
  }
  void Check(const Products& /*products*/) const {
    Expect(!After("waits"), "products are left with no wait");
  }

  void Check(const Copy& copy) {
    Expect(!After("copies"), "a copy is left");
    for (const Copy::Digit& digit : copy.digits) Bind({digit.var});
    Check(copy.write);
  }

  void Check(const Mma& mma) {
    Expect(!After("atoms"), "a matrix step is left");
    Expect(!mma.counts->Uses(mma.a.side->var()) || !mma.counts->Uses(mma.b.side->var()),
           "a mask spans both sides of a matrix step");
    Bind(mma.unrolled);
    Bind(mma.slots);
    Bind({mma.a.side, mma.b.side, mma.depth});
    for (const Expr value : {mma.a.value, mma.b.value, mma.counts, mma.sums}) Check(value);
  }

  void Check(const Pipeline& pipeline) const {
    Expect(!After("pipeline") && pipeline.depth > 1, "a pipeline is left, or has one slot");
  }
  void Check(const Every& /*every*/) const { Expect(!After("cascade"), "a cascade is left"); }

  void Check(const Block& block) {
    for (const Stmt& stmt : block) {
      const size_t outer = bound_.size();
      const bool was_divergent = divergent_;
      stmt.Visit([&](const auto& own) { Check(own); });
      for (const Block* inner : stmt.Blocks()) Check(*inner);
      bound_.resize(outer);
      divergent_ = was_divergent;
    }
  }

  std::string_view pass_;
  const Routine& routine_;
  std::vector<int> bound_;
  bool divergent_ = false;
  absl::flat_hash_set<Expr> checked_;
};

}  // namespace

void Verify(std::string_view pass, const Routine& routine) { Verifier(pass, routine).Run(); }

v1::Artifact GenerateVerified(const Plan& plan) {
  return GenerateCode(plan, false, [&](std::string_view pass, int launch, const Routine& routine) {
    Verify(pass, routine);
    launch -= plan.SetupLaunches();
    if (routine.local_bytes > (launch < 0 ? 0 : plan.launches[launch].local_bytes))
      Broken("after `{}`, a launch has more local memory than was planned", pass);
  });
}

}  // namespace ugtune::test
