// The size of each of the kernel's own buffers, and the places of those in the workspace.
#include <algorithm>

#include "codegen/plan/plan_steps.h"

namespace ugtune {
namespace {

constexpr int64_t kWorkspaceAlignment = 256;

Memory InLaunch(LaunchPlan& launch, const std::string& name, DType type, int64_t elements) {
  launch.local_bytes += LocalRoom(std::min(elements, kMostElements) * SizeOf(type));
  return {Place::kTile, name, type, elements};
}

void PlanScanMemory(const Plan& plan, LaunchPlan& launch, NestPlan& nest) {
  const int64_t tiles =
      nest.Size([&](const PlacedFactor& f) { return f.IsSerial() && nest.NumbersCarried(f); });
  const int64_t carried = nest.Size([&](const PlacedFactor& f) { return nest.NumbersCarried(f); });
  const int64_t warps =
      nest.Size([](const PlacedFactor& f) { return f.scanned && f.role == Role::kWarp; });
  const int64_t each =
      nest.Size([&](const PlacedFactor& f) { return nest.NumbersScannedWarps(f); });
  for (ScanPlan& scan : nest.scans) {
    const DType type = plan.program.stages[scan.stage].value->type;
    if (tiles > 1) scan.carried = InLaunch(launch, "carried", type, carried);
    if (tiles > 1 && scan.compensates) scan.lost = InLaunch(launch, "lost", type, carried);
    if (warps > 1) scan.warp_totals = InLaunch(launch, "warps", type, warps * each);
  }
}

void PlanNestMemory(Plan& plan, LaunchPlan& launch, NestPlan& nest) {
  PlanScanMemory(plan, launch, nest);
  if (nest.scatter && nest.nest.copies > 0) {
    Memory& copies = nest.scatter->copies;
    copies = InLaunch(launch, copies.name, copies.type, copies.elements);
  }
  for (StagingPlan& tile : nest.staged)
    tile.memory = InLaunch(launch, "tile", tile.type, Product({tile.Elements(), tile.depth}));
  for (const RingPlan& ring : nest.rings)
    launch.local_bytes += LocalRoom(ring.barriers.elements * SizeOf(ring.barriers.type));
  for (DotFold& dot : nest.atom.dots) {
    if (dot.Summed() == nullptr) continue;
    const auto numbers = [&](const PlacedFactor& f) { return nest.NumbersExcess(dot, f); };
    dot.excess = InLaunch(launch, "excess", DType::kI32, nest.Size(numbers));
  }
  for (int i = 0; i < Count(nest.folds) && nest.atom.IsTiles(); ++i) {
    const Stage& stage = plan.program.stages[nest.folds[i]];
    const int64_t sums = nest.Size(NestPlan::NumbersTileSums);
    nest.atom.dots[i].sums = InLaunch(launch, "acc", stage.value->type, sums);
    if (nest.cascade.level >= 0)
      nest.atom.dots[i].above =
          InLaunch(launch, "above", SumType(stage, nest.cascade.blocks), sums);
  }
  const int64_t warps = nest.Size(&PlacedFactor::IsReducedWarp);
  for (const int id : nest.folds) {
    const Stage& stage = plan.program.stages[id];
    if (nest.WritesParts()) {
      const Formula parts =
          nest.live_parts == nullptr ? Formula::Constant(nest.parts) : Formula::Of(nest.live_parts);
      plan.temporaries[id].parts =
          InWorkspace(plan, stage.name + "_parts", stage.value->type,
                      Formula::Apply(Op::kMul, parts, LivePoints(plan.program, stage.axes)));
    }
    if (warps > 1) {
      nest.warp_totals.push_back(InLaunch(launch, "warps", stage.value->type,
                                          warps * nest.Size(NestPlan::NumbersWarpTotals)));
    }
    if (!nest.blocked) continue;
    const int64_t blocks = nest.Size([&](const PlacedFactor& f) { return nest.IsBlockLoop(f); });
    const int64_t sums =
        nest.Size([&](const PlacedFactor& f) { return nest.NumbersBlockedSums(f); });
    nest.blocked_sums.push_back(InLaunch(launch, "so_far", stage.value->type, sums));
    if (const DType wide = SumType(stage, blocks); wide != stage.value->type)
      nest.blocked_above[id] = InLaunch(launch, "above", wide, sums);
  }
}

// Packed values take the start of the workspace, so what scatters have there already moves up.
void PlanKeptMemory(Plan& plan) {
  std::vector<Memory*> moved;
  plan.workspace = Formula::Constant(0);
  for (LaunchPlan& launch : plan.launches) {
    for (NestPlan& nest : launch.nests) {
      if (nest.scatter && nest.scatter->sums.place == Place::kWorkspace)
        moved.push_back(&nest.scatter->sums);
      for (PackedValue& packed : nest.packed)
        packed.memory =
            InWorkspace(plan, "packed", packed.type, Formula::Constant(ElementsOf(packed.pieces)));
    }
  }
  plan.kept_bytes = plan.workspace.Range(plan.program.sizes).max;
  for (Memory* sums : moved)
    *sums = InWorkspace(plan, sums->name, sums->type, Formula::Constant(sums->elements));
}

}  // namespace

Memory InWorkspace(Plan& plan, const std::string& name, DType type, const Formula& elements) {
  const auto with = [](Op op, const Formula& formula, int64_t number) {
    return Formula::Apply(op, formula, Formula::Constant(number));
  };
  Memory memory = {Place::kWorkspace,
                   name,
                   type,
                   elements.Range(plan.program.sizes).max,
                   plan.workspace,
                   with(Op::kMul, elements, SizeOf(type))};
  const Formula units =
      with(Op::kDiv, with(Op::kAdd, memory.bytes, kWorkspaceAlignment - 1), kWorkspaceAlignment);
  plan.workspace =
      Formula::Apply(Op::kAdd, plan.workspace, with(Op::kMul, units, kWorkspaceAlignment));
  return memory;
}

void PlanMemory(Plan& plan) {
  PlanKeptMemory(plan);
  for (int id = 0; id < Count(plan.temporaries); ++id) {
    TemporaryPlan& temporary = plan.temporaries[id];
    if (temporary.place == Place::kNowhere) continue;
    const Stage& stage = plan.program.stages[id];
    LaunchPlan& launch = plan.launches[temporary.launch];
    Memory& memory = temporary;
    if (temporary.place == Place::kWorkspace) {
      memory =
          InWorkspace(plan, stage.name, stage.value->type, LivePoints(plan.program, stage.axes));
    } else if (temporary.place == Place::kTile) {
      memory = InLaunch(launch, stage.name, stage.value->type, ElementsOf(temporary.pieces));
    } else {
      const auto numbers = [&](const PlacedFactor& f) { return f.NumbersRegisters(stage.axes); };
      memory = {Place::kRegisters, stage.name, stage.value->type,
                launch.nests[temporary.nest].Size(numbers)};
    }
  }
  for (LaunchPlan& launch : plan.launches) {
    for (NestPlan& nest : launch.nests) PlanNestMemory(plan, launch, nest);
  }
}

}  // namespace ugtune
