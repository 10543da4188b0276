#pragma once

#include <string>
#include <vector>

#include "ugtune/v1/artifact.pb.h"

namespace ugtune {

struct Measurement {
  v1::Outcome outcome = v1::OUTCOME_OK;
  std::string detail;  // What went wrong.
  v1::Timing timing;
  // Its time over the rival's, if they were timed in turns; else 0.
  double over_rival = 0;
  // Its first run was so much slower than the rival that it was neither checked nor timed.
  bool abandoned = false;
  v1::EmulatorCounts counts;
};

// The best so far.
struct Rival {
  const v1::Artifact* artifact = nullptr;
  double time_us = 0;
  bool lenient = false;  // The candidate is checked and timed, however far behind it is.
};

// One artifact's result in a comparison.
struct Standing {
  v1::Timing timing;
  bool beats_first = false;  // By more than the noise can explain.
};

// All that a search needs of a device. Artifacts number their arguments as the program does.
class Measurer {
 public:
  virtual ~Measurer() = default;

  // How many artifacts are worth compiling at once.
  virtual int Parallelism() const = 0;
  // If so, Compile may run on another thread during Measure.
  virtual bool CompilesWhileTiming() const = 0;
  // Gives each artifact its binary. The result has the compiler's complaint for each, if any.
  virtual std::vector<std::string> Compile(const std::vector<v1::Artifact*>& artifacts) = 0;
  // Checks the artifact against the reference and, if it is right, times it. Sampling stops early
  // for one that is clearly slower than the rival, if there is one.
  virtual Measurement Measure(const v1::Artifact& artifact, const Rival& rival) = 0;
  // Times checked artifacts in turns, until the fastest is known or `seconds` have passed. Empty if
  // that failed.
  virtual std::vector<Standing> Compare(const std::vector<const v1::Artifact*>& artifacts,
                                        double seconds) = 0;
};

}  // namespace ugtune
