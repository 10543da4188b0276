// One nest's statements: its loops, the copies and pipelines in them, and its results.
#include <algorithm>
#include <utility>

#include "codegen/build/build_packing.h"
#include "codegen/build/build_scatter.h"
#include "codegen/build/folds.h"
#include "codegen/build/scans.h"

namespace ugtune {
namespace {

std::map<Expr, Expr> StagedValues(const NestContext& context,
                                  const std::vector<StagedTile>& tiles) {
  std::map<Expr, Expr> values;
  for (const StagedTile& tile : tiles) values[tile.plan().value] = tile.Read(context.point());
  for (const PackedValue& packed : context.nest().packed) {
    if (packed.words) values.try_emplace(packed.value, context.ReadPacked(packed, context.point()));
  }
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
        tiles_(Map(nest.staged, [&](const auto& tile) { return StagedTile(context_, tile); })),
        staged_(StagedValues(context_, tiles_)),
        folds_(context_, tiles_, staged_),
        scans_(context_) {
    for (const PlacedFactor& factor : nest.factors) {
      if (factor.IsSerial()) loops_.push_back(&factor);
    }
  }

  NestParts Build() {
    if (nest_.scatter) return {AroundScatter(context_, Level(0))};
    if (nest_.Carry() == nullptr) return {Level(0)};
    NestParts parts = {Enter(0), Loop(0), {}, RingsAt(0)};
    if (!nest_.pivots) {
      if (!folds_.empty() && nest_.register_level == 0) parts.after = Finish();
      return parts;
    }
    Append(parts.loop.body, folds_.Combine());
    parts.loop.body.emplace_back(nest_.WritesParts() ? PartPivots() : Results({}));
    if (parts.loop.may_skip) parts.after = folds_.Combine();
    if (nest_.WritesParts()) parts.after.emplace_back(folds_.PartialResults());
    return parts;
  }

 private:
  // What stands inside `level` loops.
  Block Level(int level) const {
    Pipeline pipeline = {.body = Enter(level)};
    Append(pipeline.body,
           InRings(RingsAt(level), level < Count(loops_) ? Block{Loop(level)} : Step()));
    if (!folds_.empty() && level == nest_.register_level) Append(pipeline.body, Finish());
    for (const StagedTile& tile : tiles_) {
      if (!tile.IsCopiedByThreadsAt(level) || tile.plan().depth == 1) continue;
      pipeline.depth = tile.plan().depth;
      pipeline.copies.emplace_back(tile.MakeCopy());
    }
    return pipeline.copies.empty() ? std::move(pipeline.body) : Block{std::move(pipeline)};
  }

  Block Enter(int level) const {
    Block block;
    for (const StagedTile& tile : tiles_) {
      if (tile.IsCopiedByThreadsAt(level) && tile.plan().depth == 1)
        block.emplace_back(tile.MakeCopy());
    }
    Append(block, folds_.FindExcesses(level));
    if (!folds_.empty() && level == nest_.register_level) Append(block, folds_.Start());
    if (!scans_.empty() && level == nest_.scan_level) Append(block, scans_.Start());
    if (level == 1) Append(block, folds_.Rescale());
    return block;
  }

  std::vector<Ring> RingsAt(int level) const {
    std::vector<Ring> rings;
    for (const RingPlan& planned : nest_.rings) {
      if (planned.level != level) continue;
      Ring& ring = rings.emplace_back(
          Ring{.depth = planned.depth, .barriers = launch_.BufferFor(planned.barriers)});
      for (const StagedTile& tile : tiles_) {
        if (nest_.RingOf(tile.plan()) != &planned) continue;
        ring.slot = context_.SlotOf(tile.plan());
        Append(ring.boxes, tile.MakeBoxes());
      }
    }
    return rings;
  }

  For Loop(int level) const {
    const PlacedFactor& factor = *loops_[level];
    const auto [begin, end] = context_.StepsOf(factor);
    For loop = {context_.Digit(factor), begin, end, factor.role == Role::kRepeat, Level(level + 1)};
    loop.may_skip = factor.role == Role::kCarry && nest_.DomainOf(factor.dim).may_skip;
    if (level == nest_.cascade.level)
      loop.body.emplace_back(Every{nest_.cascade.period, folds_.Flush()});
    return loop;
  }

  Block Step() const {
    if (nest_.scatter) return ScatterStep(context_);
    Block block = folds_.empty() ? Block{Results(staged_)} : folds_.Step();
    if (!scans_.empty()) block = scans_.Step(std::move(block));
    if (context_.gpu() || nest_.nest.combines) return block;
    if (auto* step = std::get_if<Assign>(block.data())) AddPrefetches(*step);
    return block;
  }

  // A step may have folded some of the tile's factors. Those are written out here.
  void AddPrefetches(Assign& step) const {
    const std::vector<Expr> folded = Filter(context_.OverTile({}, true).unrolled, [&](Expr var) {
      return !Contains(step.unrolled, var);
    });
    Append(step.writes, PrefetchesOfPacked(context_));
    if (nest_.nest.prefetch_distance == 0) return;
    for (const Write& write : Prefetches()) {
      for (const Digits& digits : EachValueOf(b_, folded)) {
        Rewriter at = Substitution(b_, digits);
        step.writes.push_back(write.Rewritten(at));
      }
    }
  }

  // For the launch's accesses that move with this nest's lanes or its sums. So a nest that only
  // computes can fetch the next tile for the nests that wait on memory.
  std::vector<Write> Prefetches() const {
    std::vector<std::pair<int, Expr>> accesses;
    for (const NestPlan& nest : launch_.launch.nests) {
      const auto is_read = [&](Expr node) { return nest.Packed(node) == nullptr; };
      for (const Expr node : Reachable(nest.Roots(program_), is_read)) {
        if (node->op == Op::kLoad && is_read(node))
          AddUnique(accesses, {node->buffer(), node->index()});
      }
      for (const int id : nest.nest.stages) {
        for (const Store& store : program_.stages[id].stores) {
          if (!nest.nest.streams && !nest.WritesParts())
            AddUnique(accesses, {store.param, store.index});
        }
      }
    }
    std::vector<int> axes;
    for (const Domain& dim : nest_.domains) Append(axes, dim.axes);
    std::ranges::sort(axes);
    Rewriter values = context_.ValuesAt(context_.point(), staged_);
    std::vector<Write> writes;
    for (const auto& [buffer, index] : accesses) {
      const int64_t stride = Linear::Of(index).Stride(nest_.nest.prefetch_axis).value_or(0);
      const bool moves =
          DependsOn(index, nest_.factors.back().dim) ||
          (!loops_.empty() && loops_.back()->reduced && DependsOn(index, loops_.back()->dim));
      if (stride == 0 || index->reads_memory || !std::ranges::includes(axes, index->vars) || !moves)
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
    return folds_.ReadingSums(std::move(block));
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
    for (const Domain& dim : nest_.domains) {
      const bool roomy = std::ranges::count(temporary.pieces, dim.axes, &TilePiece::dim) > 0;
      if (!dim.reduced && !roomy) Append(guarded, dim.axes);
    }
    write.mask = b_.And(context_.GuardOf(guarded), context_.IsLeader(&PlacedFactor::reduced));
    return write;
  }

  // Everything that the nest leaves behind, in one statement: so in-place reads precede the writes.
  Assign Results(std::map<Expr, Expr> known) const {
    Rewriter values = context_.ValuesAt(context_.point(), known);
    const std::vector<Expr> reads = NodesOf(Op::kRead, nest_.Roots(program_));
    std::vector<Write> writes;
    for (const int id : nest_.nest.stages) {
      const Stage& stage = program_.stages[id];
      for (const Store& store : stage.stores) {
        const Expr mask =
            b_.And(b_.And(context_.GuardOf(stage.axes), context_.IsLeader(&PlacedFactor::reduced)),
                   values(store.mask));
        writes.push_back({store.param, values(store.index), values(store.value), mask,
                          nest_.nest.streams ? Write::Kind::kStream : Write::Kind::kStore});
      }
      if (!stage.IsTemporary()) continue;
      Expr value = stage.IsScan() ? scans_.Result(id) : nullptr;
      if (value == nullptr)
        value = Contains(nest_.folds, id) ? folds_.Total(id) : values(stage.value);
      if (launch_.plan.temporaries[id].place != Place::kNowhere) writes.push_back(Keep(id, value));
      for (const Expr read : reads) {
        if (read->temporary() != id) continue;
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
  std::map<Expr, Expr> staged_;
  Folds folds_;
  Scans scans_;
};

}  // namespace

Block InRings(std::vector<Ring> rings, Block body) {
  for (Ring& ring : rings) {
    ring.body = std::move(body);
    body = {std::move(ring)};
  }
  return body;
}

NestParts BuildNest(LaunchContext& launch, const NestPlan& nest) {
  return NestBuilder(launch, nest).Build();
}

}  // namespace ugtune
