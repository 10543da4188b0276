#pragma once

#include <bit>
#include <cstdint>
#include <map>
#include <vector>

#include "base/util.h"
#include "ir/canonical/program.h"

namespace ugtune {

// A temporary, or one store, with a hash for each of its nodes and axes: its *colour*. A colour
// follows from what a thing is and how it is used, and never from a name, an id or an order. Things
// of one colour are, in all but contrived kernels, interchangeable.
struct Unit {
  struct Entry {
    Expr node = nullptr;
    int first_arg = 0;  // In `args`.
    uint64_t colour = 0;
  };
  struct Variable {
    uint64_t colour = 0;
    int64_t stride = 0;  // Its largest, in any index.
  };

  const Stage* stage = nullptr;
  const Store* store = nullptr;  // Null for a temporary.
  std::vector<Entry> entries;    // Operands first.
  std::vector<int> args;         // Positions in `entries`.
  int value = 0;
  int index = 0;
  std::vector<int> places;  // A scatter's mask, then its indices.
  std::map<int, Variable> axes;
  uint64_t colour = 0;

  int Arg(int entry, int position) const { return args[entries[entry].first_arg + position]; }
  // These axes, outermost first.
  std::vector<int> InOrder(std::vector<int> ids) const;
};

struct Colours {
  explicit Colours(const Program& program);

  // A node's hash from that of what it accesses, or of its axis, and those of its operands.
  template <typename ArgHash>
  uint64_t Combine(Expr node, uint64_t own, const ArgHash& arg_hash) const;
  // What tells operand `position` from the others of its node.
  uint64_t RoleOf(Expr node, int position) const;

  std::vector<Unit> units;  // One for each stage, empty unless it is a temporary; then the stores.
  std::vector<uint64_t> params;

 private:
  void Paint(Unit& unit);
  void Refine();
};

template <typename ArgHash>
uint64_t Colours::Combine(Expr node, uint64_t own, const ArgHash& arg_hash) const {
  uint64_t hash = Mix(static_cast<int>(node->op) * 64 + static_cast<int>(node->type),
                      own ^ node->integer ^ std::bit_cast<uint64_t>(node->real));
  for (int i = 0; i < Count(node->args); ++i) hash += Mix(RoleOf(node, i), arg_hash(i));
  return hash;
}

}  // namespace ugtune
