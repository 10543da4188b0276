#pragma once

#include <map>
#include <string>

#include "ir/kernel/kernel.h"

namespace ugtune::test {

// A kernel whose work a call decides. It may have run-time sizes, layouts, masks from data, stores
// at indices from data, scans and argmax, around products and softmaxes.
struct RandomRunTimeKernel {
  explicit RandomRunTimeKernel(int seed);

  Kernel Read() const;

  std::string text;
  std::map<std::string, std::string> strides;
};

}  // namespace ugtune::test
