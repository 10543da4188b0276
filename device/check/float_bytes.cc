#include "device/check/float_bytes.h"

#include <numeric>
#include <set>
#include <utility>

#include "base/util.h"
#include "ir/expr/builder.h"

namespace ugtune {
namespace {

// Those of its temporaries too, but not those in indices.
std::vector<Expr> LoadsBehind(const Kernel& kernel, std::vector<Expr> values) {
  std::vector<Expr> loads;
  std::set<int> seen;
  while (!values.empty()) {
    for (const Expr node :
         Reachable(std::exchange(values, {}), [](Expr node) { return !node->IsAccess(); })) {
      if (node->op == Op::kLoad) loads.push_back(node);
      if (node->op == Op::kRead && seen.insert(node->temporary()).second)
        values.push_back(kernel.statements[node->temporary()].value);
    }
  }
  return loads;
}

Places PlacesOf(Expr load, const Param& param) {
  Builder builder;
  Rewriter simplify(builder, [](Expr, Rewriter&) { return nullptr; });
  Places places = {.step = 0};
  int64_t stride = param.elements();
  for (int i = 0; i < Count(param.shape); ++i) {
    const int64_t extent = param.shape[i];
    stride /= extent;
    if (load->args[i]->reads_memory) {
      places.step = std::gcd(places.step, stride);
      continue;
    }
    const Linear index = Linear::Of(simplify(load->args[i]));
    places.first += index.constant % extent * stride;
    for (const auto& [term, coefficient] : index.terms)
      places.step = std::gcd(places.step, coefficient % extent * stride);
  }
  if (places.step == 0) places.step = param.elements();
  places.first -= FloorDiv(places.first, places.step) * places.step;
  return places;
}

}  // namespace

std::vector<Places> FloatBytesOf(const Kernel& kernel, const Param& param) {
  if (SizeOf(param.type) != 1 || param.high - param.low < 255 || param.elements() == 0) return {};
  const auto floats = Filter(kernel.Nodes(), [](Expr node) { return node->op == Op::kBitcast; });
  std::vector<Places> places;
  for (const Expr load : LoadsBehind(kernel, floats)) {
    if (kernel.params[load->buffer()].name == param.name) places.push_back(PlacesOf(load, param));
  }
  return places;
}

}  // namespace ugtune
