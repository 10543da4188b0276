#include "tests/support/random_differentiable_kernel.h"

#include <fmt/format.h>

#include <algorithm>
#include <random>
#include <utility>
#include <vector>

#include "base/util.h"

namespace ugtune::test {
namespace {

using Words = std::vector<std::string>;

Words SmoothForms() {
  return {"({0} + {1})",
          "({0} - {1})",
          "({0} * {1})",
          "({0} * {1})",
          "({0} * {0})",
          "-({0})",
          "({0} / (2 + sin({1})))",
          "({0} / (1 + exp(-tanh({1}))))",
          "exp(cos({0}))",
          "exp2(erf({0}))",
          "expm1(sigmoid({0}))",
          "log(1 + abs({0}))",
          "log2(2 + tanh({0}))",
          "log1p(sigmoid({0}))",
          "sqrt(1 + pow({0}, 2))",
          "rsqrt(2 + cos({0}))",
          "pow(2 + sin({0}), tanh({1}))",
          "pow(tanh({0}), 3)",
          "atan2({0}, 2 + sin({1}))",
          "max({0}, {1})",
          "min({0}, 0.3)",
          "max({0}, 0)",
          "maximum({0}, {1})",
          "minimum({0}, {1})",
          "({0} * floor(tanh({1}) + 0.37))",
          "(({0} + 9.1) % (2 + sin({1})))",
          "mod({0} + 0.1, 2 + sin({1}))",
          "select({0} > 0.1, log({0}), {1})"};
}

// Of two axes.
Words IndexForms() {
  return {"{0}",
          "{0}",
          "{1}",
          "{0} + 1",
          "{0} + {1} - 1",
          "2 * {0} + {1} - 1",
          "4 * {0} + {1}",
          "{0} - {1}",
          "N - 1 - {0}",
          "{0} / 2",
          "{0} % 3",
          "({0} + {1}) / 2 % 2",
          "mod({0} - 2, N)",
          "floordiv({0} - 3, 2)",
          "{0} * N + {1}",
          "{0} * {1}",
          "min({0}, 2)",
          "1",
          "pad(ids[{0}], 0)",
          "at + {0}",
          "pad(ids[{0}], 0) + {1}"};
}

class DifferentiableMaker {
 public:
  explicit DifferentiableMaker(int seed) : random_(seed) {}

  std::string Kernel() {
    const std::string size = OneIn(2) ? "5 in 1..10" : "5";
    std::string body;
    for (int left = Below(4); left > 0; --left) {
      const Words axes = SomeAxes();
      const std::string name = fmt::format("t{}", left);
      body += fmt::format("  {}[{}] = {}\n", name, fmt::join(axes, ", "), Value(axes, 1));
      arrays_.emplace_back(name, axes);
    }
    const Words stores = {"y[i, j] = {}", "y[N - 1 - i, j] = {}", "y[i, 3 - j] += {}",
                          "y[ids[i], j] += {}", "y[i / 2, j % 2] += {}"};
    body += "  " + Fill(Any(stores), Value({"i", "j"}, 0)) + "\n";
    if (OneIn(3)) arrays_.emplace_back("after(y", Words{"i", "j"});
    const Words updates = {"state[k] = {}", "state[2 * k + 1] = {}", "state[at + k] = {}",
                           "state[pad(ids[k], 0)] += {}"};
    body += "  " + Fill(Any(updates), Value({"k"}, 1)) + "\n";
    return fmt::format(
        "size N = {}\nkernel random(a: f64[N, 4], b: f64[N], c: f64[3, 3], state: f64[7], "
        "ids: i32[N] in -1..6, at: i32 in -1..6) -> (y: f64[N, 4], state: f64[7]) {{\n"
        "  axis i: N, j: 4, k: 3, l: 3, m: N\n{}}}\n",
        size, body);
  }

 private:
  int Below(int count) { return static_cast<int>(random_() % count); }
  bool OneIn(int count) { return Below(count) == 0; }
  std::string Any(const Words& words) { return words[Below(Count(words))]; }
  static std::string Fill(const std::string& form, const std::string& a,
                          const std::string& b = "") {
    return fmt::format(fmt::runtime(form), a, b);
  }

  Words SomeAxes() {
    Words axes = {Any(axes_)};
    AddUnique(axes, Any(axes_));
    return axes;
  }

  std::string Index(const Words& axes) {
    const std::string form = Any(IndexForms());
    const std::string first = Any(axes);
    return Fill(form, first, Any(axes));
  }

  std::string Read(const Words& axes, int depth) {
    // The latest are the likeliest.
    const int first = Below(Count(arrays_));
    const auto [name, own] = arrays_[std::max(first, Below(Count(arrays_)))];
    const std::string close = name.starts_with("after") ? ")" : "";
    const auto is_bound = [&](const std::string& axis) { return Contains(axes, axis); };
    if (std::ranges::all_of(own, is_bound) && !OneIn(3))
      return fmt::format("{}[{}]{}", name, fmt::join(own, ", "), close);
    const Words indices = Map(own, [&](const std::string&) { return Index(axes); });
    const std::string fill = OneIn(8) ? Value(axes, depth + 1) : "0.25";
    return fmt::format("pad({}[{}]{}, {})", name, fmt::join(indices, ", "), close, fill);
  }

  std::string Value(Words axes, int depth) {
    const int kind = depth > 2 ? 0 : Below(10);
    if (kind < 2) return Read(axes, depth);
    if (kind < 5 && axes.size() < 3) {
      const std::string form =
          Any({"sum", "sum", "sum", "max", "min", "prod", "cumsum", "cumprod", "cummax", "cummin"});
      const std::string axis = Any(form.starts_with("cum") ? axes : axes_);
      AddUnique(axes, axis);
      return fmt::format("{}[{}](tanh({}))", form, axis, Value(axes, depth + 1));
    }
    const std::string a = Value(axes, depth + 1);
    const std::string b = Value(axes, depth + 1);
    if (kind > 5) return Fill(Any(SmoothForms()), a, b);
    const std::string test = Any(axes) + " <= " + Any({"0", "2", axes[0]});
    return fmt::format("select({}, {}, {})", test, a, OneIn(2) ? "0" : b);
  }

  std::mt19937 random_;
  const Words axes_ = {"i", "j", "k", "l", "m"};
  std::vector<std::pair<std::string, Words>> arrays_ = {
      {"state", {"k"}}, {"c", {"k", "l"}}, {"b", {"i"}}, {"a", {"i", "j"}}};
};

}  // namespace

std::string RandomDifferentiableKernel(int seed) { return DifferentiableMaker(seed).Kernel(); }

}  // namespace ugtune::test
