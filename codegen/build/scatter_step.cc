// The innermost statements of a scatter.
#include <algorithm>

#include "codegen/build/build_scatter.h"
#include "codegen/loops/atomic_add.h"

namespace ugtune {
namespace {

class ScatterStepBuilder {
 public:
  explicit ScatterStepBuilder(const NestContext& context)
      : context_(context),
        nest_(context.nest()),
        scatter_(*nest_.scatter),
        stage_(context.program().stages[nest_.nest.stages[0]]),
        store_(stage_.stores[0]),
        routine_(context.launch().routine),
        b_(context.builder()),
        tile_(context.Number(&PlacedFactor::InRegisters)) {}

  Block Build() const {
    const Write term = TermAt(context_.point());
    const bool one_by_one = scatter_.tile_collides || IsAtomic();
    Block block = Prefetches(term);
    Append(block, one_by_one && !tile_->IsConst() ? InOrder(term) : AtOnce(InCopy(term)));
    return block;
  }

 private:
  bool IsAtomic() const { return nest_.nest.atomic && store_.adds; }
  bool IsPrivate() const { return nest_.nest.copies != 0; }

  // Its index is in the target, or in the first private copy.
  Write TermAt(const Point& at) const {
    const std::map<Expr, Expr> nothing_staged;
    Rewriter values = context_.ValuesAt(at, nothing_staged);
    const Expr mask =
        b_.And(b_.And(context_.GuardOf(at, stage_.axes), context_.IsLeader(&PlacedFactor::reduced)),
               values(store_.mask));
    if (!IsPrivate()) return {store_.param, values(store_.index), values(store_.value), mask};
    const Program& program = context_.program();
    Expr element = b_.Int(0);
    for (int dimension = scatter_.fixed_dimensions; dimension < Count(store_.indices);
         ++dimension) {
      const Expr length = program.params[store_.param].Length(dimension).ToExpr(b_, program.sizes);
      element = b_.Add(b_.Mul(element, length), values(store_.indices[dimension]));
    }
    return {context_.launch().BufferFor(scatter_.copies), element, values(store_.value), mask};
  }

  // Threads that could race get copies of their own, and atomic warps take them in turn. So do the
  // steps that a thread writes out, so that none waits for the store before it.
  Write InCopy(Write term) const {
    if (!IsPrivate()) return term;
    const auto by_thread = [&](const PlacedFactor& f) {
      return (nest_.nest.atomic ? f.role == Role::kWarp : f.IsThread()) && scatter_.Collides(f);
    };
    const Expr step = context_.Number([&](const PlacedFactor& f) {
      return (f.role == Role::kRepeat || (f.InRegisters() && scatter_.tile_collides)) &&
             scatter_.Collides(f);
    });
    const Expr turn = b_.Add(b_.Mul(step, nest_.Size(by_thread)), context_.Number(by_thread));
    term.index = b_.Add(term.index, b_.Mul(b_.Mod(turn, nest_.nest.copies), scatter_.room));
    return term;
  }

  Write Updated(Write term) const {
    if (!store_.adds) return term;
    const DType type = routine_.buffers[term.buffer].type;
    const Expr old = b_.Cast(term.value->type, b_.Load(term.buffer, type, term.index, term.mask));
    term.value = b_.Cast(type, b_.Add(old, term.value));
    return term;
  }

  // A test that serves a whole tile, or the whole innermost loop, becomes a branch around it. A
  // lone term keeps its mask, where `edges` can find its guards.
  Block AtOnce(Write term) const {
    if (IsAtomic()) return {AtomicAdd(routine_, term)};
    const auto innermost = std::ranges::max_element(nest_.factors, {}, &PlacedFactor::level);
    const Expr varying =
        tile_->IsConst() && innermost != nest_.factors.end() ? context_.Digit(*innermost) : tile_;
    Expr around = b_.Bool(true);
    for (const Expr test : Conjuncts(std::exchange(term.mask, b_.Bool(true)))) {
      Expr& place = Intersects(test->vars, varying->vars) ? term.mask : around;
      place = b_.And(place, test);
    }
    Block update = {context_.OverTile({Updated(term)}, false)};
    return around->IsConst(1) ? update : Block{If{around, std::move(update), {}}};
  }

  // The tile's indices and values are worked out side by side, and then stored one after another.
  Block InOrder(const Write& term) const {
    const Param& target = context_.program().params[store_.param];
    const bool narrow = IsPrivate() || (target.strides.empty() && target.elements() <= INT32_MAX);
    const DType type = narrow ? DType::kI32 : DType::kI64;
    const Expr nowhere = b_.Int(LimitsOf(type).min, type);
    Assign work = context_.OverTile({}, false);
    const auto kept = [&](const char* name, Expr value) {
      if (value->IsConst()) return value;
      const Expr held =
          context_.Registers(name, ComputeType(value->type), &PlacedFactor::InRegisters);
      work.writes.push_back(Into(b_, held, b_.Cast(held->type, value)));
      return b_.Cast(value->type, held);
    };
    const Expr place = kept("places", b_.Select(term.mask, b_.Cast(type, term.index), nowhere));
    const Write each = InCopy({term.buffer, b_.Cast(DType::kI64, place), kept("terms", term.value),
                               b_.Apply(Op::kNe, {place, nowhere})});
    std::vector<Expr> digits = work.unrolled;
    if (work.lane != nullptr) digits.push_back(work.lane);
    Block block = {std::move(work)};
    for (const Digits& values : EachValueOf(b_, digits)) {
      Rewriter at = Substitution(b_, values);
      const Write one = each.Rewritten(at);
      block.push_back(IsAtomic() ? AtomicAdd(routine_, one) : Assign{.writes = {Updated(one)}});
    }
    return block;
  }

  // The hardware cannot foresee the elements that later terms go to.
  Block Prefetches(const Write& term) const {
    const auto dim = context_.point().index.find({nest_.nest.prefetch_axis});
    if (nest_.nest.prefetch_distance == 0 || context_.gpu() || IsPrivate() ||
        dim == context_.point().index.end())
      return {};
    Point ahead = context_.point();
    ahead.index[dim->first] = b_.Add(dim->second, nest_.nest.prefetch_distance);
    const Write later = TermAt(ahead);
    Assign prefetch = context_.OverTile(
        {{term.buffer, later.index, b_.Int(0), b_.Bool(true), Write::Kind::kPrefetch}}, false);
    const auto serves_tile = [&](Expr test) { return !Intersects(test->vars, tile_->vars); };
    Expr wanted = b_.Bool(true);
    for (const Expr test : Filter(Conjuncts(later.mask), serves_tile))
      wanted = b_.And(wanted, test);
    return {If{wanted, {std::move(prefetch)}, {}}};
  }

  const NestContext& context_;
  const NestPlan& nest_;
  const ScatterPlan& scatter_;
  const Stage& stage_;
  const Store& store_;
  Routine& routine_;
  Builder& b_;
  Expr tile_;  // A term's number in the register tile.
};

}  // namespace

Block ScatterStep(const NestContext& context) { return ScatterStepBuilder(context).Build(); }

}  // namespace ugtune
