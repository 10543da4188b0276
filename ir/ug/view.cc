#include "ir/ug/terms.h"

#include <fmt/format.h>

#include "base/util.h"

namespace ugtune::ug {

View ViewOf(const v1::OpNode::View& node, const std::vector<int64_t>& operand, const Place& place) {
  const auto axis = [&](uint64_t dim) {
    if (dim >= operand.size()) place.Refuse("its operand has no axis {}", dim);
    return static_cast<int>(dim);
  };
  const auto length = [&](uint64_t value) {
    if (value > kMostElements) place.Refuse("{} is over the limit of {}", value, kMostElements);
    return static_cast<int64_t>(value);
  };
  View view = {.shape = operand};
  // Has each of the operand's axes follow the result's at `position(i)`.
  const auto follow = [&](const auto& position) {
    if (Count(view.shape) > kMostRank) place.Refuse("the rank is over {}", kMostRank);
    if (Product(view.shape) > kMostLoopPoints) place.Refuse("the shape is too large");
    for (int i = 0; i < Count(operand); ++i) {
      view.sources.push_back({{view.shape, std::vector<int64_t>(view.shape.size())}});
      view.sources[i].sum.strides[position(i)] = operand[i] == 1 ? 0 : 1;
    }
  };
  if (node.has_broadcast()) {
    view.shape.clear();
    for (const uint64_t extent : node.broadcast().shape()) view.shape.push_back(length(extent));
    const int added = Count(view.shape) - Count(operand);
    for (int i = 0; i < Count(operand); ++i) {
      if (added < 0 || (operand[i] != 1 && operand[i] != view.shape[i + added])) {
        place.Refuse("[{}] cannot be broadcast to [{}]", fmt::join(operand, ", "),
                     fmt::join(view.shape, ", "));
      }
    }
    follow([&](int i) { return i + added; });
  } else if (node.has_narrow()) {
    const int dim = axis(node.narrow().dim());
    const int64_t offset = length(node.narrow().offset());
    view.shape[dim] = length(node.narrow().len());
    if (offset + view.shape[dim] > operand[dim]) {
      place.Refuse("{} elements from {} do not fit in axis {}, of length {}", view.shape[dim],
                   offset, dim, operand[dim]);
    }
    follow([](int i) { return i; });
    view.sources[dim].sum.offset = offset;
  } else if (node.has_transpose()) {
    const int a = axis(node.transpose().dim1());
    const int b = axis(node.transpose().dim2());
    std::swap(view.shape[a], view.shape[b]);
    follow([&](int i) { return i == a || i == b ? a + b - i : i; });
  } else if (node.has_split_dim()) {
    const int dim = axis(node.split_dim().dim());
    const int64_t outer = view.shape[dim] = length(node.split_dim().outer());
    const int64_t inner = length(node.split_dim().inner());
    if (Product({outer, inner}) != operand[dim])
      place.Refuse("axis {} has length {}, which is not {} x {}", dim, operand[dim], outer, inner);
    view.shape.insert(view.shape.begin() + dim + 1, inner);
    follow([&](int i) { return i < dim ? i : i + 1; });
    view.sources[dim].sum.strides[dim] = inner;
  } else if (node.has_merge_dims()) {
    const int dim = axis(uint64_t{node.merge_dims().dim()} + 1) - 1;
    view.shape[dim] = length(Product({operand[dim], operand[dim + 1]}));
    view.shape.erase(view.shape.begin() + dim + 1);
    follow([&](int i) { return i <= dim ? i : i - 1; });
    view.sources[dim].divisor = operand[dim + 1];
    view.sources[dim + 1].wraps = true;
  } else {
    place.Refuse("its layout op is missing");
  }
  return view;
}

}  // namespace ugtune::ug
