#include "ir/canonical/expansion.h"

#include <absl/container/flat_hash_map.h>
#include <absl/container/inlined_vector.h>

#include <algorithm>
#include <utility>

#include "base/util.h"
#include "ir/kernel/limits.h"

namespace ugtune {
namespace {

// These take about 0.4 s where every index has a remainder.
constexpr int64_t kValuesForAnyKernel = 10'000;
constexpr int64_t kCopiesOfANode = 8;

// Follows the reads as inlining would, with a random number in place of each expression. Sums and
// products are those of the numbers, so the shifts of a stencil that cancel are seen to.
class InstanceCounter {
 public:
  explicit InstanceCounter(const Kernel& kernel) : kernel_(kernel) {}

  bool FindsTooMany() {
    for (const Statement& statement : kernel_.statements) {
      if (statement.WritesAny()) NumberOf(statement.value, {});
    }
    return Count(known_) > kMostNodes;
  }

 private:
  struct Place {
    absl::InlinedVector<std::pair<int, uint64_t>, 8> axes;
    uint64_t mask = 0;

    uint64_t At(int axis) const {
      const auto found = std::ranges::find(axes, axis, &std::pair<int, uint64_t>::first);
      return found == axes.end() ? Mix(axis) : found->second;
    }
  };

  uint64_t NumberOf(Expr node, const Place& place) {
    if (node->op == Op::kConst) return node->integer;
    if (node->op == Op::kVar) return place.At(node->var());
    if (Count(known_) > kMostNodes) return 0;
    uint64_t instance = Mix(node->serial, node->reads_memory ? place.mask : 0);
    for (const int axis : node->vars) instance = Mix(instance, place.At(axis));
    if (const auto found = known_.find(instance); found != known_.end()) return found->second;
    // A fold's term is written out once, wherever the fold is read.
    if (node->IsFold()) NumberOf(node->args[0], {});
    const uint64_t number = node->IsFold() ? instance : NumberAnew(node, place);
    known_.emplace(instance, number);
    return number;
  }

  uint64_t NumberAnew(Expr node, const Place& place) {
    absl::InlinedVector<uint64_t, 8> args;
    for (const Expr arg : node->args) args.push_back(NumberOf(arg, place));
    uint64_t number = node->integer;
    switch (node->op) {
      case Op::kRead: return NumberOfRead(node, args.data(), place.mask);
      case Op::kAdd: return args[0] + args[1];
      case Op::kSub: return args[0] - args[1];
      case Op::kMul: return args[0] * args[1];
      case Op::kAffine:
        for (size_t i = 0; i < args.size(); ++i) number += args[i] * node->ints[i];
        return number;
      default:
        number = Mix(static_cast<int>(node->op), node->id);
        for (const uint64_t arg : args) number = Mix(number, arg);
        return number;
    }
  }

  uint64_t NumberOfRead(Expr read, const uint64_t* indices, uint64_t mask) {
    const Statement& temporary = kernel_.statements[read->temporary()];
    Place inner = {.mask = mask};
    for (size_t i = 0; i < temporary.axes.size(); ++i) {
      inner.axes.emplace_back(temporary.axes[i], indices[i]);
      // The tests of a mask may come in any order.
      if (read->padded() && read->args[i]->op != Op::kVar) inner.mask += Mix(indices[i]);
    }
    return NumberOf(temporary.value, inner);
  }

  const Kernel& kernel_;
  absl::flat_hash_map<uint64_t, uint64_t> known_;  // By the hash of a node and its place.
};

}  // namespace

int MostExpandedValues(const Kernel& kernel) {
  if (!InstanceCounter(kernel).FindsTooMany()) return kMostNodes;
  return static_cast<int>(
      std::min<int64_t>(kValuesForAnyKernel + kCopiesOfANode * kernel.pool->size(), kMostNodes));
}

}  // namespace ugtune
