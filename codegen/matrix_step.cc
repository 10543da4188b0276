// A step of a reduction on tensor cores. All that it knows of an instruction is its row of Atoms().
#include <algorithm>
#include <numeric>

#include "codegen/staged_tile.h"

namespace ugtune {
namespace {

// ldmatrix fills up to 4 registers, each from a matrix of 8 rows whose addresses 8 lanes give.
constexpr int kMatrixRows = 8;
constexpr int kMostMatrices = 4;

bool OfAtom(const PlacedFactor& f) { return f.of_atom; }

// A or B of one instruction.
class FragmentLoader {
 public:
  FragmentLoader(const NestContext& context, const std::vector<StagedTile>& tiles, Expr operand,
                 const Fragment& fragment, const Dim& side)
      : context_(context),
        b_(context.builder()),
        atom_(context.nest().atom),
        operand_(operand),
        fragment_(fragment),
        side_(side),
        lane_(b_.Mod(context.launch().routine.thread, context.launch().plan.target.warp)),
        in_register_(4 / SizeOf(atom_.instruction->type)),
        registers_(fragment.Slots() / in_register_) {
    for (const StagedTile& tile : tiles) {
      if (tile.plan().value == operand) tile_ = &tile;
    }
  }

  std::vector<Expr> Registers() const {
    if (HasMatrixRows()) return LoadMatrices();
    std::vector<Expr> registers;
    for (int number = 0; number < registers_; ++number) {
      std::vector<Expr> elements;
      for (int i = 0; i < in_register_; ++i)
        elements.push_back(Element(b_.Int(number * in_register_ + i)));
      registers.push_back(b_.Bitcast(DType::kU32, b_.Pack(elements)));
    }
    return registers;
  }

 private:
  Point At(Expr along_side, Expr along_depth) const {
    return context_.Moved(context_.Moved(context_.point(), side_, OfAtom, along_side), atom_.depth,
                          OfAtom, along_depth);
  }

  Expr Element(Expr slot) const {
    const Point at = At(PositionIn(b_, fragment_.outer, lane_, slot),
                        PositionIn(b_, fragment_.inner, lane_, slot));
    if (tile_ != nullptr) return b_.Cast(atom_.instruction->type, tile_->Read(at));
    const std::map<Expr, Expr> none;
    const Expr counts =
        context_.GuardOf(at, context_.program().stages[context_.nest().folds[0]].reduced);
    return b_.Cast(atom_.instruction->type, b_.Select(counts, context_.ValuesAt(at, none)(operand_),
                                                      b_.Number(0, operand_->type)));
  }

  // ldmatrix needs aligned chunks, and can transpose only 16-bit elements.
  bool HasMatrixRows() const {
    if (tile_ == nullptr || tile_->plan().pieces.empty() || !DependsOn(operand_, side_))
      return false;
    const TilePiece& row = tile_->plan().pieces.back();
    return row.dim == tile_->plan().rows &&
           row.room * SizeOf(tile_->plan().type) % kChunkBytes == 0 &&
           (row.dim == atom_.depth || (row.dim == side_ && in_register_ == 2));
  }

  // A small fragment is loaded together with those of the next atoms along its side.
  std::vector<Expr> LoadMatrices() const {
    const PlacedFactor* next = nullptr;
    for (const PlacedFactor& factor : context_.nest().factors) {
      if (factor.dim == side_ && !factor.of_atom) next = &factor;
    }
    const int64_t together = next != nullptr && next->InRegisters()
                                 ? std::gcd<int64_t>(next->size, kMostMatrices / registers_)
                                 : 1;
    const Expr own = together > 1 ? b_.Mod(context_.Digit(*next), together) : b_.Int(0);

    const bool transposed = tile_->plan().rows == side_;
    const Expr matrix = b_.Div(lane_, kMatrixRows);
    const Expr row = b_.Mod(lane_, kMatrixRows);
    const Expr slot = b_.Mul(b_.Mod(matrix, registers_), in_register_);
    const Expr atoms_on = b_.Sub(b_.Mod(b_.Div(matrix, registers_), together), own);
    const Expr along_side = b_.Add(PositionIn(b_, fragment_.outer, b_.Int(0), slot),
                                   b_.Mul(atoms_on, ExtentOf(fragment_.outer)));
    const Expr along_depth = PositionIn(b_, fragment_.inner, b_.Int(0), slot);
    const Point at = transposed ? At(along_side, b_.Add(along_depth, row))
                                : At(b_.Add(along_side, row), along_depth);
    const Expr loaded = b_.Intern({.op = Op::kLoadMatrix,
                                   .type = DType::kU32,
                                   .lanes = registers_ * static_cast<int>(together),
                                   .id = tile_->buffer(),
                                   .integer = transposed ? 1 : 0,
                                   .args = {tile_->ElementAt(at)}});
    std::vector<Expr> registers;
    for (int number = 0; number < registers_; ++number) {
      Expr value = b_.Extract(loaded, number);
      for (int other = 1; other < together; ++other)
        value = b_.Select(b_.Equals(own, other), b_.Extract(loaded, other * registers_ + number),
                          value);
      registers.push_back(value);
    }
    return registers;
  }

  const NestContext& context_;
  Builder& b_;
  const AtomPlan& atom_;
  Expr operand_;
  const Fragment& fragment_;
  const Dim& side_;
  Expr lane_;
  int in_register_;  // Elements.
  int registers_;
  const StagedTile* tile_ = nullptr;
};

}  // namespace

Assign MatrixStep(const NestContext& context, const std::vector<StagedTile>& tiles, Expr product,
                  Expr accumulator) {
  Builder& b = context.builder();
  const AtomPlan& atom = context.nest().atom;
  const Atom& instruction = *atom.instruction;
  const int a = *RowFactorOf(product, atom.rows, atom.columns);
  std::vector<Expr> args =
      FragmentLoader(context, tiles, product->args[a], instruction.a, atom.rows).Registers();
  Append(args, FragmentLoader(context, tiles, product->args[1 - a], instruction.b, atom.columns)
                   .Registers());

  // Every lane must take part, so there is no guard to split on.
  Assign step;
  std::vector<Expr> slot_digits;
  for (const PlacedFactor& factor : context.nest().factors) {
    if (factor.InRegisters())
      (factor.of_atom ? slot_digits : step.unrolled).push_back(context.Digit(factor));
  }
  Layout layout = instruction.c.outer;
  Append(layout, instruction.c.inner);
  std::erase_if(layout, [](const LayoutDigit& digit) { return digit.of_lane; });
  std::vector<Expr> sums;
  for (int slot = 0; slot < instruction.c.Slots(); ++slot) {
    std::map<int, Expr> digits;
    for (size_t i = 0; i < layout.size(); ++i)
      digits[slot_digits[i]->id] = b.Int(slot / layout[i].stride % layout[i].size);
    sums.push_back(Substitution(b, digits)(accumulator));
  }
  Append(args, sums);
  const Expr result = b.Intern({.op = Op::kMatrixProduct,
                                .type = accumulator->type,
                                .lanes = Count(sums),
                                .id = static_cast<int>(&instruction - Atoms().data()),
                                .args = args});
  for (int slot = 0; slot < Count(sums); ++slot)
    step.writes.push_back(
        {accumulator->id, sums[slot]->args[0], b.Extract(result, slot), b.Bool(true)});
  return step;
}

}  // namespace ugtune
