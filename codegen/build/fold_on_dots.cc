// A sum of products, on a CPU's dot instruction.
#include <algorithm>
#include <numeric>

#include "codegen/build/folds.h"

namespace ugtune {

const DotFold& Folds::DotOf(const Fold& fold) const {
  return nest_.atom.dots[IndexOf(nest_.folds, fold.stage)];
}

Expr Folds::GroupOf(Expr factor, bool from_tile) const {
  return from_tile ? staged_.at(factor) : context_.GroupAt(factor, context_.point());
}

Expr Folds::Dot(Expr sums, const std::array<Expr, 2>& groups, bool in_halves) const {
  const Atom& atom = *nest_.atom.instruction;
  // Beside AMX, the dot of bytes is VNNI's, which takes the unsigned factor first.
  const auto is_its_dot = [&](const Atom& row) {
    return atom.IsDot() ? &row == &atom : row.IsDot() && row.sums == atom.sums;
  };
  const int first = atom.IsTiles() && atom.ranges[0].min < atom.ranges[1].min ? 1 : 0;
  return b_.Intern(
      {.op = Op::kDotPairs,
       .type = sums->type,
       .id = static_cast<int>(std::ranges::find_if(Atoms(), is_its_dot) - Atoms().begin()),
       .integer = in_halves ? 1 : 0,
       .args = {groups[first], groups[1 - first], sums}});
}

// AVX2 adds pairs of bytes' products in 16 bits. A sum as short as a block of 4-bit weights can
// stay in those, which saves one instruction in three.
bool Folds::SumsInHalves(const Fold& fold) const {
  if (!nest_.atom.IsDot() || nest_.atom.instruction->format != "u7s8") return false;
  const DotFold& dot = DotOf(fold);
  int64_t pair = 2;
  for (const int i : {0, 1}) {
    const Interval range = dot.factors[i]->range;
    pair *= std::max(std::abs(range.min + dot.offsets[i]), std::abs(range.max + dot.offsets[i]));
  }
  const int64_t steps =
      nest_.Size([&](const PlacedFactor& f) { return f.level >= nest_.register_level; });
  return Product({pair, steps}) <= INT16_MAX;
}

Expr Folds::WholeSums(const Fold& fold) const {
  if (!SumsInHalves(fold)) return fold.accumulator;
  const auto pairs = std::ranges::find(Atoms(), "s16", &Atom::format);
  return b_.Intern({.op = Op::kDotPairs,
                    .type = DType::kI32,
                    .id = static_cast<int>(pairs - Atoms().begin()),
                    .args = {b_.Cast(DType::kU32, fold.accumulator), b_.Int(0x10001, DType::kU32),
                             Identity(fold)}});
}

Write Folds::AccumulateDot(const Fold& fold) const {
  const Expr counts = TermOf(program_.stages[fold.stage]).counts;
  // Only a sum of floats has void terms, and those come in pairs.
  Expr kept = b_.Int(0, DType::kU32);
  for (int half = 0; half < 2 && counts != nullptr; ++half) {
    Point at = context_.point();
    at.index[nest_.atom.depth] = b_.Add(at.index[nest_.atom.depth], half);
    kept = b_.Add(
        kept, b_.Select(context_.ValuesAt(at, staged_)(counts),
                        b_.Int(int64_t{0xffff} << 16 * half, DType::kU32), b_.Int(0, DType::kU32)));
  }
  std::array<Expr, 2> groups = DotOf(fold).factors;
  for (Expr& group : groups) {
    group = GroupOf(group, staged_.contains(group));
    if (counts != nullptr) group = b_.And(group, kept);
  }
  return Into(b_, fold.accumulator, Dot(fold.accumulator, groups, SumsInHalves(fold)));
}

Expr Folds::ExcessOf(const Fold& fold) const {
  if (!nest_.atom.TakesWords() || DotOf(fold).Summed() == nullptr) return nullptr;
  const DotFold& dot = DotOf(fold);
  return b_.Load(
      context_.launch().BufferFor(dot.excess), dot.excess.type,
      context_.Number([&](const PlacedFactor& f) { return nest_.NumbersExcess(dot, f); }));
}

std::array<Expr, 2> Folds::WithOffset(const DotFold& dot, Expr summed) const {
  const int64_t element = (int64_t{1} << 32 / nest_.atom.Group()) - 1;
  const auto word = [&](int64_t offset) {
    return offset == 0 ? summed : b_.Int((offset & element) * (UINT32_MAX / element), DType::kU32);
  };
  return {word(dot.offsets[0]), word(dot.offsets[1])};
}

// Where the nest's lanes do not vary the summed factor, a short row of its words gets lanes of its
// own. Null unless those lie side by side, with no padding.
Expr Folds::ExcessAlongDepth(const Fold& fold) const {
  constexpr int64_t kMostWords = 32;
  const DotFold& dot = DotOf(fold);
  const Dim& depth = nest_.atom.depth;
  const PlacedFactor& last = nest_.factors.back();
  const auto is_summed = [&](const PlacedFactor& f) {
    return f.reduced && f.IsInside(nest_.register_level);
  };
  const auto is_exact = [](const Domain& dim) {
    return !dim.reduced || (dim.padded == dim.extent && dim.length == nullptr && dim.tests.empty());
  };
  const auto tile = std::ranges::find(nest_.staged, dot.Summed(), &StagingPlan::value);
  const bool in_tile = dot.from_tile && tile != nest_.staged.end();
  const bool side_by_side = in_tile ? !tile->pieces.empty() && tile->pieces.back().dim == depth
                                    : nest_.Packed(dot.Summed()) == nullptr &&
                                          StrideAlong(program_, dot.Summed(), depth) == 1;
  const int64_t group = nest_.atom.Group();
  const int64_t words =
      nest_.Size([&](const PlacedFactor& f) { return f.dim == depth && is_summed(f); }) / group;
  const bool is_one_range = std::ranges::none_of(nest_.factors, [&](const PlacedFactor& f) {
    return f.dim == depth && is_summed(f) && f.stride >= words * group;
  });
  if (!nest_.atom.IsDot() || last.role != Role::kVector || last.reduced ||
      DependsOn(dot.Summed(), last.dim) || !side_by_side || !is_one_range || words % 4 != 0 ||
      nest_.Size(is_summed) > kMostWords * group || !std::ranges::all_of(nest_.domains, is_exact))
    return nullptr;

  Routine& routine = context_.launch().routine;
  const Expr lane = routine.NewVar("word", std::gcd(words, last.size));
  const Expr vector = routine.NewVar("words", words / lane->extent());
  routine.vector_vars.push_back(lane);
  Point at = context_.point();
  at.index[depth] = b_.Add(context_.Offset(depth, std::not_fn(is_summed)),
                           b_.Mul(b_.Add(b_.Mul(vector, lane->extent()), lane), group));
  const Expr summed =
      in_tile ? tiles_[tile - nest_.staged.begin()].Read(at) : context_.GroupAt(dot.Summed(), at);
  Expr sum = Dot(Identity(fold), WithOffset(dot, summed));
  if (!vector->IsConst()) sum = b_.Reduce(Op::kAdd, sum, vector);
  for (const PlacedFactor& f : nest_.factors) {
    if (f.dim != depth && is_summed(f)) sum = b_.Reduce(Op::kAdd, sum, context_.Digit(f));
  }
  return b_.Reduce(Op::kAdd, sum, lane);
}

// The same instruction, with the offset in place of its factor, in the loops that the other has.
Block Folds::FindExcess(const Fold& fold) const {
  const DotFold& dot = DotOf(fold);
  const auto matters = [&](const PlacedFactor& f) {
    return f.reduced || DependsOn(dot.Summed(), f.dim);
  };
  const auto over_tile = [&](const Write& write, bool with_reduced) {
    Assign assign = context_.OverTile({write}, with_reduced);
    std::erase_if(assign.unrolled, [&](Expr var) { return !write.index->Uses(var); });
    if (assign.lane != nullptr && !write.index->Uses(assign.lane)) assign.lane = nullptr;
    return assign;
  };
  const auto in_loops = [&](Block block, int first, int end) {
    for (auto f = nest_.factors.rbegin(); f != nest_.factors.rend(); ++f) {
      if (f->level < first || f->level >= end || !matters(*f)) continue;
      // A tile has all its steps, with zeros in the padding.
      const auto [begin, last] =
          dot.from_tile ? std::pair(b_.Int(0), b_.Int(f->size)) : context_.StepsOf(*f);
      block = {For{context_.Digit(*f), begin, last, f->role == Role::kRepeat, std::move(block)}};
    }
    return block;
  };
  const Expr excess = ExcessOf(fold);
  if (const Expr at_once = ExcessAlongDepth(fold))
    return in_loops({over_tile(Into(b_, excess, at_once), false)}, dot.level, nest_.register_level);
  // A row of a tile register's first factor is one vector of words, which its lanes then take.
  const bool by_rows = nest_.atom.IsTiles() && dot.offsets[0] == 0;
  const Expr sums = context_.Registers("excess", dot.excess.type, [&](const PlacedFactor& f) {
    return f.InRegisters() && (matters(f) || (by_rows && f.of_atom));
  });
  std::array<Expr, 2> groups = WithOffset(dot, GroupOf(dot.Summed(), dot.from_tile));
  Block block = {over_tile(Into(b_, sums, Identity(fold)), true)};
  Expr total = FoldTile(fold, sums);
  if (by_rows) {
    groups[0] = WordsInLanes(groups[0]);
    total = b_.Reduce(Op::kAdd, total, AtomVariable(nest_.atom.columns));
  }
  Block step = {over_tile(Into(b_, sums, Dot(sums, groups)), true)};
  if (nest_.atom.IsTiles() && !by_rows) step = {Along(nest_.atom.depth, std::move(step))};
  Append(block, in_loops(std::move(step), nest_.register_level, INT32_MAX));
  block.emplace_back(over_tile(Into(b_, excess, total), false));
  return in_loops(by_rows ? EachRow(std::move(block)) : std::move(block), dot.level,
                  nest_.register_level);
}

Block Folds::FindExcesses(int level) const {
  Block block;
  for (const Fold& fold : folds_) {
    if (ExcessOf(fold) != nullptr && DotOf(fold).level == level) Append(block, FindExcess(fold));
  }
  return block;
}

}  // namespace ugtune
