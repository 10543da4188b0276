#include "ir/graph/void_terms.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/util.h"
#include "ir/expr/assumptions.h"

namespace ugtune::cut {
namespace {

// Causal, a window, a length and padding make four.
constexpr size_t kMostMasks = 8;

// Where `test` is `blank_if`, a value is 0 or -inf.
struct Mask {
  Expr test = nullptr;
  bool blank_if = false;
  bool hidden = false;  // Behind a stored value.
};
using Masks = std::vector<Mask>;

class MaskTracer {
 public:
  MaskTracer(Flow& flow, const Grouping& grouping) : flow_(flow), grouping_(grouping) {}

  void Run() {
    for (int id = 0; id < Count(flow_.values); ++id) {
      Value& value = flow_.values[id];
      Summary summary;
      if (!value.body->IsFold() && IsFloat(value.body->type)) {
        summary.masks = {Where(value.body, false), Where(value.body, true)};
      } else if (!value.body->IsFold()) {
        summary.hidden = grouping_.stored_by[id] >= 0;
        summary.written_out = WrittenOut(value.body, summary.hidden);
      } else if (value.body->op == Op::kReduce && value.body->reduction() == Op::kAdd) {
        MaskAgain(value);
      }
      summaries_.push_back(std::move(summary));
    }
  }

 private:
  struct Summary {
    std::array<Masks, 2> masks;  // That make it 0, and -inf.
    // For a test or an integer: with its like written out, and whether one of those is stored.
    Expr written_out = nullptr;
    bool hidden = false;
  };

  Expr WrittenOut(Expr test, bool& hidden) {
    const Expr result = flow_.space.Rewrite(test, [&](Expr node, const std::vector<Expr>& args) {
      const bool inlines = node->op == Op::kRead && !node->padded() &&
                           summaries_[node->temporary()].written_out != nullptr &&
                           std::ranges::none_of(args, IsFromData);
      if (!inlines) return Expr{nullptr};
      const Summary& summary = summaries_[node->temporary()];
      hidden |= summary.hidden;
      return flow_.space.Substitute(summary.written_out, flow_.values[node->temporary()].axes,
                                    args);
    });
    return AreShort({result}) ? result : nullptr;
  }

  static Masks Either(Masks masks, const Masks& more) {
    for (const Mask& mask : more) {
      const auto same = [&](const Mask& other) {
        return other.test == mask.test && other.blank_if == mask.blank_if;
      };
      if (masks.size() < kMostMasks && std::ranges::none_of(masks, same)) masks.push_back(mask);
    }
    return masks;
  }

  // The parts of a test, any one of which is enough.
  static Masks PartsOf(const Mask& mask) {
    const Expr test = mask.test;
    if (test->op == Op::kNot) return PartsOf({test->args[0], !mask.blank_if, mask.hidden});
    if (test->op != (mask.blank_if ? Op::kOr : Op::kAnd)) return {mask};
    return Either(PartsOf({test->args[0], mask.blank_if, mask.hidden}),
                  PartsOf({test->args[1], mask.blank_if, mask.hidden}));
  }

  Masks OfSelect(Expr select, bool infinite) {
    for (const int side : {2, 1}) {
      const Expr fill = select->args[side];
      if (!fill->IsConst() || fill->real != (infinite ? -INFINITY : 0)) continue;
      Mask mask = {.blank_if = side == 1};
      mask.test = WrittenOut(select->args[0], mask.hidden);
      const Masks inner = Where(select->args[3 - side], infinite);
      return mask.test == nullptr ? inner : Either(PartsOf(mask), inner);
    }
    return {};
  }

  Masks OfRead(Expr read, bool infinite) {
    if (read->padded() || std::ranges::any_of(read->args, IsFromData)) return {};
    const int id = read->temporary();
    Masks masks = summaries_[id].masks[infinite ? 1 : 0];
    for (Mask& mask : masks) {
      mask.test = flow_.space.Substitute(mask.test, flow_.values[id].axes, read->args);
      mask.hidden |= grouping_.stored_by[id] >= 0;
    }
    return Filter(std::move(masks), [](const Mask& mask) { return AreShort({mask.test}); });
  }

  // As in docs/notation.md: through factors, and through exp(-inf).
  Masks Where(Expr node, bool infinite) {
    if (!IsFloat(node->type)) return {};
    const auto of = [&](int operand) { return Where(node->args[operand], infinite); };
    switch (node->op) {
      case Op::kSelect: return OfSelect(node, infinite);
      case Op::kRead: return OfRead(node, infinite);
      case Op::kCast: return of(0);
      case Op::kMul: return infinite ? Masks() : Either(of(0), of(1));
      case Op::kDiv:
      case Op::kNeg: return infinite ? Masks() : of(0);
      case Op::kExp:
      case Op::kExp2: return infinite ? Masks() : Where(node->args[0], true);
      case Op::kAdd: return infinite ? Either(of(0), of(1)) : Masks();
      case Op::kSub: return infinite ? of(0) : Masks();
      default: return {};
    }
  }

  // True for a test on the indices, or of a summed axis against integer data.
  static bool MakesVoid(Expr test, const std::vector<int>& folded) {
    const std::vector<Expr> nodes = Reachable({test});
    if (std::ranges::any_of(nodes, [](Expr node) { return IsFloat(node->type); })) return false;
    if (!IsFromData(test)) return true;
    return (test->op == Op::kLt || test->op == Op::kLe) && Intersects(test->vars, folded) &&
           std::ranges::none_of(nodes, [&](Expr node) {
             return node->IsAccess() && Intersects(node->vars, folded);
           });
  }

  void MaskAgain(Value& sum) {
    if (flow_.space.LengthOf(sum.body->args[1])->IsConst(1)) return;
    std::vector<Expr> args = sum.body->args;
    const DType type = sum.body->type;
    const Expr zero = flow_.space.builder().Number(0, type);
    for (const Mask& mask : Where(args[0], false)) {
      if (!mask.hidden || !MakesVoid(mask.test, sum.body->folded())) continue;
      args[0] = flow_.space.Make(
          Op::kSelect, type,
          {mask.test, mask.blank_if ? zero : args[0], mask.blank_if ? args[0] : zero});
    }
    sum.body = flow_.space.Make(*sum.body, std::move(args));
  }

  Flow& flow_;
  const Grouping& grouping_;
  std::vector<Summary> summaries_;
};

}  // namespace

void KeepTermsVoid(Flow& flow, const Grouping& grouping) { MaskTracer(flow, grouping).Run(); }

}  // namespace ugtune::cut
