// One nest's statements: its loops, the copies and pipelines in them, and its results.
#include <algorithm>

#include "codegen/build/folds.h"

namespace ugtune {
namespace {

std::vector<StagedTile> TilesOf(const NestContext& context) {
  std::vector<StagedTile> tiles;
  for (const StagingPlan& staging : context.nest().staged) tiles.emplace_back(context, staging);
  return tiles;
}

std::map<Expr, Expr> StagedValues(const NestContext& context,
                                  const std::vector<StagedTile>& tiles) {
  std::map<Expr, Expr> values;
  for (const StagedTile& tile : tiles) values[tile.plan().value] = tile.Read(context.point());
  return values;
}

class NestBuilder {
 public:
  NestBuilder(LaunchContext& launch, const NestPlan& nest)
      : context_(launch, nest),
        launch_(launch),
        nest_(nest),
        program_(launch.plan.program),
        b_(context_.builder()),
        tiles_(TilesOf(context_)),
        staged_(StagedValues(context_, tiles_)),
        folds_(context_, tiles_, staged_) {
    for (const PlacedFactor& factor : nest.factors) {
      if (factor.IsSerial()) loops_.push_back(&factor);
    }
    for (const StagedTile& tile : tiles_) copies_.push_back(tile.MakeCopy());
  }

  NestParts Build() {
    if (nest_.Carry() == nullptr) return {Level(0)};
    NestParts parts = {Enter(0), Loop(0)};
    if (!nest_.pivots) {
      parts.after = Leave(0);
      return parts;
    }
    Append(parts.loop.body, folds_.Combine());
    parts.loop.body.emplace_back(nest_.WritesParts() ? PartPivots() : Results({}));
    if (nest_.WritesParts()) parts.after = {folds_.PartialResults()};
    return parts;
  }

 private:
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
    const auto [begin, end] = context_.StepsOf(factor);
    For loop = {context_.Digit(factor), begin, end, factor.role == Role::kRepeat, Level(level + 1)};
    if (level != nest_.cascade.level) return loop;
    const int64_t period = nest_.cascade.period;
    if (factor.role != Role::kLoop || period == 1) {
      const Expr ends_block = b_.Equals(b_.Mod(loop.var, period), period - 1);
      loop.body.emplace_back(If{ends_block, folds_.Flush(), {}});
      return loop;
    }
    // A loop around it keeps that test out of a tight body.
    const Expr block = launch_.routine.NewVar("sum", CeilDiv(factor.size, period));
    const Expr steps = b_.Apply(Op::kMax, {b_.Sub(end, begin), b_.Int(1)});
    loop.begin = b_.Add(begin, b_.Mul(block, period));
    loop.end = b_.Apply(Op::kMin, {b_.Add(loop.begin, period), end});
    Block body = {std::move(loop)};
    Append(body, folds_.Flush());
    return {block, b_.Int(0), b_.Div(b_.Add(steps, period - 1), period), false, std::move(body)};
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
    const Expr exists = b_.Apply(Op::kLt, {step, context_.StepsOf(*loops_[level]).second});
    if (copy.empty() || exists->IsConst(0)) return {};
    Rewriter at_step = Substitution(b_, {{context_.Digit(*loops_[level])->var(), step}});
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
      const Expr early = b_.Add(context_.StepsOf(*loops_[level]).first, step);
      Append(block, ForStep(inner.start, level, early));
      Append(block, ForStep(inner.finish, level, early));
      if (inner.asynchronous) block.emplace_back(CopyFence{});
    }
    Append(block, copies);
    if (shares) block.emplace_back(Barrier{});

    if (!folds_.empty() && level == nest_.register_level) Append(block, folds_.Start());
    if (level == 1) Append(block, folds_.Rescale());
    return block;
  }

  Block Leave(int level) {
    Block block;
    if (!folds_.empty() && level == nest_.register_level) block = Finish();
    if (const Pipeline own = PipelineAt(level); own.depth > 1)
      Append(block, ForStepAhead(own.finish, level - 1, own.depth));
    return block;
  }

  Block Step() const {
    Block block = folds_.empty() ? Block{Results(staged_)} : folds_.Step();
    if (nest_.nest.prefetch_distance > 0 && !context_.gpu() && !nest_.nest.combines)
      Append(std::get<Assign>(block[0]).writes, Prefetches());
    return block;
  }

  Expr GuardOf(const std::vector<int>& axes) const {
    return context_.GuardOf(context_.point(), axes);
  }

  // For the launch's accesses that move with this nest's innermost factor. So a nest that only
  // computes can fetch the next tile for the nests that wait on memory.
  std::vector<Write> Prefetches() const {
    std::vector<std::pair<int, Expr>> accesses;
    for (const NestPlan& nest : launch_.launch.nests) {
      for (const Expr node : Reachable(nest.Roots(program_))) {
        if (node->op == Op::kLoad) AddUnique(accesses, {node->buffer(), node->args[0]});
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

  Block Finish() const {
    Block block = folds_.Combine();
    const Block results = {nest_.WritesParts() ? folds_.PartialResults() : Results({})};
    Append(block, nest_.blocked ? folds_.Suspended(results) : results);
    return block;
  }

  Assign PartPivots() const {
    std::vector<Write> writes;
    for (const auto& [whole, part] : nest_.part_stages)
      writes.push_back(Keep(part, folds_.Total(whole)));
    return context_.OverTile(writes, false);
  }

  Write Keep(int id, Expr value) const {
    const Stage& stage = program_.stages[id];
    const TemporaryPlan& temporary = launch_.plan.temporaries[id];
    Write write = {context_.BufferOf(id),
                   context_.ElementOf(id, context_.IndicesOf(stage.axes), context_.point()), value,
                   b_.Bool(true)};
    if (temporary.place == Place::kRegisters) return write;
    // A tile has room for the padding of each dim that it holds whole.
    std::vector<int> guarded;
    for (const PlacedDim& dim : nest_.dims) {
      const bool roomy = std::ranges::count(temporary.pieces, dim.axes, &TilePiece::dim) > 0;
      if (!dim.reduced && !roomy) Append(guarded, dim.axes);
    }
    write.mask = b_.And(GuardOf(guarded), context_.IsLeader(&PlacedFactor::reduced));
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
            b_.And(b_.And(GuardOf(stage.axes), context_.IsLeader(&PlacedFactor::reduced)),
                   values(store.mask));
        writes.push_back({store.param, values(store.index), values(store.value), mask,
                          nest_.nest.streams ? Write::Kind::kStream : Write::Kind::kStore});
      }
      if (!stage.IsTemporary()) continue;
      const Expr value = Contains(nest_.folds, id) ? folds_.Total(id) : values(stage.value);
      if (launch_.plan.temporaries[id].place != Place::kNowhere) writes.push_back(Keep(id, value));
      for (const Expr read : nodes) {
        if (read->op != Op::kRead || read->temporary() != id) continue;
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
  Folds folds_;
};

}  // namespace

NestParts BuildNest(LaunchContext& launch, const NestPlan& nest) {
  return NestBuilder(launch, nest).Build();
}

}  // namespace ugtune
