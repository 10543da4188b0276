// A step of a sum of products, on a matrix instruction.
#include <algorithm>

#include "codegen/build/folds.h"

namespace ugtune {

Mma::Factor Folds::FactorOf(Expr operand, const Dim& side, Point at, Expr depth) const {
  const AtomPlan& atom = nest_.atom;
  const bool of_rows = side == atom.rows;
  Mma::Factor factor = {.side = context_.launch().routine.NewVar(
                            of_rows ? "row" : "column",
                            of_rows ? atom.instruction->rows() : atom.instruction->columns())};
  at.index[side] = b_.Add(at.index[side], factor.side);
  for (const PlacedFactor& f : nest_.factors) {
    if (f.dim == side && !f.of_atom) factor.next = f.InRegisters() ? context_.Digit(f) : nullptr;
  }
  const auto tile = std::ranges::find(nest_.staged, operand, &StagingPlan::value);
  if (tile == nest_.staged.end()) {
    const Expr counts = context_.GuardOf(at, program_.stages[nest_.folds[0]].reduced);
    factor.value = b_.Cast(atom.instruction->type, b_.Select(counts, context_.ValueAt(at, operand),
                                                             b_.Number(0, operand->type)));
    return factor;
  }
  const StagedTile& staged = tiles_[tile - nest_.staged.begin()];
  factor.value = b_.Cast(tile->type, staged.Read(at));
  factor.panels = staged.PanelsAt(at);
  const bool has_rows = DependsOn(operand, side) && tile->pieces.back().dim == tile->rows &&
                        tile->pieces.back().room * SizeOf(tile->type) % kChunkBytes == 0;
  if (has_rows && (tile->rows == side || tile->rows == atom.depth))
    factor.contiguous = tile->rows == side ? factor.side : depth;
  return factor;
}

Mma Folds::MatrixStep(const Fold& fold) const {
  const AtomPlan& atom = nest_.atom;
  Mma mma = {.atom = atom.instruction, .sums = fold.accumulator};
  for (const PlacedFactor& f : nest_.factors) {
    if (f.InRegisters()) (f.of_atom ? mma.slots : mma.unrolled).push_back(context_.Digit(f));
    if (f.role == Role::kAtom) mma.depth = context_.Digit(f);
  }
  // The atom's first row and column.
  Point at = {context_.point().index, true};
  for (const Dim& side : {atom.rows, atom.columns})
    at.index[side] = context_.Offset(side, [](const PlacedFactor& f) { return !f.of_atom; });
  const Stage& sum = program_.stages[fold.stage];
  const auto [product, counts] = TermOf(sum);
  const int of_rows = *RowFactorOf(sum, atom.rows, atom.columns);
  mma.a = FactorOf(product->args[of_rows], atom.rows, at, mma.depth);
  mma.b = FactorOf(product->args[1 - of_rows], atom.columns, at, mma.depth);
  at.index[atom.rows] = b_.Add(at.index[atom.rows], mma.a.side);
  at.index[atom.columns] = b_.Add(at.index[atom.columns], mma.b.side);
  mma.counts = counts == nullptr ? b_.Bool(true) : context_.ValueAt(at, counts);
  return mma;
}

}  // namespace ugtune
