#pragma once

#include <map>
#include <vector>

#include "codegen/build/nest_context.h"

namespace ugtune {

// A nest's scans. Each step takes a tile of terms, and carries their total on to the next.
//
// Within a tile, the digits of the scanned axis are folded from the least significant up. Each
// leaves a total for the next, and the fold of what its smaller values hold. An element's result is
// the carried value, those folds, and its own term.
class Scans {
 public:
  explicit Scans(const NestContext& context);  // It must outlive this object.

  bool empty() const { return scans_.empty(); }

  // Sets the carried values to what precedes this block's part of the axis.
  Block Start() const;
  // Takes in one tile. `results` may read the Result of each stage.
  Block Step(Block results) const;
  Expr Result(int stage) const;

 private:
  struct Scan {
    const ScanPlan* plan = nullptr;
    Op op = Op::kAdd;
    Expr identity = nullptr;
    // The rest are loads.
    Expr carried = nullptr;
    Expr lost = nullptr;       // If the plan compensates.
    Expr own = nullptr;        // The term. On a CPU, with those of the lanes before it.
    Expr total = nullptr;      // Over the digits that are folded so far; in the end, of the tile.
    std::vector<Expr> before;  // For each digit.
  };

  Expr Fold(const Scan& scan, Expr earlier, Expr later) const;
  Assign Over(const FactorTest& tile, std::vector<Write> writes) const;
  void ScanVector(const PlacedFactor& digit);
  void ScanDigit(const PlacedFactor& digit);
  // `own` = these terms, one for each scan.
  Block Take(const std::vector<Expr>& terms) const;
  Assign OverCarried(std::vector<Write> writes) const;
  Assign Carry() const;
  Block TakeEarlierParts() const;

  const NestContext& context_;
  const NestPlan& nest_;
  Builder& b_;
  std::vector<Scan> scans_;
  Block sweep_;  // From `own` to `before` and `total`.
};

}  // namespace ugtune
