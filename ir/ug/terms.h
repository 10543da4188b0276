#pragma once

#include <string>

#include "base/error.h"
#include "ir/kernel/kernel.h"
#include "ugtune/v1/kernel.pb.h"

// What ug's three languages have in common.
namespace ugtune::ug {

// Where a reader is, as in "node 7". Its errors start with that.
struct Place {
  std::string name;

  template <typename... Args>
  [[noreturn]] void Refuse(fmt::format_string<Args...> format, Args&&... args) const {
    ugtune::Refuse("{}: {}", name, fmt::format(format, std::forward<Args>(args)...));
  }
};

// A kernel with no parameters yet. ug's names are free text; ours go into file names and C.
Kernel KernelNamed(std::string name);
// Gives its id.
int AddAxis(Kernel& kernel, int64_t extent);
// An empty flat buffer.
Param Argument(int position, DType type);

DType ReadType(v1::DType type, const Place& place);
Node ReadConst(const v1::OpNode::Const& value, const Place& place);
// Gives kCast for a cast, and for the identity. All three refuse operands that do not suit.
Op ReadUnary(v1::UnaryOp op, DType operand, const Place& place);
Op ReadReduce(v1::ReduceOp op, DType operand, const Place& place);
Op ReadBinary(v1::BinaryOp op, DType lhs, DType rhs, const Place& place);

void RequireAtMost(int count, int most, std::string_view what);

// Marks as inputs the buffers that an output depends on, and those that are not outputs. Empties
// the temporaries that no output needs.
void MarkInputs(Kernel& kernel);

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
