#pragma once

#include <set>
#include <string>
#include <vector>

#include "ir/graph/index_space.h"
#include "ir/kernel/kernel.h"

namespace ugtune::cut {

// A temporary, or a statement that writes an output.
struct Value {
  std::string name;
  std::vector<Expr> axes;
  Expr body = nullptr;  // A fold can only be all of a temporary's body.
  // The rest is as in Statement.
  int output = -1;
  std::vector<Expr> indices;
  std::vector<bool> from_data;  // For each index, as it was written.
  bool scatters = false;
  bool adds = false;
  bool snapshot = false;  // A copy of the old contents of a parameter, which must be stored.

  bool IsOutput() const { return output >= 0; }
  std::vector<Expr> Folded() const;  // The axes that a reduction takes away.
  std::vector<Expr> Loops() const;   // Its own axes, then those.
  std::vector<Expr> Roots() const;
};

// A kernel as the cutter works on it. Views are written into their readers, and equal temporaries
// are one. Axes of one element, or that a value does not depend on, are gone. A 16-bit float type
// is only on a value that is exact in it, so any value can be stored as it is.
struct Flow {
  // Reads of the old contents of the parameters in `snapshots` go to copies.
  Flow(const Kernel& kernel, const std::set<int>& snapshots);

  std::vector<Expr> ShapeOf(int param);

  const Kernel& whole;
  IndexSpace space;
  std::vector<Value> values;  // A kRead names an earlier one. All are needed.
};

// Those of a kLoad or a kRead, without its fill.
inline std::vector<Expr> IndicesOf(Expr access) {
  return {access->args.begin(), access->args.end() - (access->padded() ? 1 : 0)};
}

}  // namespace ugtune::cut
