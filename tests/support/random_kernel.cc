#include "tests/support/random_kernel.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <map>
#include <numeric>
#include <random>
#include <vector>

#include "base/util.h"

namespace ugtune::test {
namespace {

constexpr int kRandomAxes = 4;
constexpr int kRandomBuffers = 5;
constexpr int kRandomLength = 60;

// `form` is a format with a {} for each operand.
struct Term {
  enum class Kind { kPlain, kCommutes, kCompares, kAxis, kLoad, kReduce };
  std::string form;
  std::vector<Term> operands;
  Kind kind = Kind::kPlain;
  std::vector<int> ids;   // An axis, a buffer, or the reduced axes.
  bool is_value = false;  // Of a type that its text shows, so it can be a temporary.

  std::vector<int> FreeAxes() const {
    std::vector<int> axes = kind == Kind::kAxis ? ids : std::vector<int>{};
    for (const Term& operand : operands) {
      for (const int axis : operand.FreeAxes()) {
        if (kind != Kind::kReduce || !Contains(ids, axis)) AddUnique(axes, axis);
      }
    }
    return axes;
  }
};

class TermMaker {
 public:
  TermMaker(int seed, int mutation) : random_(seed), mutation_(mutation) {}

  // The mutation changes one choice that decides nothing of the shape of the tree.
  int Choose(int n) { return (Below(n) + (++choices_ == mutation_ ? 1 : 0)) % n; }
  int Below(int n) { return static_cast<int>(random_() % n); }

  Term Real(const std::vector<int>& axes, int depth) {
    using enum Term::Kind;
    std::vector<Term>& seen = seen_[axes];
    if (!seen.empty() && Below(7) == 0) return seen[Below(Count(seen))];
    const auto real = [&] { return Real(axes, depth + 1); };
    Term term;
    switch (depth > 3 ? 0 : Below(12)) {
      case 0:
      case 1: term = Load(axes); break;
      case 2:
      case 3:
      case 4:
        term = {std::array{"({} + {})", "({} * {})", "({} * {})", "max({}, {})"}[Choose(4)],
                {real(), real()},
                kCommutes};
        break;
      case 5:
        term = {std::array{"({} - {})", "({} / (2.0 + abs({})))"}[Choose(2)], {real(), real()}};
        break;
      case 6:
        term = {std::array{"tanh({})", "exp(min({}, 2.0))", "(-{})", "f32(bf16({}))",
                           "f32(i8({} * 9.0) / 2)"}[Choose(5)],
                {real()}};
        break;
      case 7:
        term = {std::array{"({} + {})", "({} * {})"}[Choose(2)],
                {real(), {fmt::format("{}.5", Choose(3))}},
                kCommutes};
        break;
      case 8:
        term = {"select({}, {}, {})",
                {Test(axes, depth), real(), Below(2) == 0 ? Term{"0.0"} : real()}};
        break;
      default: term = Reduction(axes, depth); break;
    }
    term.is_value = true;
    seen_[axes].push_back(term);
    return term;
  }

 private:
  Term Sum(const std::vector<int>& axes) {
    Term sum = {std::to_string(Choose(3))};
    for (const int axis : axes) {
      if (Below(4) == 0) continue;
      const Term scaled = {"({} * {})",
                           {{"", {}, Term::Kind::kAxis, {axis}},
                            {std::to_string(std::array{1, 1, 2, 6, 7}[Choose(5)])}},
                           Term::Kind::kCommutes};
      sum = {"({} + {})", {sum, scaled}, Term::Kind::kCommutes};
    }
    return sum;
  }

  Term Index(const std::vector<int>& axes) {
    if (Below(4) > 0) return Sum(axes);
    return {fmt::format("({{}} {} {} + {{}})", Choose(2) == 0 ? '/' : '%',
                        std::array{2, 3, 6, 7}[Choose(4)]),
            {Sum(axes), Sum(axes)}};
  }

  Term Load(const std::vector<int>& axes) {
    const Term index = Below(5) == 0 ? Term{"{} - 3", {Index(axes)}} : Index(axes);
    return {"", {index}, Term::Kind::kLoad, {Choose(kRandomBuffers)}};
  }

  Term Test(const std::vector<int>& axes, int depth) {
    using enum Term::Kind;
    if (Below(4) == 0) return {"<", {Real(axes, depth + 2), Real(axes, depth + 2)}, kCompares};
    if (Below(3) == 0)
      return {Choose(3) == 0 ? "({} | {})" : "({} & {})",
              {Test(axes, depth + 1), Test(axes, depth + 1)},
              kCommutes};
    if (Below(4) == 0)
      return {"<",
              {{fmt::format("{{}} % {}", 7 + Choose(2)), {Sum(axes)}}, {std::to_string(Choose(7))}},
              kCompares};
    Term test = {
        Choose(2) == 0 ? "<" : "<=", {Index(axes), {std::to_string(Choose(12))}}, kCompares};
    if (Choose(2) == 0) std::swap(test.operands[0], test.operands[1]);
    return test;
  }

  Term Reduction(std::vector<int> axes, int depth) {
    if (axes.size() > 2) return Load(axes);
    std::vector<int> over = {Below(kRandomAxes)};
    if (Below(3) == 0) AddUnique(over, Below(kRandomAxes));
    for (const int axis : over) AddUnique(axes, axis);
    return {std::array{"sum", "sum", "max", "min"}[Choose(4)],
            {Real(axes, depth + 1)},
            Term::Kind::kReduce,
            over};
  }

  std::mt19937 random_;
  int mutation_;
  int choices_ = 0;
  std::map<std::vector<int>, std::vector<Term>> seen_;
};

class Speller {
 public:
  explicit Speller(int spelling) : spelling_(spelling), random_(spelling) {}

  std::string Name(char kind, int id) const { return fmt::format("{}{}_{}", kind, id, spelling_); }
  bool Sometimes(int one_in) { return spelling_ != 0 && random_() % one_in == 0; }
  template <typename T>
  std::vector<T> Shuffled(std::vector<T> items) {
    if (spelling_ != 0) std::ranges::shuffle(items, random_);
    return items;
  }

  std::string Axes(const std::vector<int>& axes, bool may_add_unit) {
    std::vector<std::string> names;
    names.reserve(axes.size() + 1);
    for (const int axis : axes) names.push_back(Name('i', axis));
    if (may_add_unit && Sometimes(4)) names.emplace_back("unit");
    return fmt::format("{}", fmt::join(Shuffled(names), ", "));
  }

  std::string Text(const Term& term) {
    std::string text = Written(term);
    if (!term.is_value || !Sometimes(4)) return text;
    const std::string name = Name('t', temporaries_++);
    std::string axes = Axes(term.FreeAxes(), true);
    lines += fmt::format("  {}[{}] = {}\n", name, axes, text);
    if (const size_t unit = axes.find("unit"); unit != std::string::npos)
      axes.replace(unit, 4, "0");
    return fmt::format("{}[{}]", name, axes);
  }

  std::string lines;

 private:
  std::string Written(const Term& term) {
    using enum Term::Kind;
    if (term.kind == kAxis) return Name('i', term.ids[0]);
    std::vector<std::string> texts;
    texts.reserve(3);
    for (const Term& operand : term.operands) texts.push_back(Text(operand));
    texts.resize(3);
    if (term.kind == kLoad)
      return fmt::format("pad({}[{}], 0.0)", Name('b', term.ids[0]), texts[0]);
    if (term.kind == kReduce)
      return fmt::format("{}[{}]({})", term.form, Axes(term.ids, true), texts[0]);
    const bool swaps = term.kind != kPlain && Sometimes(2);
    if (swaps) std::swap(texts[0], texts[1]);
    if (term.kind == kCompares)
      return fmt::format("({} {}{} {})", texts[0], swaps ? '>' : '<', term.form.substr(1),
                         texts[1]);
    return fmt::format(fmt::runtime(term.form), texts[0], texts[1], texts[2]);
  }

  int spelling_;
  std::mt19937 random_;
  int temporaries_ = 0;
};

}  // namespace

std::string RandomKernel(int seed, int spelling, int mutation) {
  TermMaker maker(seed, mutation);
  Speller speller(spelling);
  std::vector<int> extents;
  std::vector<std::string> axes = {"unit: 1"};
  for (int axis = 0; axis < kRandomAxes; ++axis) {
    extents.push_back(std::array{2, 3, 6, 6, 12, 19}[maker.Below(6)]);
    axes.push_back(fmt::format("{}: {}", speller.Name('i', axis), extents.back()));
  }
  std::vector<std::string> inputs;
  inputs.reserve(kRandomBuffers);
  for (int i = 0; i < kRandomBuffers; ++i)
    inputs.push_back(fmt::format("{}: f32[{}]", speller.Name('b', i), kRandomLength));

  struct Output {
    std::string declaration, target;
    Term value;
  };
  std::vector<Output> outputs;
  for (int i = 0, count = 1 + maker.Below(3); i < count; ++i) {
    std::vector<int> own;
    for (int n = maker.Below(4); n > 0; --n) AddUnique(own, maker.Below(kRandomAxes));
    std::vector<int> shape;
    std::vector<std::string> indices;
    for (const int axis : own) {
      shape.push_back(extents[axis]);
      indices.push_back(speller.Name('i', axis));
    }
    if (speller.Sometimes(3)) {
      shape.push_back(1);
      indices.emplace_back("unit");
    }
    const std::string name = speller.Name('y', i);
    outputs.push_back({fmt::format("{}: f32[{}]", name, fmt::join(shape, ", ")),
                       fmt::format("{}[{}]", name, fmt::join(indices, ", ")), maker.Real(own, 0)});
  }
  std::vector<std::string> declarations;
  declarations.reserve(outputs.size());
  for (const Output& output : outputs) declarations.push_back(output.declaration);
  for (const Output& output : speller.Shuffled(outputs)) {
    const std::string value = speller.Text(output.value);
    speller.lines += fmt::format("  {} = {}\n", output.target, value);
  }
  return fmt::format("kernel {}({}) -> ({}) {{\n  axis {}\n{}}}\n", speller.Name('k', 0),
                     fmt::join(speller.Shuffled(inputs), ", "),
                     fmt::join(speller.Shuffled(declarations), ", "),
                     fmt::join(speller.Shuffled(axes), ", "), speller.lines);
}

}  // namespace ugtune::test
