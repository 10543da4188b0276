#pragma once

#include <array>
#include <string_view>

namespace ugtune {

// A CPU that runs one runs those before it.
constexpr std::array<std::string_view, 4> kCpuTargets = {"portable", "avx2", "avx512",
                                                         "avx512bf16"};

}  // namespace ugtune
