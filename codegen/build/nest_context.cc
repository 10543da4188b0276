#include "codegen/build/nest_context.h"

#include <algorithm>

namespace ugtune {

int LaunchContext::BufferFor(const Memory& memory) {
  const Space space = memory.place == Place::kWorkspace
                          ? Space::kWorkspace
                          : (memory.place == Place::kTile ? Space::kLocal : Space::kRegister);
  const auto [entry, fresh] = buffers.try_emplace(&memory);
  if (fresh)
    entry->second =
        routine.NewBuffer({memory.name, memory.type, space, memory.elements, memory.offset});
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
  int64_t blocks_inside = routine.blocks;
  for (const PlacedFactor& factor : nest.factors) {
    if (factor.role == Role::kGrid) {
      blocks_inside /= factor.size;
      digits_.push_back(b.Mod(b.Div(routine.block, blocks_inside), factor.size));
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
  for (const Domain& domain : nest.domains)
    point_.index[domain.axes] = Offset(domain.axes, [](const PlacedFactor&) { return true; });
  for (const Domain& domain : nest.domains) {
    Expr& index = point_.index[domain.axes];
    if (domain.early != nullptr) index = b.Sub(index, ValueAt(point_, domain.early));
  }
}

Expr NestContext::SlotOf(const StagingPlan& tile) const {
  if (tile.bulk) return slots_[nest_.RingOf(tile) - nest_.rings.data()];
  if (tile.depth == 1) return builder().Int(0);
  return builder().Mod(Number([&](const PlacedFactor& f) { return f.level == tile.level - 1; }),
                       tile.depth);
}

std::pair<Expr, Expr> NestContext::StepsOf(const PlacedFactor& loop, int level) const {
  Builder& b = builder();
  Expr begin = b.Int(0);
  if (!nest_.IsBounded(loop)) return {begin, b.Int(loop.size)};
  const Domain& domain = nest_.DomainOf(loop.dim);
  const Expr start =
      Offset(loop.dim, [&](const PlacedFactor& f) { return f.stride > loop.stride; });
  const Expr left = b.Sub(b.Int(domain.extent + loop.stride - 1), start);
  Expr end = b.Min(b.Div(left, loop.stride), b.Int(loop.size));
  if (domain.tests.empty()) return {begin, end};
  Expr inside =
      Number([&](const PlacedFactor& f) { return f.IsInside(level) && f.level != loop.level; });
  Point at = point_;
  if (nest_.atom.TakesWords()) {  // No digit counts the elements of a word.
    const Expr element = launch_.routine.NewVar("element", nest_.atom.Group());
    at.index[nest_.atom.depth] = b.Add(at.index[nest_.atom.depth], element);
    inside = b.Add(inside, element);
  }
  const auto natural = [&](Expr value) { return b.Max(value, b.Int(0)); };
  for (const Expr test : domain.tests) {
    const Expr least =
        Extreme(b, ValueAt(at, b.Sub(test->args[0], test->args[1])), inside->vars, false);
    if (least == nullptr) continue;
    // Step s is live if first + s * change < 0.
    const int64_t change = *Linear::Of(test->args[0]).Stride(loop.dim[0]) * loop.stride;
    const Expr first = b.Sub(least, b.Mul(Digit(loop), change));
    if (change > 0) {
      end = b.Min(end, b.Add(b.Div(natural(b.Sub(b.Int(-1), first)), change), 1));
    } else {
      begin = b.Max(begin, b.Div(natural(b.Add(first, -change)), -change));
    }
  }
  return {b.Min(begin, natural(b.Add(end, -1))), end};
}

Expr NestContext::GuardOf(const Point& at, const std::vector<int>& axes) const {
  Builder& b = builder();
  Expr guard = b.Bool(true);
  for (const auto& [dim, index] : at.index) {
    const Domain& domain = nest_.DomainOf(dim);
    const bool bounded = domain.bounded_stride == 1 && index == point_.index.at(dim);
    if (bounded || !Intersects(dim, axes)) continue;
    guard = b.And(guard, b.And(b.AtMost(b.Int(0), index), b.Less(index, domain.extent)));
  }
  return guard;
}

Expr NestContext::Number(const FactorTest& chosen) const {
  Builder& b = builder();
  Expr number = b.Int(0);
  for (const PlacedFactor& factor : nest_.factors) {
    if (chosen(factor)) number = b.Add(b.Mul(number, factor.size), Digit(factor));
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
  const Expr digits =
      builder().Div(index, program().Points({dim.begin() + position + 1, dim.end()}));
  return position == 0 ? digits : builder().Mod(digits, program().axes[axis].extent);
}

std::vector<Expr> NestContext::IndicesOf(const std::vector<int>& axes) const {
  return Map(axes, [&](int axis) { return AxisAt(point_, axis); });
}

Expr NestContext::DenseOffset(const std::vector<int>& axes,
                              const std::vector<Expr>& indices) const {
  Builder& b = builder();
  Expr offset = b.Int(0);
  for (size_t i = 0; i < axes.size(); ++i)
    offset = b.Add(b.Mul(offset, program().axes[axes[i]].extent), indices[i]);
  return offset;
}

Expr NestContext::PartElement(int stage, Expr part) const {
  Builder& b = builder();
  const std::vector<int>& axes = program().stages[stage].axes;
  return b.Add(b.Mul(part, program().Points(axes)), DenseOffset(axes, IndicesOf(axes)));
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
  const bool safe = element->range.Within({0, launch_.routine.buffers[buffer].elements - 1});
  const Expr mask = values(read->mask());
  if (launch_.routine.InRegisters(buffer))
    return b.Select(mask, b.Load(buffer, read->type, element), b.Number(0, read->type));
  return b.Load(buffer, read->type, element, safe ? mask : b.And(mask, GuardOf(at, read->vars)));
}

Rewriter NestContext::ValuesAt(const Point& at, const std::map<Expr, Expr>& known) const {
  return {builder(), [this, &at, &known](Expr node, Rewriter& self) -> Expr {
            if (const auto found = known.find(node); found != known.end()) return found->second;
            if (node->op == Op::kVar) return AxisAt(at, node->var());
            if (node->op == Op::kRead) return ReadTemporary(node, at, self);
            if (node->op != Op::kLoad) return nullptr;
            return builder().Load(node->buffer(), node->type, self(node->args[0]),
                                  builder().And(self(node->mask()), GuardOf(at, node->vars)));
          }};
}

}  // namespace ugtune
