// The loops that nests share, and their parts where the grid splits one.
#include <algorithm>
#include <numbers>
#include <span>

#include "base/util.h"
#include "codegen/plan/plan_steps.h"

namespace ugtune {
namespace {

// True if `index` is seen to lie on `axis`, unless that is empty.
bool LiesOn(const Program& program, Expr index, int axis) {
  const Axis& along = program.axes[axis];
  if (!along.length) return index->range.Within({0, along.extent - 1});
  return index->IsConst(0) ||
         (index->op == Op::kVar && program.axes[index->var()].length == along.length);
}

// True if `test` is seen to hold somewhere along `axis`, for all values of the other axes: at 0, or
// at the end of a bound on it.
bool HoldsSomewhere(const Program& program, Expr test, int axis) {
  Builder& b = *program.builder;
  const Expr var = b.Var(axis, program.axes[axis].extent);
  std::vector<Expr> witnesses = {b.Int(0)};
  for (const Expr bound : Conjuncts(test)) {
    if (bound->op == Op::kLt && bound->args[0]->type == DType::kI64 &&
        Linear::Of(bound->args[0]).Stride(axis) == 1)
      witnesses.push_back(b.Sub(b.Add(bound->args[1], -1), b.Sub(bound->args[0], var)));
  }
  return std::ranges::any_of(witnesses, [&](Expr value) {
    return LiesOn(program, value, axis) && Substitution(b, {{axis, value}})(test)->IsConst(1);
  });
}

Expr ReadOf(Builder& b, int stage, Expr like) {
  return b.Read(stage, like->type, like->indices(), like->mask());
}

// The nests of `launch` from `first` to before `last`.
class CarryLoopPlanner {
 public:
  CarryLoopPlanner(Plan& plan, LaunchPlan& launch, int first, int last)
      : plan_(plan),
        program_(plan.program),
        b_(*plan.program.builder),
        launch_(launch),
        nests_(launch.nests.data() + first, last - first),
        axis_(nests_[0].Carry()->dim[0]) {}

  void Run() {
    std::map<int, Rescaling> rescaled = Check();
    std::map<Expr, Expr> in_terms;
    for (auto& [id, rescaling] : rescaled) {
      const Expr pivot = rescaling.pivot;
      NestPlan& owner = NestOf(pivot->temporary());
      owner.pivots = true;
      rescaling.counts = AnyCounts(owner, rescaling);
      if (owner.WritesParts())
        rescaling.pivot = ReadOf(b_, PartStage(owner, pivot->temporary()), pivot);
      // While all terms so far are -inf, the pivot itself would turn them into NaN.
      in_terms[pivot] = b_.Max(rescaling.pivot, b_.Real(-LargestFinite(pivot->type), pivot->type));
      NestOf(id).rescaled[id] = rescaling;
    }
    // Where the terms are rounded to 16 bits anyway, exp may take a third of its instructions.
    const bool narrow =
        plan_.target.gpu && std::ranges::any_of(nests_, [](const NestPlan& nest) {
          const Atom* atom = nest.atom.instruction;
          return !nest.rescaled.empty() && atom != nullptr && SizeOf(atom->type) == 2;
        });
    Rewriter finite(b_, [&](Expr node, Rewriter& self) -> Expr {
      if (narrow && node->op == Op::kExp && node->type == DType::kF32) {
        const Expr log2e = b_.Real(std::numbers::log2e, node->type);
        return b_.Apply(Op::kExp2, {b_.Mul(self(node->args[0]), log2e)});
      }
      return in_terms.contains(node) ? in_terms.at(node) : nullptr;
    });
    for (const NestPlan& nest : nests_) {
      for (const int id : nest.Carry()->reduced ? nest.folds : nest.nest.stages)
        program_.stages[id].value = finite(program_.stages[id].value);
    }
  }

 private:
  std::map<int, Rescaling> Check() const {
    const PlacedFactor& loop = *nests_[0].Carry();
    const std::string axis = DimName(program_, loop.dim);
    std::vector<std::vector<int>> stages;
    for (const NestPlan& nest : nests_) {
      const PlacedFactor& own = *nest.Carry();
      const int64_t parts = nest.Size(
          [&](const PlacedFactor& f) { return f.dim == own.dim && f.role == Role::kGrid; });
      Require(own.size == loop.size && own.stride == loop.stride &&
                  parts * own.size * own.stride == nest.DomainOf(own.dim).padded,
              "the nests of a carry loop must have one tile of `{}`, and all of it", axis);
      Require(!own.reduced || (nest.register_level == 0 && nest.parts == parts),
              "a carried reduction must stay in registers, with no parallel loop");
      Require(own.reduced || nest.parts == 1, "`{}` cannot leave partial results in a carry loop",
              program_.stages[nest.nest.stages[0]].name);
      stages.push_back(nest.nest.stages);
    }
    const std::optional<std::map<int, Rescaling>> rescaled = PlanCarry(program_, stages, axis_);
    Require(rescaled.has_value(), "the nests from `{}` on cannot take `{}` one tile at a time",
            program_.stages[stages[0][0]].name, axis);
    return *rescaled;
  }

  NestPlan& NestOf(int fold) const {
    return *std::ranges::find_if(nests_,
                                 [&](const NestPlan& nest) { return Contains(nest.folds, fold); });
  }

  int AddStage(const NestPlan& owner, Stage stage) {
    program_.stages.push_back(std::move(stage));
    plan_.temporaries.push_back(
        {.launch = Count(plan_.launches), .nest = static_cast<int>(&owner - launch_.nests.data())});
    return Count(program_.stages) - 1;
  }

  int PartStage(NestPlan& owner, int pivot) {
    if (!owner.part_stages.contains(pivot)) {
      Stage part = program_.stages[pivot];
      part.name += "_part";
      owner.part_stages[pivot] = AddStage(owner, part);
    }
    return owner.part_stages.at(pivot);
  }

  // Whether any term of the sum counts. Unless the indices show it, the pivot's nest finds out.
  Expr AnyCounts(NestPlan& owner, const Rescaling& rescaling) {
    if (HoldsSomewhere(program_, rescaling.counts, axis_))
      return b_.Less(b_.Int(0), program_.LengthOf(axis_));
    const Expr pivot = rescaling.pivot;
    const auto [flag, fresh] = flags_.try_emplace({pivot, rescaling.counts});
    if (fresh) {
      Stage stage = program_.stages[pivot->temporary()];
      stage.name += "_counts";
      stage.value = b_.Cast(pivot->type, rescaling.counts);
      flag->second = AddStage(owner, stage);
      owner.nest.stages.insert(owner.nest.stages.begin() + 1, flag->second);
      owner.folds.push_back(flag->second);
    }
    return b_.Less(b_.Number(0, pivot->type), ReadOf(b_, flag->second, pivot));
  }

  Plan& plan_;
  Program& program_;
  Builder& b_;
  LaunchPlan& launch_;
  std::span<NestPlan> nests_;
  int axis_;
  std::map<std::pair<Expr, Expr>, int> flags_;  // Stages, by pivot and guard.
};

}  // namespace

void PlanCarryLoops(Plan& plan, LaunchPlan& launch) {
  for (int first = 0, last = 0; first < Count(launch.nests); first = last) {
    last = launch.EndOfLoop(first);
    if (launch.nests[first].Carry() != nullptr) CarryLoopPlanner(plan, launch, first, last).Run();
  }
}

void InheritFromParts(Builder& builder, const LaunchPlan& partial, const NestPlan& source,
                      NestPlan& nest) {
  nest.parts = source.parts;
  nest.live_parts = source.live_parts;
  nest.nest.stages = source.nest.stages;
  nest.folds = source.folds;
  nest.rescaled = source.rescaled;
  for (auto& [id, rescaling] : nest.rescaled) {
    for (const NestPlan& owner : partial.nests) {
      for (const auto& [whole, part] : owner.part_stages) {
        if (part == rescaling.pivot->temporary())
          rescaling.pivot = ReadOf(builder, whole, rescaling.pivot);
      }
    }
  }
}

}  // namespace ugtune
