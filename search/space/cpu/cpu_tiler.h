#pragma once

#include <vector>

#include "search/space/shape/nest_shape.h"

namespace ugtune {

int LanesFor(const NestShape& shape, const Target& target);

// In a fused launch: the axes that the launch spreads over its grid, and its tile of the last.
struct SharedTile {
  Dim axes;
  int64_t size = 1;
};

// Chooses a CPU nest's register tile: the axes of its lanes, rows and columns, and their sizes.
class CpuTiler {
 protected:
  CpuTiler(const NestShape& shape, const Target& target, Knobs& knobs, const SharedTile* tile);

  bool IsExact(const Dim& dim) const;
  int64_t Extent(const Dim& dim) const;
  int64_t Stride(Expr operand, const Dim& dim) const;
  int64_t VectorCost() const;

  const NestShape& shape_;
  const Target& target_;
  Knobs& knobs_;
  const SharedTile* tile_;
  int lanes_;
  Dim free_;  // The parallel axes that this nest must cover.
  Dim vector_;
  Dim rows_;
  Dim columns_;
  Dim paired_;  // The depth of a dot atom.
  bool vector_is_parallel_ = false;
  bool reuses_ = false;      // Each vector that is loaded serves all the rows.
  bool transposes_ = false;  // An operand is contiguous along the rows.
  int64_t vector_count_ = 1;
  int64_t row_count_ = 1;
  int64_t column_count_ = 1;

 private:
  bool FillsTile() const;
  int64_t Reuse(Expr operand, const Dim& dim) const;
  Dim TransposableAlong(Expr operand) const;
  double CostOfGathering(Expr operand, const Dim& dim) const;
  double CostOfVectorizing(const Dim& dim) const;
  void ChooseVectorDim();
  void ChooseRowDim();
  void ChooseColumnDim();
  std::vector<int64_t> Multiples(const Dim& dim, int64_t unit, std::vector<int64_t> options,
                                 int64_t most) const;
  double Filled(const Dim& dim, int64_t size) const;
  double Throughput(int64_t rows, int64_t vectors) const;
  void ChooseRegisterTile();
  void ChooseSquareTile(int64_t registers, int64_t longest);
};

}  // namespace ugtune
