#pragma once

#include "codegen/loops/loops.h"
#include "codegen/target/target.h"

// The passes of the lowering, in order. Each gives a routine's new body, and may add to its
// variables and buffers. docs/lowering.md follows a kernel through them.
namespace ugtune {

// Shares each Copy out among a GPU's threads, or among a CPU's loops and lanes. One in a pipeline
// becomes a single Assign, which is asynchronous if the target has such a copy.
Block LowerCopies(Routine& routine, const Target& target);

// Turns each Mma into loads of fragments and the instruction, with a second path for void terms.
// Those of a warpgroup become Products.
Block LowerAtoms(Routine& routine, const Target& target);

// Starts each Pipeline's first copies before its loop, and the others ahead of their step. Runs
// after LowerCopies, which decides what can be asynchronous.
Block LowerPipelines(Routine& routine, const Target& target);

// Turns each Every into a loop around its own, or else into a test. Runs after LowerPipelines,
// which needs loops whole.
Block LowerCascades(Routine& routine, const Target& target);

// On a GPU, reverses a grid whose last block takes more steps than its first. A long block that
// starts late would leave the other multiprocessors idle.
Block OrderBlocks(Routine& routine, const Target& target);

// Where fewer blocks start than there are tiles, makes each take several in turn.
Block Persist(Routine& routine, const Target& target);

// On a GPU, puts a barrier wherever a thread may read what another wrote, or overwrite what another
// reads. Runs once all accesses are Assigns, and before any test depends on the thread's tile.
Block PlaceBarriers(Routine& routine, const Target& target);

// Turns each Ring into copies, and waits and arrivals on its barriers. The copies go to a warpgroup
// of their own, or to the first thread. Runs after PlaceBarriers, since the first may not join
// those.
Block LowerRings(Routine& routine, const Target& target);

// Gives each Products its fences and its wait. One whose sums were just zeroed sets them instead.
Block PlaceWaits(Routine& routine, const Target& target);

// Gives each local buffer its offset, and the routine their sum.
Block Allocate(Routine& routine, const Target& target);

// Gives each guarded statement a clean twin for the tiles in which all of its guards hold, and
// moves the choice out of the loops around it. Runs while a statement is still a whole tile.
Block SplitEdges(Routine& routine, const Target& target);

// Writes out `repeat` loops and register tiles. Registers then have constant indices and no masks.
Block Unroll(Routine& routine, const Target& target);

// On a CPU, turns the lanes of each statement into vector values. Runs after Unroll, so that it
// sees neighbouring accesses.
Block Vectorize(Routine& routine, const Target& target);
// What Vectorize does on a GPU: joins neighbours that are provably aligned into wide accesses.
Block WidenAccesses(const Routine& routine, const Target& target, const Block& block);

// On a GPU, lets neighbouring lanes trade values where their stores would each half fill a sector.
Block FillSectors(Routine& routine, const Target& target);

// Expands what the target has no operator for, or where C's differs from the notation's.
Block Legalize(Routine& routine, const Target& target);

// Names each value once, in the outermost scope that can. No expression may be rebuilt after it.
Block NumberValues(Routine& routine, const Target& target);

// A transcendental function of f32 scalars or vectors, in plain arithmetic, so that every width
// gives the same bits. Null for any other operator. scripts/check-math holds it to 4 ulp.
Expr ExpandMath(Builder& builder, Op op, const std::vector<Expr>& args);

}  // namespace ugtune
