#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <random>
#include <string>
#include <vector>

#include "base/util.h"
#include "ir/notation/notation.h"

namespace ugtune::test {

// A kernel as a front end for PyTorch writes one: a temporary for each of a random list of
// operators. It may have a run-time size, `T`.
class RandomGraph {
 public:
  explicit RandomGraph(int seed) : random_(seed) {
    sizes_ = Pick(3) == 0 ? fmt::format("size T = 3 in {}..6\n", Pick(2)) : "size T = 3\n";
    tensors_.push_back(Input({"2", "T", "4"}));
    for (int left = 6 + Pick(14); left > 0; --left) AddOperator();
    Output(tensors_.back());
    for (int left = Pick(4); left > 0; --left) Output(Any());
  }

  std::string Text() const {
    return fmt::format("{}kernel g({}) -> ({}) {{\n{}}}\n", sizes_, fmt::join(inputs_, ", "),
                       fmt::join(outputs_, ", "), body_);
  }
  Kernel Read() const { return ParseNotation(Text(), {.strides = strides_})[0]; }

 private:
  using List = std::vector<std::string>;
  struct Tensor {
    std::string name;
    List shape;
    bool after = false;

    std::string At(const List& indices) const {
      const std::string read = fmt::format("{}[{}]", name, fmt::join(indices, ", "));
      return after ? "after(" + read + ")" : read;
    }
  };

  int Pick(int count) { return static_cast<int>(random_() % count); }
  std::string OneOf(const List& options) { return options[Pick(Count(options))]; }
  Tensor Any() {
    const int back = Pick(Pick(3) == 0 ? Count(tensors_) : std::min(Count(tensors_), 2));
    return tensors_[Count(tensors_) - 1 - back];
  }

  std::string Axis(const std::string& length, int position) {
    const auto [entry, fresh] =
        axes_.try_emplace({length, position}, fmt::format("a{}", axes_.size()));
    if (fresh) body_ += fmt::format("  axis {}: {}\n", entry->second, length);
    return entry->second;
  }
  List Axes(const List& shape) {
    List axes;
    for (const std::string& length : shape) axes.push_back(Axis(length, Count(axes)));
    return axes;
  }
  static std::string Declared(const Tensor& tensor, const std::string& type) {
    return fmt::format("{}: {}[{}]", tensor.name, type, fmt::join(tensor.shape, ", "));
  }

  Tensor Input(const List& shape, const std::string& type = "f32", const std::string& range = "") {
    Tensor input = {fmt::format("x{}", inputs_.size()), shape};
    const bool fixed = std::ranges::none_of(shape, [](auto& n) { return Contains(n, 'T'); });
    inputs_.push_back((fixed && Pick(2) == 0 ? "const " : "") + Declared(input, type) + range);
    return input;
  }
  Tensor Updated(const List& shape) {
    Tensor state = {fmt::format("x{}", inputs_.size()), shape};
    inputs_.push_back(Declared(state, "f32"));
    outputs_.push_back(inputs_.back());
    return state;
  }
  Tensor Define(const List& shape, const std::string& value) {
    Tensor result = {fmt::format("t{}", temporaries_++), shape};
    const std::string target = result.At(Axes(shape));
    body_ += fmt::format("  {} = {}\n", target, value);
    return result;
  }
  void Add(const List& shape, const std::string& value) {
    tensors_.push_back(Define(shape, value));
  }

  void Output(const Tensor& x) {
    const Tensor y = {fmt::format("y{}", outputs_.size()), x.shape};
    const bool narrow = Pick(5) == 0;
    outputs_.push_back(Declared(y, narrow ? "bf16" : "f32"));
    if (x.shape.size() == 2 && Pick(2) == 0) strides_[y.name] = "1, (" + x.shape[0] + ") + 1";
    const List at = Axes(x.shape);
    body_ += fmt::format("  {} = {}({})\n", y.At(at), narrow ? "bf16" : "", x.At(at));
  }

  static List With(List list, int position, const std::string& item) {
    list[position] = item;
    return list;
  }
  static List Without(List list, int position) {
    list.erase(list.begin() + position);
    return list;
  }

  void AddOperator() {
    const Tensor x = Any();
    const int dim = Pick(Count(x.shape));
    switch (Pick(6)) {
      case 0: return AddPointwise(x, dim);
      case 1: return AddView(x, dim);
      case 2: return AddFold(x, dim);
      case 3: return AddProduct(x, dim);
      case 4: return Pick(2) == 0 ? AddPointwise(x, dim) : AddView(x, dim);
      default: return AddIndexed(x, dim);
    }
  }

  void AddPointwise(const Tensor& x, int dim) {
    const List at = Axes(x.shape);
    const Tensor alike = Filter(tensors_, [&](const Tensor& t) { return t.shape == x.shape; })[0];
    switch (Pick(5)) {
      case 0: return Add(x.shape, OneOf({"tanh(", "abs(", "-(", "sigmoid("}) + x.At(at) + ")");
      case 1: return Add(x.shape, x.At(at) + OneOf({" + ", " * ", " - "}) + alike.At(at));
      case 2: {
        const Tensor scale =
            Define({x.shape[dim]}, "exp(" + Input({x.shape[dim]}).At(Axes({x.shape[dim]})) + ")");
        return Add(x.shape, x.At(at) + " / " + scale.At({at[dim]}));
      }
      case 3: return Add(x.shape, fmt::format("select({} < 2, {}, 0)", at[dim], x.At(at)));
      default: {
        // Only the cast rounds.
        const Tensor cast = Define(x.shape, OneOf({"bf16(", "f16("}) + x.At(at) + ")");
        const Tensor more = Define(x.shape, cast.At(at) + OneOf({" * 1.1", "", " + 0.001"}));
        const std::string padded = more.At(With(at, dim, at[dim] + " - 1"));
        return Add(x.shape, OneOf({"f32(" + more.At(at) + ")", "f32(pad(" + padded + ", 0.1))"}));
      }
    }
  }

  void AddView(const Tensor& x, int dim) {
    const std::string& length = x.shape[dim];
    const int last = Count(x.shape) - 1;
    List shape = x.shape;
    const int choice = Pick(6);
    if (choice == 0) {
      std::swap(shape[dim], shape[last]);
      List at = Axes(shape);
      std::swap(at[dim], at[last]);
      return Add(shape, x.At(at));
    }
    if (choice == 1 && dim < last && !Contains(length + shape[dim + 1], '*') &&
        !Contains(length + shape[dim + 1], '+')) {
      const std::string inner = shape[dim + 1];
      shape = With(Without(shape, dim + 1), dim, length + " * " + inner);
      List at = Axes(shape);
      at.insert(at.begin() + dim + 1, at[dim] + " % " + inner);
      at[dim] += " / " + inner;
      return Add(shape, x.At(at));
    }
    const auto merged = std::ranges::find_if(shape, [](auto& n) { return Contains(n, '*'); });
    if (choice <= 3 && merged != shape.end() && !Contains(*merged, '+')) {
      const int place = static_cast<int>(merged - shape.begin());
      const std::string inner = merged->substr(4);
      merged->resize(1);
      shape.insert(merged + 1, inner);
      const List at = Axes(shape);
      return Add(shape, x.At(With(Without(at, place + 1), place,
                                  fmt::format("{} * {} + {}", at[place], inner, at[place + 1]))));
    }
    if (choice <= 3 && length == "4") {
      shape[dim] = OneOf({"1", "2"});
      const List at = Axes(shape);
      return Add(shape, x.At(With(at, dim, at[dim] + OneOf({" * 2", " + 2"}))));
    }
    if (length.size() == 1) shape[dim] = length + " + 1";
    const List at = Axes(shape);
    const std::string fill = OneOf({"0", "1.5", Input({}).At({})});
    Add(shape, fmt::format("pad({}, {})", x.At(With(at, dim, at[dim] + " - 1")), fill));
  }

  Tensor Reduced(const Tensor& x, int dim, const std::string& fold) {
    const List shape = With(x.shape, dim, "1");
    const std::string k = Axis(x.shape[dim], 9);
    return Define(shape, fmt::format("{}[{}]({})", fold, k, x.At(With(Axes(shape), dim, k))));
  }

  Tensor Softmax(const Tensor& x, int dim) {
    const List at = Axes(x.shape);
    const List row = With(at, dim, "0");
    const Tensor e =
        Define(x.shape, "exp(" + x.At(at) + " - " + Reduced(x, dim, "max").At(row) + ")");
    const Tensor total = Reduced(e, dim, "sum");
    if (Pick(4) == 0) Output(total);
    return Define(x.shape, e.At(at) + " / " + total.At(row));
  }

  void AddFold(const Tensor& x, int dim) {
    const List at = Axes(x.shape);
    switch (Pick(4)) {
      case 0: return tensors_.push_back(Reduced(x, dim, "sum"));
      case 1: return tensors_.push_back(Softmax(x, dim));
      case 2: return Add(x.shape, fmt::format("cumsum[{}]({})", at[dim], x.At(at)));
      default:
        const Tensor squares = Define(x.shape, x.At(at) + " * " + x.At(at));
        const std::string total = Reduced(squares, dim, "sum").At(With(at, dim, "0"));
        return Add(x.shape, fmt::format("{} * rsqrt({} + 0.5)", x.At(at), total));
    }
  }

  Tensor Product(const Tensor& x, int dim, const std::string& length, bool window) {
    const List shape = With(x.shape, dim, length);
    const List at = Axes(shape);
    const std::string k = Axis(x.shape[dim], 9);
    const std::string r = Axis("2", 8);
    const int along = (dim + 1) % Count(shape);
    if (window && along != dim) {
      const std::string read = x.At(With(With(at, dim, k), along, at[along] + " + " + r));
      const std::string weight = Input({length, x.shape[dim], "2"}).At({at[dim], k, r});
      return Define(shape, fmt::format("sum[{}, {}](pad({}, 0) * {})", k, r, read, weight));
    }
    const bool bytes = Pick(4) == 0;
    const std::string weight = Input({length, x.shape[dim]}, bytes ? "i8" : "f32").At({at[dim], k});
    return Define(shape, fmt::format("sum[{}]({} * (f32({}){}))", k, x.At(With(at, dim, k)), weight,
                                     bytes ? " * 0.1" : ""));
  }

  void AddProduct(const Tensor& x, int dim) {
    const int choice = Pick(4);
    Tensor y = Product(x, dim, OneOf({"4", "4", "3", "T"}), choice == 0);
    if (choice == 1) y = Product(Softmax(y, dim), dim, "4", false);
    tensors_.push_back(y);
  }

  void AddIndexed(const Tensor& x, int dim) {
    const List at = Axes(x.shape);
    const int choice = Pick(5);
    if (choice == 0) {
      const Tensor state = Updated(x.shape);
      body_ += fmt::format("  {0} = {0} * 0.5 + {1}\n", state.At(at), x.At(at));
      tensors_.push_back(state);
      return tensors_.push_back({state.name, state.shape, Pick(2) == 0});
    }
    const Tensor ids = Input({x.shape[dim]}, "i32", " in -1..5");
    const std::string id = ids.At({at[dim]});
    if (choice == 1) return Add(x.shape, "pad(" + x.At(With(at, dim, id)) + ", 0)");
    if (choice == 2) {
      const Tensor best = Reduced(Input(x.shape), dim, "argmax");
      return Add(x.shape, "pad(" + x.At(With(at, dim, best.At(With(at, dim, "0")))) + ", 0)");
    }
    Tensor cache = Updated(With(x.shape, dim, "4"));
    const std::string place =
        choice == 3 ? id : Input({}, "i32", " in -1..3").At({}) + " + " + at[dim];
    body_ += fmt::format("  {} {} {}\n", cache.At(With(at, dim, place)), choice == 3 ? "+=" : "=",
                         x.At(at));
    if (Pick(3) == 0) tensors_.push_back(cache);
    cache.after = true;
    tensors_.push_back(cache);
  }

  std::mt19937 random_;
  std::string sizes_;
  List inputs_;
  List outputs_;
  std::string body_;
  std::map<std::string, std::string> strides_;
  std::map<std::pair<std::string, int>, std::string> axes_;
  std::vector<Tensor> tensors_;
  int temporaries_ = 0;
};

}  // namespace ugtune::test
