#pragma once

#include "server/daemon.h"

namespace ugtune {

// Searches on the turn's device, and stores every trial and the result. If it `only_confirms`, it
// just rebuilds, checks and times a stale entry, and leaves a partial one partial.
JobResult RunSearch(Daemon& daemon, const v1::TuneRequest& request, bool only_confirms,
                    const Turn& turn);

double BudgetSeconds(const v1::TuneRequest& request);

}  // namespace ugtune
