// Pointwise work whose reads and writes disagree on the fast axis goes through a shared tile.
#include "search/space/gpu/mapping.h"

namespace ugtune {

std::optional<Launch> ScheduleTransposition(const NestShape& shape, Knobs& knobs) {
  constexpr int64_t kShortestSide = 16;  // Below it, over half of a warp's lanes are idle.
  if (shape.folds > 0 || shape.parallel.size() < 2) return std::nullopt;
  const Dim written = {
      std::ranges::min(shape.parallel, {}, [&](int axis) { return shape.WriteStride({axis}); })};
  Dim read;
  std::vector<int> operands;
  for (int i = 0; i < Count(shape.operands); ++i) {
    if (shape.Stride(shape.operands[i], written) <= kNearStride) continue;
    for (const int axis : Without(shape.parallel, written)) {
      if (shape.Stride(shape.operands[i], {axis}) != 1 || (!read.empty() && read[0] != axis))
        continue;
      read = {axis};
      operands.push_back(i);
    }
  }
  const int64_t side = std::min(shape.Extent(read), shape.Extent(written));
  if (operands.empty() || !knobs.Flag("tiled", side >= kShortestSide)) return std::nullopt;

  const auto width = static_cast<int>(WidestVector(shape, read, shape.narrowest));
  const auto vector = static_cast<int>(WidestVector(shape, written, shape.narrowest));
  Mapping columns = {.lanes = shape.target->warp};
  Mapping rows;
  Staging staging = {.rows = read, .width = width};
  if (width > 1 && vector > 1 && knobs.Flag("wide", true)) {
    // Each thread transposes a small square in its registers. By default, the tile is 64 x 64.
    columns = {.warps = knobs.Pick("columns", {1, 2, 4}, 8 / vector), .lanes = 8, .vector = vector};
    rows = {.lanes = 4, .vector = kChunkBytes / SizeOf(shape.operands[operands[0]]->type)};
    rows.warps = std::max<int64_t>(knobs.Pick("rows", {32, 64, 128}, 64) / rows.size(), 2);
    staging.swizzle = vector;
  } else {
    columns.unroll = knobs.Pick("columns", {1, 2}, 2);
    rows.warps = knobs.Pick("warps", {4, 8, 16}, 8);
    rows.unroll = knobs.Pick("rows", {16, 32, 64}, 32) / rows.warps;
    staging.pad = 1;  // A column then lies in every bank.
  }
  Nest nest = shape.In(rows.Over(read) + columns.Over(written));
  for (const int operand : operands) nest.staged.emplace_back(staging).operand = operand;
  return Launch{.loops = shape.EachAxis(Without(shape.parallel, read, written), Role::kGrid) +
                         shape.EachAxis(read, Role::kGrid, rows.size()) +
                         shape.EachAxis(written, Role::kGrid, columns.size()),
                .nests = {nest}};
}

}  // namespace ugtune
