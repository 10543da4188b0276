// A step of a sum of products, on a CPU's dot instruction.
#include <algorithm>

#include "codegen/build/folds.h"

namespace ugtune {

Expr NestContext::PairAt(Expr operand, const Point& at) const {
  Builder& b = builder();
  std::array<Expr, 2> halves{};
  for (const int half : {0, 1}) {
    Point own = at;
    own.index[nest_.atom.depth] = b.Add(at.index.at(nest_.atom.depth), half);
    halves[half] = b.Select(GuardOf(own, program().stages[nest_.folds[0]].reduced),
                            ValueAt(own, operand), b.Number(0, operand->type));
  }
  const auto is_load = [](Expr half) {
    return half->op == Op::kCast && half->args[0]->op == Op::kLoad &&
           half->args[0]->type == DType::kBF16;
  };
  if (std::ranges::all_of(halves, is_load)) {
    const Expr low = halves[0]->args[0];
    const Expr next = b.Load(low->buffer(), low->type, b.Add(low->index(), 1), low->mask());
    Linear pairs = Linear::Of(low->index());
    for (auto& term : pairs.terms) term.second /= 2;
    pairs.constant /= 2;
    if (halves[1]->args[0] == next && b.Mul(b.Sum(pairs), 2) == low->index())
      return b.Load(low->buffer(), DType::kU32, b.Sum(pairs), low->mask());
  }
  const Expr low = b.Apply(Op::kShr, {b.Bitcast(DType::kU32, halves[0]), b.Int(16, DType::kU32)});
  return b.Or(low, b.Bitcast(DType::kU32, halves[1]));
}

Write Folds::AccumulatePairs(const Fold& fold) const {
  const Term term = TermOf(program_.stages[fold.stage]);
  Expr kept = b_.Int(0, DType::kU32);
  for (int half = 0; half < 2 && term.counts != nullptr; ++half) {
    Point at = context_.point();
    at.index[nest_.atom.depth] = b_.Add(at.index[nest_.atom.depth], half);
    kept = b_.Add(
        kept, b_.Select(context_.ValuesAt(at, staged_)(term.counts),
                        b_.Int(int64_t{0xffff} << 16 * half, DType::kU32), b_.Int(0, DType::kU32)));
  }
  std::vector<Expr> pairs;
  for (const Expr factor : term.value->args) {
    const Expr pair =
        staged_.contains(factor) ? staged_.at(factor) : context_.PairAt(factor, context_.point());
    pairs.push_back(term.counts == nullptr ? pair : b_.And(pair, kept));
  }
  return {fold.accumulator->buffer(), fold.accumulator->index(),
          b_.Apply(Op::kDotPairs, {pairs[0], pairs[1], fold.accumulator}), b_.Bool(true)};
}

}  // namespace ugtune
