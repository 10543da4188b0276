#pragma once

#include <array>
#include <map>
#include <vector>

#include "codegen/build/staged_tile.h"

namespace ugtune {

// A nest's reductions: their registers, and the statements that take them from identity to total.
class Folds {
 public:
  // `staged` gives the operands that come from `tiles`. All three must outlive this object.
  Folds(const NestContext& context, const std::vector<StagedTile>& tiles,
        const std::map<Expr, Expr>& staged);

  bool empty() const { return folds_.empty(); }

  // What stands inside `level` loops, after their copies, for the dots that have an excess.
  Block FindExcesses(int level) const;
  Block Start() const;
  // Brings the sums that follow a pivot up to its current value.
  Block Rescale() const;
  // Takes in the terms of one register tile.
  Block Step() const;
  // Ends a block of the cascade: the accumulators go into the sums above them, and start again.
  Block Flush() const;
  // `block`, which reads the accumulators, after whatever brings them out of tile registers.
  Block ReadingSums(Block block) const;
  // After these, each thread that took part has the Total of each stage.
  Block Combine() const;
  Expr Total(int stage) const;
  // For a blocked nest: the totals wait in scratch memory, and `results` runs on the last block.
  Block Suspended(Block results) const;
  Assign PartialResults() const;

 private:
  struct Fold {
    int stage = 0;
    Op op = Op::kAdd;
    Expr term = nullptr;    // At the nest's point. Null on a matrix or dot instruction.
    Expr counts = nullptr;  // False in the padding, and where the term is void.
    Expr scale = nullptr;   // If set, a factor that `term` lacks, and that a whole vector shares.
    // These load from registers, or the first two from the scratch behind tile registers.
    Expr accumulator = nullptr;
    Expr above = nullptr;  // In a cascade, the sum of the blocks so far.
    Expr total = nullptr;
    Expr pivot = nullptr;  // The one that the accumulator's terms have used.
  };

  // Loads of the words of three tiles.
  struct TileProduct {
    Expr sums = nullptr;
    Expr a = nullptr;
    Expr b = nullptr;
  };

  bool CanFoldEachStep(const PlacedFactor& f) const;
  bool IsFoldedEachStep(const PlacedFactor& f) const {
    return folds_each_step_ && CanFoldEachStep(f);
  }
  Assign OverAccumulators(std::vector<Write> writes) const;
  Expr ValueOf(Expr value) const;
  Expr Identity(const Fold& fold) const;
  Expr PartialResult(int stage) const;
  void FindTerm(Fold& fold) const;
  void MoveScaleOut(Fold& fold) const;
  Expr RescalingFactor(const Rescaling& rescaling, Expr from, Expr to) const;
  Assign SetPivot(const Fold& fold, Expr value) const;

  Block Restart(std::vector<Write> identities) const;
  Expr FoldTile(const Fold& fold, Expr value) const;
  Write Accumulate(const Fold& fold) const;
  const DotFold& DotOf(const Fold& fold) const;
  Expr GroupOf(Expr factor, bool from_tile) const;
  Expr Dot(Expr sums, const std::array<Expr, 2>& groups, bool in_halves = false) const;
  bool SumsInHalves(const Fold& fold) const;
  Expr WholeSums(const Fold& fold) const;  // Its accumulator, with any halves added up.
  Write AccumulateDot(const Fold& fold) const;
  Expr ExcessOf(const Fold& fold) const;  // A load, or null.
  std::array<Expr, 2> WithOffset(const DotFold& dot, Expr summed) const;
  Expr ExcessAlongDepth(const Fold& fold) const;
  Block FindExcess(const Fold& fold) const;
  Mma::Factor FactorOf(Expr operand, const Dim& side, Point at, Expr depth) const;
  Mma MatrixStep(const Fold& fold) const;
  Assign CombineTileAndLanes() const;

  Expr InScratch(const Memory& memory, bool with_reduced) const;
  // Of the rows, the columns or the words of a tile.
  Expr AtomVariable(const Dim& dim) const;
  Expr WordsInLanes(Expr of_a) const;
  For Along(const Dim& dim, Block body) const;
  Block EachRow(Block block) const;  // Just `block`, unless the sums are in tile registers.
  std::vector<TileProduct> TileProducts() const;
  bool PassesThroughL1(Expr load) const;
  Intrinsic MoveTile(bool stores, int number, Expr load, const Dim& rows) const;
  Block MoveSums(bool stores) const;
  Block ZeroTiles() const;
  Block MultiplyTiles() const;
  Expr VoidTermsAreZero() const;
  Block TileStep() const;

  const NestContext& context_;
  const NestPlan& nest_;
  const Program& program_;
  Builder& b_;
  const std::vector<StagedTile>& tiles_;
  const std::map<Expr, Expr>& staged_;
  std::vector<Fold> folds_;
  // If so, each step folds its tile's reduced factors, and the accumulators do not span them.
  bool folds_each_step_ = false;
};

}  // namespace ugtune
