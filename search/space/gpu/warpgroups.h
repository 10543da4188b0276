#pragma once

#include "search/space/gpu/block_tile.h"

// The choices that Hopper adds to a contraction: warpgroups' atoms, panels, bulk copies and roles.
namespace ugtune {

enum class Fit {
  kNone,
  kPoor,  // An operand would be gathered or transposed, element by element.
  kGood,
};

// How well warpgroups could take the place of the warps of `tile`, whose sizes do not matter yet.
Fit FitOfWarpgroups(const Fusion& fusion, const NestShape& shape, const BlockTile& tile);
// By default, the rows must fill more than half of an atom.
bool ChooseWarpgroups(Fit fit, int64_t rows, Knobs& knobs);
// The narrowest atom of a warpgroup that does what `like` does, on at least so many columns.
const Atom* WarpgroupAtom(const NestShape& shape, const Atom& like, int64_t columns);
// `tile` for a lone contraction, with the atom and the sides of warpgroups.
BlockTile OnWarpgroups(const NestShape& shape, BlockTile tile, Knobs& knobs);

// `staging` in panels, if the atom of `tile` can take it from there.
std::optional<Staging> InPanels(const Fusion& fusion, const NestShape& shape, const BlockTile& tile,
                                Staging staging, Knobs& knobs);
// A block of warpgroups has its multiprocessor to itself, and so all memory but `fixed_bytes`.
Depths DepthsOfWarpgroups(const Target& target, int64_t fixed_bytes, int64_t step_bytes,
                          int64_t steps, int64_t usual);
// `launch`, with or without a producer and persistent blocks.
Launch ChooseRoles(const Fusion& fusion, Launch launch, Knobs& knobs);

}  // namespace ugtune
