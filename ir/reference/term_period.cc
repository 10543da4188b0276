#include "ir/reference/reference.h"

#include <map>
#include <numeric>
#include <set>

#include "base/util.h"
#include "ir/kernel/uncut.h"

namespace ugtune {
namespace {

// Finds the loads whose addresses advance steadily with a reduction's axes.
class LoadTracker {
 public:
  // What an index gains for one step along each of the reduction's axes.
  using Slope = std::vector<int64_t>;
  using MovingAxes = std::map<int, Slope>;

  LoadTracker(const Kernel& kernel, int rank) : kernel_(kernel), level_(rank) {}

  // True if the axes reach `root`'s value only through such loads.
  bool Repeats(Expr root, const MovingAxes& axes) {
    if (const auto found = known_.find({root, axes}); found != known_.end()) return found->second;
    const auto moves = [&](Expr node) {
      return std::ranges::any_of(node->vars, [&](int axis) { return axes.contains(axis); });
    };
    Slopes slopes;
    std::set<Expr> drifting;
    for (const Expr node :
         Reachable({root}, [&](Expr node) { return moves(node) && node->op != Op::kReduce; })) {
      bool repeats = true;
      if (!moves(node)) {
        slopes[node] = level_;
      } else if (node->op == Op::kVar) {
        slopes[node] = axes.at(node->var());
        repeats = false;
      } else if (node->op == Op::kReduce) {
        MovingAxes outer = axes;
        std::erase_if(outer, [&](const auto& axis) { return !node->Uses(axis.first); });
        repeats = Repeats(node->args[0], outer);
      } else if (node->IsAccess()) {
        repeats = AccessRepeats(node, slopes, drifting);
      } else {
        AddSlope(node, slopes);
        repeats = std::ranges::none_of(node->args, [&](Expr a) { return drifting.contains(a); });
      }
      if (!repeats) drifting.insert(node);
    }
    return known_[{root, axes}] = !drifting.contains(root);
  }

  // Each one's parameter, and the slope of its flat index.
  const std::set<std::pair<int, Slope>>& loads() const { return loads_; }

 private:
  using Slopes = std::map<Expr, Slope>;

  static Slope Combined(int64_t a_times, Slope a, int64_t b_times, const Slope& b) {
    for (size_t i = 0; i < a.size(); ++i) a[i] = a_times * a[i] + b_times * b[i];
    return a;
  }

  void AddSlope(Expr node, Slopes& slopes) const {
    const Expr a = node->args[0];
    const Expr b = node->args.back();
    // Within these limits, nothing has wrapped.
    if (node->type != DType::kI64 || !node->range.Within({-kMostElements, kMostElements}) ||
        !slopes.contains(a) || !slopes.contains(b))
      return;
    if (node->op == Op::kAdd || node->op == Op::kSub) {
      slopes[node] = Combined(1, slopes[a], node->op == Op::kAdd ? 1 : -1, slopes[b]);
    } else if (node->op == Op::kNeg) {
      slopes[node] = Combined(-1, slopes[a], 0, level_);
    } else if (node->op == Op::kMul && (a->IsConst() || b->IsConst())) {
      slopes[node] = Combined(b->IsConst() ? b->integer : 0, slopes[a],
                              a->IsConst() ? a->integer : 0, slopes[b]);
    }
  }

  // An index that is not steady, such as a gather's, must repeat by itself.
  bool AccessRepeats(Expr access, const Slopes& slopes, const std::set<Expr>& drifting) {
    const std::vector<int64_t> shape = kernel_.ShapeOf(access);
    Slope flat = level_;
    MovingAxes inner;
    for (size_t i = 0; i < access->args.size(); ++i) {
      const Expr arg = access->args[i];
      const bool is_index = i < shape.size();
      const bool steady = is_index && slopes.contains(arg) && arg->range.Within({0, shape[i] - 1});
      if (!steady && drifting.contains(arg)) return false;
      const Slope& slope = steady ? slopes.at(arg) : level_;
      if (is_index) flat = Combined(shape[i], flat, 1, slope);
      if (access->op == Op::kRead && slope != level_)
        inner[kernel_.statements[access->temporary()].axes[i]] = slope;
    }
    if (access->op == Op::kRead)
      return Repeats(kernel_.statements[access->temporary()].value, inner);
    loads_.emplace(access->buffer(), flat);
    return !IsFinalRead(access);
  }

  const Kernel& kernel_;
  const Slope level_;
  std::map<std::pair<Expr, MovingAxes>, bool> known_;
  std::set<std::pair<int, Slope>> loads_;
};

}  // namespace

int64_t TermPeriod(const Kernel& kernel, Expr reduction,
                   const std::vector<int64_t>& input_periods) {
  std::vector<int> over;
  for (size_t i = 1; i < reduction->args.size(); ++i) {
    if (reduction->args[i]->integer != 1) over.push_back(reduction->args[i]->var());
  }
  const std::vector<int64_t> extents = kernel.Extents(over);
  const int64_t terms = Product(extents);
  LoadTracker::MovingAxes axes;
  for (size_t i = 0; i < over.size(); ++i) (axes[over[i]] = LoadTracker::Slope(over.size()))[i] = 1;
  LoadTracker tracker(kernel, Count(over));
  if (terms == 0 || !tracker.Repeats(reduction->args[0], axes)) return terms;

  int64_t shortest = terms;
  int64_t terms_in_a_step = terms;
  for (size_t axis = 0; axis < over.size(); ++axis) {
    terms_in_a_step /= extents[axis];
    int64_t steps = 1;
    for (const auto& [param, slope] : tracker.loads()) {
      // The axes so far must act as one long axis.
      if (axis > 0 && slope[axis - 1] != Product({slope[axis], extents[axis]})) return shortest;
      const int64_t period = std::max<int64_t>(input_periods[param], 1);
      const int64_t own = period / std::gcd(period, slope[axis]);
      steps = Product({steps / std::gcd(steps, own), own});
    }
    shortest = std::min(shortest, Product({steps, terms_in_a_step}));
  }
  return shortest;
}

}  // namespace ugtune
