#pragma once

#include "db/cache.h"

namespace ugtune {

// Gives the entries of earlier releases the keys and schedules of today's canonical form.
void RekeyOldEntries(Cache& cache);

}  // namespace ugtune
