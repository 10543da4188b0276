#pragma once

#include <map>
#include <optional>
#include <vector>

#include "ir/ug/trace.h"

namespace ugtune::ug {

// The values of a trace's variables, as expressions. One that is missing stands for itself.
using Point = std::map<int, Expr>;

// Tells which run of a store writes a given element.
//
// The store's variables are traded for others in which its index is as affine as can be. Those with
// strides that nest are the element's digits. The rest are *free*, and can only be searched.
class Inverse {
 public:
  // The `pinned` variables have the same values for the store as for whoever asks.
  Inverse(Trace& trace, const Access& store, const std::vector<int>& pinned);

  struct Run {
    Expr exists = nullptr;
    Point point;
  };
  // In terms of the free variables, so there may be several.
  Run AnyAt(Expr element) const;
  Run LastAt(Expr element) const;
  bool IsOneToOne() const { return free_.empty(); }
  // The points that LastAt tries for each element.
  int64_t SearchedPoints() const;

  // The store as an output statement: its last writes, if their elements form a plain lattice.
  struct Lattice {
    std::vector<Expr> vars;
    Strided elements;
    Point point;
  };
  std::optional<Lattice> AsLattice() const;

 private:
  void Replace(const Point& values);
  Expr NewVar(int64_t extent);
  bool IsOwn(Expr term) const;
  bool Merge(Expr sum);
  bool NarrowToGuard();
  bool SplitAtDivision();
  void FindDigits();
  Point LastOfIdleVars() const;

  Trace& trace_;
  Builder& b_;
  std::vector<int> originals_;  // In the order in which they count time.
  std::vector<int> own_;
  // These three are in terms of `own_` and the pinned variables.
  Point point_;
  Expr index_;
  Expr guard_;
  std::vector<std::pair<Expr, int64_t>> digits_;  // With their strides, largest first.
  std::vector<Expr> free_;
};

// Refuses the kernel if two threads can touch one element through these two accesses, with no
// barrier between them. `inverse` is the store's, with just the block pinned for local memory.
void RefuseRace(const Ssa& ssa, Trace& trace, const Access& store, const Inverse& inverse,
                const Access& other);

}  // namespace ugtune::ug
