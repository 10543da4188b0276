#include "ir/notation/size_lines.h"

#include <algorithm>
#include <string>

namespace ugtune {
namespace {

int64_t FixedSize(const syntax::Tree& tree, const Scope& scope) {
  const Formula size = scope.EvaluateSize(tree);
  if (!size.IsConst()) {
    tree.token.Refuse("a range and its typical value must be fixed, and `{}` is not",
                      size.Text(scope.run_time_sizes()));
  }
  return size.value;
}

void DeclareRange(const Token& name, Interval range, int64_t typical, Scope& scope) {
  if (range.min < 0)
    name.Refuse("the range of `{}` starts at {}, but no size is below 0", name.text, range.min);
  if (range.max < range.min) {
    name.Refuse("the range of `{}` is empty: it is half-open, so 1..9 is from 1 to 8", name.text);
  }
  if (range.max > kMostElements)
    name.Refuse("`{}` may be {}, over the limit of {}", name.text, range.max, kMostElements);
  if (range.min == range.max) {
    scope.DeclareSize(name, Formula::Constant(range.min));
  } else {
    scope.DeclareSize(name, Size{std::string(name.text), range.min, range.max,
                                 std::clamp(typical, range.min, range.max)});
  }
}

}  // namespace

void ReadSizeLine(const syntax::Binding& line, const NotationOptions& options, Scope& scope) {
  const std::string name(line.name.text);
  const bool has_value = options.sizes.contains(name);
  if (options.ranges.contains(name)) {
    const int64_t typical = has_value
                                ? options.sizes.at(name)
                                : scope.EvaluateSize(line.value).Typical(scope.run_time_sizes());
    DeclareRange(line.name, options.ranges.at(name), typical, scope);
  } else if (has_value) {
    scope.DeclareSize(line.name, Formula::Constant(options.sizes.at(name)));
  } else if (line.range.empty()) {
    scope.DeclareSize(line.name, scope.EvaluateSize(line.value));
  } else {
    const int64_t typical = FixedSize(line.value, scope);
    const int64_t low = FixedSize(line.range[0], scope);
    const int64_t high = FixedSize(line.range[1], scope);
    DeclareRange(line.name, {low, std::max<int64_t>(high, 0) - 1}, typical, scope);
    if (typical < low || typical >= high) {
      line.value.token.Refuse("the typical value {} is outside {}..{}, which is from {} to {}",
                              typical, low, high, low, high - 1);
    }
  }
}

void RequireGivenSizes(const NotationOptions& options, const Scope& scope) {
  const auto require = [&](const auto& overrides) {
    for (const auto& given : overrides) {
      if (scope.Find(given.first) == nullptr)
        Refuse("{}: there is no size `{}` to set", options.file_name, given.first);
    }
  };
  require(options.sizes);
  require(options.ranges);
}

}  // namespace ugtune
