#pragma once

#include <map>
#include <tuple>

#include "codegen/loops/loops.h"

namespace ugtune {

// Accesses that differ only in their constant offset, by that offset.
template <typename Access>
class Neighbours {
 public:
  // Each access spans `unit` elements, and offsets count in those.
  void Add(Builder& b, int buffer, Expr index, Expr mask, Access access, int unit = 1) {
    const auto [base, offset] = SplitOffset(b, index);
    const int64_t whole = FloorDiv(offset, unit);
    groups_[{buffer, base->serial, mask->serial, unit, offset - whole * unit}][whole] = access;
  }

  // Removes and returns the runs of consecutive offsets. `length` says how long a run must be to
  // start at an access, or 0.
  std::vector<std::vector<Access>> TakeRuns(const std::function<int64_t(const Access&)>& length) {
    std::vector<std::vector<Access>> runs;
    for (auto& [key, group] : groups_) {
      for (auto first = group.begin(); first != group.end();) {
        const int64_t wanted = length(first->second);
        std::vector<Access> run;
        auto next = first;
        for (;
             next != group.end() && Count(run) < wanted && next->first == first->first + Count(run);
             ++next) {
          run.push_back(next->second);
        }
        const bool whole = wanted > 1 && Count(run) == wanted;
        if (whole) runs.push_back(std::move(run));
        first = whole ? group.erase(first, next) : std::next(first);
      }
    }
    return runs;
  }

 private:
  std::map<std::tuple<int, int, int, int, int64_t>, std::map<int64_t, Access>> groups_;
};

}  // namespace ugtune
