#pragma once

#include "ir/kernel/kernel.h"
#include "ugtune/v1/kernel.pb.h"

namespace ugtune {

Kernel ReadOpAst(const v1::OpKernel& message);

}  // namespace ugtune
