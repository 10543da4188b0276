#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "device/check/buffer_layout.h"
#include "device/check/sampler.h"
#include "device/check/test_inputs.h"
#include "ir/reference/reference.h"
#include "ir/reference/scattered_output.h"

namespace ugtune {

// A caller's own inputs, dense, by parameter.
using GivenInputs = std::map<int, std::string_view>;

// Seeded inputs for a kernel of fixed sizes, which must outlive this object, and the outputs that
// they must give. All of it is told by places in the buffers, as BufferLayout counts them.
class TestCase {
 public:
  // Some elements of an output, with what each may be.
  struct Sample {
    std::vector<int64_t> places;
    std::vector<Bounded> values;
    std::map<int, std::vector<Bounded>> other_values;  // As right, by position in `values`.
  };

  // The flavor makes the inputs that are not given.
  TestCase(const Kernel& kernel, const Flavor& flavor, uint64_t seed, bool tf32,
           const GivenInputs& given = {});

  const Flavor& flavor() const { return flavor_; }
  const BufferLayout& layout(int param) const { return buffers_[param].layout; }
  // One period of its buffer. Empty for a parameter that is not an input.
  const std::vector<char>& input(int param) const;

  // Evaluates the reference on as many output elements as it can in `share` of its usual time.
  void ComputeSamples(double share = 1);
  // These four need the samples.
  const Sample& sample(int param) const { return buffers_[param].sample; }
  // What the kernel may write of an output. Empty if that is the whole buffer.
  const ElementSet& written(int param) const { return buffers_[param].written; }
  bool IsScattered(int param) const { return buffers_[param].scattered.has_value(); }
  // For any that are written.
  Sample SampleOf(int param, const std::vector<int64_t>& places);

  // Describes an element that is not as expected, if there is one. `found` has the sample's
  // elements, end to end.
  std::optional<std::string> Mismatch(int param, const Sample& sample,
                                      std::string_view found) const;
  // As in `y[3, 17]`.
  std::string PlaceName(int param, int64_t place) const;

 private:
  struct Buffer {
    BufferLayout layout;
    std::vector<char> elements;  // One period, dense.
    std::vector<char> laid_out;  // Unless that is its layout.
    std::optional<ScatteredOutput> scattered;
    ElementSet written;
    Sample sample;
  };

  std::vector<WrittenBox> BoxesOf(int param) const;
  ElementSet WrittenPlaces(int param) const;
  void AddTo(Sample& sample, int param, Expectation expectation) const;

  const Kernel& kernel_;
  const Flavor& flavor_;
  uint64_t seed_;
  std::vector<Buffer> buffers_;  // By parameter.
  std::unique_ptr<Reference> reference_;
};

}  // namespace ugtune
