#include <algorithm>
#include <cmath>
#include <map>

#include "base/util.h"
#include "ir/canonical/canonical_steps.h"

namespace ugtune {
namespace {

// Goes through the temporaries in order, so that each sees the simpler forms of those it reads.
class ReductionSimplifier {
 public:
  explicit ReductionSimplifier(Program& program)
      : program_(program),
        b_(*program.builder),
        reads_(program.stages.size()),
        rewriter_(b_, [this](Expr node, Rewriter& self) { return Redirect(node, self); }) {
    for (const Stage& stage : program.stages) {
      for (const Expr read : NodesOf(Op::kRead, stage.Roots())) ++reads_[read->temporary()];
    }
  }

  bool Run() {
    for (int id = 0; id < Count(program_.stages); ++id) {
      Stage& stage = program_.stages[id];
      if (!stage.IsTemporary()) continue;
      stage.value = rewriter_(stage.value);
      const bool reshaped = FoldInner(stage) || EndAtMask(stage);
      const Expr count = ClosedForm(stage);
      const std::vector<int> used = AxesInUse(stage);
      if (reshaped || count != nullptr || used != stage.axes)
        changes_[id] = {std::exchange(stage.axes, used), count};
    }
    if (changes_.empty()) return false;
    for (Stage& stage : program_.stages) {
      if (!stage.IsTemporary()) stage.Rewrite(rewriter_);
    }
    return true;
  }

 private:
  struct Change {
    std::vector<int> axes_before;
    Expr closed_form = nullptr;
  };

  Expr Redirect(Expr read, Rewriter& self) {
    if (!read->reads_memory) return read;
    if (read->op != Op::kRead || !changes_.contains(read->temporary())) return nullptr;
    const Change& change = changes_[read->temporary()];
    std::map<int, Expr> given;
    std::vector<Expr> indices;
    for (const int axis : program_.stages[read->temporary()].axes)
      indices.push_back(given[axis] = self(read->args[IndexOf(change.axes_before, axis)]));
    const Expr mask = self(read->mask());
    if (change.closed_form == nullptr) return b_.Read(read->temporary(), read->type, indices, mask);
    return b_.Select(mask, Substitution(b_, given)(change.closed_form), b_.Number(0, read->type));
  }

  Expr NewReducedAxis(Stage& stage, Axis axis) {
    stage.reduced.push_back(Count(program_.axes));
    program_.axes.push_back(std::move(axis));
    return b_.Var(stage.reduced.back(), program_.axes.back().extent);
  }

  // sum[k](sum[l](f)), where nothing else reads the inner sum.
  bool FoldInner(Stage& stage) {
    const Expr read = stage.value;
    if (read->op != Op::kRead || reads_[read->temporary()] != 1 || !read->mask()->IsConst(1) ||
        !std::ranges::includes(read->vars, stage.reduced))
      return false;
    const Stage& inner = program_.stages[read->temporary()];
    if (stage.IsScan() || inner.IsScan() || inner.reduction != stage.reduction ||
        read->vars.size() != inner.axes.size())
      return false;
    std::map<int, Expr> given;
    for (size_t i = 0; i < inner.axes.size(); ++i) {
      if (read->args[i]->op != Op::kVar) return false;
      given[inner.axes[i]] = read->args[i];
    }
    for (const int axis : inner.reduced) given[axis] = NewReducedAxis(stage, program_.axes[axis]);
    stage.value = Substitution(b_, given)(inner.value);
    return true;
  }

  // sum[k](select(k < n, f, 0))
  bool EndAtMask(Stage& stage) {
    const Expr term = stage.value;
    const bool selects =
        term->op == Op::kSelect && term->args[2] == b_.Identity(stage.reduction, term->type);
    if (!selects && (term->op != Op::kLoad || stage.reduction != Op::kAdd)) return false;
    for (const Expr test : Conjuncts(selects ? term->args[0] : term->mask())) {
      if (test->op != Op::kLt || test->args[0]->op != Op::kVar || !test->args[1]->IsConst() ||
          test->args[1]->integer < 2 || std::erase(stage.reduced, test->args[0]->var()) == 0)
        continue;
      const int axis = test->args[0]->var();
      const Expr length = b_.Min(program_.LengthOf(axis), test->args[1]);
      Axis cut = {program_.axes[axis].name, test->args[1]->integer};
      if (!length->IsConst()) cut.length = Formula::Of(length);
      const Expr shorter = NewReducedAxis(stage, cut);
      stage.value = Substitution(b_, {{axis, shorter}})(term);
      return true;
    }
    return false;
  }

  // sum[k](select(low <= k & k < high, c, 0)) is c * (high - low). Frameworks write a range so.
  Expr ClosedForm(const Stage& stage) {
    const Expr term = stage.value;
    if (stage.reduction != Op::kAdd || stage.reduced.size() != 1 || term->op != Op::kSelect ||
        term->reads_memory || !term->args[1]->IsConst() || !std::isfinite(term->args[1]->real) ||
        !term->args[2]->IsConst(0))
      return nullptr;
    const int axis = stage.reduced[0];
    Expr low = b_.Int(0);
    Expr high = program_.LengthOf(axis);
    for (const Expr test : Conjuncts(term->args[0])) {
      const Interval modest = {-kMostLoopPoints, kMostLoopPoints};
      if (test->op != Op::kLt || test->args[0]->type != DType::kI64 ||
          !test->args[0]->range.Within(modest) || !test->args[1]->range.Within(modest))
        return nullptr;
      const Expr margin = b_.Sub(test->args[1], test->args[0]);
      const int64_t step = Linear::Of(margin).Stride(axis).value_or(0);
      if (step != 1 && step != -1) return nullptr;
      const Expr at_zero = Substitution(b_, {{axis, b_.Int(0)}})(margin);
      if (step == -1) high = b_.Min(high, at_zero);
      if (step == 1) low = b_.Max(low, b_.Sub(b_.Int(1), at_zero));
    }
    const Expr count = b_.Apply(Op::kMax, {b_.Sub(high, low), b_.Int(0)});
    return b_.Mul(b_.Cast(term->type, count), term->args[1]);
  }

  Program& program_;
  Builder& b_;
  std::vector<int> reads_;  // By stage.
  std::map<int, Change> changes_;
  Rewriter rewriter_;
};

}  // namespace

std::vector<int> AxesInUse(const Stage& stage) {
  std::vector<int> used;
  std::ranges::set_difference(stage.value->vars, stage.reduced, std::back_inserter(used));
  if (stage.IsScan()) AddUnique(used, stage.scanned);
  std::ranges::sort(used);
  return used;
}

bool SimplifyReductions(Program& program) {
  return std::ranges::any_of(program.stages, &Stage::IsTemporary) &&
         ReductionSimplifier(program).Run();
}

}  // namespace ugtune
