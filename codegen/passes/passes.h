#pragma once

#include "codegen/loops/loops.h"
#include "codegen/target/target.h"

// The passes of the lowering, in order. Each takes a routine and gives its new body.
namespace ugtune {

// Gives each guarded statement a clean twin for the tiles in which all of its guards hold, and
// moves the choice out of the loops around it. Runs while a statement is still a whole tile.
Block SplitEdges(const Routine& routine, const Target& target);

// Writes out `repeat` loops and register tiles. Registers then have constant indices and no masks.
Block Unroll(const Routine& routine, const Target& target);

// On a CPU, turns the lanes of each statement into vector values. Runs after Unroll, so that it
// sees neighbouring accesses.
Block Vectorize(const Routine& routine, const Target& target);
// What Vectorize does on a GPU: joins neighbours into wide accesses where their alignment is
// proven.
Block WidenAccesses(const Routine& routine, const Target& target);

// Expands what the target has no operator for, or where C's differs from the notation's.
Block Legalize(const Routine& routine, const Target& target);

// Names each value once, in the outermost scope where it can stand. Comes last: no expression may
// be rebuilt after it.
Block NumberValues(const Routine& routine, const Target& target);

}  // namespace ugtune
