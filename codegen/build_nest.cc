// One nest's statements: its loops, the copies and pipelines in them, and its reductions.
#include <algorithm>

#include "codegen/staged_tile.h"

namespace ugtune {
namespace {

bool IsParallelTile(const PlacedFactor& f) { return f.InRegisters() && !f.reduced; }
bool IsReduced(const PlacedFactor& f) { return f.reduced; }

class NestBuilder {
 public:
  NestBuilder(LaunchContext& launch, const NestPlan& nest)
      : context_(launch, nest),
        launch_(launch),
        nest_(nest),
        program_(launch.plan.program),
        b_(context_.builder()) {
    for (const PlacedFactor& factor : nest.factors) {
      if (factor.IsSerial()) loops_.push_back(&factor);
    }
    for (const StagingPlan& staging : nest.staged) {
      const StagedTile& tile = tiles_.emplace_back(context_, staging);
      copies_.push_back(tile.MakeCopy());
      staged_[staging.value] = tile.Read(context_.point());
    }
    for (const int stage : nest.folds) folds_.push_back(MakeFold(stage));
  }

  NestParts Build() {
    if (nest_.Carry() == nullptr) return {Level(0)};
    NestParts parts = {Enter(0), Loop(0)};
    for (const Fold& fold : folds_) {
      if (fold.pivot != nullptr) Append(parts.after, Rescale(fold, true));
    }
    Append(nest_.pivots ? parts.loop.body : parts.after, Leave(0));
    return parts;
  }

 private:
  struct Fold {
    int stage = 0;
    Op op = Op::kAdd;
    Expr accumulator = nullptr;  // Loads from registers.
    Expr total = nullptr;
    Expr pivot = nullptr;  // The one that the accumulator's terms have used.
    int parts = -1;        // The buffer of partial results.
  };

  // The copies of one loop that run ahead of it.
  struct Pipeline : StagedTile::Copy {
    int depth = 1;
  };

  Block Level(int level) {
    Block block = Enter(level);
    if (level < Count(loops_)) {
      block.emplace_back(Loop(level));
    } else {
      Append(block, Step());
    }
    Append(block, Leave(level));
    return block;
  }

  For Loop(int level) {
    const PlacedFactor& factor = *loops_[level];
    return {context_.Digit(factor), b_.Int(0), End(factor), factor.role == Role::kRepeat,
            Level(level + 1)};
  }

  Pipeline PipelineAt(int level) const {
    Pipeline pipeline;
    for (size_t i = 0; i < tiles_.size(); ++i) {
      if (tiles_[i].plan().level != level || tiles_[i].plan().depth == 1) continue;
      Append(pipeline.start, copies_[i].start);
      Append(pipeline.finish, copies_[i].finish);
      pipeline.asynchronous |= copies_[i].asynchronous;
      pipeline.depth = tiles_[i].plan().depth;
    }
    return pipeline;
  }

  // `copy` for that step of the loop at `level`, if there is such a step.
  Block ForStep(const Block& copy, int level, Expr step) const {
    const Expr exists = b_.Apply(Op::kLt, {step, End(*loops_[level])});
    if (copy.empty() || exists->IsConst(0)) return {};
    Rewriter at_step = Substitution(b_, {{context_.Digit(*loops_[level])->id, step}});
    Block block = RewriteValues(copy, at_step);
    return exists->IsConst(1) ? block : Block{If{exists, block, {}}};
  }

  Block ForStepAhead(const Block& copy, int level, int depth) const {
    return ForStep(copy, level, b_.Add(context_.Digit(*loops_[level]), depth - 1));
  }

  // What comes first inside `level` loops. One barrier says both that this step's tiles have
  // arrived, and that all threads are done with those of the step before.
  Block Enter(int level) {
    Block block;
    Block copies;
    for (size_t i = 0; i < tiles_.size(); ++i) {
      if (tiles_[i].plan().level == level && tiles_[i].plan().depth == 1)
        Append(copies, copies_[i].start);
    }
    const Pipeline own = PipelineAt(level);
    const Pipeline inner = PipelineAt(level + 1);
    const bool shares = context_.gpu() && !copies.empty();
    if (own.asynchronous) block.emplace_back(CopyFence{true, own.depth - 2});
    if (level > 0 && (shares || own.depth > 1 || inner.depth > 1)) block.emplace_back(Barrier{});
    if (own.depth > 1) Append(block, ForStepAhead(own.start, level - 1, own.depth));
    if (own.asynchronous) block.emplace_back(CopyFence{});
    for (int step = 0; step < inner.depth - 1; ++step) {
      Append(block, ForStep(inner.start, level, b_.Int(step)));
      Append(block, ForStep(inner.finish, level, b_.Int(step)));
      if (inner.asynchronous) block.emplace_back(CopyFence{});
    }
    Append(block, copies);
    if (shares) block.emplace_back(Barrier{});

    if (!folds_.empty() && level == nest_.register_level) block.emplace_back(Start());
    for (const Fold& fold : folds_) {
      if (fold.pivot == nullptr || level > 1) continue;
      Append(block, level == 1 ? Rescale(fold, false)
                               : Block{SetPivot(fold, b_.Identity(Op::kMax, fold.pivot->type))});
    }
    return block;
  }

  Block Leave(int level) {
    Block block;
    if (!folds_.empty() && level == nest_.register_level) block = Finish();
    if (const Pipeline own = PipelineAt(level); own.depth > 1)
      Append(block, ForStepAhead(own.finish, level - 1, own.depth));
    return block;
  }

  Block Step() {
    Block block;
    if (nest_.atom.instruction != nullptr && context_.gpu()) {
      for (const Fold& fold : folds_)
        block.emplace_back(
            MatrixStep(context_, tiles_, program_.stages[fold.stage].value, fold.accumulator));
      return block;
    }
    Assign step = folds_.empty() ? Results(staged_)
                                 : (nest_.atom.TakesPairs() ? AccumulatePairs() : Accumulate());
    if (nest_.nest.prefetch_distance > 0 && !context_.gpu() && !nest_.nest.combines)
      Append(step.writes, Prefetches());
    return {step};
  }

  Assign SetPivot(const Fold& fold, Expr value) const {
    Assign assign = context_.OverTile({Into(fold.pivot, FinitePivot(b_, value))}, false);
    std::erase_if(assign.unrolled, [&](Expr var) { return !fold.pivot->Uses(var->id); });
    if (assign.lane != nullptr && !fold.pivot->Uses(assign.lane->id)) assign.lane = nullptr;
    return assign;
  }

  // Brings a sum up to the current pivot. The last time it is the true maximum, even if -inf.
  Block Rescale(const Fold& fold, bool last) const {
    const Rescaling& rescaling = nest_.rescaled.at(fold.stage);
    const Expr pivot = context_.ValuesAt(context_.point(), staged_)(rescaling.pivot);
    const Expr change = b_.Sub(fold.pivot, last ? pivot : FinitePivot(b_, pivot));
    const Expr factor =
        b_.Apply(rescaling.function, {b_.Mul(change, b_.Real(rescaling.scale, change->type))});
    Block block = {
        context_.OverTile({Into(fold.accumulator, b_.Mul(fold.accumulator, factor))}, true)};
    if (!last) block.emplace_back(SetPivot(fold, pivot));
    return block;
  }

  Expr Registers(const std::string& name, DType type, const FactorTest& tile) {
    const PlacedFactor& last = nest_.factors.back();
    const int lanes = !context_.gpu() && last.role == Role::kVector && tile(last)
                          ? static_cast<int>(last.size)
                          : 1;
    const int buffer =
        launch_.routine.NewBuffer({name, type, Space::kRegister, nest_.Size(tile), 0, lanes});
    return b_.Load(buffer, type, context_.Number(tile), b_.Bool(true));
  }

  Fold MakeFold(int id) {
    const Stage& stage = program_.stages[id];
    const DType type = stage.value->type;
    Fold fold = {id, stage.reduction, Registers("acc", type, &PlacedFactor::InRegisters),
                 Registers(stage.name, type, IsParallelTile)};
    // An accumulator is never NaN, so the cheaper form still ignores a NaN term.
    if (IsFloat(type) && fold.op == Op::kMax) fold.op = Op::kMaxOrSecond;
    if (IsFloat(type) && fold.op == Op::kMin) fold.op = Op::kMinOrSecond;
    if (const auto rescaled = nest_.rescaled.find(id); rescaled != nest_.rescaled.end()) {
      fold.pivot = Registers("pivot", type, [&](const PlacedFactor& f) {
        return f.InRegisters() && DependsOn(rescaled->second.pivot, f.dim);
      });
    }
    if (nest_.parts > 1) fold.parts = launch_.routine.NewBuffer(launch_.workspace.parts.at(id));
    return fold;
  }

  Write Into(Expr load, Expr value, Expr mask = nullptr) const {
    return {load->id, load->args[0], value, mask == nullptr ? b_.Bool(true) : mask};
  }

  Expr End(const PlacedFactor& factor) const {
    if (!factor.clipped) return b_.Int(factor.size);
    const Expr start = context_.Offset(
        factor.dim, [&](const PlacedFactor& f) { return f.stride > factor.stride; });
    const Expr left = b_.Sub(b_.Int(nest_.DimOf(factor.dim).extent + factor.stride - 1), start);
    const Expr end = b_.Apply(Op::kMin, {b_.Div(left, factor.stride), b_.Int(factor.size)});
    const bool limited = nest_.live.test != nullptr && factor.dim == Dim{nest_.live.axis};
    return limited ? b_.Apply(Op::kMin, {end, LiveSteps(factor)}) : end;
  }

  // How many steps of `loop` touch the live region, for any value of the factors inside it. At
  // least one, so that every loop runs.
  Expr LiveSteps(const PlacedFactor& loop) const {
    Expr room = b_.Int(nest_.live.test->args[1]->integer - 1);
    int64_t step = 0;
    const auto inside = [&](const PlacedFactor& f) { return f.IsInside(loop.level); };
    for (const auto& [axis, coefficient] : Linear::Of(nest_.live.test->args[0]).terms) {
      const Dim dim = {axis->id};
      const int64_t reach = coefficient < 0 ? context_.Offset(dim, inside)->range.max : 0;
      room = b_.Sub(room,
                    b_.Mul(b_.Add(context_.Offset(dim, std::not_fn(inside)), reach), coefficient));
      if (dim == loop.dim) step = coefficient * loop.stride;
    }
    return b_.Add(b_.Div(b_.Apply(Op::kMax, {room, b_.Int(0)}), step), 1);
  }

  std::vector<Expr> OwnIndices(const Stage& stage) const {
    std::vector<Expr> indices;
    indices.reserve(stage.axes.size());
    for (const int axis : stage.axes) indices.push_back(context_.AxisAt(context_.point(), axis));
    return indices;
  }

  Expr GuardOf(const std::vector<int>& axes) const {
    return context_.GuardOf(context_.point(), axes);
  }

  Expr PartElement(const Stage& stage, Expr part) const {
    return b_.Add(b_.Mul(part, program_.Points(stage.axes)),
                  context_.DenseOffset(stage.axes, OwnIndices(stage)));
  }

  Assign Start() const {
    std::vector<Write> writes;
    for (const Fold& fold : folds_) {
      writes.push_back(Into(fold.accumulator,
                            b_.Identity(program_.stages[fold.stage].reduction, fold.total->type)));
    }
    return context_.OverTile(writes, true);
  }

  // Padding is skipped here, after the pointwise work, so it never enters a reduction.
  Assign Accumulate() const {
    Rewriter values = context_.ValuesAt(context_.point(), staged_);
    std::vector<Write> writes;
    for (const Fold& fold : folds_) {
      const Stage& stage = program_.stages[fold.stage];
      const Expr counts = GuardOf(nest_.nest.combines ? std::vector{kPartsAxis} : stage.reduced);
      const Expr term = nest_.nest.combines
                            ? b_.Load(fold.parts, fold.total->type,
                                      PartElement(stage, context_.point().index.at({kPartsAxis})),
                                      b_.And(counts, GuardOf(stage.axes)))
                            : values(stage.value);
      const bool fuses = fold.op == Op::kAdd && term->op == Op::kMul && IsFloat(term->type);
      writes.push_back(
          Into(fold.accumulator,
               fuses ? b_.Apply(Op::kFma, {term->args[0], term->args[1], fold.accumulator})
                     : b_.Apply(fold.op, {term, fold.accumulator}),
               nest_.pads_with_zeros ? nullptr : counts));
    }
    return context_.OverTile(writes, true);
  }

  Assign AccumulatePairs() const {
    std::vector<Write> writes;
    for (const Fold& fold : folds_) {
      std::vector<Expr> args = program_.stages[fold.stage].value->args;
      for (Expr& factor : args)
        factor = staged_.contains(factor)
                     ? staged_.at(factor)
                     : context_.PairAt(factor, context_.point(), b_.Bool(true));
      writes.push_back(
          Into(fold.accumulator, b_.Apply(Op::kDotPairs, {args[0], args[1], fold.accumulator})));
    }
    return context_.OverTile(writes, true);
  }

  // For the launch's accesses that move with this nest's innermost factor. So a nest that only
  // computes can fetch the next tile for the nests that wait on memory.
  std::vector<Write> Prefetches() const {
    std::vector<std::pair<int, Expr>> accesses;
    for (const NestPlan& nest : launch_.launch.nests) {
      for (const Expr node : Reachable(nest.Roots(program_))) {
        if (node->op == Op::kLoad) AddUnique(accesses, {node->id, node->args[0]});
      }
      for (const int id : nest.nest.stages) {
        for (const Store& store : program_.stages[id].stores) {
          if (!nest.nest.streams && !nest.WritesParts())
            AddUnique(accesses, {store.param, store.index});
        }
      }
    }
    std::vector<int> axes;
    for (const PlacedDim& dim : nest_.dims) Append(axes, dim.axes);
    std::ranges::sort(axes);
    Rewriter values = context_.ValuesAt(context_.point(), staged_);
    std::vector<Write> writes;
    for (const auto& [buffer, index] : accesses) {
      const int64_t stride = Linear::Of(index).Stride(nest_.nest.prefetch_axis).value_or(0);
      if (stride == 0 || index->reads_memory || !std::ranges::includes(axes, index->vars) ||
          !DependsOn(index, nest_.factors.back().dim))
        continue;
      writes.push_back({buffer,
                        b_.Add(values(index), b_.Mul(b_.Int(stride), nest_.nest.prefetch_distance)),
                        b_.Int(0), b_.Bool(true), Write::Kind::kPrefetch});
    }
    return writes;
  }

  Expr FoldOver(const Fold& fold, Expr value, Expr var) const {
    return b_.Intern({.op = Op::kReduce,
                      .type = value->type,
                      .id = static_cast<int>(fold.op),
                      .args = {value, var}});
  }

  // Always in the same order, and alike in every thread that takes part.
  Assign CombineTileAndLanes() const {
    std::vector<Write> writes;
    for (const Fold& fold : folds_) {
      Expr value = fold.accumulator;
      for (const PlacedFactor& factor : nest_.factors) {
        if (factor.reduced && factor.InRegisters())
          value = FoldOver(fold, value, context_.Digit(factor));
      }
      for (const PlacedFactor& factor : nest_.factors) {
        for (int64_t bit = factor.size / 2; factor.reduced && factor.role == Role::kLane && bit > 0;
             bit /= 2) {
          const Expr other = b_.Intern({.op = Op::kLaneXor,
                                        .type = value->type,
                                        .integer = bit * factor.thread_stride,
                                        .args = {value}});
          value = b_.Apply(fold.op, {value, other});
        }
      }
      writes.push_back(Into(fold.total, value));
    }
    return context_.OverTile(writes, false);
  }

  Block CombineWarps() {
    const auto reduced_warp = [](const PlacedFactor& f) {
      return f.reduced && f.role == Role::kWarp;
    };
    const auto slot = [](const PlacedFactor& f) {
      return !f.reduced && (f.IsThread() || f.InRegisters());
    };
    const Expr source = launch_.routine.NewVar("warp", nest_.Size(reduced_warp));
    const auto element = [&](Expr warp) {
      return b_.Add(b_.Mul(warp, nest_.Size(slot)), context_.Number(slot));
    };
    const Expr leads =
        context_.IsLeader([](const PlacedFactor& f) { return f.reduced && f.role == Role::kLane; });
    std::vector<Write> shares;
    std::vector<Write> totals;
    for (const Fold& fold : folds_) {
      const int buffer = launch_.NewLocal("warps", fold.total->type, WarpCombineElements(nest_));
      shares.push_back({buffer, element(context_.Number(reduced_warp)), fold.total, leads});
      totals.push_back(
          Into(fold.total,
               FoldOver(fold, b_.Load(buffer, fold.total->type, element(source), b_.Bool(true)),
                        source)));
    }
    Block block = {context_.OverTile(shares, false), Barrier{}, context_.OverTile(totals, false)};
    if (nest_.register_level > 0 || nest_.pivots) block.emplace_back(Barrier{});
    return block;
  }

  Block Finish() {
    Block block = {CombineTileAndLanes()};
    if (WarpCombineElements(nest_) > 0) Append(block, CombineWarps());
    const Assign results = nest_.WritesParts() ? PartialResults() : Results({});
    if (!nest_.blocked) {
      block.emplace_back(results);
      return block;
    }
    // Totals so far wait in scratch memory, and the epilogue runs once, on the last block.
    Expr first = b_.Bool(true);
    Expr last = b_.Bool(true);
    for (const PlacedFactor* factor : loops_) {
      if (!factor->reduced || factor->level >= nest_.register_level) continue;
      first = b_.And(first, b_.Equals(context_.Digit(*factor), 0));
      last = b_.And(last, b_.Equals(b_.Sub(End(*factor), context_.Digit(*factor)), 1));
    }
    const auto indexes = [&](const PlacedFactor& f) { return IndexesBlockedSums(nest_, f); };
    std::vector<Write> resume;
    std::vector<Write> suspend;
    for (const Fold& fold : folds_) {
      const int buffer = launch_.NewLocal("so_far", fold.total->type, nest_.Size(indexes));
      const Expr so_far =
          b_.Load(buffer, fold.total->type, context_.Number(indexes), b_.Bool(true));
      resume.push_back(Into(fold.total, b_.Apply(fold.op, {fold.total, so_far})));
      suspend.push_back(Into(so_far, fold.total));
    }
    block.emplace_back(If{b_.Apply(Op::kNot, {first}), {context_.OverTile(resume, false)}, {}});
    block.emplace_back(If{last, {results}, {context_.OverTile(suspend, false)}});
    return block;
  }

  Assign PartialResults() const {
    const Expr part =
        context_.Number([](const PlacedFactor& f) { return f.reduced && f.role == Role::kGrid; });
    std::vector<Write> writes;
    for (const Fold& fold : folds_) {
      const Stage& stage = program_.stages[fold.stage];
      writes.push_back({fold.parts, PartElement(stage, part), fold.total,
                        b_.And(GuardOf(stage.axes), context_.IsLeader(IsReduced))});
    }
    return context_.OverTile(writes, false);
  }

  Write Keep(int id, Expr value) const {
    const Stage& stage = program_.stages[id];
    const TemporaryPlan& temporary = launch_.plan.temporaries[id];
    Write write = {context_.BufferOf(id),
                   context_.ElementOf(id, OwnIndices(stage), context_.point()), value,
                   b_.Bool(true)};
    if (temporary.place == Place::kRegisters) return write;
    // A tile has room for the padding of each dim that it holds whole.
    std::vector<int> guarded;
    for (const PlacedDim& dim : nest_.dims) {
      const bool roomy = std::ranges::count(temporary.pieces, dim.axes, &TilePiece::dim) > 0;
      if (!dim.reduced && !roomy) Append(guarded, dim.axes);
    }
    write.mask = b_.And(GuardOf(guarded), context_.IsLeader(IsReduced));
    return write;
  }

  // Everything that the nest leaves behind, in one statement: so in-place reads precede the writes.
  Assign Results(std::map<Expr, Expr> known) const {
    Rewriter values = context_.ValuesAt(context_.point(), known);
    const std::vector<Expr> nodes = Reachable(nest_.Roots(program_));
    std::vector<Write> writes;
    for (const int id : nest_.nest.stages) {
      const Stage& stage = program_.stages[id];
      for (const Store& store : stage.stores) {
        const Expr mask =
            b_.And(b_.And(GuardOf(stage.axes), context_.IsLeader(IsReduced)), values(store.mask));
        writes.push_back({store.param, values(store.index), values(store.value), mask,
                          nest_.nest.streams ? Write::Kind::kStream : Write::Kind::kStore});
      }
      if (!stage.IsTemporary()) continue;
      const int fold = IndexOf(nest_.folds, id);
      const Expr value = fold >= 0 ? folds_[fold].total : values(stage.value);
      if (launch_.plan.temporaries[id].place != Place::kNowhere) writes.push_back(Keep(id, value));
      for (const Expr read : nodes) {
        if (read->op != Op::kRead || read->id != id) continue;
        known[read] = b_.Select(values(read->mask()), value, b_.Number(0, value->type));
      }
    }
    return context_.OverTile(writes, false);
  }

  NestContext context_;
  LaunchContext& launch_;
  const NestPlan& nest_;
  const Program& program_;
  Builder& b_;
  std::vector<const PlacedFactor*> loops_;
  std::vector<StagedTile> tiles_;
  std::vector<StagedTile::Copy> copies_;  // For each tile.
  std::map<Expr, Expr> staged_;
  std::vector<Fold> folds_;
};

}  // namespace

NestParts BuildNest(LaunchContext& launch, const NestPlan& nest) {
  return NestBuilder(launch, nest).Build();
}

}  // namespace ugtune
