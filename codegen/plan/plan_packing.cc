// Constant operands that setup launches lay out: which values are kept, and in what order.
#include <algorithm>
#include <map>

#include "codegen/plan/plan_steps.h"

namespace ugtune {
namespace {

constexpr int kFurthestAhead = 1 << 20;

// On a GPU, a thread's vector lies beside those of the other lanes of its warp.
int PlaceOf(const PlacedFactor& f, bool gpu) {
  if (f.role == Role::kGrid || f.role == Role::kWarp) return f.role == Role::kGrid ? 0 : 1;
  if (f.IsSerial()) return 2;
  if (f.role == Role::kUnroll || !gpu) return 3;
  return f.role == Role::kLane ? 4 : 5;
}

int FactorOfStreams(const NestPlan& nest, Expr value) {
  for (int i = Count(nest.factors) - 1; i >= 0; --i) {
    const PlacedFactor& f = nest.factors[i];
    if (f.role == Role::kUnroll && !f.reduced && DependsOn(value, f.dim)) return i;
  }
  return -1;
}

// In the order of the nest's factors, down to the tile that `copy` fills, if there is one.
std::vector<TilePiece> PiecesOf(const Plan& plan, const NestPlan& nest, const PackedValue& packed,
                                const StagingPlan* copy) {
  std::vector<PlacedFactor> factors = nest.factors;
  if (packed.streams >= 0) factors.erase(factors.begin() + packed.streams);
  std::ranges::stable_sort(factors, {},
                           [&](const PlacedFactor& f) { return PlaceOf(f, plan.target.gpu); });
  if (packed.streams >= 0) factors.insert(factors.begin(), nest.factors[packed.streams]);
  const int64_t group = nest.atom.Group();
  std::vector<TilePiece> pieces;
  const auto add = [&](const Dim& dim, int64_t step, int64_t size) {
    if (size == 1 || !DependsOn(packed.value, dim)) return;
    if (!pieces.empty() && pieces.back().dim == dim && pieces.back().step == step * size) {
      size *= pieces.back().size;
      pieces.pop_back();
    }
    pieces.push_back({dim, step, size, size});
  };
  for (const PlacedFactor& f : factors) {
    const int64_t word = f.of_atom && f.reduced ? group : 1;
    if (copy == nullptr || !f.IsInside(copy->level)) add(f.dim, f.stride * word, f.size / word);
  }
  for (const TilePiece& piece : copy == nullptr ? std::vector<TilePiece>{} : copy->pieces)
    add(piece.dim, piece.step, piece.size);
  if (!packed.words) add(nest.atom.depth, 1, group);
  return pieces;
}

bool IsFactorOfWords(const Program& program, const NestPlan& nest, Expr value) {
  const auto has_it = [&](int id) {
    return Contains(TermOf(program.stages[id]).value->args, value);
  };
  const auto varies = [&](const Domain& dim) { return !dim.reduced || DependsOn(value, dim.axes); };
  return nest.atom.TakesWords() && std::ranges::any_of(nest.folds, has_it) &&
         std::ranges::all_of(nest.domains, varies);
}

}  // namespace

bool IsConstant(const Program& program, Expr value) {
  return value->reads_memory && std::ranges::all_of(Reachable({value}), [&](Expr node) {
           if (node->op == Op::kLoad) return program.params[node->buffer()].constant;
           if (node->op == Op::kVar) return !program.axes[node->var()].length.has_value();
           return node->op != Op::kRead && node->op != Op::kScalar && node->op != Op::kSize;
         });
}

std::vector<Expr> NarrowestParts(const Program& program, Expr value) {
  const auto bytes = [&](const std::vector<Expr>& parts) {
    double sum = 0;
    for (const Expr part : parts)
      sum += static_cast<double>(program.Points(part->vars)) * SizeOf(part->type);
    return sum;
  };
  std::map<Expr, std::vector<Expr>> narrowest;
  for (const Expr node : Reachable({value}, std::not_fn(&Node::IsAccess))) {
    if (!node->reads_memory || node->vars.empty()) continue;
    std::vector<Expr> parts;
    for (const Expr arg : node->args) {
      for (const Expr part : narrowest[arg]) AddUnique(parts, part);
    }
    const bool whole =
        node->IsAccess() || (node->type != DType::kBool && bytes({node}) <= bytes(parts));
    narrowest[node] = whole ? std::vector{node} : parts;
  }
  return narrowest[value];
}

const PackedValue* NestPlan::Packed(Expr value) const {
  const auto found = std::ranges::find(packed, value, &PackedValue::value);
  return found == packed.end() ? nullptr : &*found;
}

int Plan::SetupLaunches() const {
  int count = 0;
  for (const LaunchPlan& launch : launches) {
    for (const NestPlan& nest : launch.nests) count += Count(nest.packed);
  }
  return count;
}

void PlanPacking(const Plan& plan, NestPlan& nest, const Staging& staging, Expr operand) {
  const Program& program = plan.program;
  Require(IsConstant(program, operand),
          "operand {} is staged once, so it must read only `const` parameters, along axes of a "
          "fixed length",
          staging.operand);
  Require(staging == Staging{.operand = staging.operand,
                             .level = kOnce,
                             .narrow = staging.narrow,
                             .apart = staging.apart,
                             .ahead = staging.ahead},
          "what is staged once is `packed`, with no `width` or `depth`");
  Require(staging.ahead <= (plan.target.gpu ? 0 : kFurthestAhead),
          "only a CPU prefetches what is packed, and at most {} bytes ahead", kFurthestAhead);
  for (const Domain& dim : nest.domains) {
    Require(!DependsOn(operand, dim.axes) || LivePoints(program, dim.axes).IsConst(),
            "operand {} is staged once, so `{}` cannot have a run-time length", staging.operand,
            DimName(program, dim.axes));
  }
  const auto copy = std::ranges::find(nest.staged, operand, &StagingPlan::value);
  Require(copy == nest.staged.end() || !copy->bulk, "a bulk copy cannot read what is staged once");
  Require(copy == nest.staged.end() || !staging.apart, "what is copied cannot lie `apart`");
  for (const Expr value :
       staging.narrow ? NarrowestParts(program, operand) : std::vector{operand}) {
    if (nest.Packed(value) != nullptr) continue;
    PackedValue packed = {.value = value,
                          .type = value->type,
                          .words = !staging.narrow && IsFactorOfWords(program, nest, value),
                          .streams = staging.apart ? FactorOfStreams(nest, value) : -1,
                          .ahead = staging.ahead};
    if (packed.words) packed.type = DType::kU32;
    packed.pieces = PiecesOf(plan, nest, packed, copy == nest.staged.end() ? nullptr : &*copy);
    Require(ElementsOf(packed.pieces) <= kMostElements, "operand {} would have over {} elements",
            staging.operand, kMostElements);
    nest.packed.push_back(std::move(packed));
  }
}

}  // namespace ugtune
