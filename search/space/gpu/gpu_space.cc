// Which generator a GPU launch gets, and the second launch for what that one leaves.
#include "search/space/gpu/mapping.h"

namespace ugtune {
namespace {

// Half of a matrix instruction's. Plain multiply-adds on so many still keep up with memory.
constexpr int64_t kFewRows = 8;

Launch ScheduleByPattern(const Fusion& fusion, Knobs& knobs) {
  const NestShape& first = fusion.nests[0];
  if (fusion.Scans())
    return (fusion.nests.size() == 1 ? ScheduleFlat : ScheduleRows)(fusion, knobs);
  const auto spans_row = [](const NestShape& shape) {
    return Intersects(shape.parallel, shape.ragged_axis);
  };
  if (fusion.Ragged() != nullptr && std::ranges::none_of(fusion.nests, spans_row))
    return ScheduleRaggedRows(fusion, knobs);
  if (fusion.nests.size() == 1) {
    if (first.IsContraction() && knobs.Flag("tiled", true))
      return ScheduleContraction(fusion, knobs);
    const std::optional<Launch> transposition = ScheduleTransposition(first, knobs);
    return transposition ? *transposition : ScheduleFlat(fusion, knobs);
  }
  const bool many = first.IsContraction() && first.Extent(Last(fusion.shared)) > kFewRows;
  if (IsNarrowChain(fusion) && !many && knobs.Flag("few_rows", true))
    return ScheduleFewRows(fusion, knobs);
  return (!fusion.shared.empty() && fusion.Contracts() ? ScheduleChain : ScheduleRows)(fusion,
                                                                                       knobs);
}

// The lanes that results leave idle take parts, and so do warps, at four parts to a thread.
Launch CombineLone(const NestShape& shape, int64_t parts) {
  constexpr int64_t kMostWarps = 8;
  const int64_t rows = shape.Extent(shape.parallel);
  Mapping across = {.lanes = Covering(rows, shape.target->warp)};
  Mapping along = {.lanes = Covering(parts, shape.target->warp / across.lanes)};
  along.warps = Covering(CeilDiv(parts, 4 * along.lanes), kMostWarps);
  across.warps = std::min(kMostWarps / along.warps, CeilDiv(rows, across.lanes));
  const Factors loops = LoopOf({kPartsAxis}, CeilDiv(parts, along.size())) +
                        across.Over(shape.parallel) + along.Over({kPartsAxis});
  return {.loops = GridOf(shape.parallel, CeilDiv(rows, across.size())),
          .nests = {{.stages = shape.stages, .combines = true, .loops = loops}}};
}

// A block for each row. It combines the parts of the first `done` nests, and runs the others.
Launch FinishRows(const Fusion& fusion, int done, int64_t parts) {
  constexpr int64_t kMostWarps = 4;
  const Dim axis = FindCarried(fusion).axis;
  Launch launch = {.loops = fusion.nests[0].EachAxis(fusion.shared, Role::kGrid)};
  for (int i = 0; i < Count(fusion.nests); ++i) {
    const NestShape& shape = fusion.nests[i];
    if (i < done && (parts == 1 || shape.reduced != axis)) continue;
    const Dim own = fusion.Own(shape);
    Mapping across = {.lanes = Covering(shape.Extent(own), shape.target->warp)};
    across.warps = std::min(shape.Tiles(own, across.lanes), kMostWarps);
    const Mapping along = {.lanes = Covering(parts, shape.target->warp / across.lanes)};
    const Factors sum = i < done ? along.Across({kPartsAxis}, parts) : SerialReduction(shape);
    const Factors loops = LoopOf(own, shape.Tiles(own, across.size())) + sum + across.Over(own);
    launch.nests.push_back({.stages = shape.stages, .combines = i < done, .loops = loops});
  }
  return launch;
}

}  // namespace

std::vector<Launch> ScheduleForGpu(const Fusion& fusion, Knobs& knobs) {
  const Launch launch = ScheduleByPattern(fusion, knobs);
  const int64_t parts = PartsOf(fusion, launch.loops);
  if (parts == 1 && launch.nests.size() == fusion.nests.size()) return {launch};
  if (fusion.nests.size() == 1) return {launch, CombineLone(fusion.nests[0], parts)};
  return {launch, FinishRows(fusion, Count(launch.nests), parts)};
}

}  // namespace ugtune
