#include "ir/reference/reference.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <limits>

#include "base/error.h"
#include "base/parallel.h"
#include "base/util.h"
#include "ir/kernel/uncut.h"

namespace ugtune {
namespace {

// What a lone evaluation costs in walking and allocating, counted in node evaluations.
constexpr int64_t kOverheadPerNode = 8;
// For fewer terms than these, weighing them, or seeking their period, would cost a tenth more.
constexpr int64_t kFewestSharedTerms = 256;
constexpr int64_t kFewestRepeatingTerms = 1 << 14;
// What a core takes on at once: several milliseconds.
constexpr int64_t kPieceWork = 1 << 20;
constexpr int64_t kMostPieces = 4096;

Bounded Stored(const void* array, int64_t index, DType type) {
  if (IsFloat(type)) return {.real = LoadReal(array, index, type)};
  return {.integer = LoadInt(array, index, type)};
}

Bounded FromBits(DType type, const Bounded& bits) {
  Bounded value = CastBounded(type, type, Stored(&bits.integer, 0, type));
  value.error += bits.error;
  return value;
}

std::shared_ptr<SumRules> RulesWithinStack(const Kernel& kernel) {
  if (DepthOf(kernel) > kMostDepth) {
    Refuse("`{}` is over {} operators deep, so only its parts can be checked", kernel.name,
           kMostDepth);
  }
  return std::make_shared<SumRules>(kernel);
}

}  // namespace

std::vector<int64_t> PointAt(const std::vector<int64_t>& extents, int64_t number) {
  std::vector<int64_t> point(extents.size());
  for (int i = Count(extents) - 1; i >= 0 && number > 0; --i) {
    point[i] = number % extents[i];
    number /= extents[i];
  }
  return point;
}

Reference::Reference(const Kernel& kernel, std::vector<const void*> inputs, bool tf32,
                     std::vector<int64_t> periods)
    : kernel_(kernel),
      inputs_(std::move(inputs)),
      tf32_(tf32),
      periods_(std::move(periods)),
      rules_(RulesWithinStack(kernel)) {
  for (size_t i = periods_.size(); i < kernel.params.size(); ++i)
    periods_.push_back(kernel.params[i].elements());
}

Reference::Reference(const Reference* trunk)
    : kernel_(trunk->kernel_),
      inputs_(trunk->inputs_),
      tf32_(trunk->tf32_),
      periods_(trunk->periods_),
      rules_(trunk->rules_),
      trunk_(trunk) {}

Reference Reference::Branch() const { return Reference(this); }

Bounded Reference::AsStored(DType type, const Bounded& value) {
  return IsNarrowFloat(type) ? CastBounded(type, DType::kF32, value) : value;
}

Bounded Reference::Evaluate(const Statement& statement, const std::vector<int64_t>& point) {
  return AsStored(statement.value->type, At(statement.value, statement.axes, point));
}

Reference::Batch Reference::BatchAt(const std::vector<int>& axes,
                                    const std::vector<int64_t>& point) const {
  Batch batch = {.axes = std::vector<std::vector<int64_t>>(kernel_.axes.size())};
  for (size_t i = 0; i < axes.size(); ++i) batch.axes[axes[i]] = {point[i]};
  return batch;
}

Reference::Batch Reference::BatchOf(const Terms& terms, int64_t first, int64_t rows) const {
  const std::vector<int>& over = terms.over;
  Batch batch = BatchAt(terms.node->vars, terms.point);
  std::vector<int64_t> next = PointAt(terms.extents, first);
  for (const int axis : over) batch.axes[axis].resize(rows);
  for (int64_t row = 0; row < rows; ++row) {
    for (size_t i = 0; i < over.size(); ++i) batch.axes[over[i]][row] = terms.origin[i] + next[i];
    for (int i = Count(over) - 1; i >= 0 && ++next[i] == terms.extents[i]; --i) next[i] = 0;
  }
  return batch;
}

Bounded Reference::At(Expr node, const std::vector<int>& axes, const std::vector<int64_t>& point) {
  Batch batch = BatchAt(axes, point);
  return Values(node, batch)[0];
}

const Reference::Column& Reference::Values(Expr node, Batch& batch) {
  if (const auto found = batch.known.find(node); found != batch.known.end()) return found->second;
  Column column = Compute(node, batch);
  work_ += Count(column) + kOverheadPerNode;
  return batch.known[node] = std::move(column);
}

Reference::Column Reference::Deciding(Expr node, Batch& batch) {
  if (node->op == Op::kRead && kernel_.ReadsInPlace(node))
    return Deciding(kernel_.statements[node->temporary()].value, batch);
  Column column = Values(node, batch);
  if (node->op != Op::kDiv) return column;
  const Column& a = Values(node->args[0], batch);
  const Column& b = Values(node->args[1], batch);
  for (size_t row = 0; row < column.size(); ++row)
    column[row] = DecidingQuotient(node->type, Row(a, row), Row(b, row));
  return column;
}

Reference::Column Reference::Compute(Expr node, Batch& batch) {
  size_t rows = 1;
  for (const int axis : node->vars) rows = std::max(rows, batch.axes[axis].size());
  const auto each_row = [rows](const auto& value_at) {
    Column column;
    column.reserve(rows);
    for (size_t row = 0; row < rows; ++row) column.push_back(value_at(row));
    return column;
  };
  switch (node->op) {
    case Op::kConst: return {{.real = node->real, .integer = node->integer}};
    case Op::kScalar: return {Stored(inputs_[node->buffer()], 0, node->type)};
    case Op::kVar:
      return each_row([&](size_t row) { return Bounded{.integer = batch.axes[node->var()][row]}; });
    case Op::kLoad:
    case Op::kRead: return Access(node, batch);
    case Op::kReduce:
    case Op::kScan:
    case Op::kArgReduce: {
      std::vector<int64_t> point(node->vars.size());
      return each_row([&](size_t row) {
        for (size_t i = 0; i < point.size(); ++i) point[i] = Row(batch.axes[node->vars[i]], row);
        if (node->op == Op::kReduce) return Fold(node, point);
        if (node->op == Op::kScan) return RunningFold(node, point);
        const Column& winners = Winners(node, point);
        return winners.size() == 1 ? winners[0]
                                   : Bounded{.integer = winners[0].integer, .error = INFINITY};
      });
    }
    default: break;
  }
  const DType type = node->args.back()->type;
  const bool decides = IsFloat(type) && (!IsFloat(node->type) || IsRounding(node->op));
  const Column first = decides ? Deciding(node->args[0], batch) : Column();
  const Column last = decides ? Deciding(node->args.back(), batch) : Column();
  const Column& a = decides ? first : Values(node->args[0], batch);
  const Column& b = decides ? last : Values(node->args.back(), batch);
  if (rules_->RoundsBeforeRescaling(node))
    return each_row([&](size_t row) { return RoundedAtAnyScale(node->type, Row(a, row)); });
  if ((node->op == Op::kExp || node->op == Op::kSigmoid) && rules_->RelaxesExp()) {
    return each_row([&](size_t row) {
      return ApplyBounded(node->op, type, WithBaseTwoError(Row(a, row)), {});
    });
  }
  if (node->op == Op::kCast)
    return each_row([&](size_t row) { return CastBounded(node->type, type, Row(a, row)); });
  if (node->op == Op::kBitcast)
    return each_row([&](size_t row) { return FromBits(node->type, Row(a, row)); });
  if (node->op == Op::kSelect) {
    const Column& chosen = Values(node->args[1], batch);
    return each_row([&](size_t row) {
      return SelectBounded(type, Row(a, row), Row(chosen, row), Row(b, row));
    });
  }
  return each_row(
      [&](size_t row) { return ApplyBounded(node->op, type, Row(a, row), Row(b, row)); });
}

Reference::Column Reference::Access(Expr node, Batch& batch) {
  // Read at its own axes, a temporary is just part of this expression.
  if (node->op == Op::kRead && kernel_.ReadsInPlace(node))
    return Values(kernel_.statements[node->temporary()].value, batch);
  const std::vector<int64_t> shape = kernel_.ShapeOf(node);
  std::vector<const Column*> columns;
  size_t rows = 1;
  for (const Expr arg : node->args) {
    columns.push_back(&Values(arg, batch));
    rows = std::max(rows, columns.back()->size());
  }
  Column result(rows);
  std::vector<int64_t> indices(shape.size());
  for (size_t row = 0; row < rows; ++row) {
    bool inside = true;
    bool known = true;
    int64_t flat = 0;
    for (size_t i = 0; i < shape.size(); ++i) {
      const Bounded& index = Row(*columns[i], row);
      indices[i] = index.integer;
      known &= index.error == 0;
      inside &= index.integer >= 0 && index.integer < shape[i];
      if (inside) flat = flat * shape[i] + index.integer;
    }
    if (!known) {
      result[row].error = std::numeric_limits<double>::infinity();
    } else if (inside) {
      result[row] = Element(node, indices, flat);
    } else if (node->padded()) {
      result[row] = Row(*columns.back(), row);
    } else {
      Broken("a read that was proven in range is not");
    }
  }
  return result;
}

Bounded Reference::Input(int param, int64_t element) const {
  const int64_t period = periods_[param];
  return Stored(inputs_[param], element < period ? element : element % period,
                kernel_.params[param].type);
}

Bounded Reference::Element(Expr access, const std::vector<int64_t>& indices, int64_t flat) {
  if (IsFinalRead(access)) return Final(access->buffer(), flat);
  if (access->op == Op::kLoad) return Input(access->buffer(), flat);
  if (const Bounded* known = Recall(&Reference::temporaries_, access->temporary(), flat))
    return *known;
  const Statement& temporary = kernel_.statements[access->temporary()];
  return temporaries_[access->temporary()][flat] = At(temporary.value, temporary.axes, indices);
}

Reference::Terms Reference::TermsAt(Expr node, const std::vector<int64_t>& point) const {
  const std::vector<int> over = node->folded();
  return {node, point, over, std::vector<int64_t>(over.size()), kernel_.Extents(over)};
}

int64_t Reference::FlatPoint(Expr node, const std::vector<int64_t>& point) const {
  int64_t flat = 0;
  for (size_t i = 0; i < point.size(); ++i)
    flat = flat * kernel_.axes[node->vars[i]].extent + point[i];
  return flat;
}

Bounded Reference::Fold(Expr node, const std::vector<int64_t>& point) {
  const int64_t flat = FlatPoint(node, point);
  if (const Bounded* known = Recall(&Reference::folds_, node, flat)) return *known;

  Terms terms = TermsAt(node, point);
  KeepLive(terms);
  const int64_t count = Product(terms.extents);
  const int64_t period = count < kFewestRepeatingTerms || count < kernel_.TermsOf(node)
                             ? count
                             : TermPeriod(kernel_, node, periods_);
  if (period == count) return folds_[node][flat] = FoldOnAllCores(terms, 0, count).Result();
  BoundedFold fold = FoldOnAllCores(terms, 0, count % period);
  BoundedFold cycles = FoldOnAllCores(terms, count % period, period);
  cycles.Merge(fold);
  for (int64_t left = count / period; left > 0; left /= 2, cycles.Merge(cycles)) {
    if (left % 2 == 1) fold.Merge(cycles);
  }
  return folds_[node][flat] = fold.Result();
}

void Reference::OnBranches(int64_t first, int64_t end, int64_t piece, const Task& task) {
  std::atomic<int64_t> work = 0;
  ParallelPieces(end - first, piece, [&](int64_t start, int64_t length) {
    Reference branch = Branch();
    task(branch, first + start, length);
    work += branch.work_;
  });
  work_ += work;
}

void Reference::InPieces(int64_t count, int64_t piece, const Task& task) {
  if (count > 0) task(*this, 0, std::min(count, piece));
  if (count > piece) OnBranches(piece, count, piece, task);
}

BoundedFold Reference::FoldOnAllCores(const Terms& terms, int64_t first, int64_t end) {
  if (end - first < kFewestSharedTerms) return FoldHere(terms, first, end);
  // The first term finds what they all share, so the second shows what each costs.
  BoundedFold fold = FoldHere(terms, first, first + 1);
  const int64_t before = work_;
  fold.Merge(FoldHere(terms, first + 1, first + 2));
  first += 2;
  const int64_t piece = std::max(CeilDiv(kPieceWork * kOverheadPerNode, work_ - before),
                                 CeilDiv(end - first, kMostPieces));
  if (end - first <= piece) {
    fold.Merge(FoldHere(terms, first, end));
    return fold;
  }
  std::vector<BoundedFold> parts(CeilDiv(end - first, piece), fold);
  OnBranches(first, end, piece, [&](Reference& branch, int64_t start, int64_t length) {
    parts[(start - first) / piece] = branch.FoldHere(terms, start, start + length);
  });
  for (const BoundedFold& part : parts) fold.Merge(part);
  return fold;
}

BoundedFold Reference::FoldHere(const Terms& terms, int64_t first, int64_t end) {
  const Expr node = terms.node;
  BoundedFold fold(node->reduction(), node->type, rules_->Of(node).depth);
  for (int64_t start = first; start < end; start += kBatchPoints) {
    const int64_t rows = std::min(kBatchPoints, end - start);
    Batch batch = BatchOf(terms, start, rows);
    AddTerms(node, batch, rows, fold);
    work_ += rows;
  }
  return fold;
}

void Reference::AddTerms(Expr node, Batch& batch, size_t rows, BoundedFold& fold) {
  const bool narrowed = tf32_ && node->op == Op::kReduce && node->reduction() == Op::kAdd &&
                        ComputeType(node->type) == DType::kF32;
  const SumRules::Sum& sum = rules_->Of(node);
  const Column& terms = Values(node->args[0], batch);
  for (size_t row = 0; row < rows; ++row) {
    const Bounded& term = Row(terms, row);
    if (!sum.masked || term.IsFinite()) {
      fold.Add(narrowed ? WithTf32Error(term) : term);
      continue;
    }
    const bool is_void = std::ranges::any_of(sum.voids, [&](const SumRules::Test& mask) {
      const Bounded& value = Row(Values(mask.test, batch), row);
      return value.error == 0 && (value.integer != 0) == mask.voids_if;
    });
    // The lowering may prove more terms void than these.
    is_void ? fold.Skip() : fold.Add({.real = term.real, .error = INFINITY});
  }
}

}  // namespace ugtune
