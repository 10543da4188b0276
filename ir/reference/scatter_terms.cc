#include "ir/reference/scatter_terms.h"

#include <algorithm>
#include <numeric>
#include <span>
#include <utility>

#include "base/error.h"
#include "base/util.h"

namespace ugtune {
namespace {

// In place of a slot.
constexpr int64_t kOutOfRange = -1;
constexpr int64_t kInDoubt = -2;
// Each costs about as much as a thousand others.
constexpr int64_t kMostDoubtfulPoints = 1 << 14;
constexpr int64_t kSteeredInAPiece = 1 << 14;
constexpr int64_t kLeadingPoints = 8;

// Sets one row of the columns of `axes` to the point that comes `number`th.
void SetPoint(const Kernel& kernel, const std::vector<int>& axes, int64_t number, int64_t row,
              std::vector<std::vector<int64_t>>& columns) {
  for (int i = Count(axes) - 1; i > 0; --i) {
    columns[axes[i]][row] = number % kernel.axes[axes[i]].extent;
    number /= kernel.axes[axes[i]].extent;
  }
  if (!axes.empty()) columns[axes[0]][row] = number;
}

}  // namespace

ScatterTerms::ScatterTerms(Reference& reference, const Statement& statement)
    : statement_(statement), shape_(reference.kernel_.params[statement.output].shape) {
  SortAxes(reference.kernel_);
  const std::vector<int64_t> slots = FindSlots(reference);
  lost_ = std::ranges::count(slots, kInDoubt) > kMostDoubtfulPoints;
  for (int64_t point = 0; point < std::ssize(slots) && !lost_; ++point) {
    if (slots[point] == kInDoubt) PlaceDoubtful(reference, point);
  }
  GroupBySlot(slots);
  ListStarts(slots);
}

void ScatterTerms::SortAxes(const Kernel& kernel) {
  const std::vector<Expr>& indices = statement_.indices;
  const auto uses = [&](int axis) {
    return std::ranges::count_if(indices, [axis](Expr index) { return index->Uses(axis); });
  };
  for (int dim = 0; dim < Count(shape_); ++dim) {
    const Expr index = indices[dim];
    if (index->op == Op::kVar && uses(index->var()) == 1) {
      carried_dims_.push_back(dim);
      carried_.extents.push_back(kernel.axes[index->var()].extent);
      carried_.strides.push_back(Product({shape_.begin() + dim + 1, shape_.end()}));
    } else {
      steered_dims_.push_back(dim);
      slot_count_ *= shape_[dim];
    }
  }
  for (const int axis : statement_.axes) {
    if (uses(axis) == 0) idle_.push_back(axis);
    if (std::ranges::any_of(steered_dims_, [&](int dim) { return indices[dim]->Uses(axis); }))
      steering_.push_back(axis);
  }
}

std::vector<int64_t> ScatterTerms::FindSlots(Reference& reference) const {
  const Kernel& kernel = reference.kernel_;
  const int64_t count = Product(kernel.Extents(steering_));
  if (count > UINT32_MAX)
    Refuse("`{}` is stored at {} indices, which are too many to check", statement_.name, count);
  std::vector<int64_t> slots(count);
  const auto find_batch = [&](Reference& evaluator, int64_t first, int64_t rows) {
    Reference::Batch batch = evaluator.BatchAt({}, {});
    for (const int axis : steering_) batch.axes[axis].resize(rows);
    for (int64_t row = 0; row < rows; ++row)
      SetPoint(kernel, steering_, first + row, row, batch.axes);
    for (const int dim : steered_dims_) {
      const Reference::Column& column = evaluator.Values(statement_.indices[dim], batch);
      for (int64_t row = 0; row < rows; ++row) {
        const Bounded& index = Reference::Row(column, row);
        int64_t& slot = slots[first + row];
        if (index.error == 0 && (index.integer < 0 || index.integer >= shape_[dim])) {
          slot = kOutOfRange;
        } else if (slot >= 0) {
          slot = index.error == 0 ? slot * shape_[dim] + index.integer : kInDoubt;
        }
      }
    }
  };
  reference.InPieces(
      count, kSteeredInAPiece, [&](Reference& branch, int64_t first, int64_t length) {
        for (int64_t at = first; at < first + length; at += Reference::kBatchPoints)
          find_batch(branch, at, std::min(Reference::kBatchPoints, first + length - at));
      });
  return slots;
}

void ScatterTerms::PlaceDoubtful(Reference& reference, int64_t point) {
  const Reference::Batch batch =
      reference.BatchAt(steering_, PointAt(reference.kernel_.Extents(steering_), point));
  std::vector<int64_t> slots = {0};
  for (const int dim : steered_dims_) {
    Reference::Column indices;
    reference.Explore(statement_.indices[dim], batch, indices);
    std::vector<int64_t> longer;
    for (const Bounded& index : indices) {
      lost_ |= index.error != 0;
      if (index.integer < 0 || index.integer >= shape_[dim]) continue;
      for (const int64_t slot : slots) AddUnique(longer, slot * shape_[dim] + index.integer);
    }
    slots = std::move(longer);
  }
  for (const int64_t slot : slots) doubtful_points_[slot].push_back(point);
}

void ScatterTerms::GroupBySlot(const std::vector<int64_t>& slots) {
  first_points_.resize(slot_count_ + 1);
  for (const int64_t slot : slots) {
    if (slot >= 0) ++first_points_[slot];
  }
  // Each is its slot's end at first, and its beginning once the points are in.
  std::partial_sum(first_points_.begin(), first_points_.end(), first_points_.begin());
  points_.resize(first_points_.back());
  for (int64_t point = std::ssize(slots) - 1; point >= 0; --point) {
    if (slots[point] >= 0) points_[--first_points_[slots[point]]] = point;
  }
}

void ScatterTerms::ListStarts(const std::vector<int64_t>& slots) {
  std::vector<int64_t> strides;
  for (const int dim : steered_dims_)
    strides.push_back(Product({shape_.begin() + dim + 1, shape_.end()}));
  std::vector<bool> listed(slot_count_);
  const auto list = [&](int64_t slot) {
    if (slot < 0 || listed[slot]) return;
    listed[slot] = true;
    int64_t& start = starts_.emplace_back();
    for (int i = Count(steered_dims_) - 1; i >= 0; slot /= shape_[steered_dims_[i--]])
      start += slot % shape_[steered_dims_[i]] * strides[i];
  };
  const int64_t count = std::ssize(slots);
  for (int64_t point = 0; point < std::min(count, kLeadingPoints); ++point) list(slots[point]);
  const int64_t leading = std::ssize(starts_);
  for (int64_t point = count - 1; point >= 0; --point) list(slots[point]);
  for (const auto& doubtful : doubtful_points_) list(doubtful.first);
  for (int64_t slot = 0; lost_ && slot < slot_count_; ++slot) list(slot);
  std::reverse(starts_.begin() + leading, starts_.end());
}

void ScatterTerms::ForEachTerm(Reference& reference, int64_t element,
                               const std::function<void(const Bounded&, bool)>& visit) const {
  const Kernel& kernel = reference.kernel_;
  const std::vector<int64_t> place = PointAt(shape_, element);
  Reference::Batch along = reference.BatchAt({}, {});
  for (size_t i = 0; i < carried_dims_.size(); ++i) {
    const int dim = carried_dims_[i];
    if (place[dim] >= carried_.extents[i]) return;
    along.axes[statement_.indices[dim]->var()] = {place[dim]};
  }
  if (lost_) return visit({.error = INFINITY}, false);

  const int64_t idle = Product(kernel.Extents(idle_));
  const auto visit_points = [&](std::span<const uint32_t> points, bool sure) {
    const int64_t count = std::ssize(points) * idle;
    for (int64_t first = 0; first < count; first += Reference::kBatchPoints) {
      const int64_t rows = std::min(Reference::kBatchPoints, count - first);
      Reference::Batch batch = along;
      for (const int axis : steering_) batch.axes[axis].resize(rows);
      for (const int axis : idle_) batch.axes[axis].resize(rows);
      for (int64_t row = 0; row < rows; ++row) {
        SetPoint(kernel, steering_, points[(first + row) / idle], row, batch.axes);
        SetPoint(kernel, idle_, (first + row) % idle, row, batch.axes);
      }
      const Reference::Column& terms = reference.Values(statement_.value, batch);
      for (int64_t row = 0; row < rows; ++row) visit(Reference::Row(terms, row), sure);
    }
    reference.work_ += count + Count(place);
  };
  int64_t slot = 0;
  for (const int dim : steered_dims_) slot = slot * shape_[dim] + place[dim];
  visit_points({points_.data() + first_points_[slot], points_.data() + first_points_[slot + 1]},
               true);
  if (const auto found = doubtful_points_.find(slot); found != doubtful_points_.end())
    visit_points(found->second, false);
}

}  // namespace ugtune
