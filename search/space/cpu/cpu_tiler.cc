#include "search/space/cpu/cpu_tiler.h"

#include <algorithm>
#include <cmath>

#include "base/util.h"

namespace ugtune {

int LanesFor(const NestShape& shape, const Target& target) {
  return std::max(target.vector_bytes / shape.widest, 4);
}

CpuTiler::CpuTiler(const NestShape& shape, const Target& target, Knobs& knobs,
                   const SharedTile* tile)
    : shape_(shape),
      target_(target),
      knobs_(knobs),
      tile_(tile),
      lanes_(LanesFor(shape, target)),
      free_(shape.parallel) {
  if (tile != nullptr) {
    free_ = Without(free_, tile->axes);
    if (tile->size > 1) free_.insert(free_.begin(), tile->axes.back());
  }
  ChooseVectorDim();
  ChooseRowDim();
  ChooseColumnDim();
  if (reuses_ && vector_is_parallel_ &&
      AtomFor(*shape_.program, shape_.stages, target_) != nullptr &&
      std::ranges::all_of(
          shape_.operands,
          [&](Expr operand) { return Without(shape_.reduced, operand->vars).empty(); }) &&
      knobs_.Flag("atom", true))
    paired_ = {shape_.InReadOrder(shape_.reduced).back()};
  ChooseRegisterTile();
}

// The nests of a fused launch must cover their tile exactly.
bool CpuTiler::IsExact(const Dim& dim) const {
  return tile_ != nullptr && !dim.empty() && Contains(tile_->axes, dim[0]);
}
int64_t CpuTiler::Extent(const Dim& dim) const {
  return IsExact(dim) ? tile_->size : shape_.Extent(dim);
}

// Then its results lie however it writes them.
bool CpuTiler::FillsTile() const {
  return tile_ != nullptr && std::ranges::all_of(shape_.stages, [&](int id) {
           return shape_.program->stages[id].IsTemporary();
         });
}

// How often each vector of `operand` along `dim` is used.
int64_t CpuTiler::Reuse(Expr operand, const Dim& dim) const {
  int64_t reuse = 1;
  for (const int axis : Without(Without(free_, dim), operand->vars)) reuse *= Extent({axis});
  return reuse;
}

int64_t CpuTiler::Stride(Expr operand, const Dim& dim) const {
  const auto along = [&](int axis) {
    return StrideAlong(*shape_.program, operand, {axis}, shape_.tile_rows);
  };
  // Merged axes have one stride only if their rows lie end to end.
  for (size_t i = 1; i < dim.size(); ++i) {
    if (along(dim[i]) == kScattered || along(dim[i - 1]) != along(dim[i]) * shape_.Extent({dim[i]}))
      return kScattered;
  }
  return dim.empty() ? 0 : along(dim.back());
}

// The parallel axis along which an operand is contiguous, if squares of it can be transposed.
Dim CpuTiler::TransposableAlong(Expr operand) const {
  for (const int axis : free_) {
    const bool whole = IsExact({axis}) ? Extent({axis}) % lanes_ == 0 : Extent({axis}) >= lanes_;
    if (whole && shape_.folds == 0 && Stride(operand, {axis}) == 1) return {axis};
  }
  return {};
}

// Where axes are merged, the offset is not affine or the mask differs by lane, each lane works them
// out for itself.
double CpuTiler::CostOfGathering(Expr operand, const Dim& dim) const {
  double each = dim.size() > 1 ? 2 + TraitsOf(Op::kDiv).cost / 2.0 : 2;
  for (const Expr node : Reachable({operand})) {
    if (!IsFloat(node->type) && !node->reads_memory && node->op != Op::kAffine &&
        DependsOn(node, dim))
      each += TraitsOf(node->op).cost / 2.0;
  }
  return each * lanes_;
}

// Roughly the instructions for each point if `dim` fills the lanes.
double CpuTiler::CostOfVectorizing(const Dim& dim) const {
  const auto extent = static_cast<double>(Extent(dim));
  const auto terms = static_cast<double>(shape_.Extent(shape_.reduced));
  const double vectors = std::ceil(extent / lanes_);
  double cost = shape_.cost;
  const bool reduces = Contains(shape_.reduced, dim[0]);
  // Lanes on a parallel axis can share vectors along one set of rows only.
  Dim rows;
  for (const Expr operand : shape_.operands) {
    const int64_t stride = Stride(operand, dim);
    const Dim reused = Without(Without(free_, dim), operand->vars);
    const bool shared = shape_.folds > 0 && (rows.empty() || rows == reused);
    double load = stride <= 1 ? 1
                              : (stride <= 4 ? 1.5 * static_cast<double>(stride)
                                             : CostOfGathering(operand, dim));
    const bool copied_in_squares =
        (shared || rows.empty()) && !reused.empty() &&
        std::ranges::any_of(shape_.reduced, [&](int axis) {
          return Stride(operand, {axis}) == 1 && Extent({axis}) >= lanes_;
        });
    if (stride > 4 && (copied_in_squares || !TransposableAlong(operand).empty()))
      load = copied_in_squares ? 6 : 3;
    // With the lanes on a reduced axis nothing is packed, so a gather serves one register tile.
    const int64_t reuse =
        shared ? std::min<int64_t>(Reuse(operand, dim), reduces && stride > 4 ? 5 : 512) : 1;
    // A scalar that serves just one vector keeps the load ports busy.
    const double scalar =
        vectors == 1 && shape_.IsContraction() && DependsOn(operand, shape_.reduced) ? 0.7 : 0.2;
    cost += stride == 0 ? scalar : load / static_cast<double>(reuse);
    if (stride != 0 && reuse > 1 && !reduces) rows = reused;
  }
  if (reduces) {
    cost += 8.0 * lanes_ / terms + (shape_.IsContraction() ? 0.5 : 0);
  } else {
    const bool whole = shape_.WriteStride(dim) <= 2 &&
                       (dim.size() == 1 || shape_.WriteStride({dim[0]}) == Extent({dim[1]}));
    cost += (FillsTile() || whole ? 1 : 2.0 * lanes_) / terms;
  }
  return cost * vectors / extent;
}

void CpuTiler::ChooseVectorDim() {
  std::vector<Dim> choices;
  for (const int axis : shape_.reduced) choices.push_back({axis});
  for (const int inner : free_) {
    if (IsExact({inner}) && Extent({inner}) % 4 != 0) continue;
    choices.push_back({inner});
    // Rows that lie end to end, in the output or in a contraction's operand, can share vectors
    // where they would leave lanes idle.
    for (const int outer : free_) {
      const auto is_run = [&](Expr operand) { return Stride(operand, {outer, inner}) == 1; };
      if (!IsExact({inner}) && !IsExact({outer}) &&
          (Extent({inner}) < 4 * lanes_ || Filled({inner}, lanes_) < 0.95) &&
          ((shape_.WriteStride({inner}) == 1 && shape_.WriteStride({outer}) == Extent({inner})) ||
           (shape_.IsContraction() && std::ranges::any_of(shape_.operands, is_run)))) {
        choices.push_back({outer, inner});
      }
    }
  }
  std::ranges::stable_sort(choices, {}, [&](const Dim& dim) { return CostOfVectorizing(dim); });
  if (choices.empty()) return;
  std::vector<int64_t> ranks = {0};
  for (int i = 1; i < std::min(Count(choices), 3); ++i) {
    if (CostOfVectorizing(choices[i]) < 3 * CostOfVectorizing(choices[0])) ranks.push_back(i);
  }
  vector_ = choices[knobs_.Pick("vector_axis", ranks, 0)];
  vector_is_parallel_ = Contains(free_, vector_[0]);
  const int64_t extent = Extent(vector_);
  while (lanes_ > 4 && (IsExact(vector_) ? extent % lanes_ != 0 : extent <= lanes_ / 2))
    lanes_ /= 2;
  if (lanes_ == 16 && extent % 16 != 0 && extent < 128)
    lanes_ = static_cast<int>(knobs_.Pick("lanes", {8, 16}, 16));
}

void CpuTiler::ChooseRowDim() {
  const Dim others = Without(free_, vector_);
  if (others.empty()) return;
  rows_ = {others.back()};
  for (const Expr operand : shape_.operands) {
    if (Stride(operand, vector_) == 0) continue;
    if (const Dim across = TransposableAlong(operand);
        Stride(operand, vector_) > 4 && !across.empty() && !Contains(vector_, across[0])) {
      rows_ = across;
      transposes_ = true;
      return;
    }
    const Dim reused = Without(others, operand->vars);
    if (shape_.folds == 0 || reused.empty() || !DependsOn(operand, shape_.reduced) || reuses_)
      continue;
    reuses_ = true;
    rows_ = {std::ranges::max(reused, {}, [&](int axis) { return Extent({axis}); })};
    const bool mergeable = reused.size() > 1 && !IsExact(reused);
    if (mergeable && knobs_.Flag("merge_rows", true)) rows_ = reused;
  }
}

// With the lanes on a reduced axis, a second parallel axis lets the other operand be shared too.
void CpuTiler::ChooseColumnDim() {
  if (vector_is_parallel_ || !reuses_) return;
  for (const Expr operand : shape_.operands) {
    const Dim reused = Without(Without(free_, rows_), operand->vars);
    if (!reused.empty() && DependsOn(operand, vector_) && DependsOn(operand, rows_))
      columns_ = {std::ranges::max(reused, {}, [&](int axis) { return Extent({axis}); })};
  }
  // The columns' loop is inside, so theirs is the operand that is read again.
  if (Extent(columns_) > Extent(rows_)) std::swap(rows_, columns_);
}

std::vector<int64_t> CpuTiler::Multiples(const Dim& dim, int64_t unit, std::vector<int64_t> options,
                                         int64_t most) const {
  if (IsExact(dim))
    std::erase_if(options, [&](int64_t n) { return Extent(dim) % (n * unit) != 0; });
  return UpTo(options, std::min(most, CeilDiv(Extent(dim), unit)));
}

double CpuTiler::Filled(const Dim& dim, int64_t size) const {
  return static_cast<double>(Extent(dim)) / static_cast<double>(RoundUp(Extent(dim), size));
}

// Useful results for each cycle, on a core that starts two operations and two loads in each.
double CpuTiler::Throughput(int64_t rows, int64_t vectors) const {
  const auto tile = static_cast<double>(rows * vectors);
  const double loads = reuses_ && vector_is_parallel_ ? static_cast<double>(rows + vectors)
                                                      : tile + static_cast<double>(vectors);
  const double from_l2 = reuses_ ? static_cast<double>(vectors) : 0;
  const double latency = shape_.folds > 0 ? 4.5 : 0;
  // With no register to spare, compilers spill.
  const double room = rows * vectors + vectors + 2 > target_.vector_registers ? 0.9 : 1;
  return room * tile * Filled(rows_, rows) * Filled(vector_, vectors * lanes_) /
         (std::max({tile * shape_.cost / 2, loads / 2, latency}) + 0.3 +
          (loads + 0.9 * from_l2) / 16);
}

// Instructions for each vector. A gather computes its index lane by lane.
int64_t CpuTiler::VectorCost() const {
  int64_t cost = shape_.cost;
  for (const Expr operand : shape_.operands) {
    if (!reuses_ && Stride(operand, vector_) > 4) cost += lanes_ * Count(Reachable({operand})) / 4;
  }
  return cost;
}

void CpuTiler::ChooseRegisterTile() {
  if (vector_.empty()) return;
  if (transposes_) {
    row_count_ = lanes_;
    vector_count_ = knobs_.Pick("vectors", Multiples(vector_, lanes_, {1, 2}, 2), 16 / lanes_);
    return;
  }
  // Past a few hundred instructions, a longer body gains nothing and compiles slowly.
  const int64_t longest = std::max<int64_t>(192 / VectorCost(), 1);
  const int64_t spare = target_.vector_registers - (shape_.cost > 1 ? 3 : 1);
  if (!columns_.empty()) return ChooseSquareTile(spare, longest);
  const auto row_options = [&](int64_t vectors) {
    if (rows_.empty() || (shape_.folds == 0 && !IsExact(rows_))) return std::vector<int64_t>{1};
    const int64_t room = reuses_ && vector_is_parallel_ ? spare - vectors : spare / 2 + 2;
    return Multiples(rows_, 1, {1, 2, 3, 4, 5, 6, 7, 8, 12, 14},
                     std::min(room / std::max(shape_.folds, 1), longest) / vectors);
  };
  const auto best_rows = [&](int64_t vectors) {
    if (!reuses_) return int64_t{1};
    return std::ranges::max(UpTo(row_options(vectors), vector_is_parallel_ ? spare : 4), {},
                            [&](int64_t rows) { return Throughput(rows, vectors); });
  };
  const std::vector<int64_t> options =
      Multiples(vector_, lanes_, {1, 2, 3, 4, 5, 6, 7, 8}, longest);
  const int64_t usual = std::ranges::max(
      UpTo(options, shape_.folds > 0 && vector_is_parallel_ ? 8 : 4), {}, [&](int64_t vectors) {
        return Throughput(best_rows(vectors), vectors) * (vectors == 3 && !reuses_ ? 0.97 : 1);
      });
  vector_count_ = knobs_.Pick("vectors", options, usual);
  row_count_ = knobs_.Pick("rows", row_options(vector_count_), best_rows(vector_count_));
}

// One vector deep. The columns' vectors stay in registers while each row's passes over them.
void CpuTiler::ChooseSquareTile(int64_t registers, int64_t longest) {
  const auto pick = [&](const std::string& name, const Dim& dim, int64_t most) {
    const std::vector<int64_t> options = Multiples(dim, 1, {1, 2, 3, 4, 5, 6, 8}, most);
    return knobs_.Pick(name, options, std::ranges::max(options, {}, [&](int64_t count) {
                         return Filled(dim, count) / (1 + 1 / static_cast<double>(count));
                       }));
  };
  column_count_ = pick("columns", columns_, std::min(registers / shape_.folds / 5, longest));
  row_count_ = pick("rows", rows_,
                    std::min((registers - column_count_) / shape_.folds, longest) / column_count_);
}

}  // namespace ugtune
