// What the nests of a launch share: carry loops, the alignment of rows, and temporaries.
#include <algorithm>
#include <bit>

#include "base/util.h"
#include "codegen/plan_steps.h"

namespace ugtune {
namespace {

using Nests = std::vector<NestPlan>::iterator;

void UseFinitePivots(Program& program, const std::vector<int>& stages,
                     const std::map<int, Rescaling>& rescaled) {
  Builder& b = *program.builder;
  Rewriter finite(b, [&](Expr node, Rewriter&) -> Expr {
    const bool pivot =
        std::ranges::any_of(rescaled, [&](const auto& sum) { return sum.second.pivot == node; });
    return pivot ? FinitePivot(b, node) : nullptr;
  });
  for (const int id : stages) program.stages[id].value = finite(program.stages[id].value);
}

void PlanCarryLoop(Program& program, Nests first, Nests last) {
  const PlacedFactor& loop = *first->Carry();
  const std::string axis = DimName(program, loop.dim);
  std::vector<std::vector<int>> stages;
  for (auto nest = first; nest != last; ++nest) {
    const PlacedFactor& own = *nest->Carry();
    Require(own.size == loop.size && own.stride == loop.stride &&
                own.size * own.stride == nest->DimOf(own.dim).padded,
            "the nests of a carry loop must have one tile of `{}`, and all of it", axis);
    Require(!own.reduced || (nest->register_level == 0 && nest->parts == 1),
            "a carried reduction must stay in registers, with no parallel loop or partial results");
    stages.push_back(nest->nest.stages);
  }
  const std::optional<std::map<int, Rescaling>> rescaled = PlanCarry(program, stages, loop.dim[0]);
  Require(rescaled.has_value(), "the nests from `{}` on cannot take `{}` one tile at a time",
          program.stages[stages[0][0]].name, axis);
  const bool skip_alike =
      std::all_of(first, last, [&](const NestPlan& nest) { return nest.live == first->live; });
  for (auto nest = first; nest != last; ++nest) {
    if (!skip_alike) nest->live = {};
    for (const auto& [id, rescaling] : *rescaled) {
      if (Contains(nest->folds, id)) nest->rescaled[id] = rescaling;
      nest->pivots |= Contains(nest->folds, rescaling.pivot->id);
    }
    UseFinitePivots(program, nest->Carry()->reduced ? nest->folds : nest->nest.stages, *rescaled);
  }
}

// True if each thread of `reader` wants just the elements that the same thread computed.
bool StaysInRegisters(const Plan& plan, Expr read, const NestPlan& writer, const NestPlan& reader) {
  if (!plan.target.gpu || !plan.program.ReadsInPlace(read) ||
      !plan.program.stages[writer.nest.stages.back()].IsTemporary()) {
    return false;
  }
  // Copies and matrix fragments have their own ways of sharing elements among threads.
  std::vector<Expr> rearranged;
  for (const StagingPlan& staging : reader.staged) rearranged.push_back(staging.value);
  for (const int id : reader.folds) {
    if (reader.atom.instruction != nullptr) rearranged.push_back(plan.program.stages[id].value);
  }
  if (Contains(Reachable(rearranged), read)) return false;
  const auto digits = [&](const NestPlan& nest) {
    std::vector<std::tuple<Dim, Role, int64_t, int64_t>> list;
    for (const PlacedFactor& f : nest.factors) {
      if (DependsOn(read, f.dim)) list.emplace_back(f.dim, f.role, f.size, f.thread_stride);
    }
    return list;
  };
  return digits(writer) == digits(reader) &&
         std::ranges::none_of(writer.factors, [](const PlacedFactor& f) {
           return f.role == Role::kLoop && !f.reduced;
         });
}

void PlaceWhatIsRead(Plan& plan, int launch, int nest) {
  const NestPlan& reader = plan.launches[launch].nests[nest];
  std::vector<Expr> roots = reader.Roots(plan.program);
  for (const auto& [id, rescaling] : reader.rescaled) roots.push_back(rescaling.pivot);
  for (const Expr read : ReadsIn(roots)) {
    TemporaryPlan& temporary = plan.temporaries[read->id];
    if (temporary.launch == launch && temporary.nest == nest) continue;
    Place place = Place::kWorkspace;
    if (temporary.launch == launch) {
      for (const PlacedFactor& factor : reader.factors) {
        for (const int axis : factor.of_launch ? factor.dim : Dim{}) {
          Require(plan.program.ReadsAlong(read, axis),
                  "`{}` is read across the tiles of `{}`, so it needs an earlier launch",
                  plan.program.stages[read->id].name, DimName(plan.program, {axis}));
        }
      }
      const NestPlan& writer = plan.launches[launch].nests[temporary.nest];
      place = StaysInRegisters(plan, read, writer, reader) ? Place::kRegisters : Place::kTile;
    }
    temporary.place = std::max(temporary.place, place);
  }
}

// The dim whose factors come last in the writer's loops is the contiguous one.
void LayOutTile(Plan& plan, int stage) {
  TemporaryPlan& temporary = plan.temporaries[stage];
  const LaunchPlan& launch = plan.launches[temporary.launch];
  const NestPlan& writer = launch.nests[temporary.nest];
  for (const PlacedFactor& factor : writer.factors) {
    if (factor.reduced || factor.stride > 1) continue;
    Require(!launch.Shifts(factor.dim), "`{}` cannot lie in a tile along an aligned axis",
            plan.program.stages[stage].name);
    const bool shared =
        writer.Size([&](const PlacedFactor& f) { return f.dim == factor.dim && f.of_launch; }) > 1;
    if (shared || factor.dim.size() == 1) {
      const int64_t size = writer.Size([&](const PlacedFactor& f) {
        return f.dim == factor.dim && f.role != Role::kGrid && f.role != Role::kCarry;
      });
      temporary.pieces.push_back({factor.dim, 1, size, size});
      continue;
    }
    for (const int axis : factor.dim) {
      const int64_t extent = plan.program.axes[axis].extent;
      temporary.pieces.push_back({{axis}, 1, extent, extent});
    }
  }
  // Or each row would start in the same bank.
  const int size = SizeOf(plan.program.stages[stage].value->type);
  if (plan.target.gpu && temporary.pieces.size() > 1 &&
      temporary.pieces.back().room * size % kBankRowBytes == 0)
    temporary.pieces.back().room += kChunkBytes / size;
}

}  // namespace

void PlanCarryLoops(Program& program, LaunchPlan& launch) {
  for (auto first = launch.nests.begin(); first != launch.nests.end();) {
    const auto last = std::find_if(first + 1, launch.nests.end(), [&](const NestPlan& nest) {
      return !nest.SharesLoopWith(*first);
    });
    if (first->Carry() != nullptr) PlanCarryLoop(program, first, last);
    first = last;
  }
}

void PlanAlignment(const Program& program, LaunchPlan& launch) {
  const std::string name = DimName(program, {launch.aligned_axis});
  Require(std::has_single_bit(static_cast<unsigned>(launch.alignment)) &&
              launch.alignment <= kBankRowBytes,
          "an alignment is a power of two, up to {}", kBankRowBytes);
  for (const NestPlan& nest : launch.nests) {
    if (launch.row_start == nullptr)
      launch.row_start =
          MisalignedRowStart(program, nest.Roots(program), launch.aligned_axis, launch.alignment);
  }
  Require(launch.row_start != nullptr, "no rows along `{}` are misaligned", name);
  for (const NestPlan& nest : launch.nests) {
    std::vector<int> axes;
    for (const PlacedDim& dim : nest.dims) Append(axes, dim.axes);
    if (!Contains(axes, launch.aligned_axis)) continue;
    const auto dim = std::ranges::find(nest.dims, Dim{launch.aligned_axis}, &PlacedDim::axes);
    Require(dim != nest.dims.end() && dim->padded >= dim->extent + launch.alignment - 1,
            "the aligned axis `{}` must be unmerged, with factors that cover {} more", name,
            launch.alignment - 1);
    Require(nest.staged.empty() && nest.atom.instruction == nullptr &&
                std::ranges::all_of(launch.row_start->vars,
                                    [&](int axis) { return Contains(axes, axis); }),
            "a nest along the aligned axis `{}` needs the axes that pick its row, and no staging "
            "or atom",
            name);
  }
}

void PlaceTemporaries(Plan& plan) {
  for (int launch = 0; launch < Count(plan.launches); ++launch) {
    for (int nest = 0; nest < Count(plan.launches[launch].nests); ++nest)
      PlaceWhatIsRead(plan, launch, nest);
  }
  for (int stage = 0; stage < Count(plan.temporaries); ++stage) {
    if (plan.temporaries[stage].place == Place::kTile) LayOutTile(plan, stage);
  }
}

}  // namespace ugtune
