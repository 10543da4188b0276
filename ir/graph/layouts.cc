#include "ir/graph/layouts.h"

#include <algorithm>
#include <functional>
#include <numeric>
#include <utility>

#include "base/util.h"

namespace ugtune::cut {
namespace {

using Order = std::vector<int>;

template <typename Key>
Order OrderedBy(size_t rank, const Key& key) {
  Order order(rank);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, key);
  return order;
}

// The axes of a product that only one operand moves along, if they are several: an image's pixels.
std::vector<Expr> PixelsOf(const Value& product) {
  const std::vector<int> folded = product.body->folded();
  const std::vector<Expr> operands = Filter(Reachable({product.body}), [&](Expr node) {
    return node->IsAccess() && Intersects(node->vars, folded);
  });
  std::vector<Expr> pixels;
  for (const Expr operand : operands) {
    std::vector<Expr> own = Filter(product.axes, [&](Expr axis) {
      return std::ranges::all_of(
          operands, [&](Expr other) { return other->Uses(axis) == (other == operand); });
    });
    if (own.size() > std::max<size_t>(pixels.size(), 1)) pixels = std::move(own);
  }
  return pixels;
}

class LayoutChooser {
 public:
  LayoutChooser(Flow& flow, const std::vector<Traits>& traits) : flow_(flow), traits_(traits) {}

  // A product runs its vectors along its weights' own axis, and other values follow their operands.
  Order ForWriter(int id) const {
    const Value& value = flow_.values[id];
    const size_t rank = value.axes.size();
    Order natural = OrderedBy(rank, std::identity());
    if (rank < 2) return natural;
    if (traits_[id].product) {
      const std::vector<Expr> pixels = PixelsOf(value);
      if (!Contains(pixels, value.axes.back())) return natural;
      // A batch stays outermost.
      return OrderedBy(rank, [&](int dim) {
        const bool is_batch = dim == 0 && rank > pixels.size() + 1;
        return !is_batch && !Contains(pixels, value.axes[dim]);
      });
    }
    for (const Expr read : traits_[id].reads) {
      const Order& given = orders_[read->temporary()];
      const auto place = [&](int dim) {
        const auto moves = [&](int other) { return read->args[other]->Uses(value.axes[dim]); };
        return std::ranges::find_if(given, moves) - given.begin();
      };
      const auto is_read = [&](Expr axis) { return read->Uses(axis); };
      if (!std::ranges::is_sorted(given) && std::ranges::all_of(value.axes, is_read))
        return OrderedBy(rank, place);
    }
    return natural;
  }

  Order ForReaders(const std::vector<Use>& uses, Order order) const {
    for (const Use& use : uses) {
      const Value& reader = flow_.values[use.stage];
      const std::vector<Expr> loops = reader.Loops();
      const std::vector<Expr> axes = IndexSpace::AxesIn(use.indices);
      // Dimensions that the reader takes as one axis, as heads are after attention, come together.
      const auto has_one_axis = [](Expr index) { return index->vars.size() == 1; };
      if (std::ranges::all_of(use.indices, has_one_axis) && axes.size() < use.indices.size()) {
        const Order joined = OrderedBy(order.size(), [&](int dim) {
          return IndexOf(loops, IndexSpace::AxesIn({use.indices[dim]})[0]);
        });
        if (joined.back() == order.back()) return joined;
      }
      // A convolution reads its channels innermost.
      if (!traits_[use.stage].product || !std::ranges::is_sorted(order)) continue;
      const std::vector<Expr> pixels = PixelsOf(reader);
      const auto is_pixel = [&](int dim) {
        return Intersects(IndexSpace::AxesIn({use.indices[dim]}), pixels);
      };
      if (std::ranges::count_if(order, is_pixel) >= 2 && is_pixel(order.back()))
        return OrderedBy(order.size(), [&](int dim) { return !is_pixel(dim); });
    }
    return order;
  }

  std::map<int, Memory> Choose(const Homes& homes, const Grouping& grouping) {
    std::map<int, Memory> memories = homes.of_value;
    for (int id = 0; id < Count(flow_.values); ++id) {
      Order order = ForWriter(id);
      if (memories.contains(id)) {
        order = memories[id].order;
      } else if (grouping.stored_by[id] >= 0 && !flow_.values[id].IsOutput()) {
        memories[id].order = order = ForReaders(grouping.loads[id], std::move(order));
      }
      orders_.push_back(std::move(order));
    }
    return memories;
  }

 private:
  Flow& flow_;
  const std::vector<Traits>& traits_;
  std::vector<Order> orders_;  // Of every value so far, stored or not.
};

}  // namespace

std::map<int, Memory> ChooseLayouts(Flow& flow, const std::vector<Traits>& traits,
                                    const Homes& homes, const Grouping& grouping) {
  return LayoutChooser(flow, traits).Choose(homes, grouping);
}

}  // namespace ugtune::cut
