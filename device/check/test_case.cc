#include "device/check/test_case.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/util.h"

namespace ugtune {
namespace {

// About a fifth of a second of the reference's node evaluations, on one core.
constexpr double kReferenceWork = 12'000'000;
// Between the elements of a strided input. As floats these are huge, so that reading them shows.
constexpr uint8_t kGap = 0xf8;

// The position among its axes of one that the statement's value is scanned along, or -1.
int ScannedPosition(const Kernel& kernel, const Statement& statement) {
  for (const Expr node : kernel.Nodes()) {
    if (node->op == Op::kScan && Contains(statement.axes, node->folded()[0]))
      return IndexOf(statement.axes, node->folded()[0]);
  }
  return -1;
}

// Its first dimension runs over the starts.
WrittenBox BoxOfScatter(const ScatteredOutput& output, const ScatterTerms& terms) {
  WrittenBox box = {.extents = {std::ssize(terms.starts())}};
  Append(box.extents, terms.carried().extents);
  box.expect = [&](Reference& reference, const std::vector<int64_t>& point) {
    const int64_t element =
        terms.starts()[point[0]] + terms.carried().ElementAt({point.begin() + 1, point.end()});
    return Expectation{element, output.Outcomes(reference, element)};
  };
  return box;
}

}  // namespace

TestCase::TestCase(const Kernel& kernel, const Flavor& flavor, uint64_t seed, bool tf32,
                   const GivenInputs& given)
    : kernel_(kernel), flavor_(flavor), seed_(seed) {
  std::vector<const void*> pointers;
  std::vector<int64_t> periods;
  buffers_.reserve(kernel.params.size());
  for (int i = 0; i < Count(kernel.params); ++i) {
    const Param& param = kernel.params[i];
    buffers_.push_back({.layout = BufferLayout(param)});
    Buffer& buffer = buffers_.back();
    if (given.contains(i)) {
      buffer.elements.assign(given.at(i).begin(), given.at(i).end());
      if (std::ssize(buffer.elements) != param.bytes()) {
        Refuse("the sample of `{}` has {} bytes, and should have {}", param.name,
               buffer.elements.size(), param.bytes());
      }
    } else if (param.input) {
      buffer.elements = MakeInput(kernel, flavor, i, seed);
    }
    if (param.input && !buffer.layout.dense())
      buffer.laid_out = buffer.layout.LayOut(buffer.elements, kGap);
    pointers.push_back(buffer.elements.data());
    periods.push_back(std::ssize(buffer.elements) / SizeOf(param.type));
  }
  reference_ = std::make_unique<Reference>(kernel, pointers, tf32, periods);
}

const std::vector<char>& TestCase::input(int param) const {
  return layout(param).dense() ? buffers_[param].elements : buffers_[param].laid_out;
}

std::vector<WrittenBox> TestCase::BoxesOf(int param) const {
  std::vector<WrittenBox> boxes;
  const bool scans = std::ranges::count(kernel_.Nodes(), Op::kScan, &Node::op) > 0;
  for (const Statement& statement : kernel_.statements) {
    if (statement.output != param || statement.scatters) continue;
    const auto expect = [&, param](Reference& reference, const std::vector<int64_t>& point) {
      Expectation expectation = {.element = statement.written.ElementAt(point)};
      if (const std::optional<ScatteredOutput>& output = buffers_[param].scattered)
        expectation.outcomes = output->Outcomes(reference, expectation.element);
      if (expectation.outcomes.empty()) expectation.outcomes = reference.Outcomes(statement, point);
      return expectation;
    };
    boxes.push_back(
        {statement.written.extents, expect, scans ? ScannedPosition(kernel_, statement) : -1});
  }
  if (const std::optional<ScatteredOutput>& output = buffers_[param].scattered) {
    for (const ScatterTerms& terms : output->statements())
      boxes.push_back(BoxOfScatter(*output, terms));
  }
  const bool steered = !SteeringUses(kernel_).empty();
  for (WrittenBox& box : boxes) box.uneven = steered;
  return boxes;
}

ElementSet TestCase::WrittenPlaces(int param) const {
  const Buffer& buffer = buffers_[param];
  const int64_t elements = kernel_.params[param].elements();
  if (!buffer.scattered && kernel_.WritesAllOf(param) && buffer.layout.places() == elements)
    return {};
  ElementSet set(ElementSetBytes(elements));
  for (const Statement& statement : kernel_.statements) {
    if (statement.output == param && !statement.scatters) AddElements(set, statement.written, {0});
  }
  if (buffer.scattered) {
    for (const ScatterTerms& terms : buffer.scattered->statements())
      AddElements(set, terms.carried(), terms.starts());
  }
  return buffer.layout.PlacesOf(set);
}

void TestCase::AddTo(Sample& sample, int param, Expectation expectation) const {
  std::vector<Bounded>& outcomes = expectation.outcomes;
  if (outcomes.empty()) Broken("no statement writes an element that was sampled");
  sample.places.push_back(layout(param).PlaceOf(expectation.element));
  sample.values.push_back(outcomes.back());
  outcomes.pop_back();
  if (!outcomes.empty()) sample.other_values[Count(sample.values) - 1] = std::move(outcomes);
}

void TestCase::ComputeSamples(double share) {
  const auto outputs =
      std::ranges::count_if(kernel_.statements, [](const Statement& s) { return s.output >= 0; });
  const int64_t work = static_cast<int64_t>(kReferenceWork * share) / std::max<int64_t>(outputs, 1);
  for (int i = 0; i < Count(buffers_); ++i) {
    if (!kernel_.params[i].output) continue;
    Buffer& buffer = buffers_[i];
    if (std::ranges::any_of(kernel_.statements,
                            [&](const Statement& s) { return s.output == i && s.scatters; }))
      buffer.scattered.emplace(*reference_, i);
    buffer.written = WrittenPlaces(i);
    for (const WrittenBox& box : BoxesOf(i)) {
      for (Expectation& expectation : SampleBox(*reference_, box, seed_, work))
        AddTo(buffer.sample, i, std::move(expectation));
    }
  }
}

TestCase::Sample TestCase::SampleOf(int param, const std::vector<int64_t>& places) {
  Sample sample;
  for (const int64_t place : places) {
    Expectation expectation = {.element = layout(param).ElementAt(place).value()};
    if (const std::optional<ScatteredOutput>& output = buffers_[param].scattered)
      expectation.outcomes = output->Outcomes(*reference_, expectation.element);
    for (const Statement& statement : kernel_.statements) {
      if (statement.output != param || statement.scatters || !expectation.outcomes.empty())
        continue;
      if (const auto point = statement.written.PointOf(expectation.element))
        expectation.outcomes = reference_->Outcomes(statement, *point);
    }
    AddTo(sample, param, std::move(expectation));
  }
  return sample;
}

std::string TestCase::PlaceName(int param, int64_t place) const {
  const Param& buffer = kernel_.params[param];
  const std::optional<int64_t> element = layout(param).ElementAt(place);
  if (!element) return fmt::format("the gap at offset {} of `{}`", place, buffer.name);
  return fmt::format("{}[{}]", buffer.name, fmt::join(PointAt(buffer.shape, *element), ", "));
}

std::optional<std::string> TestCase::Mismatch(int param, const Sample& sample,
                                              std::string_view found) const {
  const DType type = kernel_.params[param].type;
  for (int i = 0; i < Count(sample.places); ++i) {
    const auto allows = [&](const Bounded& value) { return Allows(value, found.data(), i, type); };
    const Bounded& expected = sample.values[i];
    if (allows(expected)) continue;
    const auto others = sample.other_values.find(i);
    const bool several = others != sample.other_values.end();
    if (several && std::ranges::any_of(others->second, allows)) continue;
    const std::string values =
        IsFloat(type) ? fmt::format("{:.9g}, and should be {:.9g} within {:.3g}",
                                    LoadReal(found.data(), i, type), expected.real, expected.error)
                      : fmt::format("{}, and should be {}",
                                    LoadInt(found.data(), i, StorageType(type)), expected.integer);
    return fmt::format("on {} inputs, {} is {}{}", flavor_.name, PlaceName(param, sample.places[i]),
                       values,
                       several ? fmt::format(", or one of {} more", others->second.size()) : "");
  }
  return std::nullopt;
}

}  // namespace ugtune
