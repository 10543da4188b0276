#include "codegen/build/folds.h"

#include <algorithm>
#include <cmath>

namespace ugtune {
namespace {

bool IsParallelTile(const PlacedFactor& f) { return f.InRegisters() && !f.reduced; }
bool IsReducedTile(const PlacedFactor& f) { return f.InRegisters() && f.reduced; }

// Deeper products stay whole.
void AddFactorsOf(Expr value, int depth, std::vector<Expr>& factors) {
  if (value->op != Op::kMul || depth == 0) return factors.push_back(value);
  for (const Expr arg : value->args) AddFactorsOf(arg, depth - 1, factors);
}

}  // namespace

Folds::Folds(const NestContext& context, const std::vector<StagedTile>& tiles,
             const std::map<Expr, Expr>& staged)
    : context_(context),
      nest_(context.nest()),
      program_(context.program()),
      b_(context.builder()),
      tiles_(tiles),
      staged_(staged) {
  for (const int id : nest_.folds) {
    const Stage& stage = program_.stages[id];
    Fold& fold = folds_.emplace_back(Fold{id, FoldOperator(stage.reduction, stage.value->type)});
    if (nest_.atom.instruction != nullptr) continue;
    FindTerm(fold);
    // In a carry loop, that leaves fewer registers to hold and to rescale.
    folds_each_step_ |= fold.scale != nullptr || (context.gpu() && nest_.Carry() != nullptr);
  }
  for (Fold& fold : folds_) {
    const Stage& stage = program_.stages[fold.stage];
    const DType type = stage.value->type;
    if (nest_.atom.IsTiles()) {
      fold.accumulator = InScratch(DotOf(fold).sums, true);
      fold.total = context_.Registers(stage.name, type, IsParallelTile);
      if (nest_.cascade.level >= 0) fold.above = InScratch(DotOf(fold).above, false);
      continue;
    }
    fold.accumulator = context_.Registers("acc", type, [&](const PlacedFactor& f) {
      return f.InRegisters() && !IsFoldedEachStep(f);
    });
    fold.total = context_.Registers(stage.name, type, IsParallelTile);
    if (nest_.cascade.level >= 0 && Cascades(stage))
      fold.above =
          context_.Registers("above", SumType(stage, nest_.cascade.blocks), IsParallelTile);
    const auto rescaled = nest_.rescaled.find(fold.stage);
    if (rescaled == nest_.rescaled.end() || nest_.nest.combines) continue;
    fold.pivot = context_.Registers("pivot", type, [&](const PlacedFactor& f) {
      return f.InRegisters() && DependsOn(rescaled->second.pivot, f.dim);
    });
  }
}

// Adding up a CPU's lanes is too slow for that.
bool Folds::CanFoldEachStep(const PlacedFactor& f) const {
  return IsReducedTile(f) && (context_.gpu() || f.role != Role::kVector);
}

Assign Folds::OverAccumulators(std::vector<Write> writes) const {
  Assign assign = context_.OverTile(std::move(writes), true);
  for (const PlacedFactor& factor : nest_.factors) {
    if (IsFoldedEachStep(factor)) std::erase(assign.unrolled, context_.Digit(factor));
  }
  return assign;
}

Expr Folds::ValueOf(Expr value) const {
  return context_.ValuesAt(context_.point(), staged_)(value);
}

Expr Folds::Identity(const Fold& fold) const {
  const Stage& stage = program_.stages[fold.stage];
  return b_.Identity(stage.reduction, stage.value->type);
}

Expr Folds::Total(int stage) const { return folds_[IndexOf(nest_.folds, stage)].total; }

Expr Folds::PartialResult(int stage) const {
  std::vector<int> axes = program_.stages[stage].axes;
  axes.push_back(kPartsAxis);
  return b_.Load(context_.PartsOf(stage), program_.stages[stage].value->type,
                 context_.PartElement(stage, context_.point().index.at({kPartsAxis})),
                 context_.GuardOf(axes));
}

// Padding is skipped here, after the pointwise work, so it never enters a reduction.
void Folds::FindTerm(Fold& fold) const {
  const Stage& stage = program_.stages[fold.stage];
  if (nest_.nest.combines) {
    fold.counts = context_.GuardOf({kPartsAxis});
    fold.term = PartialResult(fold.stage);
    if (const auto rescaled = nest_.rescaled.find(fold.stage); rescaled != nest_.rescaled.end()) {
      const Expr pivot = rescaled->second.pivot;
      fold.term = b_.Mul(
          fold.term,
          RescalingFactor(rescaled->second, PartialResult(pivot->temporary()), ValueOf(pivot)));
    }
    return;
  }
  const Term term = TermOf(stage);
  fold.term = ValueOf(term.value);
  fold.counts = nest_.pads_with_zeros ? b_.Bool(true) : context_.GuardOf(stage.reduced);
  if (term.counts != nullptr) fold.counts = b_.And(fold.counts, ValueOf(term.counts));
  if (fold.op == Op::kAdd && IsFloat(fold.term->type)) MoveScaleOut(fold);
}

// So a block of quantised weights costs one product with its scale, and not one for each weight.
void Folds::MoveScaleOut(Fold& fold) const {
  const auto vector = std::find_if(nest_.factors.rbegin(), nest_.factors.rend(),
                                   [&](const PlacedFactor& f) { return CanFoldEachStep(f); });
  std::vector<Expr> factors;
  AddFactorsOf(fold.term, 3, factors);
  if (vector == nest_.factors.rend() || factors.size() < 3) return;
  const int var = context_.Digit(*vector)->var();
  Expr shared = b_.Number(1, fold.term->type);
  Expr own = shared;
  for (const Expr factor : factors) {
    Expr& product = factor->Uses(var) ? own : shared;
    product = b_.Mul(product, factor);
  }
  if (shared->IsConst(1) || own->IsConst(1) || fold.counts->Uses(var)) return;
  fold.scale = shared;
  fold.term = own;
}

Block Folds::Restart(std::vector<Write> identities) const {
  return nest_.atom.IsTiles() ? ZeroTiles() : Block{OverAccumulators(std::move(identities))};
}

Block Folds::Start() const {
  std::vector<Write> accumulators;
  std::vector<Write> above;
  Block block;
  for (const Fold& fold : folds_) {
    accumulators.push_back(Into(b_, fold.accumulator, Identity(fold)));
    if (fold.above != nullptr)
      above.push_back(Into(b_, fold.above, b_.Number(0, fold.above->type)));
    if (fold.pivot != nullptr)
      block.emplace_back(SetPivot(fold, b_.Identity(Op::kMax, fold.pivot->type)));
  }
  Append(block, Restart(accumulators));
  if (!above.empty()) Append(block, EachRow({context_.OverTile(above, false)}));
  return block;
}

// A pivot that stays infinite changes nothing.
Expr Folds::RescalingFactor(const Rescaling& rescaling, Expr from, Expr to) const {
  const Expr change = b_.Mul(b_.Sub(from, to), b_.Real(rescaling.scale, to->type));
  return b_.Select(b_.Apply(Op::kEq, {from, to}), b_.Number(1, to->type),
                   b_.Apply(rescaling.function, {change}));
}

Assign Folds::SetPivot(const Fold& fold, Expr value) const {
  Assign assign = context_.OverTile({Into(b_, fold.pivot, value)}, false);
  std::erase_if(assign.unrolled, [&](Expr var) { return !fold.pivot->Uses(var); });
  if (assign.lane != nullptr && !fold.pivot->Uses(assign.lane)) assign.lane = nullptr;
  return assign;
}

Block Folds::Rescale() const {
  Block block;
  for (const Fold& fold : folds_) {
    if (fold.pivot == nullptr) continue;
    const Rescaling& rescaling = nest_.rescaled.at(fold.stage);
    const Expr pivot = ValueOf(rescaling.pivot);
    const Expr factor = RescalingFactor(rescaling, fold.pivot, pivot);
    const auto scaled = [&](Expr sum) {
      return Into(b_, sum, b_.Mul(sum, b_.Cast(sum->type, factor)));
    };
    block.emplace_back(OverAccumulators({scaled(fold.accumulator)}));
    if (fold.above != nullptr) block.emplace_back(context_.OverTile({scaled(fold.above)}, false));
    block.emplace_back(SetPivot(fold, pivot));
  }
  return block;
}

Expr Folds::FoldTile(const Fold& fold, Expr value) const {
  for (const PlacedFactor& factor : nest_.factors) {
    if (IsReducedTile(factor) && !IsFoldedEachStep(factor))
      value = b_.Reduce(fold.op, value, context_.Digit(factor));
  }
  return value;
}

Write Folds::Accumulate(const Fold& fold) const {
  Expr term = fold.term;
  Expr counts = fold.counts;
  for (auto factor = nest_.factors.rbegin(); factor != nest_.factors.rend(); ++factor) {
    if (!IsFoldedEachStep(*factor)) continue;
    const Expr var = context_.Digit(*factor);
    const bool scales = fold.scale != nullptr && term == fold.term;
    if (counts->Uses(var))
      term = b_.Select(std::exchange(counts, b_.Bool(true)), term, Identity(fold));
    term = b_.Reduce(fold.op, term, var);
    if (scales) term = b_.Mul(term, fold.scale);
  }
  const bool fuses = fold.op == Op::kAdd && term->op == Op::kMul && IsFloat(term->type);
  Write write = Into(b_, fold.accumulator,
                     fuses ? b_.Apply(Op::kFma, {term->args[0], term->args[1], fold.accumulator})
                           : b_.Apply(fold.op, {term, fold.accumulator}));
  write.mask = counts;
  return write;
}

Block Folds::Step() const {
  if (nest_.atom.IsTiles()) return TileStep();
  Block block;
  std::vector<Write> writes;
  for (const Fold& fold : folds_) {
    if (nest_.atom.instruction == nullptr) {
      writes.push_back(Accumulate(fold));
    } else if (nest_.atom.IsDot()) {
      writes.push_back(AccumulateDot(fold));
    } else {
      block.emplace_back(MatrixStep(fold));
    }
  }
  return writes.empty() ? block : Block{OverAccumulators(writes)};
}

Block Folds::Flush() const {
  std::vector<Write> sums;
  std::vector<Write> restarts;
  for (const Fold& fold : folds_) {
    if (fold.above == nullptr) continue;
    const Expr block = FoldTile(fold, fold.accumulator);
    sums.push_back(Into(b_, fold.above, b_.Add(fold.above, b_.Cast(fold.above->type, block))));
    restarts.push_back(Into(b_, fold.accumulator, Identity(fold)));
  }
  Block block = ReadingSums({context_.OverTile(sums, false)});
  Append(block, Restart(restarts));
  return block;
}

// Always in the same order, and alike in every thread that takes part.
Assign Folds::CombineTileAndLanes() const {
  std::vector<Write> writes;
  for (const Fold& fold : folds_) {
    const DType type = fold.total->type;
    Expr value = FoldTile(fold, WholeSums(fold));
    if (const Expr excess = ExcessOf(fold)) value = b_.Sub(value, excess);
    if (fold.above != nullptr)
      value = b_.Cast(type, b_.Add(fold.above, b_.Cast(fold.above->type, value)));
    for (const PlacedFactor& factor : nest_.factors) {
      if (factor.reduced && factor.role == Role::kLane)
        value = FoldLanes(b_, fold.op, value, factor.size, factor.thread_stride);
    }
    // The terms took a finite pivot for -inf, which makes each one that counts NaN.
    const auto rescaled = nest_.rescaled.find(fold.stage);
    if (rescaled != nest_.rescaled.end() && !nest_.WritesParts()) {
      const Expr empty =
          b_.Apply(Op::kEq, {ValueOf(rescaled->second.pivot), b_.Identity(Op::kMax, type)});
      value = b_.Select(b_.And(empty, ValueOf(rescaled->second.counts)), b_.Real(NAN, type), value);
    }
    writes.push_back(Into(b_, fold.total, value));
  }
  return context_.OverTile(writes, false);
}

Block Folds::Combine() const {
  if (nest_.warp_totals.empty()) return {CombineTileAndLanes()};
  LaunchContext& launch = context_.launch();
  const Expr source = launch.routine.NewVar("warp", nest_.Size(&PlacedFactor::IsReducedWarp));
  const auto element = [&](Expr warp) {
    return b_.Add(b_.Mul(warp, nest_.Size(NestPlan::NumbersWarpTotals)),
                  context_.Number(NestPlan::NumbersWarpTotals));
  };
  const Expr leads =
      context_.IsLeader([](const PlacedFactor& f) { return f.reduced && f.role == Role::kLane; });
  std::vector<Write> shares;
  std::vector<Write> totals;
  for (const Fold& fold : folds_) {
    const int buffer = launch.BufferFor(nest_.warp_totals[shares.size()]);
    shares.push_back(
        {buffer, element(context_.Number(&PlacedFactor::IsReducedWarp)), fold.total, leads});
    const Expr share = b_.Load(buffer, fold.total->type, element(source));
    totals.push_back(Into(b_, fold.total, b_.Reduce(fold.op, share, source)));
  }
  return {CombineTileAndLanes(), context_.OverTile(shares, false),
          context_.OverTile(totals, false)};
}

Block Folds::Suspended(Block results) const {
  Expr first = b_.Bool(true);
  Expr last = b_.Bool(true);
  Expr starts_chain = nullptr;
  for (const PlacedFactor& factor : nest_.factors) {
    if (!nest_.IsBlockLoop(factor)) continue;
    const auto [begin, end] = context_.StepsOf(factor);
    const Expr step = b_.Sub(context_.Digit(factor), begin);
    first = b_.And(first, b_.Equals(step, 0));
    last = b_.And(last, b_.Equals(b_.Sub(end, context_.Digit(factor)), 1));
    starts_chain = b_.Equals(b_.Mod(step, kLongestChain), 0);
  }
  const auto in = [&](const Memory& sums) {
    const auto indexes = [&](const PlacedFactor& f) { return nest_.NumbersBlockedSums(f); };
    return b_.Load(context_.launch().BufferFor(sums), sums.type, context_.Number(indexes));
  };
  std::vector<Write> begins;
  std::vector<Write> adds;
  std::vector<Write> flushes;
  std::vector<Write> ends;
  for (const Fold& fold : folds_) {
    const Expr so_far = in(nest_.blocked_sums[adds.size()]);
    Expr whole = b_.Apply(fold.op, {fold.total, so_far});
    begins.push_back(Into(b_, so_far, fold.total));
    adds.push_back(Into(b_, so_far, whole));
    if (nest_.blocked_above.contains(fold.stage)) {
      const Expr above = in(nest_.blocked_above.at(fold.stage));
      begins.push_back(Into(b_, above, b_.Number(0, above->type)));
      Append(flushes, {Into(b_, above, b_.Add(above, b_.Cast(above->type, so_far))),
                       Into(b_, so_far, b_.Number(0, so_far->type))});
      whole = b_.Cast(whole->type, b_.Add(above, b_.Cast(above->type, whole)));
    }
    ends.push_back(Into(b_, fold.total, whole));
  }
  const auto over_tile = [&](const std::vector<Write>& writes) {
    return Block{context_.OverTile(writes, false)};
  };
  Block later = over_tile(adds);
  if (!flushes.empty()) later.insert(later.begin(), If{starts_chain, over_tile(flushes), {}});
  results.insert(results.begin(), If{b_.Not(first), over_tile(ends), {}});
  return {If{last, std::move(results), {If{first, over_tile(begins), std::move(later)}}}};
}

Assign Folds::PartialResults() const {
  const Expr part =
      context_.Number([](const PlacedFactor& f) { return f.reduced && f.role == Role::kGrid; });
  std::vector<Write> writes;
  for (const Fold& fold : folds_) {
    writes.push_back({context_.PartsOf(fold.stage), context_.PartElement(fold.stage, part),
                      fold.total,
                      b_.And(context_.GuardOf(program_.stages[fold.stage].axes),
                             context_.IsLeader(&PlacedFactor::reduced))});
  }
  return context_.OverTile(writes, false);
}

}  // namespace ugtune
