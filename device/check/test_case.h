#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "device/check/test_inputs.h"
#include "ir/reference/reference.h"

namespace ugtune {

// Seeded inputs for a kernel, which must outlive this object, and the outputs that they must give.
class TestCase {
 public:
  // Some elements of an output, with what each may be.
  struct Sample {
    std::vector<int64_t> elements;
    std::vector<Bounded> values;
  };

  TestCase(const Kernel& kernel, const Flavor& flavor, uint64_t seed, bool tf32);

  // One period of it. Empty for a parameter that is not an input.
  const std::vector<char>& input(int param) const { return inputs_[param]; }

  // Evaluates the reference on every output element if that is quick, else on the corners, the
  // edges and a spread of the rest. It uses all cores, and the sample does not depend on them.
  void ComputeSamples();
  const Sample& sample(int param) const { return samples_[param]; }
  // The kernel must write these elements.
  Sample SampleOf(int param, const std::vector<int64_t>& elements);

  // Describes an element that is not as expected, if there is one. `found` has the sample's
  // elements, end to end.
  std::optional<std::string> Mismatch(int param, const Sample& sample,
                                      std::string_view found) const;

 private:
  const Kernel& kernel_;
  const Flavor& flavor_;
  uint64_t seed_;
  std::vector<std::vector<char>> inputs_;
  std::unique_ptr<Reference> reference_;
  std::vector<Sample> samples_;  // By parameter.
};

// As in `y[3, 17]`.
std::string ElementName(const Param& param, int64_t element);

}  // namespace ugtune
