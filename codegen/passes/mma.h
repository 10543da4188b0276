#pragma once

#include "codegen/loops/loops.h"

// The parts of LowerAtoms.
namespace ugtune {

// Whether terms count `throughout` the tile and `vars` (false in doubt), or else anywhere in them
// (true in doubt). It is the same in all the threads of an atom.
Expr CountsOver(Builder& b, const Mma& mma, std::vector<int> vars, bool throughout);

// A thread's sums, in the order in which the instruction takes them.
std::vector<Expr> SumsOf(Builder& b, const Mma& mma);

// For an atom of one warp.
std::vector<Expr> RegistersOfA(Routine& routine, const Mma& mma);
Assign OnWarp(Routine& routine, const Mma& mma);
Stmt OnWarpWithVoidTerms(Routine& routine, const Mma& mma);

// All of `steps`, for each value of `repeats`, as one Products.
Block OnWarpgroup(Routine& routine, const std::vector<Mma>& steps,
                  const std::vector<Expr>& repeats);

}  // namespace ugtune
