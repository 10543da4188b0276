#pragma once

#include "db/sqlite.h"

namespace ugtune {

// Brings a new or older cache to today's schema. Refuses a newer one, and leaves it untouched.
void UpgradeSchema(Database& database);

}  // namespace ugtune
