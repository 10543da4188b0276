#include "base/compiler_flags.h"

#include <array>
#include <iterator>
#include <sstream>
#include <utility>

namespace ugtune {
namespace {

// Every 64-bit ARM has NEON, which needs no flag.
constexpr auto kFeatureFlags = std::to_array<std::pair<Feature, const char*>>({
    {kAvx2, "-mavx2 -mfma -mf16c -mbmi2"},
    {kAvxVnni, "-mavxvnni"},
    {kAvx512, "-mavx512f -mavx512dq -mavx512bw -mavx512vl -mprefer-vector-width=512"},
    {kAvx512Vnni, "-mavx512vnni"},
    {kAvx512Bf16, "-mavx512bf16"},
    {kAmx, "-mamx-tile -mamx-bf16 -mamx-int8"},
    {kNeonDot, "-march=armv8.2-a+dotprod"},
});

}  // namespace

std::vector<std::string> CompilerFlags(Features features) {
  std::stringstream text;
  for (const auto& [feature, flags] : kFeatureFlags) {
    if (Includes(features, feature)) text << flags << ' ';
  }
  return {std::istream_iterator<std::string>(text), {}};
}

}  // namespace ugtune
