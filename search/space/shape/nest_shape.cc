#include "search/space/shape/nest_shape.h"

namespace ugtune {
namespace {

void KeepSmaller(int64_t& smallest, int64_t stride) {
  if (stride != 0 && (smallest == 0 || stride < smallest)) smallest = stride;
}

// Whole tiles do without the bounds that make terms void.
std::vector<Expr> InnerWork(const Stage& stage) {
  if (stage.reduced.empty()) return stage.Roots();
  const Term term = TermOf(stage);
  const auto is_bound = [](Expr test) { return test->op == Op::kLt; };
  const bool only = term.counts == nullptr || std::ranges::all_of(Conjuncts(term.counts), is_bound);
  return {only ? term.value : stage.value};
}

}  // namespace

NestShape::NestShape(const Program& source, const Target& device, std::vector<int> ids)
    : program(&source),
      target(&device),
      stages(std::move(ids)),
      parallel(source.stages[stages[0]].axes),
      reduced(source.stages[stages[0]].reduced),
      operands(OperandsOf(source, stages)) {
  std::vector<Expr> inner;
  std::vector<Expr> all;
  for (const int id : stages) {
    const Stage& stage = source.stages[id];
    folds += stage.reduced.empty() ? 0 : 1;
    if (stage.IsScan()) {
      scanned = {stage.scanned};
      cost += 2;
    }
    Append(all, stage.Roots());
    if (stage.reduced == reduced) Append(inner, InnerWork(stage));
    for (const Store& store : stage.stores) {
      if (!source.params[store.param].input)
        output_bytes += Typical(parallel) * SizeOf(store.value->type);
    }
  }
  for (const Expr node : Reachable(inner, [&](Expr node) { return !Contains(operands, node); })) {
    if (!node->vars.empty() && !Contains(operands, node)) cost += TraitsOf(node->op).cost;
    // A sum takes its term's last product for free.
    if (folds > 0 && Contains(inner, node) && node->op != Op::kMul) ++cost;
  }
  cost = std::max(cost, 1);
  for (const Expr node : Reachable(all)) {
    if (!node->reads_memory || node->type == DType::kBool) continue;
    narrowest = std::min(narrowest, SizeOf(node->type));
    if (node->type == DType::kF64 || node->op == Op::kLoad)
      widest = std::max(widest, SizeOf(node->type));
  }
}

int64_t NestShape::ReadStride(const Dim& dim) const {
  int64_t smallest = 0;
  for (const Expr operand : operands) {
    if (!IsPacked(operand)) KeepSmaller(smallest, Stride(operand, dim));
  }
  return smallest;
}

int64_t NestShape::WriteStride(const Dim& dim) const {
  const int position = IndexOf(parallel, dim.back());
  if (position < 0) return 0;
  int64_t smallest = 0;
  for (const int id : stages) {
    for (const Store& store : program->stages[id].stores)
      KeepSmaller(smallest, std::abs(Linear::Of(store.index).Stride(dim.back()).value_or(0)));
  }
  return smallest != 0 ? smallest : Extent({parallel.begin() + position + 1, parallel.end()});
}

bool NestShape::IsContraction() const {
  for (const Expr a : operands) {
    for (const Expr b : operands) {
      if (DependsOn(a, ReusedAlong(b)) && DependsOn(b, ReusedAlong(a))) return true;
    }
  }
  return false;
}

Dim NestShape::InReadOrder(Dim axes) const {
  std::ranges::stable_sort(axes, std::greater(), [&](int axis) {
    const int64_t stride = ReadStride({axis});
    return stride == 0 ? kScattered : stride;
  });
  return axes;
}

int64_t NestShape::StreamStep(const Dim& dim) const {
  int64_t step = 0;
  int64_t most = 0;
  for (const Expr node : Reachable(operands)) {
    if (!node->IsAccess()) continue;
    const int64_t stride = StrideAlong(*program, node, dim);
    const int64_t bytes = Extent(node->vars) * SizeOf(node->type);
    if (stride == 0 || stride > kNearStride || bytes <= most) continue;
    most = bytes;
    step = stride * SizeOf(node->type);
  }
  return step == 0 ? narrowest : step;
}

Factors NestShape::EachAxis(const Dim& axes, Role role, int64_t tile) const {
  Factors factors;
  for (const int axis : axes)
    factors += Split({axis}, role, Tiles({axis}, axis == axes.back() ? tile : 1));
  return factors;
}

const NestShape* Fusion::Ragged() const {
  const auto found = std::ranges::find_if(nests, [&](const NestShape& nest) {
    return !nest.ragged_rows.empty() && Without(nest.ragged_rows, shared).empty() &&
           !Intersects(nest.ragged_axis, shared);
  });
  return found == nests.end() || Scans() ? nullptr : &*found;
}

int64_t PartsOf(const Fusion& fusion, const Factors& grid) {
  return Volume(Filter(grid, [&](const Factor& f) { return !Contains(fusion.shared, f.dim[0]); }));
}

Carried FindCarried(const Fusion& fusion) {
  for (int count = Count(fusion.nests); count > 1; --count) {
    const Dim& reduced = fusion.nests[count - 1].reduced;
    std::vector<std::vector<int>> stages;
    bool fits = reduced.size() == 1;
    int64_t widest = 1;
    for (int i = 0; i < count; ++i) {
      const NestShape& shape = fusion.nests[i];
      fits &= shape.reduced == reduced || fusion.Own(shape) == reduced;
      stages.push_back(shape.stages);
      if (shape.reduced == reduced) widest = std::max(widest, shape.Extent(fusion.Own(shape)));
    }
    if (fits && PlanCarry(*fusion.nests[0].program, stages, reduced[0]))
      return {reduced, count, widest};
  }
  return {};
}

bool IsNarrowChain(const Fusion& fusion) {
  constexpr int64_t kWidestHead = 256;  // As in FlashAttention-2.
  const Carried carried = FindCarried(fusion);
  const NestShape& first = fusion.nests[0];
  return carried.widest > 1 && first.folds > 0 && first.reduced != carried.axis &&
         std::max(carried.widest, first.Extent(first.reduced)) <= kWidestHead;
}

std::vector<Expr> ReadsSince(int first, const std::vector<Expr>& roots) {
  return Filter(NodesOf(Op::kRead, roots), [&](Expr read) { return read->temporary() >= first; });
}

}  // namespace ugtune
