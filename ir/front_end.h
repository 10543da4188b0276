#pragma once

#include <vector>

#include "ir/kernel/kernel.h"
#include "ir/ug/op_ast.h"
#include "ir/ug/ssa.h"
#include "ugtune/v1/kernel.pb.h"

namespace ugtune {

// Every kernel in a request's `kernel` field, whatever its language.
std::vector<Kernel> ReadKernels(const v1::Kernel& message);
// Refuses a file of several kernels that does not name one.
Kernel ReadKernel(const v1::Kernel& message);

// The names in a file, which can be known before its sizes are.
struct Outline {
  std::vector<std::string> kernels;
  std::vector<std::string> sizes;
  std::vector<std::string> definitions;  // Types and constants.
  std::vector<std::string_view> texts;   // Of a notation's kernels, within the message.
};
Outline ReadOutline(const v1::Kernel& message);

// Nothing if the kernel is in another language.
std::optional<ug::Ssa> ReadSsa(const v1::Kernel& message);

v1::Signature SignatureOf(const Kernel& kernel);

}  // namespace ugtune
