#include "codegen/plan/carry.h"

#include <algorithm>
#include <unordered_map>

#include "base/util.h"
#include "codegen/plan/void_terms.h"

namespace ugtune {
namespace {

// How a value depends on the reductions that are still running.
struct Dependence {
  enum class Kind { kNone, kRescalable, kOther };
  Kind kind = Kind::kNone;
  Rescaling rescaling;
  bool at_most_one = false;
};
using enum Dependence::Kind;

class CarryAnalysis {
 public:
  CarryAnalysis(const Program& program, int axis) : program_(program), axis_(axis) {}

  bool Add(const std::vector<int>& nest) {
    const Stage& first = program_.stages[nest[0]];
    const bool reduces = Contains(first.reduced, axis_);
    if (!reduces && !Contains(first.axes, axis_)) return false;
    for (const int id : nest) {
      const Stage& stage = program_.stages[id];
      if (reduces && stage.reduced.empty()) continue;  // An epilogue.
      if (!stage.IsTemporary() || stage.snapshot || stage.IsScan()) return false;
      const Dependence term = Of(stage.value);
      const bool sums = reduces && stage.reduction == Op::kAdd;
      if (term.kind == kOther || (term.kind == kRescalable && !sums && !stage.reduced.empty()))
        return false;
      if (!reduces) tiled_[id] = term;
      if (reduces && term.kind == kRescalable) {
        if (!IsKnownWithPivot(term.rescaling)) return false;
        rescaled_[id] = term.rescaling;
      }
      inside_.push_back(id);
    }
    if (reduces) running_.push_back(nest);
    return true;
  }

  std::optional<std::map<int, Rescaling>> Finish() const {
    // A pivot's nest finishes at every step, so it must leave the outputs alone.
    for (const std::vector<int>& nest : running_) {
      const auto is_pivot = [&](const auto& sum) {
        return Contains(nest, sum.second.pivot->temporary());
      };
      const auto stores = [&](int id) { return !program_.stages[id].IsTemporary(); };
      if (std::ranges::any_of(rescaled_, is_pivot) && std::ranges::any_of(nest, stores))
        return std::nullopt;
    }
    // Only the current tile of a temporary exists, and only during the loop.
    std::vector<bool> read(program_.stages.size());
    for (int id = Count(program_.stages) - 1; id >= 0; --id) {
      if (program_.stages[id].IsInlinable() && !read[id]) continue;
      for (const Expr node : NodesOf(Op::kRead, program_.stages[id].Roots())) {
        read[node->temporary()] = true;
        if (tiled_.contains(node->temporary()) &&
            (!Contains(inside_, id) || !program_.ReadsAlong(node, axis_)))
          return std::nullopt;
      }
    }
    return rescaled_;
  }

 private:
  bool IsRunning(int stage) const {
    return std::ranges::any_of(running_, [&](const auto& nest) { return Contains(nest, stage); });
  }

  // True if the pivot's own nest can tell which terms count.
  bool IsKnownWithPivot(const Rescaling& rescaling) const {
    const auto spanned = [&](int axis) { return axis == axis_ || rescaling.pivot->Uses(axis); };
    const auto later = [&](Expr node) {
      return node->op == Op::kRead && node->temporary() > rescaling.pivot->temporary();
    };
    return std::ranges::all_of(rescaling.counts->vars, spanned) &&
           std::ranges::none_of(Reachable({rescaling.counts}), later);
  }

  // The maximum that `difference` subtracts from its own term, which so cannot overflow. Or null.
  Expr PivotOf(Expr difference) const {
    const bool fused = difference->op == Op::kFma && difference->args[2]->op == Op::kNeg;
    if (!fused && difference->op != Op::kSub) return nullptr;
    const Expr pivot = fused ? difference->args[2]->args[0] : difference->args[1];
    if (pivot->op != Op::kRead || !IsRunning(pivot->temporary()) || !program_.ReadsInPlace(pivot) ||
        !pivot->mask()->IsConst(1))
      return nullptr;
    const Stage& stage = program_.stages[pivot->temporary()];
    const Expr term = fused ? program_.builder->Mul(difference->args[0], difference->args[1])
                            : difference->args[0];
    return stage.reduction == Op::kMax && stage.reduced == std::vector{axis_} && stage.value == term
               ? pivot
               : nullptr;
  }

  Dependence Of(Expr node) {
    if (const auto found = known_.find(node); found != known_.end()) return found->second;
    const Dependence result = Derive(node);
    return known_[node] = result;
  }

  Dependence Derive(Expr node) {
    if (node->op == Op::kExp || node->op == Op::kExp2) {
      const Expr power = node->args[0];
      const bool scaled =
          power->op == Op::kMul && power->args[1]->IsConst() && power->args[1]->real > 0;
      if (const Expr pivot = PivotOf(scaled ? power->args[0] : power))
        return {kRescalable,
                {pivot, node->op, scaled ? power->args[1]->real : 1, program_.builder->Bool(true)},
                true};
    }
    const auto dependent = Filter(node->args, [&](Expr arg) { return Of(arg).kind != kNone; });
    if (node->op == Op::kRead && dependent.empty()) {
      if (IsRunning(node->temporary())) return {kOther};
      const Dependence source =
          tiled_.contains(node->temporary()) ? tiled_.at(node->temporary()) : Dependence{};
      return source.kind == kNone || program_.ReadsInPlace(node) ? source : Dependence{kOther};
    }
    if (dependent.empty()) return {};
    if (dependent.size() > 1) return {kOther};
    Dependence result = Of(dependent[0]);
    if (result.kind == kOther) return result;
    Builder& b = *program_.builder;
    switch (node->op) {
      case Op::kSelect: {
        const bool if_true = dependent[0] == node->args[1];
        if (!node->args[if_true ? 2 : 1]->IsConst(0)) return {kOther};
        const Expr test = if_true ? node->args[0] : Opposite(b, node->args[0]);
        result.rescaling.counts = b.And(result.rescaling.counts, test);
        return result;
      }
      case Op::kMul: result.at_most_one = false; return result;
      case Op::kNeg: return result;
      // A term is then rounded before it is rescaled, and it may be larger then: too large for f16.
      case Op::kCast:
        return ComputeType(node->type) == DType::kF32 && dependent[0]->type != DType::kF64 &&
                       (node->type != DType::kF16 || result.at_most_one)
                   ? result
                   : Dependence{kOther};
      default: return {kOther};
    }
  }

  const Program& program_;
  int axis_;
  std::vector<int> inside_;                // Stages whose values the loop evaluates.
  std::vector<std::vector<int>> running_;  // Nests that reduce the axis.
  std::map<int, Dependence> tiled_;        // Temporaries that span the axis.
  std::map<int, Rescaling> rescaled_;
  std::unordered_map<Expr, Dependence> known_;
};

}  // namespace

std::optional<std::map<int, Rescaling>> PlanCarry(const Program& program,
                                                  const std::vector<std::vector<int>>& nests,
                                                  int axis) {
  CarryAnalysis analysis(program, axis);
  for (const std::vector<int>& nest : nests) {
    if (!analysis.Add(nest)) return std::nullopt;
  }
  return analysis.Finish();
}

}  // namespace ugtune
