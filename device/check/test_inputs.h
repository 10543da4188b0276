#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "device/check/steering.h"
#include "ir/kernel/kernel.h"

// The values that kernels are checked and timed on.
namespace ugtune {

// The elements from `first` until `end` of one input.
struct InputRange {
  const Kernel& kernel;
  const Param& param;
  uint64_t seed = 0;  // Differs from one parameter to the next.
  int64_t first = 0;
  int64_t end = 0;
};

// A kind of input.
struct Flavor {
  std::string_view name;  // As in "on ... inputs".
  // Whether it can show something about this kernel that the others cannot.
  bool (*tells)(const Kernel& kernel);
  // Writes the range to `data`, which starts as zeros, with element `first` at index 0. An
  // element's value must not depend on the range that it is asked for in.
  void (*fill)(const InputRange& range, char* data);
  Steering steering = Steering::kDrawn;  // For the inputs that decide work, in place of `fill`.
};

// Random values come first. Times are taken on those, unless a caller gives samples.
std::vector<const Flavor*> FlavorsFor(const Kernel& kernel);
// For the inputs that a caller's samples leave out.
const Flavor& BesideSamples();
// The one of `flavors` on which a dropped term is most likely to show.
const Flavor* MostExact(const std::vector<const Flavor*>& flavors);

// A large input repeats its first few million elements, so that it costs little to make, to keep
// and to restore, and a long reduction over it costs the reference one period. This is that number
// of elements; for a smaller, strided or sorted input, all of them. It is the same for every
// flavor.
int64_t InputPeriod(const Kernel& kernel, const Param& param);

// One period of an input, made on all cores. Its rows are whole rows of the flavor, and the input
// that repeats it both starts and ends as the flavor does.
std::vector<char> MakeInput(const Kernel& kernel, const Flavor& flavor, int param, uint64_t seed);

}  // namespace ugtune
