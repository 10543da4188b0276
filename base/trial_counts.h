#pragma once

namespace ugtune {

// For the API's TrialCounts.
template <typename Counts>
void AddCounts(Counts& total, const Counts& more) {
  total.set_generated(total.generated() + more.generated());
  total.set_pruned(total.pruned() + more.pruned());
  total.set_compiled(total.compiled() + more.compiled());
  total.set_measured(total.measured() + more.measured());
  total.set_wrong(total.wrong() + more.wrong());
  total.set_failed(total.failed() + more.failed());
  total.set_checked(total.checked() + more.checked());
  for (const auto& [reason, count] : more.pruned_by())
    (*total.mutable_pruned_by())[reason] += count;
}

}  // namespace ugtune
