#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <functional>
#include <optional>
#include <utility>

#include "base/util.h"
#include "ir/expr/assumptions.h"
#include "ir/gradient/adjoint.h"
#include "ir/gradient/derivatives.h"
#include "ir/gradient/preimage.h"
#include "ir/gradient/steps.h"
#include "ir/kernel/sizes.h"
#include "ir/kernel/writes.h"
#include "ir/reference/sum_rules.h"

namespace ugtune::gradient {
namespace {

using Cause = Guard::Cause;

// The u of `1 + exp(u)`, or null.
Expr LogisticExponent(Expr divisor) {
  for (int i = 0; divisor->op == Op::kAdd && i < 2; ++i) {
    if (divisor->args[i]->IsConst(1) && divisor->args[1 - i]->op == Op::kExp)
      return divisor->args[1 - i]->args[0];
  }
  return nullptr;
}

// True for a buffer's elements, times or over a number for each row.
bool IsScaledLoad(Expr value) {
  if (value->op != Op::kMul && value->op != Op::kDiv) return false;
  const Expr first = value->args[0];
  return (first->op == Op::kCast ? first->args[0] : first)->op == Op::kLoad &&
         first->vars == value->vars && value->args[1]->vars != value->vars;
}

// Passes each value's gradient on to its operands, the deepest value first. Gradients only add up,
// so one that arrives late, from a read that was written out, can take the same way by itself.
class ReversePass {
 public:
  ReversePass(Draft& draft, const Forward& forward, const std::map<int, int>& given,
              const std::map<int, int>& wanted)
      : d_(draft),
        forward_(forward),
        given_(given),
        wanted_(wanted),
        rules_(draft.kernel()),
        forward_nodes_(draft.kernel().pool->size()) {}

  Backward Run() {
    const std::vector<Statement> seeds =
        Filter(forward_.outputs, [&](const Statement& s) { return given_.contains(s.output); });
    idle_ = IdleShifts(d_, RootsOf(seeds));
    for (const Statement& statement : seeds) Seed(statement);
    while (!queue_.empty()) {
      Waiting next = std::move(queue_.extract(queue_.begin()).mapped());
      name_ = next.name;
      next.node == nullptr ? PassTemporary(next) : PassNode(next.node, std::move(next.parts));
    }
    for (const auto& [input, gradient] : wanted_) WriteGradient(input, gradient);
    return std::move(result_);
  }

 private:
  // A node, or else a temporary, with the parts of its gradient so far.
  struct Waiting {
    Expr node = nullptr;
    int temporary = -1;
    std::string name;  // Of the statement that it is in.
    std::vector<Adjoint> parts;
  };
  struct Use {
    Expr access = nullptr;
    Adjoint adjoint;
  };

  std::string GradientName() const { return "d_" + name_; }

  // True if it changes with an input whose gradient is wanted.
  bool IsActive(Expr node) {
    if (!IsFloat(node->type) || !node->reads_memory) return false;
    if (node->op == Op::kLoad) return wanted_.contains(node->buffer());
    if (const auto found = active_.find(node); found != active_.end()) return found->second;
    const bool active =
        node->op == Op::kRead
            ? !idle_.contains(node->temporary()) && IsActive(d_.ValueOf(node->temporary()))
            : std::ranges::any_of(node->args, [&](Expr arg) { return IsActive(arg); });
    return active_[node] = active;
  }

  // `adjoint` is over `axes`.
  void Send(Expr node, Adjoint adjoint, const Axes& axes) {
    if (!IsActive(node)) return;
    Append(adjoint.summed, Except(axes, node->vars));
    queue_.try_emplace({2 * node->depth, node->serial}, Waiting{.node = node, .name = name_})
        .first->second.parts.push_back(std::move(adjoint));
  }

  void Seed(const Statement& statement) {
    name_ = statement.name;
    const Expr incoming = d_.Load(given_.at(statement.output), statement.indices);
    Adjoint adjoint = {d_.Wide(incoming)};
    if (statement.scatters) adjoint.Add({d_.All(d_.RangeTests(incoming))});
    Send(statement.value, adjoint, statement.axes);
  }

  void PassTemporary(const Waiting& waiting) {
    const Statement temporary = d_.kernel().statements[waiting.temporary];
    Adjoint adjoint = Total(d_, GradientName(), waiting.parts);
    if (!temporary.value->IsFold()) adjoint.value = d_.Named(GradientName(), adjoint.value);
    Send(temporary.value, adjoint, temporary.axes);
  }

  void PassNode(Expr node, std::vector<Adjoint> parts) {
    if (node->IsAccess()) {
      // A sum that is still to be taken joins the one over the points that read an element.
      const auto is_summed = [](const Adjoint& part) { return part.summed.empty(); };
      const std::vector<Adjoint> summed = Filter(parts, is_summed);
      std::erase_if(parts, is_summed);
      if (!summed.empty()) parts.push_back(Total(d_, GradientName(), summed));
      for (Adjoint& part : parts) {
        node->op == Op::kLoad ? uses_[node->buffer()].push_back({node, std::move(part)})
                              : PassRead(node, std::move(part));
      }
    } else if (node->IsFold()) {
      PassFold(node, Total(d_, GradientName(), std::move(parts)));
    } else if (node->op == Op::kCast || (parts.size() == 1 && d_.IsLarge(node->vars))) {
      for (const Adjoint& part : parts) PassPointwise(node, part);
    } else {
      PassPointwise(node, Total(d_, GradientName(), std::move(parts)));
    }
  }

  void Pass(Expr operand, const Share& share, Cause cause, Adjoint adjoint, const Axes& axes) {
    if (share.value == nullptr) return;
    adjoint.value = share.value;
    for (Guard& guard : adjoint.guards) guard.pending |= !share.keeps_zero;
    if (share.test != nullptr) adjoint.Add({share.test, cause});
    Send(operand, std::move(adjoint), axes);
  }

  void PassPointwise(Expr node, const Adjoint& adjoint) {
    const Cause cause = node->op == Op::kSelect ? Cause::kSelect : Cause::kChoice;
    for (int i = 0; i < Count(node->args); ++i) {
      const Expr operand = node->args[i];
      if (!IsActive(operand)) continue;
      // Where that exp overflows, the plain rules would give 0 * inf.
      if (const Expr u = node->op == Op::kDiv && i == 1 ? LogisticExponent(operand) : nullptr) {
        const Expr one = d_.Number(1, node->type);
        const Expr share = d_.Apply(Op::kSub, {d_.Div(one, operand), one});
        Pass(u, {d_.Mul(d_.Mul(adjoint.value, d_.Known(node)), share)}, cause, adjoint, node->vars);
      } else if (node->op != Op::kMul || !PassFactor(node, i, adjoint)) {
        Pass(operand, ShareOfOperand(d_, node, i, adjoint.value), cause, adjoint, node->vars);
      }
    }
  }

  // In a contraction, a select around each product would be slow. So the gradient is just 0 there,
  // and so is each element of the other factor that no selected term has.
  bool PassFactor(Expr product, int position, Adjoint adjoint) {
    const Expr operand = product->args[position];
    const Expr other = product->args[1 - position];
    const Axes over = Except(product->vars, operand->vars);
    if (over.empty() || Except(product->vars, adjoint.value->vars).empty() ||
        std::ranges::any_of(adjoint.guards, &Guard::pending))
      return false;
    std::vector<Expr> tests;
    for (Guard& guard : adjoint.guards) {
      guard.pending = !Intersects(guard.test->vars, over);
      const bool is_void =
          !IsFromData(guard.test) && !Except(guard.test->vars, other->vars).empty();
      if (!guard.pending && guard.cause == Cause::kSelect && !is_void) tests.push_back(guard.test);
    }
    const Expr test = d_.All(tests);
    const Expr used = d_.Any(name_ + "_used", test, Except(test->vars, other->vars));
    adjoint.value = TermOfProduct(adjoint.value, d_.Where(used, other), over);
    Send(operand, std::move(adjoint), product->vars);
    return true;
  }

  // A scale leaves the sum, or joins a factor that is computed anyway, so that the incoming
  // gradient can be read where it lies.
  Expr TermOfProduct(Expr gradient, Expr factor, const Axes& over) const {
    if (!IsScaledLoad(gradient)) return d_.Mul(gradient, factor);
    const Expr load = gradient->args[0];
    const Expr scale = gradient->args[1];
    if (!Intersects(scale->vars, over))
      return d_.Apply(gradient->op, {d_.Mul(load, factor), scale});
    if (factor->op == Op::kRead && Except(scale->vars, factor->vars).empty())
      return d_.Mul(load, d_.Apply(gradient->op, {factor, scale}));
    return d_.Mul(gradient, factor);
  }

  void PassFold(Expr fold, Adjoint adjoint) {
    const Expr term = fold->args[0];
    const Axes over = fold->folded();
    const bool chooses = fold->reduction() == Op::kMax || fold->reduction() == Op::kMin;
    if (chooses) result_.compared.insert(d_.Known(fold)->temporary());
    if (chooses && fold->op == Op::kScan)
      return Send(LeadingTerm(d_, name_, fold), adjoint, fold->vars);
    Expr gradient = adjoint.Guarded(d_);
    if (term->op != Op::kMul || !IsScaledLoad(gradient))
      gradient = d_.Named(GradientName(), gradient);
    std::erase_if(adjoint.guards, [](const Guard& g) { return g.cause == Cause::kChoice; });
    for (Guard& guard : adjoint.guards) guard.pending = false;
    if (fold->op == Op::kScan) {
      const Expr test = d_.All(Map(std::exchange(adjoint.guards, {}), &Guard::test));
      const Expr used =
          test->Uses(over[0]) ? ScanBackwards(d_, name_ + "_used", Op::kMax, test, over[0]) : test;
      adjoint.Add({.test = used, .pending = false});
    } else if (fold->reduction() == Op::kAdd && fold->serial < forward_nodes_) {
      for (const auto& [test, voids_if] : rules_.Of(fold).voids)
        adjoint.Add({voids_if ? d_.Not(test) : test, Cause::kVoid, false});
    }
    Axes axes = fold->vars;
    Append(axes, Except(over, axes));
    Pass(term, ShareOfTerm(d_, name_, fold, gradient), Cause::kChoice, adjoint, axes);
  }

  Preimage PointsOf(const Use& use, const Axes& target) {
    Axes axes = use.access->vars;
    Append(axes, use.adjoint.summed);
    return {d_, IndicesOf(use.access), axes, target};
  }

  // The gradient of each element of what is read.
  Adjoint Gathered(const std::string& name, const Adjoint& adjoint, const Preimage& points) {
    Adjoint gathered = {.summed = points.searched()};
    std::vector<Expr> inner;
    for (Guard guard : adjoint.guards) {
      const Expr test = std::exchange(guard.test, points.At(guard.test));
      if (guard.pending && Intersects(guard.test->vars, gathered.summed)) {
        inner.push_back(test);
        guard.pending = false;
      }
      gathered.Add(guard);
    }
    for (const Expr test : points.Tests()) gathered.Add({.test = test, .pending = false});
    gathered.value = points.Term(name, adjoint.value, d_.All(inner));
    return Summed(d_, name, std::move(gathered));
  }

  void PassRead(Expr read, Adjoint adjoint) {
    const int id = read->temporary();
    const Statement temporary = d_.kernel().statements[id];
    const std::string name = "d_" + temporary.name;
    const Preimage points = PointsOf({read, adjoint}, temporary.axes);
    // Only an output takes a scatter, so the indices go on to the inputs.
    if (const Expr inlined = points.IsCostly() ? d_.Inlined(read) : nullptr) {
      adjoint = Summed(d_, name, std::move(adjoint));
      adjoint.Add({d_.All(d_.RangeTests(read))});
      return Send(inlined, std::move(adjoint), read->vars);
    }
    queue_
        .try_emplace({2 * temporary.value->depth + 1, id},
                     Waiting{.temporary = id, .name = temporary.name})
        .first->second.parts.push_back(Gathered(name, adjoint, points));
  }

  // Nothing if an index cannot be kept in range.
  std::optional<Statement> Scatter(const Use& use, int gradient) {
    const Param param = d_.kernel().params[gradient];
    Adjoint adjoint = Summed(d_, param.name, use.adjoint);
    std::vector<Expr> indices = IndicesOf(use.access);
    for (int dim = 0; dim < Count(indices); ++dim) {
      const std::vector<Expr> tests = d_.RangeTests(indices[dim], param.Length(dim));
      if (tests.empty() || IsFromData(indices[dim])) continue;
      adjoint.Add({d_.All(tests)});
      const Expr last =
          d_.Length(Formula::Apply(Op::kSub, param.Length(dim), Formula::Constant(1)));
      indices[dim] = d_.Apply(Op::kMin, {d_.Apply(Op::kMax, indices[dim], 0), last});
      if (!d_.RangeTests(indices[dim], param.Length(dim)).empty()) return std::nullopt;
    }
    return Statement{.name = param.name,
                     .axes = use.access->vars,
                     .value = adjoint.Guarded(d_),
                     .output = gradient,
                     .indices = indices,
                     .scatters = true,
                     .adds = true};
  }

  // Where the reads share out the elements, as those of x[2 * i] and x[2 * i + 1] do, each can
  // store its own gradient. False if they do not.
  bool WriteInParts(const std::vector<Use>& uses, int gradient) {
    const Kernel& all = d_.kernel();
    Kernel parts = {.params = all.params, .sizes = all.sizes, .axes = all.axes, .pool = all.pool};
    for (const Use& use : uses) {
      Statement store = {
          .axes = use.access->vars, .output = gradient, .indices = IndicesOf(use.access)};
      for (int dim = 0; dim < Count(store.indices); ++dim) {
        if (IsFromData(store.indices[dim]) || !IsAffine(parts, store, dim)) return false;
      }
      if (!d_.RangeTests(use.access).empty()) return false;
      store.written = ElementsWritten(parts, store);
      const auto is_apart = [&](const Statement& other) { return WriteApart(parts, other, store); };
      if (!WritesOnce(parts, store) || !std::ranges::all_of(parts.statements, is_apart))
        return false;
      parts.statements.push_back(std::move(store));
    }
    if (!parts.WritesAllOf(gradient)) return false;
    for (int i = 0; i < Count(uses); ++i) {
      parts.statements[i].value =
          Summed(d_, parts.params[gradient].name, uses[i].adjoint).Guarded(d_);
    }
    Append(result_.outputs, std::move(parts.statements));
    return true;
  }

  void WriteGradient(int input, int gradient) {
    const Param param = d_.kernel().params[gradient];
    const std::vector<Use>& uses = uses_[input];
    const std::vector<Statement> stores =
        Filter(forward_.outputs, [&](const Statement& s) { return s.output == input && !s.adds; });
    const Expr zero = d_.Zero(ComputeType(param.type));
    const bool in_place = given_.contains(input);
    if (in_place && uses.empty()) {
      for (Statement store : stores) {
        store.output = gradient;
        store.value = zero;
        result_.outputs.push_back(std::move(store));
      }
      return;
    }
    if (!in_place && uses.size() > 1 && WriteInParts(uses, gradient)) return;
    auto index_lists = Map(uses, [](const Use& use) { return IndicesOf(use.access); });
    Append(index_lists, Map(stores, &Statement::indices));
    const Axes target = AxesOver(d_, LengthsOf(param), index_lists);
    const std::vector<Expr> element = d_.kernel().AxisValues(target);
    // Where a buffer is updated in place, `+=` may not meet `=`.
    const bool only_adds = in_place && stores.empty();
    Expr total = zero;
    if (in_place && !only_adds) {
      total =
          d_.Where(d_.Not(IsOverwritten(d_, stores, target)), d_.Wide(d_.Load(gradient, element)));
    }
    std::vector<Statement> scatters;
    for (const Use& use : uses) {
      const Preimage points = PointsOf(use, target);
      const bool scatters_it =
          (!in_place || only_adds) && (points.IsCostly() || points.ComparesWithData());
      if (const auto scatter = scatters_it ? Scatter(use, gradient) : std::nullopt) {
        scatters.push_back(*scatter);
      } else {
        total = d_.Add(total, Gathered(param.name, use.adjoint, points).Guarded(d_));
      }
    }
    if (total != zero || (scatters.empty() && !only_adds)) {
      result_.outputs.push_back({.name = param.name,
                                 .axes = target,
                                 .value = total,
                                 .output = gradient,
                                 .indices = element,
                                 .scatters = only_adds,
                                 .adds = only_adds});
    }
    Append(result_.outputs, std::move(scatters));
  }

  Draft& d_;
  const Forward& forward_;
  const std::map<int, int>& given_;
  const std::map<int, int>& wanted_;
  const SumRules rules_;
  const int forward_nodes_;
  std::set<int> idle_;
  absl::flat_hash_map<Expr, bool> active_;
  // By twice the depth. A temporary comes between its reads and its value.
  std::map<std::pair<int, int>, Waiting, std::greater<>> queue_;
  std::map<int, std::vector<Use>> uses_;  // By input.
  std::string name_;
  Backward result_;
};

}  // namespace

Backward Reverse(Draft& draft, const Forward& forward, const std::map<int, int>& given,
                 const std::map<int, int>& wanted) {
  return ReversePass(draft, forward, given, wanted).Run();
}

}  // namespace ugtune::gradient
