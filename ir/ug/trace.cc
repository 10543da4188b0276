#include "ir/ug/trace.h"

#include <algorithm>

#include "base/util.h"
#include "ir/ug/conditions.h"

namespace ugtune::ug {
namespace {

// Enough for a tree reduction or a short recurrence. Each step becomes code of its own.
constexpr int64_t kMostUnrolledSteps = 64;
constexpr int kDeepestBound = 8;

class Tracer {
 public:
  Tracer(const Ssa& ssa, const std::map<int, std::string>& unrolled, Trace& trace)
      : ssa_(ssa),
        unrolled_(unrolled),
        trace_(trace),
        b_(trace.builder),
        values_(ssa.code.instrs_size()),
        guard_(b_.Bool(true)),
        phase_(b_.Int(0)) {}

  void Run() {
    RequireAtMost(Count(values_), kMostNodes, "instructions");
    for (const uint32_t length : {ssa_.code.grid(), ssa_.code.block()}) {
      if (length > INT32_MAX) Refuse("a grid or block of {} does not fit in i32", length);
      trace_.NewVar(std::max(length, 1U));
    }
    CheckStructure();
    RunLines(0, Count(values_));
  }

 private:
  const v1::SsaInstr& At(int line) const { return ssa_.code.instrs(line); }
  Place Here() const { return ssa_.PlaceOf(line_); }

  int EndOf(int line) const {
    return static_cast<int>(At(line).has_range() ? At(line).range().end_idx()
                                                 : At(line).if_().end_idx());
  }

  int Earlier(uint32_t line) const {
    if (std::cmp_greater_equal(line, line_))
      Here().Refuse("{} is not an earlier instruction", line);
    return static_cast<int>(line);
  }

  int MemoryAt(uint32_t line) const {
    if (!memory_of_.contains(Earlier(line)))
      Here().Refuse("{} is not a DefineGlobal or DefineLocal", ssa_.NameOf(Earlier(line)));
    return memory_of_.at(Earlier(line));
  }

  void DefineArguments() {
    std::vector<Memory>& memories = trace_.memories;
    std::set<uint32_t> defined;
    for (line_ = 0; line_ < Count(values_); ++line_) {
      if (!At(line_).has_define_global()) continue;
      const uint32_t arg = At(line_).define_global().index();
      if (arg >= kMostParams) Here().Refuse("there can be no more than {} args", kMostParams);
      while (memories.size() <= arg)
        memories.push_back({.name = fmt::format("arg{}", memories.size())});
      const DType type = ReadType(At(line_).define_global().dtype(), Here());
      if (!defined.insert(arg).second && memories[arg].type != type)
        Here().Refuse("arg {} already holds {}", arg, Name(memories[arg].type));
      memories[arg].type = type;
      memory_of_[line_] = static_cast<int>(arg);
    }
  }

  // Also finds the memories that are written, and the accumulators that each loop or If assigns.
  void CheckStructure() {
    DefineArguments();
    std::vector<int> open;
    for (line_ = 0; line_ < Count(values_); ++line_) {
      const v1::SsaInstr& instr = At(line_);
      if (instr.has_define_local()) {
        const uint64_t size = instr.define_local().size();
        if (size > kMostElements) Here().Refuse("it has over {} elements", kMostElements);
        memory_of_[line_] = Count(trace_.memories);
        trace_.memories.push_back({ReadType(instr.define_local().dtype(), Here()),
                                   fmt::format("local{}", line_), static_cast<int64_t>(size),
                                   true});
      } else if (instr.has_store()) {
        trace_.memories[MemoryAt(instr.store().dst())].written = true;
      } else if (instr.has_assign()) {
        const int target = Earlier(instr.assign().dst());
        if (!At(target).has_define_acc())
          Here().Refuse("{} is not a DefineAcc", ssa_.NameOf(target));
        for (const int loop : open) {
          if (target < loop) assigned_[loop].insert(target);
        }
      } else if (instr.has_range() || instr.has_if_()) {
        open.push_back(line_);
        if (Count(open) > kMostLoopDepth)
          Here().Refuse("loops nest over {} deep, counting Ifs", kMostLoopDepth);
      } else if (instr.has_end_range()) {
        if (open.empty() || std::cmp_not_equal(instr.end_range().start_idx(), open.back()) ||
            std::cmp_not_equal(At(open.back()).range().end_idx(), line_))
          Here().Refuse("this EndRange and the innermost open Range must name each other");
        open.pop_back();
      } else if (instr.has_end_if()) {
        if (open.empty() || std::cmp_not_equal(At(open.back()).if_().end_idx(), line_))
          Here().Refuse("the innermost open If must name this EndIf");
        open.pop_back();
      }
    }
    if (!open.empty()) {
      ssa_.PlaceOf(open.back())
          .Refuse("this {0} has no End{0}", At(open.back()).has_range() ? "Range" : "If");
    }
  }

  Expr Constant(const v1::OpNode::Const& value) { return b_.Intern(ReadConst(value, place_)); }

  Expr Operand(const v1::SsaOperand& operand) {
    if (operand.has_const_()) return Constant(operand.const_());
    if (!operand.has_var()) place_.Refuse("an operand is missing");
    return ValueAt(Earlier(operand.var()));
  }

  Expr ValueAt(int line) const {
    if (values_[line] == nullptr)
      place_.Refuse("{} gives no value, or gives it only inside its loop or If", ssa_.NameOf(line));
    return values_[line];
  }

  Expr IntegerOperand(const v1::SsaOperand& operand) {
    const Expr value = Operand(operand);
    if (value->type != DType::kI32 && value->type != DType::kI64)
      place_.Refuse("an offset or bound must be i32 or i64, and this is {}", Name(value->type));
    return value;
  }

  Expr Bound(const v1::SsaOperand& operand) {
    const Expr bound = trace_.solver.Widened(IntegerOperand(operand));
    if (!bound->range.Within(LimitsOf(DType::kI32)))
      place_.Refuse(
          "a loop counts in i32, which may not hold this bound; clamp it with Min and Max");
    return bound;
  }

  // Until its loop is closed, an accumulator hides what it depends on.
  void RequireNoAccumulator(const std::vector<Expr>& values, const std::string& reason) const {
    if (const std::vector<Expr> starts = NodesOf(Op::kScalar, values); !starts.empty())
      throw OrderMatters{starts_[starts[0]->buffer()], reason};
  }

  Expr ReduceLocal(const v1::SsaInstr::ReduceLocal& reduce) {
    const Expr own = Operand(reduce.arg());
    const Op op = ReadReduce(reduce.op(), own->type, place_);
    const int64_t threads = trace_.extents[Trace::kThread];
    if (threads == 1) return own;
    RequireNoAccumulator({own, guard_}, "a ReduceLocal depends on an accumulator");
    if (guard_->Uses(Trace::kThread))
      place_.Refuse("only some threads of a block may reach this ReduceLocal");
    const Expr thread = trace_.NewVar(threads);
    return trace_.Reduce(op, Substitution(b_, {{Trace::kThread, thread}})(own), {thread});
  }

  Access& AddAccess(uint32_t buffer, const v1::SsaOperand& offset) {
    return trace_.accesses.emplace_back(Access{line_, MemoryAt(buffer),
                                               b_.Cast(DType::kI64, IntegerOperand(offset)),
                                               nullptr, guard_, loops_, b_.Int(clock_++), phase_});
  }

  Expr Load(const v1::SsaInstr::Load& load) {
    const Access& access = AddAccess(load.src(), load.offset());
    const Memory& memory = trace_.memories[access.memory];
    if (!memory.written) return b_.Load(access.memory, memory.type, access.index, b_.Bool(true));
    return trace_.ReadOf(Count(trace_.accesses) - 1);
  }

  Expr OperandOfType(const v1::SsaOperand& operand, DType type, const std::string& holder) {
    const Expr value = Operand(operand);
    if (value->type != type)
      place_.Refuse("the value is {}, but {} holds {}", Name(value->type), holder, Name(type));
    return value;
  }

  // Null if it gives none.
  Expr Evaluate(const v1::SsaInstr& instr) {
    if (instr.has_const_()) return Constant(instr.const_());
    if (instr.has_define_acc()) return Constant(instr.define_acc());
    if (instr.has_load()) return Load(instr.load());
    if (instr.has_reduce_local()) return ReduceLocal(instr.reduce_local());
    if (instr.special() == v1::SsaInstr::SPECIAL_GRID_IDX)
      return b_.Cast(DType::kI32, trace_.Var(Trace::kBlock));
    if (instr.special() == v1::SsaInstr::SPECIAL_LOCAL_IDX)
      return b_.Cast(DType::kI32, trace_.Var(Trace::kThread));
    if (instr.has_unary()) {
      const Expr arg = Operand(instr.unary().arg());
      const Op op = ReadUnary(instr.unary().op(), arg->type, place_);
      if (instr.unary().op() == v1::UNARY_OP_ID) return arg;
      return op == Op::kCast ? b_.Cast(ReadType(instr.unary().dtype(), place_), arg)
                             : b_.Apply(op, {arg});
    }
    if (instr.has_binary()) {
      const Expr lhs = Operand(instr.binary().lhs());
      const Expr rhs = Operand(instr.binary().rhs());
      return b_.Apply(ReadBinary(instr.binary().op(), lhs->type, rhs->type, place_), {lhs, rhs});
    }
    if (instr.has_store()) {
      Access& access = AddAccess(instr.store().dst(), instr.store().offset());
      const Memory& memory = trace_.memories[access.memory];
      access.value = OperandOfType(instr.store().value(), memory.type, memory.name);
    } else if (instr.has_assign()) {
      const int target = Earlier(instr.assign().dst());
      values_[target] =
          OperandOfType(instr.assign().src(), ValueAt(target)->type, "the accumulator");
    } else if (instr.has_barrier()) {
      if (trace_.extents[Trace::kThread] == 1) return nullptr;
      RequireNoAccumulator({guard_}, "a barrier depends on an accumulator");
      if (guard_->Uses(Trace::kThread) || guard_->reads_memory)
        place_.Refuse("only some threads of a block may reach this barrier");
      phase_ = b_.Add(phase_, 1);
    } else if (!instr.has_define_global() && !instr.has_define_local()) {
      place_.Refuse("it is empty");
    }
    return nullptr;
  }

  void CheckSize(Expr value) {
    if (value != nullptr && value->depth > kMostDepth)
      place_.Refuse("it is over {} operators deep", kMostDepth);
    if (++steps_ > 2 * kMostNodes || b_.size() > 2 * kMostNodes)
      place_.Refuse("with its loops written out, the kernel has over {} nodes", kMostNodes);
  }

  void RunLines(int begin, int end) {
    for (int line = begin; line < end; ++line) {
      place_ = ssa_.PlaceOf(line_ = line);
      if (At(line).has_range()) {
        RunLoop(line);
        line = EndOf(line);
      } else if (At(line).has_if_()) {
        RunStep(line, nullptr, IsNotZero(trace_, Operand(At(line).if_().cond())));
        line = EndOf(line);
      } else {
        CheckSize(values_[line] = Evaluate(At(line)));
      }
    }
  }

  // Taking minima and maxima apart gives ranges more to go on.
  Expr Difference(Expr high, Expr low) {
    if (high->op == Op::kMin && high->depth < kDeepestBound)
      return b_.Apply(Op::kMin, {Difference(high->args[0], low), Difference(high->args[1], low)});
    if (low->op == Op::kMax && low->depth < kDeepestBound)
      return b_.Apply(Op::kMin, {Difference(high, low->args[0]), Difference(high, low->args[1])});
    return b_.Sub(high, low);
  }

  Expr Less(Expr low, Expr high) {
    if (high->op == Op::kMin && high->depth < kDeepestBound)
      return b_.And(Less(low, high->args[0]), Less(low, high->args[1]));
    return b_.Less(low, high);
  }

  // An If has no `index`.
  void RunBody(int line, Expr index, Expr guard) {
    const int end = EndOf(line);
    const Expr outer = std::exchange(guard_, b_.And(guard_, guard));
    if (index != nullptr) values_[line] = b_.Cast(DType::kI32, index);
    RunLines(line + 1, end);
    std::fill(values_.begin() + line, values_.begin() + end, nullptr);
    guard_ = outer;
    place_ = ssa_.PlaceOf(line_ = line);
  }

  std::vector<Carried> CarriedBy(int line) {
    std::vector<Carried> carried;
    for (const int target : assigned_[line]) carried.push_back({target, ValueAt(target)});
    steps_ += Count(carried);
    return carried;
  }

  void RunStep(int line, Expr index, Expr guard) {
    const std::vector<Carried> carried = CarriedBy(line);
    const Expr phase = phase_;
    if (!guard->IsConst(0)) RunBody(line, index, guard);
    for (const Carried& acc : carried)
      CheckSize(values_[acc.line] = b_.Select(guard, values_[acc.line], acc.before));
    phase_ = b_.Select(guard, phase_, phase);
  }

  void RunLoop(int line) {
    const Expr low = Bound(At(line).range().lo());
    const Expr high = Bound(At(line).range().up());
    const int64_t stride = std::max(At(line).range().step(), 1U);
    const Expr length = Difference(high, low);
    RequireNoAccumulator({low, high}, "a loop's bounds depend on an accumulator");
    const auto reach = trace_.solver.ReachOf(length, guard_);
    if (!reach || reach->range.max <= 0) return;
    if (length->reads_memory && reach->range.max > INT32_MAX / 2)
      place_.Refuse("this loop's length depends on data; bound it with Min and Max");
    const int64_t extent = CeilDiv(reach->range.max, stride);
    if (extent == 1 || unrolled_.contains(line)) {
      if (extent > kMostUnrolledSteps) {
        place_.Refuse(
            "the result depends on the order of this loop's {} steps, and only {} can be kept in "
            "order: {}",
            extent, kMostUnrolledSteps, unrolled_.at(line));
      }
      for (int64_t step = 0; step < extent * stride; step += stride)
        RunStep(line, b_.Add(low, step), Less(b_.Add(low, step), high));
      return;
    }
    // Where it costs nothing, the counter is the loop's own index, as in a triangle.
    const Expr origin =
        stride == 1 && high->range.max - low->range.min <= extent ? b_.Int(low->range.min) : low;
    const Expr counter = trace_.NewVar(extent);
    const Expr index = b_.Add(origin, b_.Mul(counter, stride));
    const Expr guard = b_.And(b_.AtMost(low, index), Less(index, high));
    const Expr first = b_.Sub(low, origin);
    const Expr trips = b_.Div(b_.Add(b_.Max(length, b_.Int(0)), stride - 1), stride);
    RunSymbolic({line, counter, guard, first, trips, Count(trace_.accesses)}, index);
  }

  void RunSymbolic(const TracedLoop& loop, Expr index) {
    std::vector<Carried> carried = CarriedBy(loop.line);
    for (Carried& acc : carried) {
      acc.start = b_.Intern({.op = Op::kScalar, .type = acc.before->type, .id = Count(starts_)});
      values_[acc.line] = acc.start;
      starts_.push_back(loop.line);
    }
    trace_.loop_lines[loop.counter->var()] = loop.line;
    loops_.push_back(loop.counter->var());
    if (Product(ExtentsAround()) > kMostLoopPoints)
      place_.Refuse("the loops here have over {} points", kMostLoopPoints);
    const int64_t start = clock_;
    const Expr phase = phase_;
    RunBody(loop.line, index, loop.guard);
    loops_.pop_back();

    const int64_t period = clock_ - start;
    const Expr barriers = b_.Sub(phase_, phase);
    if (barriers->Uses(loop.counter))
      throw OrderMatters{loop.line, "its steps pass different numbers of barriers"};
    for (size_t i = loop.first_access; i < trace_.accesses.size(); ++i) {
      Access& access = trace_.accesses[i];
      access.time = b_.Add(access.time, b_.Mul(loop.counter, period));
      access.phase = b_.Add(access.phase, b_.Mul(b_.Sub(loop.counter, loop.first), barriers));
    }
    if (Product({period, loop.counter->extent()}) > kMostLoopPoints - start)
      place_.Refuse("each thread makes over {} accesses", kMostLoopPoints);
    clock_ = start + period * loop.counter->extent();
    phase_ = b_.Add(phase, b_.Mul(loop.trips, barriers));

    for (Carried& acc : carried) acc.value = values_[acc.line];
    CloseLoop(ssa_, trace_, loop, carried);
    for (const Carried& acc : carried) CheckSize(values_[acc.line] = acc.value);
  }

  std::vector<int64_t> ExtentsAround() const {
    return Map(trace_.VarsOf({.loops = loops_}), [&](int var) { return trace_.extents[var]; });
  }

  const Ssa& ssa_;
  const std::map<int, std::string>& unrolled_;
  Trace& trace_;
  Builder& b_;
  std::map<int, int> memory_of_;           // By defining line.
  std::map<int, std::set<int>> assigned_;  // By loop or If: the accumulators from outside it.
  std::vector<int> starts_;                // The loop of each Carried::start, by its id.
  std::vector<Expr> values_;               // By line, while in scope.
  int line_ = 0;
  Place place_;
  std::vector<int> loops_;
  Expr guard_;
  Expr phase_;
  int64_t clock_ = 0;
  int64_t steps_ = 0;
};

}  // namespace

Expr Trace::NewVar(int64_t extent) {
  extents.push_back(extent);
  return Var(Count(extents) - 1);
}

std::vector<int> Trace::VarsOf(const Access& access) const {
  std::vector<int> vars = access.loops;
  Append(vars, {kThread, kBlock});
  return Filter(vars, [&](int var) { return extents[var] != 1; });
}

Expr Trace::ReadOf(int access) {
  const std::vector<Expr> point = Map(VarsOf(accesses[access]), [&](int var) { return Var(var); });
  return builder.Read(access, memories[accesses[access].memory].type, point, builder.Bool(true));
}

Expr Trace::OffsetOf(const Access& access) {
  return access.index->op == Op::kCast ? solver.Widened(access.index->args[0]) : access.index;
}

Expr Trace::LoopOverValues(Expr term, Access& access) {
  const std::optional<IndexSolver::Reach> reach = solver.ReachOf(term, access.guard);
  if (!reach || !reach->range.Within({INT32_MIN + 1, INT32_MAX - 1})) return nullptr;
  const Expr counter = NewVar(reach->range.max - reach->range.min + 1);
  Append(access.loops, counter->vars);
  return builder.Add(counter, reach->range.min);
}

Expr Trace::Reduce(Op op, Expr term, const std::vector<Expr>& vars) {
  return builder.Intern(Reduction(op, term, vars));
}

void Execute(const Ssa& ssa, const std::map<int, std::string>& unrolled, Trace& trace) {
  Tracer(ssa, unrolled, trace).Run();
}

}  // namespace ugtune::ug
