#include "device/check/test_case.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "base/parallel.h"
#include "base/util.h"

namespace ugtune {
namespace {

// About a fifth of a second of the reference's node evaluations, on one core.
constexpr int64_t kReferenceWork = 12'000'000;
// How far from its ends an axis is checked densely: past the longest register tile.
constexpr int64_t kEdgeDepth = 36;
// The points between the edges are split into at most this many regions, each for one core.
constexpr int64_t kMostRegions = 16;
constexpr int64_t kFewestPointsInARegion = 8;

struct Expectation {
  int64_t element = 0;
  Bounded value;
};

// Evaluates points of one statement, until its work is spent.
class Sampler {
 public:
  Sampler(Reference& reference, const Statement& statement, uint64_t seed)
      : reference_(reference),
        statement_(statement),
        extents_(statement.written.extents),
        count_(statement.written.count()),
        seed_(seed) {}

  std::vector<Expectation> SampleAll(int64_t work) && {
    SampleCorners(work / 4);
    SampleEdges(work / 2);
    const int64_t left = work - Spent();
    const int64_t points = std::min(count_, left / (1 + Spent() / Count(found_)));
    std::vector<std::vector<Expectation>> regions(
        std::clamp<int64_t>(points / kFewestPointsInARegion, 1, kMostRegions));
    ParallelFor(Count(regions), [&](int64_t i) {
      Reference branch = reference_.Branch();
      regions[i] = Sampler(branch, statement_, seed_)
                       .SampleRegion(count_ * i / Count(regions), count_ * (i + 1) / Count(regions),
                                     left / Count(regions));
    });
    for (std::vector<Expectation>& region : regions) Append(found_, std::move(region));
    return std::move(found_);
  }

 private:
  int64_t Spent() const { return reference_.work() - shared_work_; }

  void Expect(const std::vector<int64_t>& point) {
    found_.push_back({statement_.written.ElementAt(point), reference_.Evaluate(statement_, point)});
  }

  void SampleCorners(int64_t work) {
    const int rank = std::min(Count(extents_), 6);
    for (int corner = 0; corner < 1 << rank && (corner < 2 || Spent() <= work); ++corner) {
      std::vector<int64_t> point = PointAt(extents_, count_ - 1);
      for (int i = 0; i < rank; ++i) point[extents_.size() - 1 - i] *= 1 - (corner >> i & 1);
      Expect(point);
      // The first also pays for what all points share, such as a sum over a whole input.
      if (corner == 0) shared_work_ = reference_.work();
    }
  }

  void SampleEdges(int64_t work) {
    for (int64_t depth = 0; depth < kEdgeDepth && Spent() <= work; ++depth) {
      for (size_t axis = 0; axis < extents_.size(); ++axis) {
        if (depth >= extents_[axis]) continue;
        std::vector<int64_t> point =
            PointAt(extents_, static_cast<int64_t>(Mix(seed_ + axis, depth) % count_));
        std::vector<int64_t> edge = PointAt(extents_, count_ - 1);
        point[axis] = depth;
        edge[axis] -= depth;
        Expect(point);
        Expect(edge);
      }
    }
  }

  std::vector<Expectation> SampleRegion(int64_t first, int64_t end, int64_t work) && {
    const int64_t count = end - first;
    // A step near the golden ratio spreads the points evenly, and reaches every one in the end.
    auto step = static_cast<int64_t>(static_cast<double>(count) * 0.618034) | 1;
    while (std::gcd(step, count) != 1) ++step;
    auto number = static_cast<int64_t>(Mix(seed_, first) % count);
    for (int64_t visited = 0; visited < count && Spent() <= work;
         ++visited, number = (number + step) % count) {
      Expect(PointAt(extents_, first + number));
    }
    // In the order of memory, for whoever gathers them.
    std::ranges::sort(found_, {}, &Expectation::element);
    return std::move(found_);
  }

  Reference& reference_;
  const Statement& statement_;
  const std::vector<int64_t>& extents_;
  const int64_t count_;
  const uint64_t seed_;
  int64_t shared_work_ = 0;
  std::vector<Expectation> found_;
};

}  // namespace

std::string ElementName(const Param& param, int64_t element) {
  return fmt::format("{}[{}]", param.name, fmt::join(PointAt(param.shape, element), ", "));
}

TestCase::TestCase(const Kernel& kernel, const Flavor& flavor, uint64_t seed, bool tf32)
    : kernel_(kernel),
      flavor_(flavor),
      seed_(seed),
      inputs_(kernel.params.size()),
      samples_(kernel.params.size()) {
  std::vector<const void*> pointers;
  std::vector<int64_t> periods;
  for (int i = 0; i < Count(kernel.params); ++i) {
    if (kernel.params[i].input) inputs_[i] = MakeInput(kernel, flavor, i, seed);
    pointers.push_back(inputs_[i].data());
    periods.push_back(std::ssize(inputs_[i]) / SizeOf(kernel.params[i].type));
  }
  reference_ = std::make_unique<Reference>(kernel, pointers, tf32, periods);
}

void TestCase::ComputeSamples() {
  const auto outputs =
      std::ranges::count_if(kernel_.statements, [](const Statement& s) { return s.output >= 0; });
  for (const Statement& statement : kernel_.statements) {
    if (!statement.WritesAny()) continue;
    Sample& sample = samples_[statement.output];
    for (const auto& [element, value] :
         Sampler(*reference_, statement, seed_).SampleAll(kReferenceWork / outputs)) {
      sample.elements.push_back(element);
      sample.values.push_back(value);
    }
  }
}

TestCase::Sample TestCase::SampleOf(int param, const std::vector<int64_t>& elements) {
  Sample sample = {.elements = elements};
  for (const int64_t element : elements) {
    for (const Statement& statement : kernel_.statements) {
      const auto point =
          statement.output == param ? statement.written.PointOf(element) : std::nullopt;
      if (!point) continue;
      sample.values.push_back(reference_->Evaluate(statement, *point));
      break;
    }
  }
  return sample;
}

std::optional<std::string> TestCase::Mismatch(int param, const Sample& sample,
                                              std::string_view found) const {
  const DType type = kernel_.params[param].type;
  for (int i = 0; i < Count(sample.elements); ++i) {
    const Bounded& expected = sample.values[i];
    if (Allows(expected, found.data(), i, type)) continue;
    const std::string values =
        IsFloat(type) ? fmt::format("{:.9g}, and should be {:.9g} within {:.3g}",
                                    LoadReal(found.data(), i, type), expected.real, expected.error)
                      : fmt::format("{}, and should be {}",
                                    LoadInt(found.data(), i, StorageType(type)), expected.integer);
    return fmt::format("on {} inputs, {} is {}", flavor_.name,
                       ElementName(kernel_.params[param], sample.elements[i]), values);
  }
  return std::nullopt;
}

}  // namespace ugtune
