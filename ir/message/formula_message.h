#pragma once

#include "ir/expr/formula.h"
#include "ugtune/v1/artifact.pb.h"

namespace ugtune {

v1::Formula MessageOf(const Formula& formula);
Formula FormulaOf(const v1::Formula& message);

inline v1::SizeRange RangeMessageOf(const Size& size) {
  v1::SizeRange range;
  range.set_least(size.least);
  range.set_most(size.most);
  return range;
}

}  // namespace ugtune
