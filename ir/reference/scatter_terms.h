#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <vector>

#include "ir/reference/reference.h"

namespace ugtune {

// The terms of one statement that scatters, by the element that they go to.
//
// A dimension whose index is an axis of its own, like c in `y[ids[t], c]`, is carried along. The
// others together pick a slot. Indices are evaluated once, and only over the axes that steer those.
class ScatterTerms {
 public:
  // The statement must outlive this object.
  ScatterTerms(Reference& reference, const Statement& statement);

  const Statement& statement() const { return statement_; }
  // The elements that terms may go to are `carried`, from each of `starts`. Those of the first and
  // the last terms are at the ends of that list.
  const Strided& carried() const { return carried_; }
  const std::vector<int64_t>& starts() const { return starts_; }

  // Visits each term of a flat element. One is not `sure` if its index comes from an inexact float,
  // and might send it elsewhere.
  void ForEachTerm(Reference& reference, int64_t element,
                   const std::function<void(const Bounded& term, bool sure)>& visit) const;

 private:
  void SortAxes(const Kernel& kernel);
  // The slot of each steering point.
  std::vector<int64_t> FindSlots(Reference& reference) const;
  void PlaceDoubtful(Reference& reference, int64_t point);
  void GroupBySlot(const std::vector<int64_t>& slots);
  void ListStarts(const std::vector<int64_t>& slots);

  const Statement& statement_;
  const std::vector<int64_t> shape_;
  Strided carried_;
  std::vector<int> carried_dims_;
  std::vector<int> steered_dims_;
  int64_t slot_count_ = 1;
  std::vector<int> steering_;  // The axes in the indices of the steered dimensions.
  std::vector<int> idle_;      // Those in no index.
  // The points of the steering axes, by slot; and where each slot's begin, with one more at the
  // end.
  std::vector<uint32_t> points_;
  std::vector<uint32_t> first_points_;
  std::map<int64_t, std::vector<uint32_t>> doubtful_points_;  // By each slot that they may go to.
  bool lost_ = false;                                         // Some term may go anywhere.
  std::vector<int64_t> starts_;
};

}  // namespace ugtune
