#pragma once

#include <cstdint>

namespace ugtune {

// Groups of instructions. A target is a set of them, and no step of a ladder: a newer device may
// lack what an older one has.
enum Feature : uint32_t {
  kAvx2 = 1 << 0,  // With FMA, F16C and BMI2.
  kAvxVnni = 1 << 1,
  kAvx512 = 1 << 2,  // F, DQ, BW and VL.
  kAvx512Vnni = 1 << 3,
  kAvx512Bf16 = 1 << 4,
  kAmx = 1 << 5,  // For bf16 and int8.
  kNeon = 1 << 6,
  kNeonDot = 1 << 7,

  kTuringMma = 1 << 16,
  kAmpereMma = 1 << 17,
  kAsyncCopies = 1 << 18,
  kWarpgroups = 1 << 19,    // wgmma and setmaxnreg.
  kTensorCopies = 1 << 20,  // TMA, and mbarriers that count bytes.
};
using Features = uint32_t;

constexpr bool Includes(Features has, Features needs) { return (has & needs) == needs; }

}  // namespace ugtune
