#include "codegen/build/build_loops.h"

#include <algorithm>

#include "codegen/build/nest_context.h"

namespace ugtune {
namespace {

constexpr int64_t kWorkspaceAlignment = 256;

Workspace LayOutWorkspace(const Plan& plan) {
  Workspace workspace;
  const auto reserve = [&](int id, const std::string& suffix, int64_t copies) {
    const Stage& stage = plan.program.stages[id];
    const Buffer buffer = {stage.name + suffix, stage.value->type, Space::kWorkspace,
                           copies * plan.program.Points(stage.axes), workspace.bytes};
    workspace.bytes += RoundUp(buffer.elements * SizeOf(buffer.type), kWorkspaceAlignment);
    return buffer;
  };
  for (int id = 0; id < Count(plan.temporaries); ++id) {
    if (plan.temporaries[id].place == Place::kWorkspace)
      workspace.temporaries[id] = reserve(id, "", 1);
  }
  for (const LaunchPlan& launch : plan.launches) {
    for (const NestPlan& nest : launch.nests) {
      for (const int id : nest.folds) {
        if (nest.WritesParts()) workspace.parts[id] = reserve(id, "_parts", nest.parts);
      }
    }
  }
  return workspace;
}

// True if other threads of the block must be done with the nests before `position` first: they
// wrote what it reads, or read what it overwrites.
bool NeedsBarrier(const Plan& plan, int launch, int position) {
  if (!plan.target.gpu) return false;
  const NestPlan& nest = plan.launches[launch].nests[position];
  for (const Expr read : nest.Reads(plan.program)) {
    const TemporaryPlan& temporary = plan.temporaries[read->temporary()];
    if (temporary.launch == launch && temporary.nest < position &&
        temporary.place != Place::kRegisters)
      return true;
  }
  for (const int id : nest.nest.stages) {
    for (const Store& store : plan.program.stages[id].stores) {
      if (position > 0 && plan.program.params[store.param].input) return true;
    }
  }
  return false;
}

void AppendAfterBarrier(Block& block, Block more, bool barrier) {
  const auto first =
      std::ranges::find_if(more, [](const Stmt& stmt) { return stmt.As<CopyFence>() == nullptr; });
  if (barrier && first != more.end() && first->As<Barrier>() == nullptr)
    block.emplace_back(Barrier{});
  Append(block, std::move(more));
}

// The nests from `first` to before `last`: one, or those that share a carry loop.
Block BuildNests(LaunchContext& context, int launch, int first, int last) {
  const Plan& plan = context.plan;
  NestParts all;
  for (int position = first; position < last; ++position) {
    NestParts parts = BuildNest(context, context.launch.nests[position]);
    const bool barrier = NeedsBarrier(plan, launch, position);
    // A step overwrites the tiles that other threads read in the step before.
    const bool overwrites =
        plan.target.gpu && position == first &&
        std::ranges::any_of(plan.temporaries, [&](const TemporaryPlan& t) {
          return t.launch == launch && t.nest >= first && t.nest < last && t.place >= Place::kTile;
        });
    AppendAfterBarrier(all.before, std::move(parts.before), barrier && first > 0);
    AppendAfterBarrier(all.loop.body, std::move(parts.loop.body), barrier || overwrites);
    AppendAfterBarrier(all.after, std::move(parts.after), barrier);
    if (position == first)
      all.loop = {parts.loop.var, parts.loop.begin, parts.loop.end, false,
                  std::move(all.loop.body)};
  }
  if (all.loop.var != nullptr) all.before.emplace_back(std::move(all.loop));
  Append(all.before, std::move(all.after));
  return std::move(all.before);
}

}  // namespace

Lowered BuildLoops(const Plan& plan) {
  const Workspace workspace = LayOutWorkspace(plan);
  Lowered lowered = {.workspace_bytes = workspace.bytes};
  for (int number = 0; number < Count(plan.launches); ++number) {
    const LaunchPlan& launch = plan.launches[number];
    LaunchContext context = {
        plan,
        launch,
        workspace,
        {.blocks = launch.blocks, .threads = launch.threads, .resident = launch.resident}};
    Routine& routine = context.routine;
    routine.block = routine.NewVar("block", launch.blocks);
    if (plan.target.gpu) routine.thread = routine.NewVar("thread", launch.threads);
    for (const Param& param : plan.program.params) {
      routine.NewBuffer({param.name, StorageType(param.type),
                         param.scalar ? Space::kScalar : Space::kParam, param.elements()});
    }
    for (int first = 0, last = 0; first < Count(launch.nests); first = last) {
      last = launch.EndOfLoop(first);
      Append(routine.body, BuildNests(context, number, first, last));
    }
    lowered.routines.push_back(std::move(routine));
  }
  return lowered;
}

}  // namespace ugtune
