#pragma once

#include <string>
#include <vector>

#include "ugtune/v1/artifact.pb.h"

namespace ugtune {

struct Measurement {
  v1::Outcome outcome = v1::OUTCOME_OK;
  std::string detail;  // What went wrong.
  v1::Timing timing;
};

// All that a search needs of a device. Artifacts number their arguments as the program does.
class Measurer {
 public:
  virtual ~Measurer() = default;

  // How many artifacts are worth compiling at once.
  virtual int Parallelism() const = 0;
  // Gives each artifact its binary. The result has the compiler's complaint for each, if any.
  virtual std::vector<std::string> Compile(const std::vector<v1::Artifact*>& artifacts) = 0;
  // Checks the artifact against the reference and, if it is right, times it. Sampling stops early
  // for one that is clearly slower than `rival_us`, if that is not 0.
  virtual Measurement Measure(const v1::Artifact& artifact, double rival_us) = 0;
  // Times checked artifacts in turns, for about `seconds`. Empty if that failed.
  virtual std::vector<v1::Timing> Compare(const std::vector<const v1::Artifact*>& artifacts,
                                          double seconds) = 0;
};

}  // namespace ugtune
