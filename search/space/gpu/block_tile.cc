// How the operands of a block's tile lie in shared memory, and how far ahead they are copied.
#include "search/space/gpu/block_tile.h"

#include <ranges>

#include "search/space/gpu/warpgroups.h"

namespace ugtune {
namespace {

// Lays an operand's tile out so that its copy is wide, and no access to it has a bank conflict.
Staging LayOut(const Fusion& fusion, const NestShape& shape, int number, const BlockTile& tile,
               Knobs& knobs) {
  const Expr operand = shape.operands[number];
  const bool of_rows = DependsOn(operand, tile.rows.dim);
  const Side& side = of_rows ? tile.rows : tile.columns;
  const auto stride = [&](const Dim& dim) {
    return MainStride(*shape.program, operand, dim, shape.tile_rows);
  };
  const bool deep = stride(tile.depth) < stride(side.dim);
  const int64_t length = deep ? tile.step : side.size();
  int source_bytes = kChunkBytes;
  for (const Expr node : Reachable({operand})) {
    if (node->IsAccess()) source_bytes = std::min(source_bytes, SizeOf(node->type));
  }
  const int bytes = tile.Bytes(SizeOf(operand->type));
  const int chunk = kChunkBytes / bytes;
  Staging staging = {.operand = number, .rows = deep ? tile.depth : side.dim};
  const int64_t widest =
      PowersOfTwo(WidestAccess(shape) / std::max(source_bytes, bytes / 2)).back();
  staging.width =
      static_cast<int>(std::gcd(widest, std::gcd(RunOf(shape, operand, staging.rows), length)));
  if (tile.HasWarpgroups()) {
    if (const auto in_panels = InPanels(fusion, shape, tile, staging, knobs)) return *in_panels;
  }

  // Plain multiply-adds want a thread's elements side by side: along the side, or along the depth.
  const bool usual = !tile.prefers_depth || staging.width < chunk;
  if (deep && tile.atom == nullptr &&
      (length % chunk != 0 || knobs.Flag("transpose" + std::to_string(number), usual))) {
    staging.rows = side.dim;
    staging.pad = chunk;
    // Single elements are copied asynchronously, where wider ones would pass through registers.
    // `cp.async` moves no fewer than 4 bytes.
    if (shape.target->Has(kAsyncCopies) && source_bytes >= 4 && operand->op == Op::kLoad)
      staging.width = 1;
  } else if (tile.atom != nullptr && !deep && bytes == 4) {
    staging.pad = 2 * chunk;  // A fragment reads 8 elements from each of 4 rows.
  } else if (tile.atom != nullptr || (deep && !of_rows)) {
    const bool plain = tile.atom == nullptr && side.layout == nullptr;
    const int64_t period = kBankRowBytes / std::gcd<int64_t>(kBankRowBytes, length * bytes);
    staging.swizzle = static_cast<int>(std::lcm(plain ? side.mapping.vector : 1, period));
  }
  return staging;
}

}  // namespace

int64_t RunOf(const NestShape& shape, Expr operand, const Dim& dim) {
  const Expr read = MainRead(*shape.program, operand);
  if (!read->IsAccess()) return 1;
  const Linear offset = shape.program->Offset(read);
  int64_t points = 1;
  int64_t elements = 1;
  for (const int axis : dim | std::views::reverse) {
    const bool repeats = elements == 1 && !read->Uses(axis);
    if (read->mask()->Uses(axis) || (!repeats && offset.Stride(axis) != elements)) break;
    points *= shape.Extent({axis});
    elements *= repeats ? 1 : shape.Extent({axis});
  }
  return elements > 1 ? points : 1;
}

Dim DepthOf(const NestShape& shape) {
  Dim dim = shape.ReducedInOrder();
  std::ranges::stable_sort(dim, std::greater(), [&](int axis) {
    int64_t largest = 0;
    for (const Expr operand : shape.operands)
      largest = std::max(largest, shape.Stride(operand, {axis}));
    const int64_t least = shape.ReadStride({axis});
    return std::pair{least == 0 ? kScattered : least, least == 1 ? largest : 0};
  });
  return dim;
}

bool IsStaged(const Fusion& fusion, const BlockTile& tile, Expr operand) {
  if (DependsOn(operand, tile.rows.dim) == DependsOn(operand, tile.columns.dim) ||
      !DependsOn(operand, tile.depth))
    return false;
  while (operand->op == Op::kCast) operand = operand->args[0];
  return operand->op != Op::kRead || operand->temporary() < fusion.nests[0].id();
}

bool SkipsTerms(const Fusion& fusion) {
  return std::ranges::any_of(fusion.nests, [](const NestShape& shape) {
    const Stage& stage = shape.program->stages[shape.id()];
    return !stage.reduced.empty() && TermOf(stage).counts != nullptr;
  });
}

Nest Multiply(const Fusion& fusion, const NestShape& shape, const BlockTile& tile,
              const Factors& outer, int64_t most_repeats, Knobs& knobs) {
  const bool atom = tile.atom != nullptr;
  const int64_t atom_depth = atom ? tile.atom->depth() : 1;
  const int64_t steps = tile.step / atom_depth;
  const int64_t repeats = steps <= most_repeats ? steps : std::gcd(steps, most_repeats);
  const Factors inner =
      tile.rows.Over(atom) + tile.columns.Over(atom) + Split(tile.depth, Role::kAtom, atom_depth);
  Nest nest = shape.In(outer + Repeated(tile.depth, steps, repeats) + inner, /*splits_edges=*/true);
  for (int i = 0; i < Count(shape.operands); ++i) {
    const Expr operand = shape.operands[i];
    if (!IsStaged(fusion, tile, operand)) continue;
    Staging& staging = nest.staged.emplace_back(LayOut(fusion, shape, i, tile, knobs));
    if (outer.empty()) continue;
    // One that the innermost of those loops leaves alone is copied before it.
    const bool varies = DependsOn(operand, outer.back().dim);
    staging.level = Count(outer) - (varies ? 0 : 1);
    if (varies && ReadsSince(fusion.nests[0].id(), {operand}).empty())
      staging.depth = kDeepestPipeline;
  }
  return nest;
}

Depths DepthsOfWarps(const Target& target, int64_t step_bytes, int64_t steps, int64_t usual) {
  // A copy through registers can be only one step ahead.
  return {std::min<int64_t>(target.Has(kAsyncCopies) ? 4 : 2, steps),
          std::min(usual, std::max<int64_t>(target.most_shared_bytes / 2 / step_bytes, 2))};
}

std::vector<Nest> ChoosePipeline(std::vector<Nest> nests, Depths depths, Knobs& knobs) {
  int64_t depth = 0;  // Asked only if it matters.
  for (Nest& nest : nests) {
    for (Staging& staging : nest.staged) {
      if (staging.depth == 1) continue;
      if (depth == 0)
        depth = knobs.Pick("pipeline", UpTo({1, 2, 3, 4, 5, 6, 8}, depths.most), depths.usual);
      staging.depth = static_cast<int>(depth);
    }
  }
  return nests;
}

}  // namespace ugtune
