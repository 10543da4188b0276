#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "ir/reference.h"

namespace ugtune {

enum class Flavor {
  kRandom,  // Drawn from each parameter's range.
  // Mostly zeros, and small integers elsewhere. On a long sum the error bound of random inputs is
  // wider than a term, but these sum exactly in any order, so a dropped tail shows. They also tie.
  kSparseIntegers,
};

// The flavors that can tell something about this kernel.
std::vector<Flavor> FlavorsFor(const Kernel& kernel);

// Seeded inputs for a kernel, which must outlive this object, and the outputs that they must give.
class TestCase {
 public:
  TestCase(const Kernel& kernel, Flavor flavor, uint64_t seed, bool tf32);

  // Empty for a parameter that is not an input.
  const std::vector<char>& input(int param) const { return inputs_[param]; }

  // Evaluates the reference on every output element if that is quick, else on the corners, the
  // edges and a random sample.
  void ComputeExpectations();
  // Frees the inputs, unless Mismatch will need them.
  void ReleaseInputs();

  // Describes a sampled element of an output that is not as expected, if there is one.
  std::optional<std::string> SampledMismatch(int param, const char* output) const;
  // The same for any one element that the kernel writes. The parameter must be updated in place.
  std::optional<std::string> Mismatch(int param, const char* output, int64_t element);

 private:
  struct Expectation {
    int64_t element = 0;
    Bounded value;
  };

  void Sample(const Statement& statement, int64_t work);
  std::optional<std::string> Judge(int param, const char* output,
                                   const Expectation& expected) const;

  const Kernel& kernel_;
  Flavor flavor_;
  uint64_t seed_;
  std::vector<std::vector<char>> inputs_;
  std::unique_ptr<Reference> reference_;
  std::vector<std::vector<Expectation>> expectations_;  // By parameter.
};

// As in `y[3, 17]`.
std::string ElementName(const Param& param, int64_t element);

}  // namespace ugtune
