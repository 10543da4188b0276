#pragma once

#include "search/space/gpu/mapping.h"

// The tile of a contraction that one block computes.
namespace ugtune {

// Its rows or its columns. With an atom, the layout stands for lanes and vector.
struct Side {
  Dim dim;
  Mapping mapping;
  const Layout* layout = nullptr;

  int64_t size() const { return mapping.size() * (layout == nullptr ? 1 : ExtentOf(*layout)); }
  // For an atom to take, or for plain work on the elements where an atom holds them.
  Factors Over(bool as_atom) const {
    if (layout == nullptr) return mapping.Over(dim);
    return mapping.Over(dim) +
           (as_atom ? Split(dim, Role::kAtom, ExtentOf(*layout)) : FactorsOf(*layout, dim));
  }
};

struct BlockTile {
  Side rows;
  Side columns;
  const Atom* atom = nullptr;
  Dim depth;
  int64_t step = 1;            // How much of the depth is staged at once.
  bool prefers_depth = false;  // A thread's elements should lie side by side along the depth.

  // The size of a staged element, which is `plain` without an atom.
  int Bytes(int plain) const { return atom == nullptr ? plain : SizeOf(atom->type); }
  bool HasWarpgroups() const { return atom != nullptr && atom->IsWarpgroups(); }
  // An atom's depth, or a chunk of f32.
  int64_t LeastStep() const { return atom == nullptr ? 4 : atom->depth(); }
};

// How many points at the end of `dim` read neighbouring elements of `operand`, or share them as
// packed weights do. Only those can a wide access serve: masks leave each element on its own.
int64_t RunOf(const NestShape& shape, Expr operand, const Dim& dim);
// The reduced axes in the order of reading. Where operands disagree, the shorter steps come last.
Dim DepthOf(const NestShape& shape);
// True if one side of `tile` reuses `operand`, and it is not in an earlier nest's tile already.
bool IsStaged(const Fusion& fusion, const BlockTile& tile, Expr operand);

// True if a mask voids terms, so that blocks may take unequal times.
bool SkipsTerms(const Fusion& fusion);

// Of one warp, or null.
const Atom* ChooseAtom(const NestShape& shape, const Dim& rows, const Dim& columns, Knobs& knobs);
// A contraction of a chain, over the `row_count` rows of its block.
Nest ContractRows(const Fusion& fusion, const NestShape& shape, int64_t row_count, Knobs& knobs);
// The nest that stages and multiplies one step of `tile` inside the serial loops `outer`. The
// copies that can run ahead are as deep as any may be, until ChoosePipeline.
Nest Multiply(const Fusion& fusion, const NestShape& shape, const BlockTile& tile,
              const Factors& outer, int64_t most_repeats, Knobs& knobs);

// Of a pipeline.
struct Depths {
  int64_t most = 1;
  int64_t usual = 1;
};
// By default, no deeper than leaves room for two blocks on a multiprocessor.
Depths DepthsOfWarps(const Target& target, int64_t step_bytes, int64_t steps, int64_t usual);
std::vector<Nest> ChoosePipeline(std::vector<Nest> nests, Depths depths, Knobs& knobs);

}  // namespace ugtune
