#pragma once

#include "ir/ug/inverse.h"

namespace ugtune::ug {

// Refuses the kernel if two threads can touch one element through these two accesses, with no
// barrier between them. `inverse` is the store's, with just the block pinned if the memory is
// local.
void RefuseRace(const Ssa& ssa, Trace& trace, const Access& store, const Inverse& inverse,
                const Access& other);

}  // namespace ugtune::ug
