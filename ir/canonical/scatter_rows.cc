#include <cstdint>
#include <numeric>
#include <utility>
#include <vector>

#include "base/util.h"
#include "ir/canonical/canonical_steps.h"

namespace ugtune {
namespace {

// What divides the coefficients in the first dimension: of the terms from data, or of the others.
int64_t CommonStep(const std::vector<Store*>& scatters, bool from_data) {
  int64_t step = 0;
  for (const Store* store : scatters) {
    for (const auto& [term, coefficient] : Linear::Of(store->indices[0]).terms) {
      if (coefficient < -kMostElements || coefficient > kMostElements) return 1;
      if (term->reads_memory == from_data) step = std::gcd(step, coefficient);
    }
  }
  return step;
}

// Makes rows of `width` of the first dimension, if each index is a row and a column within it.
void CutIntoRows(Builder& b, Param& buffer, const std::vector<Store*>& scatters, int64_t width) {
  if (width <= 1 || width >= buffer.shape[0] || buffer.shape[0] % width != 0) return;
  std::vector<std::pair<Expr, Expr>> places;
  for (const Store* store : scatters) {
    const Expr index = store->indices[0];
    if (index->range == Interval{}) return;  // It may wrap.
    const Linear sum = Linear::Of(index);
    Linear row = sum.Where([&](Expr, int64_t coefficient) { return coefficient % width == 0; });
    for (auto& term : row.terms) term.second /= width;
    row.constant = FloorDiv(sum.constant, width);
    const Expr column = b.Sum(Linear(sum).Add(row, -width));
    if (!column->range.Within({0, width - 1})) return;
    places.emplace_back(b.Sum(row), column);
  }
  for (int i = 0; i < Count(scatters); ++i) {
    std::vector<Expr>& indices = scatters[i]->indices;
    indices[0] = places[i].second;
    indices.insert(indices.begin(), places[i].first);
  }
  const int64_t rows = std::exchange(buffer.shape[0], width) / width;
  buffer.shape.insert(buffer.shape.begin(), rows);
}

}  // namespace

void FindScatteredRows(Program& program) {
  std::vector<std::vector<Store*>> scatters(program.params.size());
  for (Stage& stage : program.stages) {
    if (stage.Scatters()) scatters[stage.stores[0].param].push_back(stage.stores.data());
  }
  for (int i = 0; i < Count(scatters); ++i) {
    Param& buffer = program.params[i];
    if (buffer.shape.size() != 1 || !buffer.lengths.empty() || !buffer.strides.empty()) continue;
    // First the columns under an index from data, then the batches over it.
    for (const bool from_data : {true, false})
      CutIntoRows(*program.builder, buffer, scatters[i], CommonStep(scatters[i], from_data));
  }
}

}  // namespace ugtune
