#pragma once

#include <string>
#include <vector>

#include "ir/gradient/draft.h"

namespace ugtune::gradient {

// A value has no effect on the outputs where one of these fails. Its gradient is then 0, and must
// stay 0 even if the derivatives under it are NaN.
struct Guard {
  enum class Cause {
    kSelect,
    kChoice,  // A max or a min. It is given up at a reduction, so that products stay fast.
    kVoid,    // The term is void, so one of its factors is already 0.
  };
  Expr test = nullptr;
  Cause cause = Cause::kSelect;
  bool pending = true;  // Unless the gradient's value is already right where it fails.
};

// Part of a value's gradient: the sum of `value` over `summed`, where the guards hold.
struct Adjoint {
  Expr value = nullptr;
  std::vector<Guard> guards;
  Axes summed;  // None is among the axes of the value that it belongs to.

  void Add(const Guard& guard);
  Expr PendingTest(const Draft& draft) const;
  Expr Guarded(const Draft& draft) const { return draft.Where(PendingTest(draft), value); }
};

// These give one with nothing left to sum. New temporaries get this name.
Adjoint Summed(Draft& draft, const std::string& name, Adjoint adjoint);
Adjoint Total(Draft& draft, const std::string& name, std::vector<Adjoint> parts);

}  // namespace ugtune::gradient
