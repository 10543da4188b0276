#include <absl/container/flat_hash_map.h>
#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "base/util.h"
#include "ir/gradient/preimage.h"
#include "ir/gradient/steps.h"
#include "ir/kernel/fold_forms.h"
#include "ir/kernel/sizes.h"
#include "ir/kernel/uncut.h"

namespace ugtune::gradient {
namespace {

class ForwardReader {
 public:
  ForwardReader(const Kernel& source, Draft& draft) : source_(source), d_(draft) {}

  Forward Run() {
    for (int id = 0; id < Count(source_.statements); ++id) {
      const Statement& statement = source_.statements[id];
      if (statement.output < 0) {
        Temporary(id);
      } else if (statement.WritesAny()) {
        result_.outputs.push_back(Output(statement));
      }
    }
    return std::move(result_);
  }

 private:
  Statement Output(Statement statement) {
    const Statement* outer = std::exchange(owner_, &statement);
    for (Expr& index : statement.indices) index = Convert(index);
    Expr value = statement.value;
    // The store rounds it as well.
    if (value->op == Op::kCast && value->args[0]->type == DType::kF32 && !statement.adds &&
        IsNarrowFloat(value->type))
      value = value->args[0];
    statement.value = Convert(value);
    Axes unused = Except(statement.axes, statement.value->vars);
    for (const Expr index : statement.indices) unused = Except(unused, index->vars);
    // With a name, it can be read back from the output, and a `+=` keeps all its axes.
    if (!unused.empty() || (IsFloat(value->type) && statement.value->IsComputed())) {
      statement.value =
          d_.Define(statement.name + "_value", statement.axes, statement.value, unused.empty());
    }
    owner_ = outer;
    return statement;
  }

  int Temporary(int id) {
    if (moved_.contains(id)) return moved_[id];
    const Statement& statement = source_.statements[id];
    const Statement* outer = std::exchange(owner_, &statement);
    const Expr read = statement.value->IsFold()
                          ? Fold(statement.value, statement.name, false)
                          : d_.Define(statement.name, statement.axes, Convert(statement.value));
    owner_ = outer;
    return moved_[id] = read->temporary();
  }

  Expr Fold(Expr node, const std::string& name, bool minor) {
    const Expr term = Convert(node->args[0]);
    Node fold = Reduction(node->reduction(), term, d_.kernel().AxisValues(node->folded()));
    fold.op = node->op;
    if (node->op == Op::kArgReduce) fold.type = DType::kI64;
    const Expr value = d_.Intern(std::move(fold));
    // In its statement's order, which is its layout if it is saved.
    Axes axes = Filter(owner_->axes, [&](int axis) { return value->Uses(axis); });
    Append(axes, Except(value->vars, axes));
    const bool is_whole = !minor && d_.Known(value) == value && axes == owner_->axes;
    if (d_.Known(value) == value) d_.Define(name, axes, value, !is_whole);
    const Expr read = d_.Known(value);
    if (IsRecomputed(node)) result_.recomputed.insert(read->temporary());
    return minor || is_whole ? read : d_.Define(name, owner_->axes, read);
  }

  // Of several stores to one element, any may win, so the greatest does here.
  Expr AfterStore(const Statement& store, const Axes& target, Expr before) {
    const Preimage points(d_, store.indices, store.axes, target);
    const Expr reaches = d_.All(points.Tests());
    const DType type = before->type;
    const Expr least = IsFloat(type) ? d_.Number(RealIdentity(Op::kMax), type)
                                     : d_.Intern({.type = type, .integer = LimitsOf(type).min});
    const Expr stored =
        points.searched().empty()
            ? points.At(store.value)
            : d_.Fold(store.name + "_stored", Op::kReduce, Op::kMax,
                      d_.Select(reaches, points.At(store.value), least), points.searched());
    return d_.Select(IsOverwritten(d_, {store}, target), stored, before);
  }

  // A temporary that holds an output's final contents.
  int FinalContents(int output) {
    if (finals_.contains(output)) return finals_[output];
    const Param& param = source_.params[output];
    std::vector<Statement> stores =
        Filter(result_.outputs, [&](const Statement& s) { return s.output == output; });
    std::ranges::stable_sort(stores, {}, &Statement::adds);
    const Axes target = AxesOver(d_, LengthsOf(param), Map(stores, &Statement::indices));
    Expr value = d_.Wide(param.input ? d_.Load(output, d_.kernel().AxisValues(target))
                                     : d_.Zero(param.type));
    for (const Statement& store : stores) {
      if (!store.adds) {
        value = AfterStore(store, target, value);
        continue;
      }
      const Preimage points(d_, store.indices, store.axes, target);
      const Expr term = points.Term(param.name + "_term", store.value, d_.Bool(true));
      value = d_.Add(value, d_.Sum(param.name + "_added", term, points.searched()));
    }
    value = d_.Wide(d_.Cast(param.type, value));
    return finals_[output] = d_.Define(param.name + "_after", target, value)->temporary();
  }

  Expr Access(Expr node) {
    const auto indices = Map(IndicesOf(node), [&](Expr index) { return Convert(index); });
    int temporary = node->op == Op::kRead ? Temporary(node->temporary()) : -1;
    if (IsFinalRead(node)) temporary = FinalContents(node->buffer());
    const DType type = temporary < 0 ? node->type : d_.ValueOf(temporary)->type;
    const Expr fill = node->padded() ? Convert(node->args.back()) : nullptr;
    Expr constant = nullptr;
    if (fill != nullptr) {
      constant = fill->IsConst()
                     ? d_.Intern({.type = type, .integer = fill->integer, .real = fill->real})
                     : d_.Zero(type);
    }
    const Expr access = temporary < 0 ? d_.Load(node->buffer(), indices, constant)
                                      : d_.Read(temporary, indices, constant);
    if (fill == nullptr || fill->IsConst()) return d_.Wide(access);
    return d_.Select(d_.All(d_.RangeTests(access)), d_.Wide(access), fill);
  }

  Expr Convert(Expr node) {
    if (const auto found = converted_.find(node); found != converted_.end()) return found->second;
    const Expr result = ConvertAnew(node);
    return converted_[node] = result;
  }

  Expr ConvertAnew(Expr node) {
    if (node->IsAccess()) return Access(node);
    if (node->IsFold()) {
      return Fold(node,
                  fmt::format("{}_{}", owner_->name, FoldFormName(node->op, node->reduction())),
                  true);
    }
    Node copy = *node;
    for (Expr& arg : copy.args) arg = Convert(arg);
    if (node->op == Op::kNeg && IsFloat(node->type)) return d_.Neg(copy.args[0]);
    if (node->op == Op::kCast)
      return d_.Wide(d_.Cast(IsUnroundedCast(node) ? DType::kF32 : node->type, copy.args[0]));
    if (IsNarrowFloat(copy.type) && node->op != Op::kScalar && node->op != Op::kBitcast)
      copy.type = DType::kF32;
    const Expr value = d_.Wide(d_.Intern(std::move(copy)));
    const auto is_fold = [&](int id) { return d_.ValueOf(id)->IsFold(); };
    if ((node->op != Op::kRsqrt && node->op != Op::kSqrt) || d_.IsLarge(value->vars) ||
        value->vars.size() >= owner_->axes.size() ||
        std::ranges::none_of(TemporariesUnder(d_, {value}, std::not_fn(is_fold)), is_fold))
      return value;
    const Expr read = d_.Define(owner_->name + "_scale", value->vars, value, true);
    result_.scales.insert(read->temporary());
    return read;
  }

  const Kernel& source_;
  Draft& d_;
  Forward result_;
  const Statement* owner_ = nullptr;  // The one being read.
  std::map<int, int> moved_;
  std::map<int, int> finals_;  // By output.
  absl::flat_hash_map<Expr, Expr> converted_;
};

}  // namespace

Forward ReadForward(const Kernel& source, Draft& draft) {
  return ForwardReader(source, draft).Run();
}

Expr IsOverwritten(Draft& draft, const std::vector<Statement>& stores, const Axes& target) {
  Expr written = nullptr;
  for (const Statement& store : stores) {
    if (store.adds) continue;
    const Preimage points(draft, store.indices, store.axes, target);
    const Expr here = draft.Fold(store.name + "_written", Op::kReduce, Op::kMax,
                                 draft.All(points.Tests()), points.searched());
    written = written == nullptr ? here : draft.Apply(Op::kOr, {written, here});
  }
  return written == nullptr ? draft.Bool(false) : written;
}

}  // namespace ugtune::gradient
