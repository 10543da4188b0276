#include "codegen/build/nest_context.h"

#include <algorithm>

#include "ir/expr/assumptions.h"

namespace ugtune {

int LaunchContext::BufferFor(const Memory& memory) {
  const Space space = memory.place == Place::kWorkspace
                          ? Space::kWorkspace
                          : (memory.place == Place::kTile ? Space::kLocal : Space::kRegister);
  const auto [entry, fresh] = buffers.try_emplace(&memory);
  if (fresh)
    entry->second = routine.NewBuffer({.name = memory.name,
                                       .type = memory.type,
                                       .space = space,
                                       .elements = memory.elements,
                                       .start = memory.offset,
                                       .bytes = memory.bytes});
  return entry->second;
}

Op FoldOperator(Op reduction, DType type) {
  if (!IsFloat(type) || (reduction != Op::kMax && reduction != Op::kMin)) return reduction;
  return reduction == Op::kMax ? Op::kMaxOrSecond : Op::kMinOrSecond;
}

NestContext::NestContext(LaunchContext& launch, const NestPlan& nest)
    : launch_(launch), nest_(nest) {
  Builder& b = builder();
  Routine& routine = launch.routine;
  for (const PlacedFactor& factor : nest.factors) {
    if (factor.role == Role::kGrid) {
      digits_.push_back(GridDigit(factor));
    } else if (factor.IsThread()) {
      digits_.push_back(b.Mod(b.Div(routine.thread, factor.thread_stride), factor.size));
    } else if (factor.role == Role::kAtom && factor.reduced && !gpu()) {
      const int64_t group = nest.atom.Group();
      digits_.push_back(b.Mul(routine.NewVar("word", factor.size / group), group));
    } else if (factor.role == Role::kCarry) {
      Expr& shared = launch.carry_vars[factor.dim];
      if (shared == nullptr || shared->integer != factor.size)
        shared = routine.NewVar(program().axes[factor.dim[0]].name, factor.size);
      digits_.push_back(shared);
    } else {
      const int axis = factor.dim.back();
      digits_.push_back(
          routine.NewVar(axis == kPartsAxis ? "part" : program().axes[axis].name, factor.size));
      if (factor.role == Role::kVector && !gpu()) routine.vector_vars.push_back(digits_.back());
    }
  }
  for (const RingPlan& ring : nest.rings) slots_.push_back(routine.NewVar("slot", ring.depth));
  FindPoint();
}

Expr NestContext::LiveSize(const PlacedFactor& factor) const {
  return factor.live == nullptr ? builder().Int(factor.size) : ValueAt({}, factor.live);
}

// Blocks are numbered over the live tiles alone.
Expr NestContext::GridDigit(const PlacedFactor& factor) const {
  Builder& b = builder();
  Routine& routine = launch_.routine;
  Expr inside = b.Int(1);
  Expr outside = b.Int(1);
  for (const PlacedFactor& f : nest_.factors) {
    Expr& count = &f < &factor ? outside : inside;
    if (f.role == Role::kGrid && &f != &factor) count = b.Mul(count, LiveSize(f));
  }
  const Expr size = LiveSize(factor);
  const Expr all = b.Mul(b.Mul(outside, size), inside);
  if (!all->IsConst(routine.blocks)) routine.live_blocks = all;
  const Expr rest = b.Apply(Op::kDiv, {routine.block, inside});
  // The first needs no remainder, but for its range.
  if (routine.live_blocks != nullptr && outside->IsConst(1))
    return b.Min(rest, b.Int(factor.size - 1));
  return b.Apply(Op::kMod, {rest, size});
}

void NestContext::FindPoint() {
  Builder& b = builder();
  for (const Domain& domain : nest_.domains) {
    point_.index[domain.axes] = Offset(domain.axes, [](const PlacedFactor&) { return true; });
    ends_.push_back(domain.length == nullptr ? b.Int(domain.extent) : ValueAt({}, domain.length));
  }
  for (const Domain& domain : nest_.domains) {
    Expr& index = point_.index[domain.axes];
    if (domain.early != nullptr) index = b.Sub(index, ValueAt(point_, domain.early));
  }
  for (const Domain& domain : nest_.domains) {
    for (const Expr test : domain.tests) {
      if (!test->reads_memory) continue;
      const std::vector<int>& buffers = ValueAt(point_, test)->buffers;
      launch_.routine.bounds.insert(buffers.begin(), buffers.end());
    }
    if (!domain.IsWindow()) continue;
    // The program's ranges do not hold for rows of padding, so the clamps are made here.
    Expr& end = ends_[&domain - nest_.domains.data()];
    first_ = b.Max(ValueAt(point_, domain.first), b.Int(0));
    if (gpu()) first_ = b.Min(first_, b.Int(domain.extent));  // For indices of 32 bits.
    const Expr length = b.Max(b.Sub(b.Min(ValueAt(point_, domain.end), end), first_), b.Int(0));
    point_.index[domain.axes] = b.Add(point_.index[domain.axes], first_);
    end = b.Add(first_, length);
    assumed_ = domain.tests;
  }
}

Expr NestContext::SlotOf(const StagingPlan& tile) const {
  if (tile.bulk) return slots_[nest_.RingOf(tile) - nest_.rings.data()];
  if (tile.depth == 1) return builder().Int(0);
  return builder().Mod(Number([&](const PlacedFactor& f) { return f.level == tile.level - 1; }),
                       tile.depth);
}

// Each factor inside gets a variable of its own, since threads have no one digit to fold over.
Expr NestContext::LeastFromData(Expr sum, const PlacedFactor& loop, int level) const {
  Builder& b = builder();
  const auto picks_data = [&](const Dim& dim) {
    return std::ranges::any_of(sum->args,
                               [&](Expr term) { return DependsOn(term, dim) && IsFromData(term); });
  };
  const auto varies = [&](const PlacedFactor& f) { return f.IsInside(level) && &f != &loop; };
  Point at;
  std::vector<int> vars;
  for (const Domain& domain : nest_.domains) {
    if (!DependsOn(sum, domain.axes)) continue;
    const Expr start = Offset(domain.axes, std::not_fn(varies));
    Expr& index = at.index[domain.axes] = start;
    for (const PlacedFactor& f : nest_.factors) {
      if (f.dim != domain.axes || !varies(f)) continue;
      const Expr var = launch_.routine.NewVar("inside", f.size);
      index = b.Add(index, b.Mul(var, f.stride));
      vars.push_back(var->var());
    }
    // A row of padding would read 0, and a loop would begin there.
    if (index != start && picks_data(domain.axes))
      index = b.Min(index, b.Max(b.Add(EndOf(domain), -1), b.Int(0)));
  }
  return Extreme(b, ValueAt(at, sum), vars, false);
}

// The least that the sum of a test comes to, in one step of the loop. Null in doubt.
Expr NestContext::LeastOf(Expr sum, const PlacedFactor& loop, int level) const {
  Builder& b = builder();
  if (IsFromData(sum)) return LeastFromData(sum, loop, level);
  Expr inside =
      Number([&](const PlacedFactor& f) { return f.IsInside(level) && f.level != loop.level; });
  Point at = point_;
  if (nest_.atom.TakesWords()) {  // No digit counts the elements of a word.
    const Expr element = launch_.routine.NewVar("element", nest_.atom.Group());
    at.index[nest_.atom.depth] = b.Add(at.index[nest_.atom.depth], element);
    inside = b.Add(inside, element);
  }
  return Extreme(b, ValueAt(at, sum), inside->vars, false);
}

std::pair<Expr, Expr> NestContext::StepsOf(const PlacedFactor& loop, int level) const {
  Builder& b = builder();
  Expr begin = b.Int(0);
  if (!nest_.IsBounded(loop)) return {begin, b.Int(loop.size)};
  const Domain& domain = nest_.DomainOf(loop.dim);
  Expr start = Offset(loop.dim, [&](const PlacedFactor& f) { return f.stride > loop.stride; });
  if (domain.IsWindow()) start = b.Add(start, first_);
  Expr left = b.Sub(EndOf(domain), start);
  if (domain.length != nullptr || domain.IsWindow())
    left = b.Max(left, b.Int(domain.IsWindow() ? 0 : 1));
  Expr end = b.Min(b.Div(b.Add(left, loop.stride - 1), loop.stride), b.Int(loop.size));
  if (domain.tests.empty() || domain.IsWindow()) return {begin, end};
  const auto natural = [&](Expr value) { return b.Max(value, b.Int(0)); };
  const bool may_skip = domain.may_skip && loop.role == Role::kCarry;
  for (const Expr test : domain.tests) {
    const Expr least = LeastOf(test->args[0], loop, level);
    if (least == nullptr) continue;
    // Step s is live if first + s * change < 0.
    const int64_t change = *Linear::Of(test->args[0]).Stride(loop.dim[0]) * loop.stride;
    const Expr first = b.Sub(b.Add(least, -test->args[1]->integer), b.Mul(Digit(loop), change));
    if (change > 0 && may_skip) {
      end = b.Min(end, b.Div(natural(b.Sub(b.Int(change - 1), first)), change));
    } else if (change > 0) {
      end = b.Min(end, b.Add(b.Div(natural(b.Sub(b.Int(-1), first)), change), 1));
    } else {
      begin = b.Max(begin, b.Div(natural(b.Add(first, -change)), -change));
    }
  }
  return {b.Min(begin, may_skip ? end : natural(b.Add(end, -1))), end};
}

Expr NestContext::GuardOf(const Point& at, const std::vector<int>& axes) const {
  Builder& b = builder();
  Expr guard = b.Bool(true);
  for (const auto& [dim, index] : at.index) {
    const Domain& domain = nest_.DomainOf(dim);
    const bool bounded =
        domain.bounded_stride == 1 && index == point_.index.at(dim) && !domain.MayBeEmpty();
    if (bounded || !Intersects(dim, axes)) continue;
    guard = b.And(guard, b.And(b.AtMost(b.Int(0), index), b.Less(index, EndOf(domain))));
  }
  return guard;
}

Expr NestContext::Number(const FactorTest& chosen) const {
  Builder& b = builder();
  Expr number = b.Int(0);
  for (const PlacedFactor& factor : nest_.factors) {
    if (chosen(factor)) number = b.Add(b.Mul(number, LiveSize(factor)), Digit(factor));
  }
  return number;
}

Expr NestContext::Offset(const Dim& dim, const FactorTest& chosen) const {
  Linear offset;
  for (const PlacedFactor& factor : nest_.factors) {
    if (factor.dim == dim && chosen(factor)) offset.Add(Linear::Of(Digit(factor)), factor.stride);
  }
  return builder().Sum(offset);
}

Expr NestContext::IsLeader(const FactorTest& chosen) const {
  Builder& b = builder();
  if (!gpu()) return b.Bool(true);
  const auto used = [&](Role role) {
    return nest_.Size([&](const PlacedFactor& f) { return f.role == role && !f.of_launch; });
  };
  const Expr thread = launch_.routine.thread;
  const Expr lane = b.Mod(thread, launch_.launch.nest_lanes);
  const Expr warp = b.Mod(b.Div(thread, launch_.plan.target.warp), launch_.launch.nest_warps);
  const Expr first =
      b.Equals(Number([&](const PlacedFactor& f) { return f.IsThread() && chosen(f); }), 0);
  return b.And(b.And(b.Less(lane, used(Role::kLane)), b.Less(warp, used(Role::kWarp))), first);
}

Assign NestContext::OverTile(std::vector<Write> writes, bool with_reduced) const {
  Assign assign = {.writes = std::move(writes), .splits_edges = nest_.nest.splits_edges};
  for (const PlacedFactor& factor : nest_.factors) {
    if (!factor.InRegisters() || (factor.reduced && !with_reduced)) continue;
    if (factor.role == Role::kVector && !gpu()) {
      assign.lane = Digit(factor);
    } else {
      assign.unrolled.push_back(Digit(factor));
    }
  }
  return assign;
}

Expr NestContext::Registers(const std::string& name, DType type, const FactorTest& tile) const {
  const PlacedFactor& last = nest_.factors.back();
  const int lanes =
      !gpu() && last.role == Role::kVector && tile(last) ? static_cast<int>(last.size) : 1;
  const int buffer =
      launch_.routine.NewBuffer({name, type, Space::kRegister, nest_.Size(tile), 0, lanes});
  return builder().Load(buffer, type, Number(tile));
}

Expr NestContext::AxisAt(const Point& at, int axis) const {
  const auto& [dim, index] = *std::ranges::find_if(
      at.index, [&](const auto& entry) { return Contains(entry.first, axis); });
  const int position = IndexOf(dim, axis);
  Builder& b = builder();
  // Where a length is 0, every point is padding.
  const auto divisor = [&](const Dim& axes) { return b.Max(PointsOf(axes), b.Int(1)); };
  const Expr digits = b.Apply(Op::kDiv, {index, divisor({dim.begin() + position + 1, dim.end()})});
  return position == 0 ? digits : b.Apply(Op::kMod, {digits, divisor({axis})});
}

Expr NestContext::PointsOf(const std::vector<int>& axes) const {
  return LivePoints(program(), axes).ToExpr(builder(), program().sizes);
}

std::vector<Expr> NestContext::IndicesOf(const std::vector<int>& axes) const {
  return Map(axes, [&](int axis) { return AxisAt(point_, axis); });
}

Expr NestContext::DenseOffset(const std::vector<int>& axes,
                              const std::vector<Expr>& indices) const {
  Builder& b = builder();
  Expr offset = b.Int(0);
  for (size_t i = 0; i < axes.size(); ++i)
    offset = b.Add(b.Mul(offset, PointsOf({axes[i]})), indices[i]);
  return offset;
}

Expr NestContext::PartElement(int stage, Expr part) const {
  Builder& b = builder();
  const std::vector<int>& axes = program().stages[stage].axes;
  return b.Add(b.Mul(part, PointsOf(axes)), DenseOffset(axes, IndicesOf(axes)));
}

// The plan has seen to it that this thread is the one that holds the element.
Expr NestContext::FragmentRegister(const NestPlan& writer, const std::vector<int>& axes,
                                   const Point& at) const {
  Builder& b = builder();
  std::map<int, Expr> zeros;
  for (const Expr var : {launch_.routine.block, launch_.routine.thread, Digit(*nest_.Carry())}) {
    if (!var->IsConst()) zeros[var->var()] = b.Int(0);
  }
  Rewriter in_first_thread = Substitution(b, zeros);
  Expr number = b.Int(0);
  for (const PlacedFactor& f : writer.factors) {
    if (!f.NumbersRegisters(axes)) continue;
    const Expr digit = b.Mod(b.Div(in_first_thread(at.index.at(f.dim)), f.stride), f.size);
    number = b.Add(b.Mul(number, f.size), digit);
  }
  return number;
}

Expr NestContext::ElementOf(int stage, const std::vector<Expr>& indices, const Point& at) const {
  Builder& b = builder();
  const TemporaryPlan& temporary = launch_.plan.temporaries[stage];
  const std::vector<int>& axes = program().stages[stage].axes;
  if (temporary.place == Place::kWorkspace) return DenseOffset(axes, indices);
  const NestPlan& writer = launch_.launch.nests[temporary.nest];
  if (temporary.place == Place::kRegisters) {
    if (at.in_fragment) return FragmentRegister(writer, axes, at);
    return Number([&](const PlacedFactor& f) { return f.NumbersRegisters(axes); });
  }
  const bool carried = writer.SharesLoopWith(nest_);
  Expr element = b.Int(0);
  for (const TilePiece& piece : temporary.pieces) {
    const Expr start = Offset(piece.dim, [&](const PlacedFactor& f) {
      return f.role == Role::kGrid || (carried && f.role == Role::kCarry);
    });
    const Expr index =
        piece.dim.size() > 1 ? at.index.at(piece.dim) : indices[IndexOf(axes, piece.dim[0])];
    element = b.Add(b.Mul(element, piece.room), b.Sub(index, start));
  }
  return element;
}

Expr NestContext::ReadTemporary(Expr read, const Point& at, Rewriter& values) const {
  Builder& b = builder();
  const int buffer = BufferOf(read->temporary());
  const Expr element = ElementOf(read->temporary(), values(read->indices()), at);
  // In padding, any value will do, so a read that stays inside its buffer needs no guard.
  const Buffer& held = launch_.routine.buffers[buffer];
  const bool safe = held.bytes.IsConst() && element->range.Within({0, held.elements - 1});
  const Expr mask = values(read->mask());
  if (launch_.routine.InRegisters(buffer))
    return b.Select(mask, b.Load(buffer, read->type, element), b.Number(0, read->type));
  return b.Load(buffer, read->type, element, safe ? mask : b.And(mask, GuardOf(at, read->vars)));
}

// An empty buffer has no element, even for a load that leaves out the axis which empties it.
Expr NestContext::ReadParam(Expr load, const Point& at, Rewriter& values) const {
  Builder& b = builder();
  const Expr index = values(load->index());
  Expr mask = b.And(values(load->mask()), GuardOf(at, load->vars));
  for (const auto& [dim, length] : program().params[load->buffer()].lengths) {
    const auto guards = [&, &own = length](int axis) { return program().axes[axis].length == own; };
    if (std::ranges::none_of(load->vars, guards))
      mask = b.And(mask, b.Less(b.Int(0), length.ToExpr(b, program().sizes)));
  }
  return b.Load(load->buffer(), load->type, index, mask);
}

Rewriter NestContext::ValuesAt(const Point& at, const std::map<Expr, Expr>& known) const {
  return {builder(), [this, &at, &known](Expr node, Rewriter& self) -> Expr {
            if (const auto found = known.find(node); found != known.end()) return found->second;
            if (const PackedValue* packed = nest_.Packed(node); packed != nullptr && !packed->words)
              return ReadPacked(*packed, at);
            if (node->op == Op::kVar) return AxisAt(at, node->var());
            if (node->op == Op::kRead) return ReadTemporary(node, at, self);
            if (node->op == Op::kLoad) return ReadParam(node, at, self);
            return Contains(assumed_, node) ? builder().Bool(true) : nullptr;
          }};
}

}  // namespace ugtune
