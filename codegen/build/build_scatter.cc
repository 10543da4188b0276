// What goes around the steps of a scatter: its share of the loops, and its private copies.
#include "codegen/build/build_scatter.h"

#include <algorithm>
#include <functional>

#include "codegen/loops/atomic_add.h"
#include "codegen/plan/scatter.h"

namespace ugtune {
namespace {

// A row that is out of range, or another owner's, is then skipped with one test.
Block WithTestsOutermost(Builder& b, Block loops) {
  return RewriteBottomUp(std::move(loops), [&](Stmt stmt) -> Block {
    For* loop = std::get_if<For>(&stmt);
    const If* branch = loop != nullptr && loop->body.size() == 1 ? loop->body[0].As<If>() : nullptr;
    if (branch == nullptr || !branch->otherwise.empty()) return {std::move(stmt)};
    Expr outer = b.Bool(true);
    Expr inner = outer;
    for (const Expr test : Conjuncts(branch->test)) {
      Expr& place = test->Uses(loop->var) ? inner : outer;
      place = b.And(place, test);
    }
    if (outer->IsConst(1)) return {std::move(stmt)};
    loop->body = inner->IsConst(1) ? branch->then : Block{If{inner, branch->then, {}}};
    return {If{outer, {std::move(stmt)}, {}}};
  });
}

// The steps are counted at run time, so the parts stay even at any size.
Block ShareOfPart(const NestContext& context, Block loops) {
  const ScatterPlan& scatter = *context.nest().scatter;
  Builder& b = context.builder();
  const Expr var = context.Digit(context.nest().factors[scatter.shared_loop]);
  const Expr part = context.AxisAt(context.point(), scatter.parts[0]);
  const int64_t parts = context.program().Points(scatter.parts);
  return RewriteBottomUp(std::move(loops), [&](Stmt stmt) -> Block {
    For* loop = std::get_if<For>(&stmt);
    if (loop == nullptr || loop->var != var) return {std::move(stmt)};
    const Expr first = loop->begin;
    const Expr steps = b.Max(b.Sub(loop->end, first), b.Int(0));
    loop->begin = b.Add(first, b.Div(b.Mul(steps, part), parts));
    loop->end = b.Add(first, b.Div(b.Mul(steps, b.Add(part, 1)), parts));
    const Expr has_steps = b.Less(loop->begin, loop->end);
    return {If{has_steps, {std::move(stmt)}, {}}};
  });
}

// Passes over the elements of private copies. Each is dense, at the target's actual shape.
class CopyPasses {
 public:
  CopyPasses(LaunchContext& launch, const NestPlan& nest)
      : launch_(launch),
        routine_(launch.routine),
        b_(*routine_.builder),
        program_(launch.plan.program),
        nest_(nest),
        scatter_(*nest.scatter),
        store_(program_.stages[nest.nest.stages[0]].stores[0]),
        target_(program_.params[store_.param]) {}

  Block Clear() const {
    const int copies = launch_.BufferFor(scatter_.copies);
    const Expr copy = routine_.NewVar("copy", nest_.nest.copies);
    const Block clear = EachElement([&](Expr element, Expr inside) -> Stmt {
      return Assign{.writes = {{copies, b_.Add(b_.Mul(copy, scatter_.room), element),
                                b_.Number(0, scatter_.copies.type), inside}}};
    });
    return copy->IsConst() ? clear
                           : Block{For{copy, b_.Int(0), b_.Int(copy->extent()), false, clear}};
  }

  Block LeavePart(Expr part) const {
    return EachElement([&](Expr element, Expr inside) -> Stmt {
      return Assign{.writes = {{launch_.BufferFor(scatter_.sums),
                                b_.Add(b_.Mul(part, scatter_.room), element),
                                SumOf(scatter_.copies, element, inside), inside}}};
    });
  }

  // `fixed` has the indices of the target's leading dimensions, which the copies lack.
  Block AddToTarget(const Memory& copies, const std::vector<Expr>& fixed, Expr counts) const {
    return EachElement([&](Expr element, Expr inside) -> Stmt {
      const Expr sum = SumOf(copies, element, inside);
      const Expr index = OffsetInTarget(fixed, element);
      const Expr mask = b_.And(inside, counts);
      const Expr changes = b_.Apply(Op::kNe, {sum, b_.Number(0, sum->type)});
      if (nest_.nest.atomic)
        return AtomicAdd(routine_, {store_.param, index, sum, b_.And(mask, changes)});
      const Expr old = b_.Load(store_.param, target_.type, index, mask);
      Expr value = b_.Cast(target_.type, b_.Add(b_.Cast(sum->type, old), sum));
      // Adding a zero could change the bits of a float that no term went to.
      if (IsFloat(sum->type)) value = b_.Select(changes, value, old);
      return Assign{.writes = {{store_.param, index, value, mask}}};
    });
  }

 private:
  Expr LengthOf(int dimension) const {
    return target_.Length(dimension).ToExpr(b_, program_.sizes);
  }

  // A GPU's threads take the elements in turn: those of a block, or in a launch for parts, all.
  Block EachElement(const std::function<Stmt(Expr element, Expr inside)>& visit) const {
    const Target& device = launch_.plan.target;
    Expr count = b_.Int(1);
    for (int dimension = scatter_.fixed_dimensions; dimension < Count(target_.shape); ++dimension)
      count = b_.Mul(count, LengthOf(dimension));
    const int64_t blocks = launch_.launch.nests.empty() ? routine_.blocks : 1;
    const int64_t width = device.gpu
                              ? blocks * routine_.threads
                              : std::max(device.vector_bytes / SizeOf(store_.value->type), 4);
    Expr first = device.gpu ? routine_.thread : routine_.NewVar("lane", width);
    if (blocks > 1) first = b_.Add(b_.Mul(routine_.block, routine_.threads), first);
    const int64_t most = ElementsFrom(program_, store_, scatter_.fixed_dimensions);
    const Expr step = routine_.NewVar("element", std::max<int64_t>(CeilDiv(most, width), 1));
    const Expr element = b_.Add(b_.Mul(step, width), first);
    Stmt stmt = visit(element, b_.Less(element, count));
    if (Assign* assign = std::get_if<Assign>(&stmt); assign != nullptr && !device.gpu) {
      assign->lane = first;
      assign->splits_edges = true;
    }
    if (step->IsConst()) return {std::move(stmt)};
    const Expr steps = b_.Max(b_.Div(b_.Add(count, width - 1), width), b_.Int(1));
    return {For{step, b_.Int(0), steps, false, {std::move(stmt)}}};
  }

  Expr SumOf(const Memory& copies, Expr element, Expr inside) const {
    const Expr copy = routine_.NewVar("copy", copies.elements / scatter_.room);
    const Expr term = b_.Load(launch_.BufferFor(copies), copies.type,
                              b_.Add(b_.Mul(copy, scatter_.room), element), inside);
    return copy->IsConst() || term->IsConst() ? term : b_.Reduce(Op::kAdd, term, copy);
  }

  Expr OffsetInTarget(const std::vector<Expr>& fixed, Expr element) const {
    const std::vector<Formula> strides = target_.Strides();
    const auto stride = [&](int dimension) {
      return strides[dimension].ToExpr(b_, program_.sizes);
    };
    Expr offset = target_.strides.empty() ? element : b_.Int(0);
    for (int dimension = Count(strides) - 1; dimension >= 0; --dimension) {
      if (dimension < Count(fixed)) {
        offset = b_.Add(offset, b_.Mul(fixed[dimension], stride(dimension)));
      } else if (!target_.strides.empty()) {
        const Expr length = LengthOf(dimension);
        const Expr index =
            dimension == Count(fixed) ? element : b_.Apply(Op::kMod, {element, length});
        offset = b_.Add(offset, b_.Mul(index, stride(dimension)));
        element = b_.Apply(Op::kDiv, {element, length});
      }
    }
    return offset;
  }

  LaunchContext& launch_;
  Routine& routine_;
  Builder& b_;
  const Program& program_;
  const NestPlan& nest_;
  const ScatterPlan& scatter_;
  const Store& store_;
  const Param& target_;
};

}  // namespace

Block AroundScatter(const NestContext& context, Block loops) {
  const NestPlan& nest = context.nest();
  const ScatterPlan& scatter = *nest.scatter;
  loops = WithTestsOutermost(context.builder(), std::move(loops));
  if (!scatter.parts.empty()) loops = ShareOfPart(context, std::move(loops));
  if (nest.nest.copies == 0) return loops;

  const CopyPasses passes(context.launch(), nest);
  // The `barriers` pass takes an update to be of the thread's own elements, which these are not.
  const Block barrier = context.gpu() ? Block{Barrier{}} : Block{};
  Block block = passes.Clear();
  for (const Block& more : {barrier, loops, barrier}) Append(block, more);
  if (scatter.sums.place != Place::kNowhere) {
    Append(block, passes.LeavePart(context.AxisAt(context.point(), scatter.parts[0])));
    return block;
  }
  const Store& store = context.program().stages[nest.nest.stages[0]].stores[0];
  Dim fixed;
  for (int dimension = 0; dimension < scatter.fixed_dimensions; ++dimension)
    Append(fixed, AxisOfDimension(store, dimension));
  Append(block,
         passes.AddToTarget(scatter.copies, context.IndicesOf(fixed), context.GuardOf(fixed)));
  return block;
}

Block AddScatteredParts(LaunchContext& launch) {
  const NestPlan& nest = launch.plan.launches[launch.launch.adds_parts_of].nests[0];
  return CopyPasses(launch, nest)
      .AddToTarget(nest.scatter->sums, {}, launch.routine.builder->Bool(true));
}

}  // namespace ugtune
