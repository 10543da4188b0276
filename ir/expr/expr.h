#pragma once

#include <absl/container/flat_hash_set.h>

#include <cstdint>
#include <deque>
#include <functional>
#include <optional>
#include <vector>

#include "ir/expr/dtype.h"
#include "ir/expr/op.h"

namespace ugtune {

struct Node;
// Nodes are immutable and interned in an ExprPool, so equal expressions are equal pointers.
using Expr = const Node*;

inline const std::vector<int> kNoIds;

// One value. Beside the plain operators, whose operands are `args`:
//
//   kConst    `integer`, or `real` for a float
//   kVar      axis or loop variable `id`, in [0, `integer`)
//   kScalar   by-value parameter `id`
//   kLoad     buffer `id`; kRead likewise reads the temporary of stage `id`.
//             In a Kernel: an index for each dimension, then pad's fill if `integer` is 1.
//             Later: the indices (a load has one, flat), then a mask; masked off, it gives 0.
//             A u32 load from a bf16 buffer takes pairs, and its index counts those.
//   kReduce   folds args[0] with operator `id` over the variables args[1...]
//   kAffine   `integer` + the sum of ints[i] * args[i], in i64
//   kExtract  lane `integer` of a vector; kLaneXor takes the value of GPU lane ^ `integer`
//   kShuffle  lane i is lane ints[i] of the two operands laid end to end
//   kPatch    args[0], but where args[1] holds, which is rare, the C library's function `id` of
//   args[2] kDotPairs       args[2] + the products of the two bf16 in each of args[0] and args[1]
//   kLoadMatrix     ldmatrix from element args[0] of buffer `id`, transposed if `integer` is 1
//   kMatrixProduct  row `id` of Atoms(), on the registers of its A, B and C
struct Node {
  Op op = Op::kConst;
  DType type = DType::kI64;
  int lanes = 1;
  int id = 0;
  int64_t integer = 0;
  double real = 0;
  std::vector<Expr> args;
  std::vector<int64_t> ints;

  // The pool derives the rest.
  Interval range;                            // Holds every value. For a float, see RangeOf.
  int64_t multiple = 1;                      // Divides every value of an integer.
  const std::vector<int>& vars = kNoIds;     // The free variables, ascending.
  const std::vector<int>& buffers = kNoIds;  // Those that it loads from, ascending.
  bool reads_memory = false;
  int depth = 1;
  int serial = 0;  // The order of creation.
  size_t hash = 0;

  bool Uses(int var) const;
  bool IsConst() const { return op == Op::kConst; }
  bool IsConst(int64_t value) const;
  Op reduction() const { return static_cast<Op>(id); }
  Expr mask() const { return args.back(); }
};

class ExprPool {
 public:
  // Returns the pool's node equal to `node`, unsimplified. For a kRead, `definition` is the
  // expression read, if its range and depth should carry over.
  Expr Intern(Node node, Expr definition = nullptr);
  int size() const { return static_cast<int>(nodes_.size()); }
  bool Holds(Expr node) const { return node->serial < size() && &nodes_[node->serial] == node; }

 private:
  struct Hash {
    size_t operator()(Expr node) const { return node->hash; }
  };
  struct Equal {
    bool operator()(Expr a, Expr b) const;
  };
  // Most nodes can share an operand's list.
  const std::vector<int>* United(const std::vector<int>* a, const std::vector<int>& b);

  std::deque<Node> nodes_;
  std::deque<std::vector<int>> id_lists_;
  absl::flat_hash_set<Expr, Hash, Equal> index_;
};

// Interval arithmetic for one node, from its operands' ranges. A float's range is the integers
// that enclose it, where an extreme end means unbounded; only if both are may the value be NaN.
Interval RangeOf(const Node& node);
inline bool MayBeNan(Expr value) { return value->range == Interval{}; }

// Every distinct node under `roots`, operands first. `enter` can leave a node's operands out.
std::vector<Expr> Reachable(const std::vector<Expr>& roots,
                            const std::function<bool(Expr)>& enter = nullptr);

}  // namespace ugtune
