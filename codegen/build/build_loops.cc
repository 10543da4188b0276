#include "codegen/build/build_loops.h"

#include "codegen/build/build_packing.h"
#include "codegen/build/build_scatter.h"
#include "codegen/build/nest_context.h"

namespace ugtune {
namespace {

// The nest at `first`, with those that share its carry loop.
Block BuildNests(LaunchContext& context, int first) {
  NestParts all = BuildNest(context, context.launch.nests[first]);
  for (int position = first + 1; position < context.launch.EndOfLoop(first); ++position) {
    NestParts parts = BuildNest(context, context.launch.nests[position]);
    Append(all.before, std::move(parts.before));
    Append(all.loop.body, std::move(parts.loop.body));
    Append(all.after, std::move(parts.after));
    Append(all.rings, std::move(parts.rings));
  }
  if (all.loop.var != nullptr)
    Append(all.before, InRings(std::move(all.rings), {std::move(all.loop)}));
  Append(all.before, std::move(all.after));
  return std::move(all.before);
}

LaunchContext StartRoutine(const Plan& plan, const LaunchPlan& launch) {
  LaunchContext context = {plan,
                           launch,
                           {.blocks = launch.blocks,
                            .balanced = launch.balanced,
                            .started = launch.started,
                            .threads = launch.threads,
                            .resident = launch.resident,
                            .has_producer = launch.producer}};
  Routine& routine = context.routine;
  routine.block = routine.NewVar("block", launch.blocks);
  if (plan.target.gpu) routine.thread = routine.NewVar("thread", launch.threads);
  for (const Param& param : plan.program.params) {
    routine.NewBuffer({param.name, StorageType(param.type),
                       param.scalar ? Space::kScalar : Space::kParam, param.elements()});
  }
  routine.first_size = Count(routine.buffers);
  for (const Size& size : plan.program.sizes)
    routine.NewBuffer({size.name, DType::kI64, Space::kSize});
  return context;
}

}  // namespace

std::vector<Routine> BuildLoops(const Plan& plan) {
  std::vector<Routine> routines;
  for (const LaunchPlan& launch : plan.launches) {
    for (const NestPlan& nest : launch.nests) {
      for (const PackedValue& packed : nest.packed) {
        const LaunchPlan setup = SetupLaunch(plan, launch, packed);
        LaunchContext context = StartRoutine(plan, setup);
        context.routine.body = BuildPacking(context, nest, packed);
        routines.push_back(std::move(context.routine));
      }
    }
  }
  for (const LaunchPlan& launch : plan.launches) {
    LaunchContext context = StartRoutine(plan, launch);
    Routine& routine = context.routine;
    for (int first = 0; first < Count(launch.nests); first = launch.EndOfLoop(first))
      Append(routine.body, BuildNests(context, first));
    if (launch.nests.empty()) routine.body = AddScatteredParts(context);
    routines.push_back(std::move(routine));
  }
  return routines;
}

}  // namespace ugtune
