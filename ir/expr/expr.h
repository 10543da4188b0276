#pragma once

#include <absl/container/flat_hash_set.h>

#include <cstdint>
#include <deque>
#include <functional>
#include <vector>

#include "ir/expr/dtype.h"
#include "ir/expr/op.h"

namespace ugtune {

struct Node;
// Nodes are immutable and interned in an ExprPool, so equal expressions are equal pointers.
using Expr = const Node*;

inline const std::vector<int> kNoIds;

// One value. A plain operator has just its operands, `args`. The others are built with these
// fields, and read through the accessors below.
//
// | op             | id        | integer         | args                                       |
// | kConst         |           | value, or `real`|                                            |
// | kVar           | var       | extent          | none; see Kernel::AxisValue for `ints`     |
// | kSize          | size      | typical value   | none; `ints` has its least and most        |
// | kScalar        | buffer    |                 |                                            |
// | kLoad          | buffer    | 1 if padded     | indices, then see below                    |
// | kRead          | temporary | 1 if padded     | likewise                                   |
// | kReduce        | reduction |                 | the term, then the variables that it folds |
// | kArgReduce     | reduction |                 | likewise                                   |
// | kScan          | reduction |                 | the term, then a variable that stays free  |
// | kAffine        |           | the constant    | i64 terms, with their coefficients in ints |
// | kDiv           | form      |                 | a and b; it has a form until it is lowered |
// | kExtract       |           | lane            | a vector                                   |
// | kLaneXor       |           | lane mask       | a value of each GPU lane                   |
// | kShuffle       |           |                 | two vectors, whose lanes `ints` picks      |
// | kPatch         | function  |                 | a value, a rare test, and libm's argument  |
// | kDotPairs      |           |                 | two u32 of two bf16 each, and a sum        |
// | kLoadMatrix    | buffer    | 1 if transposed | the element that this lane points to       |
// | kMatrixProduct | atom      |                 | the registers of A, B and C                |
//
// In a Kernel, an access has an index for each dimension, then the fill if it is padded. Later, a
// load has one flat index, and each access ends with a mask, without which it gives 0. A u32 load
// from a bf16 buffer takes pairs, and its index counts those.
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
  bool Uses(Expr variable) const { return Uses(variable->var()); }
  bool IsConst() const { return op == Op::kConst; }
  bool IsConst(int64_t value) const;
  bool IsAccess() const { return op == Op::kLoad || op == Op::kRead; }
  bool IsFold() const { return TraitsOf(op).kind == OpKind::kReduction; }
  bool IsComputed() const { return IsFold() || IsPointwise(op); }

  int var() const { return IdOf(op == Op::kVar); }
  int size() const { return IdOf(op == Op::kSize); }
  int buffer() const { return IdOf(op == Op::kLoad || op == Op::kScalar || op == Op::kLoadMatrix); }
  // A Kernel's statement, or a Program's stage.
  int temporary() const { return IdOf(op == Op::kRead); }
  Op reduction() const { return static_cast<Op>(IdOf(IsFold())); }
  Op function() const { return static_cast<Op>(IdOf(op == Op::kPatch)); }
  int atom() const { return IdOf(op == Op::kMatrixProduct); }  // A row of Atoms().
  int form() const { return op == Op::kDiv ? id : 0; }         // See ChooseReciprocals.
  int64_t extent() const { return integer; }
  bool padded() const { return IsAccess() && integer == 1; }
  Expr index() const { return args[0]; }
  std::vector<Expr> indices() const { return {args.begin(), args.end() - 1}; }
  Expr mask() const { return args.back(); }
  std::vector<int> folded() const;  // A reduction's variables.

 private:
  int IdOf(bool fits) const;
};

// The fields of a kReduce.
Node Reduction(Op op, Expr term, const std::vector<Expr>& vars);
// True for an i64 that follows from run-time sizes and constants alone: see Formula.
bool IsFormula(Expr value);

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
// Those of one operator.
std::vector<Expr> NodesOf(Op op, const std::vector<Expr>& roots);

}  // namespace ugtune
