#pragma once

#include <map>
#include <optional>

#include "ir/expr/builder.h"

namespace ugtune::ug {

// Answers questions on index expressions: by algebra where it can, and else by trying every point.
// The points that it tries for one kernel are limited, so that no input keeps it for long.
class IndexSolver {
 public:
  explicit IndexSolver(Builder& builder) : b_(builder) {}

  enum class Answer { kNever, kSometimes, kUnknown };
  struct Finding {
    Answer answer = Answer::kUnknown;
    std::map<int, Expr> point;  // Where it holds. Other variables can be 0.
  };
  Finding Find(Expr test);
  bool Never(Expr test) { return Find(test).answer == Answer::kNever; }

  struct Reach {
    Interval range;
    bool exact = true;  // If not, it may be too wide.
  };
  // Of `index` where `test` holds; nothing if it never does.
  std::optional<Reach> ReachOf(Expr index, Expr test);

  // The value of an i32 expression as an i64 one, in which arithmetic that cannot wrap is widened.
  Expr Widened(Expr value);

 private:
  // Calls `visit` with the value at each point where the test holds, until it gives false.
  // Gives false if the budget ran out first.
  bool Enumerate(Expr test, Expr value,
                 const std::function<bool(int64_t, const std::map<int, int64_t>&)>& visit);

  Builder& b_;
  int64_t work_ = 0;
  absl::flat_hash_map<Expr, Expr> widened_;
};

}  // namespace ugtune::ug
