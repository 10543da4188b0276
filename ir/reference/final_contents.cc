// What `after(y[...])` reads.
#include <algorithm>
#include <cmath>
#include <memory>
#include <utility>
#include <vector>

#include "base/util.h"
#include "ir/reference/reference.h"
#include "ir/reference/scattered_output.h"

namespace ugtune {
namespace {

// One value whose bound takes in all of these.
Bounded AnyOf(const std::vector<Bounded>& values) {
  Bounded any = values[0];
  for (size_t i = 1; i < values.size(); ++i) {
    const double reach = std::fabs(values[i].real - any.real) + values[i].error;
    const bool comparable = values[i].integer == any.integer && !std::isnan(reach);
    any.error = comparable ? std::max(any.error, reach) : INFINITY;
  }
  return any;
}

}  // namespace

Bounded Reference::Final(int param, int64_t element) {
  if (const Bounded* known = Recall(&Reference::finals_, param, element)) return *known;
  const std::shared_ptr<const ScatteredOutput>* scattered =
      Recall(&Reference::scattered_, param, 0);
  if (scattered == nullptr) {
    auto found = std::make_shared<const ScatteredOutput>(*this, param);
    scattered = &(scattered_[param][0] = std::move(found));
  }
  const std::vector<Bounded> outcomes = (*scattered)->Outcomes(*this, element);
  if (!outcomes.empty())
    return finals_[param][element] = AsStored(kernel_.params[param].type, AnyOf(outcomes));
  for (const Statement& statement : kernel_.statements) {
    if (statement.output != param || statement.scatters) continue;
    if (const auto point = statement.written.PointOf(element))
      return finals_[param][element] = Evaluate(statement, *point);
  }
  return kernel_.params[param].input ? Input(param, element) : Bounded{.error = INFINITY};
}

}  // namespace ugtune
