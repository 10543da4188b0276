#pragma once

#include <vector>

#include "codegen/schedule/schedule.h"

// What can be said of a kernel's bounds from data before it has a schedule.
namespace ugtune {

// True if such bounds decide how many of its terms count. WorkOf counts them all.
bool HasBoundsFromData(const Program& program);

// A reduced axis along which data says where each row begins, as in a sparse matrix.
struct Ragged {
  Dim axis;
  Dim rows;
  bool end_to_end = false;   // One list of offsets gives both ends, so no two rows share a term.
  std::vector<int> stages;   // Those that keep to these bounds,
  std::vector<int> bounded;  // and to any from data.
};
// `program` is from WithInlined, with those stages.
Ragged RaggedOf(Program program, const std::vector<int>& inlined);

}  // namespace ugtune
