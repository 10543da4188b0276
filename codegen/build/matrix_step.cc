// A step of a reduction on tensor cores. All that it knows of an instruction is its row of Atoms().
#include "codegen/build/matrix_step.h"

#include <algorithm>
#include <cmath>
#include <numeric>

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

  const Dim& side() const { return side_; }
  int64_t extent() const { return ExtentOf(fragment_.outer); }

  // The registers, with zeros where `test` fails. It is taken at each element's own place, or else
  // at its depth and at `position` along the side of `other`.
  std::vector<Expr> Masked(Expr test, const FragmentLoader* other = nullptr,
                           Expr position = nullptr) const {
    const int bits = 32 / in_register_;
    const std::map<Expr, Expr> none;
    std::vector<Expr> registers = Registers();
    for (int number = 0; number < registers_; ++number) {
      Expr kept = b_.Int(0, DType::kU32);
      for (int i = 0; i < in_register_; ++i) {
        const Expr slot = b_.Int(number * in_register_ + i);
        const Expr depth = PositionIn(b_, fragment_.inner, lane_, slot);
        const Point at = other != nullptr ? other->At(position, depth)
                                          : At(PositionIn(b_, fragment_.outer, lane_, slot), depth);
        kept = b_.Add(kept, b_.Select(context_.ValuesAt(at, none)(test),
                                      b_.Int(((int64_t{1} << bits) - 1) << bits * i, DType::kU32),
                                      b_.Int(0, DType::kU32)));
      }
      registers[number] = b_.And(registers[number], kept);
    }
    return registers;
  }

  // True in the whole warp if an element of any of the tile's atoms is infinite or NaN.
  Expr HasNonFinite() const {
    uint32_t exponents = 0;
    for (int i = 0; i < in_register_; ++i)
      StoreReal(&exponents, i, atom_.instruction->type, INFINITY);
    const auto word = [&](uint32_t bits) { return b_.Int(bits, DType::kU32); };
    // Adding one to a full exponent carries into the place of the sign.
    const uint32_t ones = exponents & ~(exponents << 1);
    Expr carries = word(0);
    for (const Expr value : Registers())
      carries = b_.Apply(Op::kOr, {carries, b_.Add(b_.And(value, word(exponents)), word(ones))});
    Expr found = b_.And(carries, word(exponents + ones));
    for (const PlacedFactor& factor : context_.nest().factors) {
      if (!factor.InRegisters() || !found->Uses(context_.Digit(factor)->var())) continue;
      found = b_.Intern({.op = Op::kReduce,
                         .type = found->type,
                         .id = static_cast<int>(Op::kMax),
                         .args = {found, context_.Digit(factor)}});
    }
    return b_.Cast(DType::kBool,
                   FoldLanes(b_, Op::kMax, found, context_.launch().plan.target.warp));
  }

 private:
  Point At(Expr along_side, Expr along_depth) const {
    Point at = context_.Moved(context_.point(), side_, OfAtom, along_side);
    at.in_fragment = true;
    return context_.Moved(at, atom_.depth, OfAtom, along_depth);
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

// The instruction on each atom of the tile. `takes` says, of a lane's slot, if it keeps the result.
Assign Multiply(const NestContext& context, std::vector<Expr> a, std::vector<Expr> b_registers,
                Expr accumulator, const std::function<Expr(int slot)>& takes = nullptr) {
  Builder& b = context.builder();
  const Atom& instruction = *context.nest().atom.instruction;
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
      digits[slot_digits[i]->var()] = b.Int(slot / layout[i].stride % layout[i].size);
    sums.push_back(Substitution(b, digits)(accumulator));
  }
  std::vector<Expr> args = std::move(a);
  Append(args, std::move(b_registers));
  Append(args, sums);
  const Expr result = b.Intern({.op = Op::kMatrixProduct,
                                .type = accumulator->type,
                                .lanes = Count(sums),
                                .id = static_cast<int>(&instruction - Atoms().data()),
                                .args = args});
  for (int slot = 0; slot < Count(sums); ++slot)
    step.writes.push_back({accumulator->buffer(), sums[slot]->args[0], b.Extract(result, slot),
                           takes ? takes(slot) : b.Bool(true)});
  return step;
}

// For atoms in which some terms are void. The factor that spans the mask gets zeros there, which is
// enough while the other is finite. If it is not, each row (or column) goes alone, and the other
// factor gets the zeros of that row too.
Stmt MaskedStep(const NestContext& context, const FragmentLoader& a, const FragmentLoader& b_loader,
                Expr counts, Expr accumulator) {
  Builder& b = context.builder();
  Routine& routine = context.launch().routine;
  const bool by_columns = DependsOn(counts, b_loader.side());
  const FragmentLoader& spanning = by_columns ? b_loader : a;
  const FragmentLoader& other = by_columns ? a : b_loader;
  const auto multiply = [&](const std::vector<Expr>& others,
                            const std::function<Expr(int)>& takes) {
    const std::vector<Expr> masked = spanning.Masked(counts);
    return Multiply(context, by_columns ? others : masked, by_columns ? masked : others,
                    accumulator, takes);
  };
  const Expr line = routine.NewVar("line", spanning.extent());
  const Fragment& sums = context.nest().atom.instruction->c;
  const auto in_line = [&](int slot) {
    const Expr lane = b.Mod(routine.thread, context.launch().plan.target.warp);
    return b.Apply(Op::kEq,
                   {PositionIn(b, by_columns ? sums.inner : sums.outer, lane, b.Int(slot)), line});
  };
  return If{other.HasNonFinite(),
            {For{line,
                 b.Int(0),
                 b.Int(spanning.extent()),
                 false,
                 {multiply(other.Masked(counts, &spanning, line), in_line)}}},
            {multiply(other.Registers(), nullptr)}};
}

}  // namespace

Stmt MatrixStep(const NestContext& context, const std::vector<StagedTile>& tiles, const Stage& sum,
                Expr accumulator) {
  const AtomPlan& atom = context.nest().atom;
  const auto [product, counts] = TermOf(sum);
  const int of_rows = *RowFactorOf(sum, atom.rows, atom.columns);
  const FragmentLoader a(context, tiles, product->args[of_rows], atom.instruction->a, atom.rows);
  const FragmentLoader b(context, tiles, product->args[1 - of_rows], atom.instruction->b,
                         atom.columns);
  const Assign plain = Multiply(context, a.Registers(), b.Registers(), accumulator);
  if (counts == nullptr) return plain;
  // Both tests are the same in a whole warp. The first is for all the steps that are written out,
  // so that it can move out of them.
  const auto in_step = [](const PlacedFactor& f) {
    return f.role == Role::kLane || f.InRegisters() || f.of_atom;
  };
  const Expr whole = context.HoldsThroughout(
      counts, [&](const PlacedFactor& f) { return in_step(f) || f.role == Role::kRepeat; });
  return If{whole,
            {plain},
            {If{context.HoldsAnywhere(counts, in_step),
                {MaskedStep(context, a, b, counts, accumulator)},
                {}}}};
}

}  // namespace ugtune
