// A warp's products. All that this knows of an instruction is its row of Atoms().
#include <numeric>

#include "codegen/passes/mma.h"

namespace ugtune {
namespace {

// ldmatrix fills up to 4 registers, each from a matrix of 8 rows whose addresses 8 lanes give.
constexpr int kMatrixRows = 8;
constexpr int kMostMatrices = 4;

using Registers = std::vector<Expr>;

class MmaLowering {
 public:
  MmaLowering(Routine& routine, const Mma& mma)
      : routine_(routine),
        b_(*routine.builder),
        mma_(mma),
        lane_(b_.Mod(routine.thread, kWarpThreads)),
        in_register_(4 / SizeOf(mma.atom->type)) {}

  Registers RegistersOfA() const { return RegistersOf(mma_.a); }
  Assign Plain() const { return Multiply(RegistersOf(mma_.a), RegistersOf(mma_.b)); }

  // The factor that spans the mask gets zeros there, which is enough while the other is finite. If
  // it is not, each row (or column) goes alone, and the other factor gets that row's zeros too.
  Stmt WithVoidTerms() {
    const bool by_columns = mma_.counts->Uses(mma_.b.side);
    const Mma::Factor& spanning = by_columns ? mma_.b : mma_.a;
    const Mma::Factor& other = by_columns ? mma_.a : mma_.b;
    const Registers masked = Masked(spanning, mma_.counts);
    const auto multiply = [&](const Registers& others) {
      return by_columns ? Multiply(others, masked) : Multiply(masked, others);
    };
    if (IsInteger(mma_.atom->type)) return multiply(RegistersOf(other));
    const Expr line = routine_.NewVar("line", spanning.side->extent());
    Assign alone =
        multiply(Masked(other, Substitution(b_, {{spanning.side->var(), line}})(mma_.counts)));
    const Layout& lines = by_columns ? mma_.atom->c.inner : mma_.atom->c.outer;
    for (int slot = 0; slot < Count(alone.writes); ++slot)
      alone.writes[slot].mask =
          b_.Apply(Op::kEq, {PositionIn(b_, lines, lane_, b_.Int(slot)), line});
    return If{HasNonFinite(other),
              {For{line, b_.Int(0), b_.Int(line->extent()), false, {alone}}},
              {multiply(RegistersOf(other))}};
  }

 private:
  const Fragment& FragmentOf(const Mma::Factor& factor) const {
    return &factor == &mma_.a ? mma_.atom->a : mma_.atom->b;
  }

  // The factor's variables, where `lane` holds `slot` of its fragment.
  std::map<int, Expr> PlaceOf(const Mma::Factor& factor, Expr lane, Expr slot) const {
    return {{factor.side->var(), PositionIn(b_, FragmentOf(factor).outer, lane, slot)},
            {mma_.depth->var(), PositionIn(b_, FragmentOf(factor).inner, lane, slot)}};
  }

  Expr Element(const Mma::Factor& factor, int slot) const {
    Rewriter here = Substitution(b_, PlaceOf(factor, lane_, b_.Int(slot)));
    // Every lane holds its element in the same register as the first.
    Rewriter in_first_lane = Substitution(b_, PlaceOf(factor, b_.Int(0), b_.Int(slot)));
    return Rewriter(b_, [&](Expr node, Rewriter&) -> Expr {
      if (node->op == Op::kLoad && routine_.InRegisters(node->buffer())) return in_first_lane(node);
      return node->op == Op::kVar ? here(node) : nullptr;
    })(factor.value);
  }

  Registers RegistersOf(const Mma::Factor& factor) const {
    // ldmatrix can transpose only 16-bit elements.
    if (factor.contiguous == mma_.depth || (factor.contiguous == factor.side && in_register_ == 2))
      return LoadMatrices(factor);
    Registers registers;
    for (int slot = 0; slot < FragmentOf(factor).Slots(); slot += in_register_) {
      std::vector<Expr> elements;
      for (int i = 0; i < in_register_; ++i) elements.push_back(Element(factor, slot + i));
      registers.push_back(b_.Bitcast(DType::kU32, b_.Pack(elements)));
    }
    return registers;
  }

  // A small fragment is loaded together with those of the next atoms along its side.
  Registers LoadMatrices(const Mma::Factor& factor) const {
    const int count = FragmentOf(factor).Slots() / in_register_;
    const int together = factor.next == nullptr ? 1
                                                : std::gcd(static_cast<int>(factor.next->extent()),
                                                           kMostMatrices / count);
    const Expr own = together > 1 ? b_.Mod(factor.next, together) : b_.Int(0);
    const Expr matrix = b_.Div(lane_, kMatrixRows);
    std::map<int, Expr> row =
        PlaceOf(factor, b_.Int(0), b_.Mul(b_.Mod(matrix, count), in_register_));
    const bool transposed = factor.contiguous == factor.side;
    Expr& across = row[(transposed ? mma_.depth : factor.side)->var()];
    across = b_.Add(across, b_.Mod(lane_, kMatrixRows));
    if (together > 1)
      row[factor.next->var()] = b_.Add(b_.Mul(b_.Div(factor.next, together), together),
                                       b_.Mod(b_.Div(matrix, count), together));
    const Expr loaded = b_.Intern({.op = Op::kLoadMatrix,
                                   .type = DType::kU32,
                                   .lanes = count * together,
                                   .id = factor.value->buffer(),
                                   .integer = transposed ? 1 : 0,
                                   .args = {Substitution(b_, row)(factor.value->index())}});
    Registers registers;
    for (int number = 0; number < count; ++number) {
      Expr value = b_.Extract(loaded, number);
      for (int other = 1; other < together; ++other)
        value = b_.Select(b_.Equals(own, other), b_.Extract(loaded, other * count + number), value);
      registers.push_back(value);
    }
    return registers;
  }

  // With zeros where `test` fails.
  Registers Masked(const Mma::Factor& factor, Expr test) const {
    const int bits = 32 / in_register_;
    Registers registers = RegistersOf(factor);
    for (int number = 0; number < Count(registers); ++number) {
      Expr kept = Word(0);
      for (int i = 0; i < in_register_; ++i) {
        Rewriter here = Substitution(b_, PlaceOf(factor, lane_, b_.Int(number * in_register_ + i)));
        kept = b_.Add(kept,
                      b_.Select(here(test), Word(((int64_t{1} << bits) - 1) << bits * i), Word(0)));
      }
      registers[number] = b_.And(registers[number], kept);
    }
    return registers;
  }

  Expr Word(int64_t bits) const { return b_.Int(bits, DType::kU32); }

  // True in the whole warp if an element of any of the tile's atoms is infinite or NaN.
  Expr HasNonFinite(const Mma::Factor& factor) const {
    const Expr found = NonFiniteIn(b_, mma_.atom->type, RegistersOf(factor), mma_.unrolled);
    return b_.Cast(DType::kBool, FoldLanes(b_, Op::kMax, found, kWarpThreads));
  }

  // The instruction on each atom of the tile. Every lane takes part, so it has no guard.
  Assign Multiply(Registers operands, Registers of_b) const {
    const Registers sums = SumsOf(b_, mma_);
    Append(operands, std::move(of_b));
    Append(operands, sums);
    const Expr result = b_.Intern({.op = Op::kMatrixProduct,
                                   .type = mma_.sums->type,
                                   .lanes = Count(sums),
                                   .id = static_cast<int>(mma_.atom - Atoms().data()),
                                   .args = operands});
    Assign step = {.unrolled = mma_.unrolled};
    for (int slot = 0; slot < Count(sums); ++slot)
      step.writes.push_back(
          {mma_.sums->buffer(), sums[slot]->index(), b_.Extract(result, slot), b_.Bool(true)});
    return step;
  }

  Routine& routine_;
  Builder& b_;
  const Mma& mma_;
  Expr lane_;
  int in_register_;  // Elements.
};

}  // namespace

Expr CountsOver(Builder& b, const Mma& mma, std::vector<int> vars, bool throughout) {
  if (mma.counts->IsConst()) return mma.counts;
  Append(vars, Map(mma.unrolled, &Node::var));
  Append(vars, {mma.a.side->var(), mma.b.side->var(), mma.depth->var()});
  return HoldsOver(b, mma.counts, vars, throughout);
}

std::vector<Expr> SumsOf(Builder& b, const Mma& mma) {
  Layout layout = mma.atom->c.outer;
  Append(layout, mma.atom->c.inner);
  std::erase_if(layout, [](const LayoutDigit& digit) { return digit.of_lane; });
  Registers sums;
  for (int slot = 0; slot < mma.atom->c.Slots(); ++slot) {
    std::map<int, Expr> digits;
    for (size_t i = 0; i < layout.size(); ++i)
      digits[mma.slots[i]->var()] = b.Int(slot / layout[i].stride % layout[i].size);
    sums.push_back(Substitution(b, digits)(mma.sums));
  }
  return sums;
}

std::vector<Expr> RegistersOfA(Routine& routine, const Mma& mma) {
  return MmaLowering(routine, mma).RegistersOfA();
}

Assign OnWarp(Routine& routine, const Mma& mma) { return MmaLowering(routine, mma).Plain(); }

Stmt OnWarpWithVoidTerms(Routine& routine, const Mma& mma) {
  return If{CountsOver(*routine.builder, mma, {}, false),
            {MmaLowering(routine, mma).WithVoidTerms()},
            {}};
}

}  // namespace ugtune
