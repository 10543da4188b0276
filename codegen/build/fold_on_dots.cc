// A sum of products, on a CPU's dot instruction.
#include <algorithm>

#include "codegen/build/folds.h"

namespace ugtune {

const DotFold& Folds::DotOf(const Fold& fold) const {
  return nest_.atom.dots[IndexOf(nest_.folds, fold.stage)];
}

Expr Folds::GroupOf(Expr factor, bool from_tile) const {
  return from_tile ? staged_.at(factor) : context_.GroupAt(factor, context_.point());
}

Write Folds::AddDot(Expr sums, const std::array<Expr, 2>& groups) const {
  const Atom& atom = *nest_.atom.instruction;
  // Beside AMX, the dot of bytes is VNNI's, which takes the unsigned factor first.
  const auto is_its_dot = [&](const Atom& row) {
    return atom.IsDot() ? &row == &atom : row.IsDot() && row.sums == atom.sums;
  };
  const int first = atom.IsTiles() && atom.ranges[0].min < atom.ranges[1].min ? 1 : 0;
  const Expr dot = b_.Intern(
      {.op = Op::kDotPairs,
       .type = sums->type,
       .id = static_cast<int>(std::ranges::find_if(Atoms(), is_its_dot) - Atoms().begin()),
       .args = {groups[first], groups[1 - first], sums}});
  return {sums->buffer(), sums->index(), dot, b_.Bool(true)};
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
  return AddDot(fold.accumulator, groups);
}

Expr Folds::ExcessOf(const Fold& fold) const {
  if (!nest_.atom.TakesWords() || DotOf(fold).Summed() == nullptr) return nullptr;
  const DotFold& dot = DotOf(fold);
  return b_.Load(
      context_.launch().BufferFor(dot.excess), dot.excess.type,
      context_.Number([&](const PlacedFactor& f) { return nest_.NumbersExcess(dot, f); }));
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
  // A row of a tile register's first factor is one vector of words, which its lanes then take.
  const bool by_rows = nest_.atom.IsTiles() && dot.offsets[0] == 0;
  const Expr sums = context_.Registers("excess", dot.excess.type, [&](const PlacedFactor& f) {
    return f.InRegisters() && (matters(f) || (by_rows && f.of_atom));
  });
  const int64_t element = (int64_t{1} << 32 / nest_.atom.Group()) - 1;
  std::array<Expr, 2> groups{};
  for (const int i : {0, 1}) {
    groups[i] = dot.offsets[i] == 0
                    ? GroupOf(dot.factors[i], dot.from_tile)
                    : b_.Int((dot.offsets[i] & element) * (UINT32_MAX / element), DType::kU32);
  }
  const Expr all = b_.Bool(true);
  const Expr excess = ExcessOf(fold);
  Block block = {over_tile({sums->buffer(), sums->index(), Identity(fold), all}, true)};
  Expr total = FoldTile(fold, sums);
  if (by_rows) {
    groups[0] = WordsInLanes(groups[0]);
    total = b_.Reduce(Op::kAdd, total, AtomVariable(nest_.atom.columns));
  }
  Block step = {over_tile(AddDot(sums, groups), true)};
  if (nest_.atom.IsTiles() && !by_rows) step = {Along(nest_.atom.depth, std::move(step))};
  Append(block, in_loops(std::move(step), nest_.register_level, INT32_MAX));
  block.emplace_back(over_tile({excess->buffer(), excess->index(), total, all}, false));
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
