#pragma once

#include "search/strategy/bands.h"
#include "server/daemon.h"

namespace ugtune {

struct SearchScope {
  // It just rebuilds, checks and times a stale entry, and leaves a partial one partial.
  bool only_confirms = false;
  int most_bands = kMostBands;  // But never fewer than the stored winner has pieces.
};

// Searches on the turn's device, and stores every trial and the result.
JobResult RunSearch(Daemon& daemon, const v1::TuneRequest& request, SearchScope scope,
                    const Turn& turn);

double BudgetSeconds(const v1::TuneRequest& request);

}  // namespace ugtune
