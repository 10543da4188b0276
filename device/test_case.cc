#include "device/test_case.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/util.h"

namespace ugtune {
namespace {

// About a fifth of a second of the reference's node evaluations.
constexpr int64_t kReferenceWork = 12'000'000;
// How far from its ends an axis is checked densely: past the longest register tile.
constexpr int64_t kEdgeDepth = 36;
constexpr int64_t kLargestSmallInteger = 7;

std::vector<Expr> NodesOf(const Kernel& kernel) {
  std::vector<Expr> roots;
  roots.reserve(kernel.statements.size());
  for (const Statement& statement : kernel.statements) roots.push_back(statement.value);
  return Reachable(roots);
}

// One element in this many is not zero: few enough that the longest sum stays exact.
uint64_t Sparseness(const Kernel& kernel) {
  int64_t longest = 1;
  for (const Expr node : NodesOf(kernel)) {
    if (node->op != Op::kReduce) continue;
    int64_t terms = 1;
    for (size_t i = 1; i < node->args.size(); ++i) terms = Product({terms, node->args[i]->integer});
    longest = std::max(longest, terms);
  }
  return longest <= 4096
             ? 2
             : std::max<uint64_t>(32, std::bit_ceil(static_cast<uint64_t>(longest)) >> 18);
}

void FillRandom(const Param& param, uint64_t seed, char* data) {
  const int64_t count = param.elements();
  if (IsFloat(param.type)) {
    const double step = (param.high - param.low) * 0x1p-53;
    const double largest = LargestFinite(param.type);
    for (int64_t i = 0; i < count; ++i) {
      const double value =
          param.low + static_cast<double>(static_cast<int64_t>(Mix(seed + i) >> 11)) * step;
      StoreReal(data, i, param.type, std::clamp(value, -largest, largest));
    }
    return;
  }
  const int64_t low = Saturate(std::ceil(param.low), param.type);
  const int64_t high = std::max(Saturate(std::ceil(param.high) - 1, param.type), low);
  const unsigned __int128 choices = __int128{high} - low + 1;
  for (int64_t i = 0; i < count; ++i) {
    StoreInt(data, i, param.type, static_cast<int64_t>(low + (Mix(seed + i) * choices >> 64)));
  }
}

// All buffers are nonzero at the same places, so that their products are too.
void FillSparse(const Param& param, uint64_t seed, uint64_t sparseness, char* data) {
  std::vector<double> integers;
  for (int64_t n = -kLargestSmallInteger; n <= kLargestSmallInteger; ++n) {
    const auto value = static_cast<double>(n);
    if (n != 0 && value >= param.low && value <= param.high) integers.push_back(value);
  }
  if (!IsFloat(param.type) || integers.empty()) return FillRandom(param, seed, data);
  const double background =
      param.low <= 0 && param.high >= 0
          ? 0
          : std::ranges::min(integers, {}, [](double n) { return std::fabs(n); });
  const int64_t count = param.elements();
  const int64_t row = param.shape.empty() ? 1 : param.shape.back();
  for (int64_t i = 0, column = 0; i < count; ++i, column = column + 1 == row ? 0 : column + 1) {
    // Tails are where terms get lost, so the ends of rows and the last row are never zero.
    const bool at_end = column < 2 || column >= row - 4 || (i >= count - row && row < count);
    const bool nonzero = at_end || (Mix(i) & (sparseness - 1)) == 0;
    if (nonzero || background != 0)
      StoreReal(data, i, param.type,
                nonzero ? integers[Mix(seed + i) % integers.size()] : background);
  }
}

std::vector<int64_t> PointAt(const std::vector<int64_t>& extents, int64_t number) {
  std::vector<int64_t> point(extents.size());
  for (int i = Count(extents) - 1; i >= 0; --i) {
    point[i] = number % extents[i];
    number /= extents[i];
  }
  return point;
}

}  // namespace

std::vector<Flavor> FlavorsFor(const Kernel& kernel) {
  const bool telling = std::ranges::any_of(NodesOf(kernel), [](Expr node) {
    return (node->op == Op::kReduce || node->op == Op::kEq || node->op == Op::kNe) &&
           IsFloat(node->args[0]->type);
  });
  return telling ? std::vector{Flavor::kRandom, Flavor::kSparseIntegers}
                 : std::vector{Flavor::kRandom};
}

std::string ElementName(const Param& param, int64_t element) {
  return fmt::format("{}[{}]", param.name, fmt::join(PointAt(param.shape, element), ", "));
}

TestCase::TestCase(const Kernel& kernel, Flavor flavor, uint64_t seed, bool tf32)
    : kernel_(kernel),
      flavor_(flavor),
      seed_(seed),
      inputs_(kernel.params.size()),
      expectations_(kernel.params.size()) {
  std::vector<const void*> pointers;
  for (int i = 0; i < Count(kernel.params); ++i) {
    const Param& param = kernel.params[i];
    if (param.input) {
      inputs_[i].resize(param.bytes());
      flavor == Flavor::kRandom
          ? FillRandom(param, Mix(seed, i), inputs_[i].data())
          : FillSparse(param, Mix(seed, i), Sparseness(kernel), inputs_[i].data());
    }
    pointers.push_back(inputs_[i].data());
  }
  reference_ = std::make_unique<Reference>(kernel, pointers, tf32);
}

void TestCase::ComputeExpectations() {
  const auto outputs =
      std::ranges::count_if(kernel_.statements, [](const Statement& s) { return s.output >= 0; });
  for (const Statement& statement : kernel_.statements) {
    if (statement.output >= 0 && statement.written.count() > 0)
      Sample(statement, kReferenceWork / outputs);
  }
}

void TestCase::Sample(const Statement& statement, int64_t work) {
  const std::vector<int64_t>& extents = statement.written.extents;
  const int64_t count = statement.written.count();
  const int64_t start = reference_->work();
  const auto spent = [&](int64_t share) { return reference_->work() - start > share; };
  const auto expect = [&](const std::vector<int64_t>& point) {
    expectations_[statement.output].push_back(
        {statement.written.ElementAt(point), reference_->Evaluate(statement, point)});
  };

  const std::vector<int64_t> last = PointAt(extents, count - 1);
  for (int corner = 0;
       corner < 1 << std::min(Count(extents), 6) && (corner < 2 || !spent(work / 4)); ++corner) {
    std::vector<int64_t> point = last;
    for (int i = 0; i < std::min(Count(extents), 6); ++i)
      point[extents.size() - 1 - i] *= 1 - (corner >> i & 1);
    expect(point);
  }
  for (int64_t depth = 0; depth < kEdgeDepth && !spent(work / 2); ++depth) {
    for (size_t axis = 0; axis < extents.size(); ++axis) {
      if (depth >= extents[axis]) continue;
      std::vector<int64_t> point =
          PointAt(extents, static_cast<int64_t>(Mix(seed_ + axis, depth) % count));
      std::vector<int64_t> edge = last;
      point[axis] = depth;
      edge[axis] -= depth;
      expect(point);
      expect(edge);
    }
  }
  // A step near the golden ratio spreads the points evenly, and reaches every one in the end.
  auto step = static_cast<int64_t>(static_cast<double>(count) * 0.618034) | 1;
  while (std::gcd(step, count) != 1) ++step;
  auto number = static_cast<int64_t>(Mix(seed_) % count);
  for (int64_t visited = 0; visited < count && !spent(work);
       ++visited, number = (number + step) % count) {
    expect(PointAt(extents, number));
  }
  std::ranges::sort(expectations_[statement.output], {}, &Expectation::element);
}

void TestCase::ReleaseInputs() {
  if (std::ranges::any_of(kernel_.params,
                          [](const Param& param) { return param.input && param.output; }))
    return;
  reference_.reset();
  for (int i = 0; i < Count(inputs_); ++i) {
    if (!kernel_.params[i].scalar) inputs_[i] = std::vector<char>();
  }
}

std::optional<std::string> TestCase::Judge(int param, const char* output,
                                           const Expectation& expected) const {
  const DType type = kernel_.params[param].type;
  if (Allows(expected.value, output, expected.element, type)) return std::nullopt;
  const std::string values = IsFloat(type)
                                 ? fmt::format("{:.9g}, and should be {:.9g} within {:.3g}",
                                               LoadReal(output, expected.element, type),
                                               expected.value.real, expected.value.error)
                                 : fmt::format("{}, and should be {}",
                                               LoadInt(output, expected.element, StorageType(type)),
                                               expected.value.integer);
  return fmt::format("on {} inputs, {} is {}",
                     flavor_ == Flavor::kRandom ? "random" : "sparse integer",
                     ElementName(kernel_.params[param], expected.element), values);
}

std::optional<std::string> TestCase::SampledMismatch(int param, const char* output) const {
  for (const Expectation& expected : expectations_[param]) {
    if (auto mismatch = Judge(param, output, expected)) return mismatch;
  }
  return std::nullopt;
}

std::optional<std::string> TestCase::Mismatch(int param, const char* output, int64_t element) {
  for (const Statement& statement : kernel_.statements) {
    if (statement.output != param) continue;
    if (const auto point = statement.written.PointOf(element)) {
      return Judge(param, output, {element, reference_->Evaluate(statement, *point)});
    }
  }
  return std::nullopt;
}

}  // namespace ugtune
