// What a nest's factors mean on a scanned axis, and the launch that a grid on that axis needs
// first.
#include <algorithm>

#include "codegen/plan/plan_steps.h"

namespace ugtune {
namespace {

std::vector<int> ScansAmong(const Program& program, const std::vector<int>& stages) {
  return Filter(stages, [&](int id) { return program.stages[id].IsScan(); });
}

void CheckScannedFactors(const Plan& plan, const Launch& launch, const NestPlan& nest, int axis) {
  const std::string name = DimName(plan.program, {axis});
  bool in_tile = false;
  bool in_loop = false;
  int warps = 0;
  for (const PlacedFactor& f : nest.factors) {
    Require(f.role != Role::kCarry, "a scan cannot be in a carry loop");
    Require(!plan.target.gpu || !in_loop || f.scanned || !f.IsSerial(),
            "on a GPU, parallel loops must be outside scanned ones");
    if (!f.scanned) continue;
    Require(f.dim.size() == 1, "the scanned axis `{}` cannot be merged", name);
    Require(!f.of_launch || (f.role == Role::kGrid && launch.nests.size() == 1),
            "a launch can split the scanned axis `{}` only over its grid, and with one nest", name);
    Require(!f.of_launch || launch.alignment == 1,
            "a launch cannot both align and split the scanned axis `{}`", name);
    Require(!in_tile || !f.IsSerial(), "the loops of the scanned axis `{}` must come first", name);
    in_loop |= f.IsSerial();
    in_tile |= f.IsScannedTile();
    warps += f.role == Role::kWarp ? 1 : 0;
  }
  Require(warps <= 1, "the scanned axis `{}` takes one warp factor at most", name);
  const int64_t held =
      nest.Size([](const PlacedFactor& f) { return f.scanned && f.InRegisters(); });
  Require(held <= kLongestChain, "it holds {} terms of `{}` in registers, over the limit of {}",
          held, name, kLongestChain);
  Require(nest.nest.staged.empty(), "a scan's nest cannot stage its operands");
}

}  // namespace

bool NestPlan::NumbersScannedWarps(const PlacedFactor& f) const {
  const auto is_finer_warp = [&](const PlacedFactor& other) {
    return other.scanned && other.role == Role::kWarp && other.stride < f.stride;
  };
  return (f.IsThread() || f.InRegisters()) &&
         (!f.scanned || std::ranges::any_of(factors, is_finer_warp));
}

std::optional<Launch> AddScanTotals(Plan& plan, Launch launch) {
  if (launch.nests.size() != 1) return std::nullopt;
  Nest& nest = launch.nests[0];
  std::vector<int> totals;
  for (const int id : ScansAmong(plan.program, nest.stages)) {
    Stage stage = plan.program.stages[id];
    const int axis = std::exchange(stage.scanned, -1);
    if (!Contains(Map(launch.loops, &Factor::dim), Dim{axis})) return std::nullopt;
    std::erase(stage.axes, axis);
    stage.reduced = {axis};
    totals.push_back(Count(plan.program.stages));
    plan.program.stages.push_back(std::move(stage));
    plan.temporaries.emplace_back();
  }
  if (totals.empty()) return std::nullopt;
  nest.stages = totals;
  return launch;
}

void PlanScans(const Plan& plan, const Launch& launch, NestPlan& nest) {
  const std::vector<int> stages = ScansAmong(plan.program, nest.nest.stages);
  if (stages.empty()) return;
  const int axis = plan.program.stages[stages[0]].scanned;
  for (PlacedFactor& f : nest.factors) f.scanned = Contains(f.dim, axis);
  CheckScannedFactors(plan, launch, nest, axis);
  for (const PlacedFactor& f : nest.factors) {
    if (f.scanned && f.IsSerial()) break;
    nest.scan_level += f.IsSerial() ? 1 : 0;
  }
  const int64_t parts = nest.Size(&PlacedFactor::IsScannedGrid);
  const int64_t steps = nest.Size([](const PlacedFactor& f) { return f.scanned && f.IsSerial(); }) +
                        (parts - 1) / nest.Size(&PlacedFactor::IsScannedTile);
  for (const int id : stages) {
    const int totals = parts > 1 ? plan.launches.back().nests[0].folds[nest.scans.size()] : -1;
    nest.scans.push_back({id, totals, Cascades(plan.program.stages[id]) && steps > kLongestChain});
  }
}

}  // namespace ugtune
