#include "ir/reference/reference.h"

#include <algorithm>
#include <atomic>
#include <limits>

#include "base/error.h"
#include "base/parallel.h"
#include "base/util.h"

namespace ugtune {
namespace {

constexpr int64_t kBatchPoints = 1024;
// What a lone evaluation costs in walking and allocating, counted in node evaluations.
constexpr int64_t kOverheadPerNode = 8;
// For fewer terms than these, weighing them, or seeking their period, would cost a tenth more.
constexpr int64_t kFewestSharedTerms = 256;
constexpr int64_t kFewestRepeatingTerms = 1 << 14;
// What a core takes on at once: several milliseconds.
constexpr int64_t kPieceWork = 1 << 20;
constexpr int64_t kMostPieces = 4096;

template <typename T>
const T& Row(const std::vector<T>& column, size_t row) {
  return column[column.size() == 1 ? 0 : row];
}

Bounded Stored(const void* array, int64_t index, DType type) {
  if (IsFloat(type)) return {.real = LoadReal(array, index, type)};
  return {.integer = LoadInt(array, index, type)};
}

Bounded FromBits(DType type, const Bounded& bits) {
  Bounded value = CastBounded(type, type, Stored(&bits.integer, 0, type));
  value.error += bits.error;
  return value;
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
      rules_(std::make_shared<SumRules>(kernel)) {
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

template <typename Table, typename Key>
const Bounded* Reference::Recall(Table Reference::* table, Key key, int64_t flat) const {
  if (const auto memory = (this->*table).find(key); memory != (this->*table).end()) {
    if (const auto found = memory->second.find(flat); found != memory->second.end())
      return &found->second;
  }
  return trunk_ == nullptr ? nullptr : trunk_->Recall(table, key, flat);
}

Bounded Reference::Evaluate(const Statement& statement, const std::vector<int64_t>& point) {
  const DType type = statement.value->type;
  const Bounded value = At(statement.value, statement.axes, point);
  return IsFloat(type) && SizeOf(type) == 2 ? CastBounded(type, DType::kF32, value) : value;
}

Bounded Reference::At(Expr node, const std::vector<int>& axes, const std::vector<int64_t>& point) {
  Batch batch = {.axes = std::vector<std::vector<int64_t>>(kernel_.axes.size())};
  for (size_t i = 0; i < axes.size(); ++i) batch.axes[axes[i]] = {point[i]};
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
    case Op::kReduce: {
      std::vector<int64_t> point(node->vars.size());
      return each_row([&](size_t row) {
        for (size_t i = 0; i < point.size(); ++i) point[i] = Row(batch.axes[node->vars[i]], row);
        return Fold(node, point);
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

Bounded Reference::Element(Expr access, const std::vector<int64_t>& indices, int64_t flat) {
  if (access->op == Op::kLoad) {
    const int64_t period = periods_[access->buffer()];
    return Stored(inputs_[access->buffer()], flat < period ? flat : flat % period, access->type);
  }
  if (const Bounded* known = Recall(&Reference::temporaries_, access->temporary(), flat))
    return *known;
  const Statement& temporary = kernel_.statements[access->temporary()];
  return temporaries_[access->temporary()][flat] = At(temporary.value, temporary.axes, indices);
}

Bounded Reference::Fold(Expr node, const std::vector<int64_t>& point) {
  int64_t flat = 0;
  for (size_t i = 0; i < point.size(); ++i)
    flat = flat * kernel_.axes[node->vars[i]].extent + point[i];
  if (const Bounded* known = Recall(&Reference::folds_, node, flat)) return *known;

  const int64_t terms = kernel_.TermsOf(node);
  const int64_t period =
      terms < kFewestRepeatingTerms ? terms : TermPeriod(kernel_, node, periods_);
  if (period == terms) return folds_[node][flat] = FoldOnAllCores(node, point, 0, terms).Result();
  BoundedFold fold = FoldOnAllCores(node, point, 0, terms % period);
  BoundedFold cycles = FoldOnAllCores(node, point, terms % period, period);
  cycles.Merge(fold);
  for (int64_t count = terms / period; count > 0; count /= 2, cycles.Merge(cycles)) {
    if (count % 2 == 1) fold.Merge(cycles);
  }
  return folds_[node][flat] = fold.Result();
}

BoundedFold Reference::FoldOnAllCores(Expr node, const std::vector<int64_t>& point, int64_t first,
                                      int64_t end) {
  if (end - first < kFewestSharedTerms) return FoldHere(node, point, first, end);
  // The first term finds what they all share, so the second shows what each costs.
  BoundedFold fold = FoldHere(node, point, first, first + 1);
  const int64_t before = work_;
  fold.Merge(FoldHere(node, point, first + 1, first + 2));
  first += 2;
  const int64_t piece = std::max(CeilDiv(kPieceWork * kOverheadPerNode, work_ - before),
                                 CeilDiv(end - first, kMostPieces));
  if (end - first <= piece) {
    fold.Merge(FoldHere(node, point, first, end));
    return fold;
  }
  std::vector<BoundedFold> parts(CeilDiv(end - first, piece), fold);
  std::atomic<int64_t> work = 0;
  ParallelPieces(end - first, piece, [&](int64_t start, int64_t length) {
    Reference branch = Branch();
    parts[start / piece] = branch.FoldHere(node, point, first + start, first + start + length);
    work += branch.work_;
  });
  work_ += work;
  for (const BoundedFold& part : parts) fold.Merge(part);
  return fold;
}

BoundedFold Reference::FoldHere(Expr node, const std::vector<int64_t>& point, int64_t first,
                                int64_t end) {
  const std::vector<int> over = node->folded();
  const std::vector<int64_t> extents = kernel_.Extents(over);
  std::vector<int64_t> next = PointAt(extents, first);
  BoundedFold fold(node->reduction(), node->type, rules_->Of(node).depth);
  for (int64_t start = first; start < end; start += kBatchPoints) {
    const int64_t rows = std::min(kBatchPoints, end - start);
    Batch batch = {.axes = std::vector<std::vector<int64_t>>(kernel_.axes.size())};
    for (size_t i = 0; i < point.size(); ++i) batch.axes[node->vars[i]] = {point[i]};
    for (const int axis : over) batch.axes[axis].resize(rows);
    for (int64_t row = 0; row < rows; ++row) {
      for (size_t i = 0; i < over.size(); ++i) batch.axes[over[i]][row] = next[i];
      for (int i = Count(over) - 1; i >= 0 && ++next[i] == extents[i]; --i) next[i] = 0;
    }
    AddTerms(node, batch, rows, fold);
    work_ += rows;
  }
  return fold;
}

void Reference::AddTerms(Expr node, Batch& batch, size_t rows, BoundedFold& fold) {
  const bool narrowed =
      tf32_ && node->reduction() == Op::kAdd && ComputeType(node->type) == DType::kF32;
  const bool masked = rules_->Of(node).masked;
  const Column& terms = Values(node->args[0], batch);
  std::vector<bool> is_void;
  for (size_t row = 0; row < rows; ++row) {
    const Bounded& term = Row(terms, row);
    if (!masked || term.IsFinite()) {
      fold.Add(narrowed ? WithTf32Error(term) : term);
      continue;
    }
    if (is_void.empty()) {
      is_void = rules_->VoidRows(node->args[0], rows, [&](Expr test, size_t at) {
        return Row(Values(test, batch), at).integer != 0;
      });
    }
    // The lowering may prove more terms void than these.
    is_void[row] ? fold.Skip() : fold.Add({.real = term.real, .error = INFINITY});
  }
}

}  // namespace ugtune
