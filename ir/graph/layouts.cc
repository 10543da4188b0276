#include "ir/graph/layouts.h"

#include <algorithm>
#include <functional>
#include <numeric>
#include <optional>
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

Order Natural(size_t rank) { return OrderedBy(rank, std::identity()); }

// Unless its weights are packed once, a convolution that has fewer pixels than this for each
// channel is faster along its pixels. docs/graphs.md has the times.
constexpr double kFewestPixelsForAChannel = 2;
constexpr double kLongEnough = 16;  // For the widest vectors.

class LayoutChooser {
 public:
  LayoutChooser(Flow& flow, const std::vector<Traits>& traits) : flow_(flow), traits_(traits) {}

  std::map<int, Memory> Choose(const Homes& homes, const Grouping& grouping) {
    std::map<int, Memory> memories = homes.of_value;
    for (int id = 0; id < Count(flow_.values); ++id) {
      Order order = UnlessShort(id, ForWriter(id), Natural(flow_.values[id].axes.size()));
      if (memories.contains(id)) {
        order = memories[id].order;
      } else if (grouping.stored_by[id] >= 0 && !flow_.values[id].IsOutput()) {
        memories[id].order = order = UnlessShort(id, ForReaders(grouping.loads[id], order), order);
      }
      orders_.push_back(std::move(order));
    }
    return memories;
  }

 private:
  // `order`, unless it would put a short dimension last where `before` has a longer one.
  Order UnlessShort(int id, const Order& order, const Order& before) const {
    const auto last = [&](const Order& dims) {
      return std::min(flow_.space.Points({flow_.values[id].axes[dims.back()]}), kLongEnough);
    };
    return order == before || last(order) >= last(before) ? order : before;
  }

  // A product's axes that only one operand moves along, if they are several.
  struct Image {
    std::vector<Expr> pixels;
    bool channels_last = false;
  };

  Image ImageOf(int id) const {
    if (!traits_[id].product) return {};
    const Value& product = flow_.values[id];
    const std::vector<Expr>& operands = traits_[id].factors;
    Image image;
    for (const Expr operand : operands) {
      std::vector<Expr> own = Filter(product.axes, [&](Expr axis) {
        return std::ranges::all_of(
            operands, [&](Expr other) { return other->Uses(axis) == (other == operand); });
      });
      if (own.size() > std::max<size_t>(image.pixels.size(), 1)) image.pixels = std::move(own);
    }
    const auto is_constant = [&](Expr operand) {
      return operand->op == Op::kLoad ? flow_.whole.params[operand->buffer()].constant
                                      : traits_[operand->temporary()].constant;
    };
    const double pixels = flow_.space.Points(image.pixels);
    image.channels_last = std::ranges::any_of(operands, is_constant) ||
                          pixels >= kFewestPixelsForAChannel * traits_[id].points / pixels;
    return image;
  }

  // A product runs its vectors along its weights' own axis, and other values follow their operands.
  Order ForWriter(int id) const {
    const Value& value = flow_.values[id];
    const size_t rank = value.axes.size();
    if (rank < 2) return Natural(rank);
    if (traits_[id].product) {
      const Image image = ImageOf(id);
      if (!image.channels_last || !Contains(image.pixels, value.axes.back())) return Natural(rank);
      return OrderedBy(rank, [&](int dim) {
        const bool is_batch = dim == 0 && rank > image.pixels.size() + 1;
        return !is_batch && !Contains(image.pixels, value.axes[dim]);
      });
    }
    for (const Expr read : traits_[id].reads) {
      const Order& given = orders_[read->temporary()];
      const auto place = [&](int dim) {
        const auto moves = [&](int other) { return read->args[other]->Uses(value.axes[dim]); };
        const auto other = std::ranges::find_if(given, moves);
        const std::optional<int64_t> stride =
            other == given.end()
                ? 0
                : LongestStrideOf(Linear::Of(read->args[*other]), value.axes[dim]->var());
        return std::pair(other - given.begin(), -stride.value_or(0));
      };
      const auto is_read = [&](Expr axis) { return read->Uses(axis); };
      if (std::ranges::all_of(value.axes, is_read)) return OrderedBy(rank, place);
    }
    return Natural(rank);
  }

  // The order of the reader's loops, if that is a product or takes two dimensions as one axis, and
  // the last dimension stays. So the heads of attention come together for the product after it.
  std::optional<Order> AlongLoops(const Use& use, const Order& order) const {
    const bool product = traits_[use.stage].product;
    const std::vector<Expr> folded = flow_.values[use.stage].Folded();
    const auto is_plain = [&](Expr index) {
      const auto is_folded = [&](Expr axis) { return Contains(folded, axis); };
      const std::vector<Expr> axes = IndexSpace::AxesIn({index});
      return axes.size() == 1 || (product && !axes.empty() && std::ranges::all_of(axes, is_folded));
    };
    const bool joins = IndexSpace::AxesIn(use.indices).size() < use.indices.size();
    if (order.empty() || !std::ranges::all_of(use.indices, is_plain) || !(joins || product))
      return std::nullopt;
    const std::vector<Expr> loops = flow_.values[use.stage].Loops();
    Order along = OrderedBy(order.size(), [&](int dim) {
      return IndexOf(loops, IndexSpace::AxesIn({use.indices[dim]})[0]);
    });
    return along.back() == order.back() ? std::optional(std::move(along)) : std::nullopt;
  }

  Order ForReaders(const std::vector<Use>& uses, const Order& written) const {
    std::optional<Order> best;
    for (const Use& use : uses) {
      if (!best) best = AlongLoops(use, written);
      const Image image = ImageOf(use.stage);
      const auto is_pixel = [&](int dim) {
        return Intersects(IndexSpace::AxesIn({use.indices[dim]}), image.pixels);
      };
      if (written.empty() || !is_pixel(Count(written) - 1) ||
          std::ranges::count_if(written, is_pixel) < 2)
        continue;
      // Vectors along the pixels need them in a row, while those along channels take any input.
      if (!image.channels_last) return Natural(written.size());
      if (std::ranges::is_sorted(written))
        best = OrderedBy(written.size(), [&](int dim) { return !is_pixel(dim); });
    }
    return best.value_or(written);
  }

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
