#pragma once

#include "base/error.h"
#include "db/cache.h"

namespace ugtune {

// Gives what `read` makes of an entry's stored kernel or schedule. If that is refused, the fault is
// the cache's, and not the caller's.
template <typename Read>
auto FromStored(const CacheEntry& entry, const Read& read) {
  try {
    return read();
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kInvalidInput) throw;
    Fail(ErrorCode::kDamaged,
         "the cache's entry for `{}` is damaged: remove it with `ug-tune cache rm {:.12}`, and "
         "tune again ({})",
         entry.result.signature().name(), entry.id.key, error.what());
  }
}

}  // namespace ugtune
