#include "base/compiler_flags.h"

#include <fmt/core.h>

#include <array>
#include <iterator>
#include <sstream>

namespace ugtune {
namespace {

struct FeatureSpelling {
  Feature feature;
  const char* macro;
  const char* flags;
};

// packaging/UgTuneConfig.cmake has the same flags, by target.
constexpr auto kFeatureSpellings = std::to_array<FeatureSpelling>({
    {kAvx2, "__AVX2__", "-mavx2 -mfma -mf16c -mbmi2"},
    {kAvxVnni, "__AVXVNNI__", "-mavxvnni"},
    {kAvx512, "__AVX512VL__",
     "-mavx512f -mavx512dq -mavx512bw -mavx512vl -mprefer-vector-width=512"},
    {kAvx512Vnni, "__AVX512VNNI__", "-mavx512vnni"},
    {kAvx512Bf16, "__AVX512BF16__", "-mavx512bf16"},
    {kAmx, "__AMX_TILE__", "-mamx-tile -mamx-bf16 -mamx-int8"},
    {kNeon, "__aarch64__", ""},
    {kNeonDot, "__ARM_FEATURE_DOTPROD", "-march=armv8.2-a+dotprod"},
});

}  // namespace

std::vector<std::string> CompilerFlags(Features features) {
  std::stringstream text;
  for (const auto& [feature, macro, flags] : kFeatureSpellings) {
    if (Includes(features, feature)) text << flags << ' ';
  }
  return {std::istream_iterator<std::string>(text), {}};
}

std::string FeatureTests(Features features) {
  std::string text;
  for (const auto& [feature, macro, flags] : kFeatureSpellings) {
    if (Includes(features, feature))
      text += fmt::format("#ifndef {0}\n#error no {0}\n#endif\n", macro);
  }
  return text;
}

}  // namespace ugtune
