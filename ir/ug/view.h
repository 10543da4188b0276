#pragma once

#include <vector>

#include "ir/ug/terms.h"

namespace ugtune::ug {

// One of ug's layout operations, as the operand's indices in terms of the result's.
struct View {
  // sum / divisor, and modulo the operand's length if it `wraps`.
  struct Source {
    Strided sum;
    int64_t divisor = 1;
    bool wraps = false;
  };
  std::vector<int64_t> shape;
  std::vector<Source> sources;
};

View ViewOf(const v1::OpNode::View& node, const std::vector<int64_t>& operand, const Place& place);

}  // namespace ugtune::ug
