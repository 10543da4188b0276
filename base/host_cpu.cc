#include "base/host_cpu.h"

#include <sys/auxv.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/cpu_targets.h"

namespace ugtune {
namespace {

// These do not come from cpuinfo: Debian 12's knows neither AVX-VNNI nor AMX.
#if defined(__x86_64__)

#define UG_HAS(name) (__builtin_cpu_supports(name) != 0)

Features HostFeatures() {
  Features features = 0;
  if (UG_HAS("avx2") && UG_HAS("fma") && UG_HAS("bmi2")) features |= kAvx2;
  if (UG_HAS("avxvnni")) features |= kAvxVnni;
  if (UG_HAS("avx512f") && UG_HAS("avx512dq") && UG_HAS("avx512bw") && UG_HAS("avx512vl"))
    features |= kAvx512;
  if (UG_HAS("avx512vnni")) features |= kAvx512Vnni;
  if (UG_HAS("avx512bf16")) features |= kAvx512Bf16;
  if (UG_HAS("amx-tile") && UG_HAS("amx-bf16") && UG_HAS("amx-int8")) features |= kAmx;
  return features;
}

#undef UG_HAS

// Linux before 5.16 refuses, as do some sandboxes, and any process with a small signal stack.
bool TilesPermitted() {
  constexpr int kRequestPermission = 0x1023;  // ARCH_REQ_XCOMP_PERM
  constexpr int kTileData = 18;               // XFEATURE_XTILEDATA
  static const bool kPermitted = syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
  return kPermitted;
}

#else

Features HostFeatures() {
#if defined(__aarch64__)
  return kNeon | ((getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0 ? Features{kNeonDot} : 0);
#else
  return 0;
#endif
}

bool TilesPermitted() { return false; }

#endif

}  // namespace

bool HostHas(Features needs) {
  return Includes(HostFeatures(), needs) && (!Includes(needs, kAmx) || TilesPermitted());
}

std::vector<std::string_view> HostTargets() {
  std::vector<std::string_view> names;
  for (const CpuTarget& target : kCpuTargets) {
    if (HostHas(target.features)) names.insert(names.begin(), target.name);
  }
  return names;
}

}  // namespace ugtune
