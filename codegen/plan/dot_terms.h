#pragma once

#include <array>
#include <optional>
#include <vector>

#include "codegen/schedule/schedule.h"
#include "codegen/target/atom.h"

namespace ugtune {

// A sum's product, as a CPU's dot instruction takes it. One factor may get an offset, which brings
// it into the instruction's range. The sums then have an *excess*: that offset times the sum of the
// other factor. Integers wrap, so taking it off again is exact.
struct DotTerm {
  std::array<Expr, 2> factors{};  // In the instruction's order.
  std::array<int64_t, 2> offsets{};

  // The factor that the excess sums; null if there is none.
  Expr Summed() const {
    return offsets[0] != 0 ? factors[1] : (offsets[1] != 0 ? factors[0] : nullptr);
  }
};

// One for each reduction among `stages`, which must all sum products, or nothing if the factors do
// not fit. Where it has the choice, the excess sums a factor that varies along `lanes`.
// With the `rows` of a tile register, the first factor is theirs, and the second is the lanes'.
std::optional<std::vector<DotTerm>> DotTermsOf(const Atom& dot, const Program& program,
                                               const std::vector<int>& stages,
                                               const Dim& lanes = {}, const Dim& rows = {});

}  // namespace ugtune
