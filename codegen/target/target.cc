#include "codegen/target/target.h"

#include <fmt/format.h>

#include "base/error.h"
#include "base/util.h"

namespace ugtune {
namespace {

struct Architecture {
  std::string_view name;
  int shared_kib;       // For each block, opted in.
  int multiprocessors;  // Of a common card, for when none is present.
  int l2_mib;           // Likewise.
  Features features = kTuringMma | kAmpereMma | kAsyncCopies;
};

constexpr std::array<Architecture, 13> kArchitectures = {{
    {"sm_75", 64, 40, 4, kTuringMma},
    {"sm_80", 163, 108, 40},
    {"sm_86", 99, 82, 6},
    {"sm_87", 163, 16, 4},
    {"sm_88", 99, 16, 4},
    {"sm_89", 99, 128, 72},
    {"sm_90", 227, 132, 50},
    {"sm_90a", 227, 132, 50, kTuringMma | kAmpereMma | kAsyncCopies | kWarpgroups | kTensorCopies},
    {"sm_100", 227, 148, 126},
    {"sm_103", 227, 148, 126},
    {"sm_110", 227, 20, 32},
    {"sm_120", 99, 170, 96},
    {"sm_121", 99, 48, 24},
}};

struct AmdGpu {
  std::string_view name;
  int warp;
  int compute_units;  // Of a common card.
};

constexpr std::array<AmdGpu, 6> kAmdGpus = {{
    {"gfx906", 64, 60},
    {"gfx908", 64, 120},
    {"gfx90a", 64, 104},
    {"gfx942", 64, 304},
    {"gfx1030", 32, 80},
    {"gfx1100", 32, 96},
}};

}  // namespace

Target Target::Named(std::string_view name) {
  Target target = {.name = std::string(name)};
  if (const CpuTarget* cpu = CpuTargetNamed(name)) {
    target.features = cpu->features;
    target.vector_bytes = cpu->vector_bytes;
    target.vector_registers = cpu->vector_registers;
    target.l1_bytes = int64_t{cpu->l1_kib} << 10;
    target.l2_bytes = int64_t{cpu->l2_kib} << 10;
    return target;
  }
  for (const Architecture& architecture : kArchitectures) {
    if (architecture.name != name) continue;
    target.gpu = true;
    target.architecture = std::stoi(target.name.substr(3));
    target.features = architecture.features;
    target.cores = architecture.multiprocessors;
    target.l2_bytes = int64_t{architecture.l2_mib} << 20;
    target.alignment = 16;
    target.most_shared_bytes = int64_t{architecture.shared_kib} << 10;
    return target;
  }
  for (const AmdGpu& gpu : kAmdGpus) {
    if (gpu.name != name) continue;
    target.gpu = target.hip = true;
    target.warp = gpu.warp;
    target.cores = gpu.compute_units;
    target.alignment = 16;
    target.most_shared_bytes = 64 << 10;
    return target;
  }
  Refuse(
      "unknown target `{}`: use {}, one of sm_75 to sm_121, or gfx906, gfx908, gfx90a, gfx942, "
      "gfx1030 or gfx1100",
      name, fmt::join(Map(kCpuTargets, &CpuTarget::name), ", "));
}

}  // namespace ugtune
