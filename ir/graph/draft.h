#pragma once

#include <map>
#include <vector>

#include "ir/graph/groups.h"
#include "ir/graph/memory.h"

namespace ugtune::cut {

// Memory that a step touches.
struct Operand {
  int param = -1;  // Of the whole. If none, it is the buffer of `value`.
  int value = -1;
  DType type = DType::kF32;
  std::vector<Expr> shape;
  std::vector<Formula> strides;
  bool scalar = false;
  bool written = false;
  bool reads_old = false;  // What an input held before the call.
  bool reads_new = false;  // What other steps wrote.
};

// One step's statements, still in the Flow's space. Here a kRead names one of `statements`, and a
// kLoad, a kScalar or a Value::output one of `operands`.
struct Draft {
  std::vector<Operand> operands;
  std::vector<Value> statements;
};

Draft DraftOf(Flow& flow, const std::vector<Traits>& traits, const Grouping& grouping,
              const std::map<int, Memory>& memories, int group);

}  // namespace ugtune::cut
