#pragma once

#include "ir/expr/formula.h"
#include "ugtune/v1/artifact.pb.h"

namespace ugtune {

v1::Formula MessageOf(const Formula& formula);
Formula FormulaOf(const v1::Formula& message);

}  // namespace ugtune
