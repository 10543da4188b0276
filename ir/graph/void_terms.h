#pragma once

#include "ir/graph/flow.h"
#include "ir/graph/groups.h"

namespace ugtune::cut {

// A void term adds nothing even beside a NaN, but a zero that was stored is a value like any other.
// So each sum whose mask lies behind a stored value gets that mask again, around its term.
void KeepTermsVoid(Flow& flow, const Grouping& grouping);

}  // namespace ugtune::cut
