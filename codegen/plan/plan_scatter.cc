// How the threads of a scatter keep out of each other's way.
#include <algorithm>
#include <bit>
#include <string>

#include "codegen/plan/plan_steps.h"
#include "codegen/plan/scatter.h"

namespace ugtune {
namespace {

// Their sum is written out.
constexpr int64_t kMostCopies = 1024;
// A CPU's owner takes so many neighbouring bytes at least, so that it shares few cache lines.
constexpr int64_t kOwnedBytes = 512;
// Copies that lie a power of two apart would meet in a CPU's cache sets, or in a GPU's banks.
constexpr int64_t kCpuCopyGap = 16;
constexpr int kSummingThreads = 128;

// Gives the factors of `made` a real axis of the stage.
void MakeAxis(Program& program, Launch& launch, int made) {
  std::vector<Factor*> factors;
  for (std::vector<Factor>* list : {&launch.loops, &launch.nests[0].loops}) {
    for (Factor& factor : *list) {
      if (factor.dim == Dim{made}) factors.push_back(&factor);
    }
  }
  if (factors.empty()) return;
  const int axis = Count(program.axes);
  const int64_t extent = Product(Map(factors, [](const Factor* f) { return f->size; }));
  Require(extent <= INT32_MAX, "`{}` has too many indices", DimName(program, {made}));
  program.axes.push_back({DimName(program, {made}), extent});
  program.stages[launch.nests[0].stages[0]].axes.push_back(axis);
  for (Factor* factor : factors) factor->dim = {axis};
}

class ScatterPlanner {
 public:
  ScatterPlanner(Plan& plan, const Launch& launch, NestPlan& nest)
      : plan_(plan),
        launch_(launch),
        nest_(nest),
        stage_(plan.program.stages[nest.nest.stages[0]]),
        store_(stage_.stores[0]),
        b_(*plan.program.builder),
        scatter_(nest.scatter.emplace()) {}

  void Run() {
    Require(!nest_.nest.combines && nest_.nest.staged.empty() && !nest_.nest.streams &&
                nest_.Carry() == nullptr && launch_.alignment == 1 && !launch_.persistent,
            "`{}` scatters, so it takes no staging, streaming, carry, alignment or persistence",
            stage_.name);
    scatter_.parts = MadeAxis(kPartsAxis);
    const Dim owners = MadeAxis(kOwnersAxis);
    scatter_.distinct = DistinctAxes(stage_, stage_.axes);
    if (!owners.empty()) KeepToOwners(owners);
    Append(scatter_.distinct, owners);
    scatter_.sharers = plan_.program.Points(scatter_.parts) * plan_.program.Points(owners);
    JoinRangeTests();
    Dim tile;
    for (const PlacedFactor& f : nest_.factors) {
      if (f.InRegisters()) Append(tile, Filter(f.dim, [&](int a) { return !Contains(tile, a); }));
    }
    scatter_.tile_collides = DistinctAxes(stage_, tile) != tile;
    if (!scatter_.parts.empty()) ShareLongestLoop();
    if (nest_.nest.copies != 0) PlanCopies();
    CheckRaces();
  }

 private:
  Dim MadeAxis(int made) const {
    const auto is_made = [&](int axis) {
      return plan_.program.axes[axis].name == DimName(plan_.program, {made});
    };
    const Dim dim = Filter(stage_.axes, is_made);
    for (const PlacedFactor& f : nest_.factors) {
      Require(f.dim != dim || f.role == Role::kGrid || (made == kOwnersAxis && f.IsThread()),
              "`@parts` takes grid factors, and `@owners` those or warps and lanes");
    }
    return dim;
  }

  // They take runs of rows in turn, which balances better than halves where low indices are common.
  void KeepToOwners(const Dim& owners) {
    const int dimension = OwnedDimension(plan_.program, stage_);
    Require(dimension >= 0, "`{}` has no rows for `@owners` to share", stage_.name);
    const int64_t row_bytes = ElementsFrom(plan_.program, store_, dimension + 1) *
                              SizeOf(plan_.program.params[store_.param].type);
    const auto run = static_cast<uint64_t>(
        plan_.target.gpu ? 1 : CeilDiv(kOwnedBytes, std::max<int64_t>(row_bytes, 1)));
    const int64_t count = plan_.program.Points(owners);
    const Expr row = b_.Cast(DType::kU32, store_.indices[dimension]);
    const Expr owner = b_.Mod(b_.Div(row, static_cast<int64_t>(std::bit_ceil(run))), count);
    const Expr own = b_.Cast(DType::kU32, b_.Var(owners[0], count));
    store_.mask = b_.And(store_.mask, b_.Apply(Op::kEq, {owner, own}));
  }

  // For an index of 32 bits, both ends are one unsigned comparison, which also fits 32-bit lanes.
  void JoinRangeTests() {
    const Param& target = plan_.program.params[store_.param];
    std::vector<Expr> tests = Conjuncts(store_.mask);
    for (int dimension = 0; dimension < Count(target.shape); ++dimension) {
      const Expr index = store_.indices[dimension];
      const Expr length = target.Length(dimension).ToExpr(b_, plan_.program.sizes);
      const std::vector<Expr> ends = {b_.AtMost(b_.Int(0), index), b_.Less(index, length)};
      const auto is_tested = [&](Expr end) { return Contains(tests, end); };
      if (!index->range.Within(LimitsOf(DType::kI32)) || target.shape[dimension] > INT32_MAX ||
          !std::ranges::all_of(ends, is_tested))
        continue;
      std::erase_if(tests, [&](Expr test) { return Contains(ends, test); });
      tests.push_back(
          b_.Less(b_.Cast(DType::kU32, b_.Cast(DType::kI32, index)), b_.Cast(DType::kU32, length)));
    }
    store_.mask = b_.Bool(true);
    for (const Expr test : tests) store_.mask = b_.And(store_.mask, test);
  }

  void ShareLongestLoop() {
    const auto steps = [](const PlacedFactor& f) { return f.role == Role::kLoop ? f.size : 0; };
    const auto longest = std::ranges::max_element(nest_.factors, {}, steps);
    Require(steps(*longest) > 0, "`@parts` needs a `loop` of `{}` to share out", stage_.name);
    scatter_.shared_loop = static_cast<int>(longest - nest_.factors.begin());
  }

  bool HasOneIndexInABlock(int dimension) const {
    const Dim axis = AxisOfDimension(store_, dimension);
    return std::ranges::any_of(nest_.factors, [&](const PlacedFactor& f) {
      return f.dim == axis && f.role == Role::kGrid && f.stride == 1;
    });
  }

  void PlanCopies() {
    const int64_t parts = plan_.program.Points(scatter_.parts);
    const bool leaves_parts = parts > 1 && !nest_.nest.atomic;
    Require(store_.adds, "`{}` does not add, so it has no use for private copies", stage_.name);
    Require(nest_.nest.copies <= kMostCopies && (!leaves_parts || parts <= kMostCopies),
            "there may be {} private copies at most, and as many parts", kMostCopies);
    int& fixed = scatter_.fixed_dimensions;
    while (!leaves_parts && fixed + 1 < Count(store_.indices) && HasOneIndexInABlock(fixed))
      ++fixed;
    const int64_t elements = std::max<int64_t>(ElementsFrom(plan_.program, store_, fixed), 1);
    scatter_.room = plan_.target.gpu ? elements | 1 : RoundUp(elements, kCpuCopyGap) + kCpuCopyGap;
    const DType type = store_.value->type;
    scatter_.copies = {Place::kTile, "copies", type, scatter_.room * nest_.nest.copies};
    if (leaves_parts)
      scatter_.sums = InWorkspace(plan_, "parts", type, Formula::Constant(scatter_.room * parts));
  }

  void CheckRaces() const {
    if (nest_.nest.atomic) {
      Require(plan_.target.gpu, "a CPU has no atomic stores: their order would vary");
      Require(MayGoInAnyOrder(plan_.program, store_),
              "the kernel is deterministic, and the order of atomic stores varies");
      return;
    }
    const bool has_copies = nest_.nest.copies != 0;
    Dim fixed;
    for (int dimension = 0; dimension < scatter_.fixed_dimensions; ++dimension)
      Append(fixed, AxisOfDimension(store_, dimension));
    for (const PlacedFactor& f : nest_.factors) {
      const std::string name = DimName(plan_.program, f.dim);
      if (has_copies) {
        Require(f.role != Role::kGrid || f.dim == scatter_.parts ||
                    (f.dim.size() == 1 && Contains(fixed, f.dim[0])),
                "the tiles of `{}` would race to add their private copies to `{}`", name,
                stage_.name);
      } else {
        Require(!(f.role == Role::kGrid || f.IsThread()) || !scatter_.Collides(f),
                "terms of `{}` that differ in `{}` may go to one element, so its threads would "
                "race",
                stage_.name, name);
      }
    }
    const int64_t threads =
        nest_.Size([&](const PlacedFactor& f) { return f.IsThread() && scatter_.Collides(f); });
    Require(nest_.nest.copies % threads == 0,
            "{} threads would race in {} private copies of `{}`: each needs its own", threads,
            nest_.nest.copies, stage_.name);
  }

  Plan& plan_;
  const Launch& launch_;
  NestPlan& nest_;
  Stage& stage_;
  Store& store_;
  Builder& b_;
  ScatterPlan& scatter_;
};

}  // namespace

void MakeScatterAxes(Program& program, Schedule& schedule) {
  for (Launch& launch : schedule.launches) {
    if (!program.stages[launch.nests[0].stages[0]].Scatters()) continue;
    for (const int made : {kPartsAxis, kOwnersAxis}) MakeAxis(program, launch, made);
  }
}

void PlanScatter(Plan& plan, const Launch& launch, NestPlan& nest) {
  for (const int id : nest.nest.stages) {
    const Stage& stage = plan.program.stages[id];
    Require(!stage.Scatters() || (launch.nests.size() == 1 && nest.nest.stages.size() == 1),
            "`{}` scatters, so it needs a launch of its own", stage.name);
    Require(stage.Scatters() || (!nest.nest.atomic && nest.nest.copies == 0),
            "`{}` does not scatter, so it has no atomic stores or private copies", stage.name);
    if (stage.Scatters()) ScatterPlanner(plan, launch, nest).Run();
  }
}

void AddLaunchesForParts(Plan& plan) {
  for (int position = 0, count = Count(plan.launches); position < count; ++position) {
    const std::optional<ScatterPlan>& scatter = plan.launches[position].nests[0].scatter;
    if (!scatter || scatter->sums.place == Place::kNowhere) continue;
    const int64_t blocks = plan.target.gpu ? CeilDiv(scatter->room, kSummingThreads) : 1;
    plan.launches.push_back({.blocks = blocks,
                             .threads = plan.target.gpu ? kSummingThreads : 1,
                             .started = blocks,
                             .adds_parts_of = position});
  }
}

}  // namespace ugtune
