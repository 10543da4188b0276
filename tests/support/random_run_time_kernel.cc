#include "tests/support/random_run_time_kernel.h"

#include <fmt/format.h>

#include <algorithm>
#include <random>
#include <vector>

#include "base/util.h"
#include "ir/notation/notation.h"

namespace ugtune::test {
namespace {

// Of the loops around one value, at the largest sizes. More would slow the emulator.
constexpr int64_t kMostDrawnPoints = 40'000;

// Each draw is a statement or a braced list, so that every compiler makes them in one order.
class RunTimeKernelMaker {
 public:
  explicit RunTimeKernelMaker(int seed) : random_(seed) {}

  void Make(RandomRunTimeKernel& kernel) {
    for (int axis = 0; axis < 4; ++axis) AddAxis();
    for (int count = OneIn(3) ? 2 : 1; count > 0; --count) OneIn(3) ? AddScatter() : AddOutput();
    // Each size needs an input to be read from, whether or not the draws gave it one.
    for (const std::string& size : size_names_) Input("i8", {size});
    std::vector<std::string> axes;
    for (int axis = 0; axis < Count(axes_); ++axis)
      axes.push_back(fmt::format("{}: {}", Name(axis), axes_[axis].length));
    kernel.text = fmt::format("{}kernel drawn({}) -> ({}) {{\n  axis {}\n{}}}\n", sizes_,
                              fmt::join(inputs_, ", "), fmt::join(outputs_, ", "),
                              fmt::join(axes, ", "), body_);
    kernel.strides = strides_;
  }

 private:
  using Axes = std::vector<int>;
  using Texts = std::vector<std::string>;
  struct DrawnAxis {
    std::string length;
    int64_t most = 0;
  };

  int Below(int n) { return static_cast<int>(random_() % n); }
  bool OneIn(int n) { return Below(n) == 0; }
  template <typename T>
  T Pick(const std::vector<T>& choices) {
    return choices[Below(Count(choices))];
  }
  template <typename T>
  void Shuffle(std::vector<T>& items) {
    for (int i = 1; i < Count(items); ++i) std::swap(items[i], items[Below(i + 1)]);
  }
  static std::string Fill(const std::string& form, Texts texts) {
    texts.resize(4);
    return fmt::format(fmt::runtime(form), texts[0], texts[1], texts[2], texts[3]);
  }
  static std::string At(const std::string& name, const Texts& indices) {
    return fmt::format("{}[{}]", name, fmt::join(indices, ", "));
  }
  static std::string Name(int axis) { return fmt::format("a{}", axis); }
  std::string Length(int axis) const { return axes_[axis].length; }
  Texts Lengths(const Axes& axes) const {
    return Map(axes, [&](int axis) { return Length(axis); });
  }

  void AddAxis() {
    const int64_t most = Pick<int>({5, 8, 16, 19, 32, 32, 48, 70, 300, 1100});
    const std::string name = fmt::format("S{}", axes_.size());
    if (OneIn(3)) {
      axes_.push_back({std::to_string(most), most});
    } else if (!size_names_.empty() && OneIn(3)) {
      const DrawnAxis other = Pick(axes_);
      const std::string form =
          Pick<std::string>({"{}", "{} + 1", "({} + 1) / 2", "max({} - 2, 0)"});
      sizes_ += fmt::format("size {} = {}\n", name, Fill(form, {other.length}));
      axes_.push_back({name, other.most + 1});
    } else {
      const int least = Pick<int>({0, 1, 1, 3});
      const int typical = least + Below(static_cast<int>(most) - least + 1);
      sizes_ += fmt::format("size {} = {} in {}..{}\n", name, typical, least, most + 1);
      size_names_.push_back(name);
      axes_.push_back({name, most});
    }
  }

  // Adds an axis to `axes` and gives it, or gives -1 if the loops would get too large.
  int Extend(Axes& axes) {
    const int64_t points = Product(Map(axes, [&](int axis) { return axes_[axis].most; }));
    const Axes fitting = Filter(Axes{0, 1, 2, 3}, [&](int axis) {
      return !Contains(axes, axis) && points * axes_[axis].most <= kMostDrawnPoints;
    });
    if (fitting.empty()) return -1;
    axes.push_back(Pick(fitting));
    return axes.back();
  }

  Axes SomeOf(const Axes& axes, int most) {
    Axes some = axes;
    if (OneIn(3)) Shuffle(some);
    while (Count(some) > most || (Count(some) > 1 && OneIn(4)))
      some.erase(some.begin() + Below(Count(some)));
    return some;
  }

  // A permuted, sliced, reversed or broadcast view of a dense buffer.
  void MayGiveStrides(const std::string& name, const Texts& shape, bool written) {
    if (shape.empty() || !OneIn(3)) return;
    std::vector<int> order;
    for (int dim = Count(shape) - 1; dim >= 0; --dim) order.push_back(dim);
    if (OneIn(2)) Shuffle(order);
    Texts strides(shape.size());
    std::string stride = OneIn(4) ? "2" : "1";
    for (const int dim : order) {
      strides[dim] = !written && OneIn(8) ? "0" : (OneIn(8) ? "-" : "") + stride;
      const int gap = Pick<int>({0, 0, 3, 8});
      stride = fmt::format("{} * ({} + {})", stride, shape[dim], gap);
    }
    strides_[name] = fmt::format("{}", fmt::join(strides, ", "));
  }

  std::string Input(const std::string& type, const Texts& shape, const std::string& range = "") {
    std::string name = fmt::format("x{}", inputs_.size());
    inputs_.push_back(fmt::format("{}: {}{}", name, At(type, shape), range));
    MayGiveStrides(name, shape, false);
    return name;
  }

  std::string Output(const std::string& type, const Texts& shape, bool in_place) {
    std::string name = fmt::format("y{}", outputs_.size());
    outputs_.push_back(fmt::format("{}: {}", name, At(type, shape)));
    if (in_place) inputs_.push_back(outputs_.back());
    MayGiveStrides(name, shape, true);
    return name;
  }

  std::string Temporary(const Axes& axes, const std::string& value) {
    std::string read = At(fmt::format("t{}", temporaries_++), Map(axes, Name));
    body_ += fmt::format("  {} = {}\n", read, value);
    return read;
  }

  // An integer from data, which is about as large as `length`, and at times outside it.
  std::string Position(const Axes& axes, const std::string& length) {
    const std::string range = Pick<std::string>({"", " in 0..{}", " in -2..{} + 3"});
    const std::string type = OneIn(3) ? "i64" : "i32";
    if (!axes.empty()) {
      const std::string name = Input(type, Lengths(axes), Fill(range, {length}));
      return fmt::format("i64({})", At(name, Map(axes, Name)));
    }
    inputs_.push_back(fmt::format("x{}: {}{}", inputs_.size(), type, Fill(range, {length})));
    return fmt::format("i64(x{})", inputs_.size() - 1);
  }

  std::string Load(const Axes& axes, const std::string& type) {
    const std::string name = Input(type, Lengths(axes));
    Texts indices = Map(axes, Name);
    if (axes.empty() || !OneIn(4)) return fmt::format("f32({})", At(name, indices));
    const int dim = Below(Count(axes));
    const std::string form = Pick<std::string>({"{1} - 1 - {0}", "{0} - 1", "{0} + 2", "{0} / 2",
                                                "mod({0} - 3, {1})", "min(max({2}, 0), {1} - 1)"});
    const std::string data =
        form.starts_with("min") ? Position({axes[dim]}, Length(axes[dim])) : "";
    indices[dim] = Fill(form, {indices[dim], Length(axes[dim]), data});
    return Fill(form.starts_with("{0} ") ? "f32(pad({}, 0))" : "f32({})", {At(name, indices)});
  }

  // A test that bounds axis `inner`, in the loops of `outer`.
  std::string Mask(const Axes& outer, int inner) {
    const std::string k = Name(inner);
    const int row = outer.empty() ? -1 : Pick(outer);
    switch (row < 0 ? 0 : Below(5)) {
      case 0: return Fill("{} {} {}", {k, OneIn(3) ? ">=" : "<", Position({}, Length(inner))});
      case 1: return Fill("{} < {}", {k, Position({row}, Length(inner))});
      case 2: return Fill("{} <= {} + {} - {}", {k, Name(row), Length(inner), Length(row)});
      case 3: return Fill("{} <= {} + {}", {k, Name(row), Position({}, Length(inner))});
      default:
        return Fill("i64({0}[{1}]) <= {2} & {2} < i64({0}[{1} + 1])",
                    {Input("i32", {Length(row) + " + 1"}), Name(row), k});
    }
  }

  std::string MayMask(const Axes& outer, int inner, const std::string& term, const char* fill) {
    return OneIn(2) ? term : Fill("select({}, {}, {})", {Mask(outer, inner), term, fill});
  }

  // Each factor lacks one of the outer axes, as in a matrix product.
  std::string Factors(const Axes& outer, int inner) {
    const std::string type = Pick<std::string>({"f32", "f32", "f16", "bf16"});
    Texts factors;
    for (int side = 0; side < 2; ++side) {
      Axes axes = outer;
      if (Count(axes) > side) axes.erase(axes.end() - 1 - side);
      axes.insert(OneIn(2) ? axes.end() : axes.begin(), inner);
      factors.push_back(Load(axes, type));
    }
    return Fill("{} * {}", factors);
  }

  std::string Reduction(const Axes& outer, int depth) {
    Axes axes = outer;
    const int inner = Extend(axes);
    if (inner < 0) return Load(SomeOf(outer, 3), "f32");
    const std::string k = Name(inner);
    switch (Below(7)) {
      case 0:
      case 1: return Fill("sum[{}]({})", {k, MayMask(outer, inner, Factors(outer, inner), "0")});
      case 2:
        return Fill("max(max[{}]({}), -9)", {k, MayMask(outer, inner, Real(axes, depth), "-inf")});
      case 3:
        return Fill("f32({}[{}]({}))",
                    {OneIn(2) ? "argmax" : "argmin", k,
                     MayMask(outer, inner, Load(axes, OneIn(3) ? "i8" : "f32"), "-inf")});
      case 4: {  // Attention: the scores lack the last outer axis, and the values the others.
        const Axes rows(outer.begin(), outer.end() - (Count(outer) > 1 ? 1 : 0));
        Axes scored = rows;
        scored.push_back(inner);
        const std::string score =
            Temporary(scored, MayMask(rows, inner, Real(scored, depth), "-inf"));
        const std::string top = Temporary(rows, Fill("max[{}]({})", {k, score}));
        const std::string weight = Temporary(scored, Fill("exp({} - {})", {score, top}));
        const Axes valued = Count(outer) > 1 ? Axes{inner, outer.back()} : Axes{inner};
        return Fill("(sum[{0}]({1} * {2}) / sum[{0}]({1}))", {k, weight, Load(valued, "f32")});
      }
      default: return Fill("sum[{}]({})", {k, MayMask(outer, inner, Real(axes, depth), "0")});
    }
  }

  std::string Real(const Axes& axes, int depth) {
    const auto operand = [&] { return Real(axes, depth + 1); };
    const int axis = axes.empty() ? -1 : Pick(axes);
    switch (depth > 2 ? 0 : Below(depth == 0 ? 14 : 10)) {
      case 0:
      case 1:
      case 2: {
        const Axes some = SomeOf(axes, 3);
        return Load(some, OneIn(6) ? "f16" : "f32");
      }
      case 3:
      case 4: {
        const std::string form = Pick<std::string>({"({} + {})", "({} * {})", "({} - tanh({}))"});
        return Fill(form, {operand(), operand()});
      }
      case 5: return Fill("({} / ({} + 1))", {operand(), Length(Below(4))});
      case 6: {
        if (axis < 0) break;
        const std::string scan = Pick<std::string>({"cumsum", "cumsum", "cummax", "cummin"});
        return Fill("{}[{}]({})", {scan, Name(axis), operand()});
      }
      case 7:
        if (axis < 0) break;
        return MayMask(Filter(axes, [&](int other) { return other != axis; }), axis, operand(),
                       "0");
      case 8: {  // Shared along a row, as a norm's mean is.
        const Axes rows = Filter(axes, [&](int other) { return other != axis; });
        return Fill("({} - {})", {operand(), Temporary(rows, Reduction(rows, depth + 1))});
      }
      default: break;
    }
    return Reduction(axes, depth + 1);
  }

  Axes OwnAxes(int least) {
    Axes axes;
    for (int count = std::max(least, Pick<int>({0, 1, 1, 2, 2, 2, 3})); count > 0; --count)
      Extend(axes);
    return axes;
  }

  void AddOutput() {
    const Axes axes = OwnAxes(0);
    const bool in_place = OneIn(5);
    const std::string name = Output("f32", Lengths(axes), in_place);
    std::string value = Real(axes, 0);
    Texts indices = Map(axes, Name);
    if (in_place) value += " + " + At(name, indices);
    if (!axes.empty() && OneIn(8)) indices[0] = Fill("{} - 1 - {}", {Length(axes[0]), indices[0]});
    body_ += fmt::format("  {} = {}\n", At(name, indices), value);
  }

  void AddScatter() {
    const Axes axes = OwnAxes(1);
    const bool adds = !OneIn(3);
    const bool counts = OneIn(3);
    const std::string slots = OneIn(2) ? Length(Below(4)) : Pick<std::string>({"7", "256"});
    // The first axes choose the slot, and the rest are columns, or for `+=` may be left out.
    const auto middle = axes.begin() + 1 + (Count(axes) > 1 && OneIn(3) ? 1 : 0);
    Axes columns(middle, axes.end());
    if (adds && !columns.empty() && OneIn(4)) columns.pop_back();
    const bool appends = middle == axes.begin() + 1 && OneIn(4);
    const std::string slot = appends ? Position({}, slots) + " + " + Name(axes[0])
                                     : Position({axes.begin(), middle}, slots);
    Texts shape = Lengths(columns);
    Texts indices = Map(columns, Name);
    const int dim = OneIn(4) ? Count(columns) : 0;
    shape.insert(shape.begin() + dim, slots);
    indices.insert(indices.begin() + dim, slot);
    const std::string name = Output(counts ? "i32" : "f32", shape, adds || OneIn(2));
    std::string value = "1";
    if (!counts) {
      value = Real(axes, 1);
    } else if (OneIn(2)) {
      value = fmt::format("i32({})", Load(SomeOf(axes, 3), "i8"));
    }
    body_ += fmt::format("  {} {} {}\n", At(name, indices), adds ? "+=" : "=", value);
  }

  std::mt19937 random_;
  std::vector<DrawnAxis> axes_;
  Texts size_names_;  // Of those with a range.
  std::string sizes_;
  Texts inputs_;
  Texts outputs_;
  std::string body_;
  std::map<std::string, std::string> strides_;
  int temporaries_ = 0;
};

}  // namespace

RandomRunTimeKernel::RandomRunTimeKernel(int seed) {
  RunTimeKernelMaker(seed).Make(*this);
  for (const auto& [name, layout] : strides)
    text += fmt::format("# --strides '{}={}'\n", name, layout);
}

Kernel RandomRunTimeKernel::Read() const { return ParseNotation(text, {.strides = strides})[0]; }

}  // namespace ugtune::test
