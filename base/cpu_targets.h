#pragma once

#include <algorithm>
#include <array>
#include <string_view>

#include "base/instruction_sets.h"

namespace ugtune {

struct CpuTarget {
  std::string_view name;
  Features features = 0;
  int vector_bytes = 16;
  int vector_registers = 16;
  // For when no such CPU is present: the least that the common ones have.
  int l1_kib = 32;
  int l2_kib = 512;
};

// A CPU's own target is the last whose features it has.
constexpr auto kCpuTargets = std::to_array<CpuTarget>({
    {"portable"},
    {"avx2", kAvx2, 32, 16},
    {"avxvnni", kAvx2 | kAvxVnni, 32, 16},
    {"avx512", kAvx2 | kAvx512, 64, 32},
    {"avx512vnni", kAvx2 | kAvx512 | kAvx512Vnni, 64, 32},
    {"avx512bf16", kAvx2 | kAvx512 | kAvx512Vnni | kAvx512Bf16, 64, 32},
    {"amx", kAvx2 | kAvx512 | kAvx512Vnni | kAvx512Bf16 | kAmx, 64, 32, 48, 2048},
    {"neon", kNeon, 16, 32},
    {"neondot", kNeon | kNeonDot, 16, 32, 64},
});

// Null if there is none of that name.
constexpr const CpuTarget* CpuTargetNamed(std::string_view name) {
  const auto* found = std::ranges::find(kCpuTargets, name, &CpuTarget::name);
  return found == kCpuTargets.end() ? nullptr : found;
}

// Whether every CPU whose own target is `host` has every instruction of `target`.
constexpr bool CpuRuns(std::string_view host, std::string_view target) {
  return CpuTargetNamed(host) != nullptr && CpuTargetNamed(target) != nullptr &&
         Includes(CpuTargetNamed(host)->features, CpuTargetNamed(target)->features);
}

}  // namespace ugtune
