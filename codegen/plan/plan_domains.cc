// Where the loops over each dim begin and end.
#include <algorithm>
#include <bit>
#include <span>

#include "codegen/plan/plan_steps.h"
#include "ir/expr/assumptions.h"

namespace ugtune {
namespace {

void AlignRows(const Program& program, int axis, int alignment, LaunchPlan& launch) {
  const std::string name = DimName(program, {axis});
  Require(std::has_single_bit(static_cast<unsigned>(alignment)) && alignment <= kBankRowBytes,
          "an alignment is a power of two, up to {}", kBankRowBytes);
  std::vector<Expr> roots;
  for (const NestPlan& nest : launch.nests) Append(roots, nest.Roots(program));
  const Expr row_start = MisalignedRowStart(program, roots, axis, alignment);
  Require(row_start != nullptr, "no rows along `{}` are misaligned", name);
  for (NestPlan& nest : launch.nests) {
    std::vector<int> axes;
    for (const Domain& domain : nest.domains) Append(axes, domain.axes);
    if (!Contains(axes, axis)) continue;
    const auto row = std::ranges::find(nest.domains, Dim{axis}, &Domain::axes);
    Require(row != nest.domains.end() && row->padded >= row->extent + alignment - 1,
            "the aligned axis `{}` must be unmerged, with factors that cover {} more", name,
            alignment - 1);
    const std::vector<int>& outer = row->reduced ? axes : program.stages[nest.nest.stages[0]].axes;
    Require(nest.staged.empty() && nest.packed.empty() && nest.atom.instruction == nullptr &&
                std::ranges::all_of(row_start->vars, [&](int var) { return Contains(outer, var); }),
            "a nest along the aligned axis `{}` needs the axes that pick its row, and no staging "
            "or atom",
            name);
    row->early = program.builder->Mod(row_start, alignment);
  }
}

void KeepCommon(std::vector<Expr>& tests, const std::vector<Expr>& others) {
  std::erase_if(tests, [&](Expr test) { return !Contains(others, test); });
}

// True if the launch that is being planned leaves alone all that `value` reads.
bool IsSettled(const Plan& plan, Expr value) {
  return std::ranges::all_of(Reachable({value}), [&](Expr node) {
    if (node->op == Op::kLoad) return !plan.program.params[node->buffer()].output;
    const int launch = node->op == Op::kRead ? plan.temporaries[node->temporary()].launch : 0;
    return node->op != Op::kRead || (launch >= 0 && launch < Count(plan.launches));
  });
}

// Those that hold for all the stages in the nest's loop over the axis, and that it can work out.
std::vector<Expr> TestsOf(const Plan& plan, const NestPlan& nest, const LiveTests& live) {
  if (nest.nest.combines || nest.nest.stages[0] >= Count(live.of_stage)) return {};
  std::vector<Expr> tests = live.of_stage[nest.nest.stages[0]];
  const bool reduced = Contains(plan.program.stages[nest.nest.stages[0]].reduced, live.axis);
  for (const int id : reduced ? nest.folds : nest.nest.stages) {
    if (id < Count(live.of_stage)) KeepCommon(tests, live.of_stage[id]);
  }
  return Filter(tests, [&](Expr test) {
    const auto is_known = [&](int axis) {
      const bool may_merge = axis != live.axis && IsFromData(test);
      return std::ranges::any_of(nest.domains, [&](const Domain& domain) {
        return Contains(domain.axes, axis) && (may_merge || domain.axes.size() == 1) &&
               domain.early == nullptr;
      });
    };
    return std::ranges::all_of(test->vars, is_known) && IsSettled(plan, test);
  });
}

// Ends the domains at their run-time lengths, and launches just the tiles that begin inside them.
void EndAtLengths(const Program& program, int alignment, NestPlan& nest) {
  Builder& b = *program.builder;
  for (Domain& domain : nest.domains) {
    if (domain.axes[0] == kPartsAxis) {
      domain.length = nest.live_parts;
    } else if (const Formula points = LivePoints(program, domain.axes);
               points != Formula::Constant(domain.extent)) {
      domain.length = b.Min(points.ToExpr(b, program.sizes), b.Int(domain.extent));
    }
  }
  Expr parts = b.Int(1);
  for (PlacedFactor& f : nest.factors) {
    if (f.role != Role::kGrid) continue;
    if (const Domain& domain = nest.DomainOf(f.dim); domain.length != nullptr) {
      const Expr reach = b.Add(domain.length, domain.early == nullptr ? 0 : alignment - 1);
      f.live = b.Min(b.Div(b.Add(b.Max(reach, b.Int(1)), f.stride - 1), f.stride), b.Int(f.size));
    }
    if (f.reduced) parts = b.Mul(parts, f.live == nullptr ? b.Int(f.size) : f.live);
  }
  if (nest.WritesParts() && !parts->IsConst(nest.parts)) nest.live_parts = parts;
}

// True if each result's loop over the domain can go its own way: it shares no step, tile or load
// with another's.
bool GoesAlone(const Plan& plan, const NestPlan& nest, const Domain& domain) {
  if (!domain.reduced || !nest.staged.empty() || !nest.packed.empty() ||
      nest.atom.instruction != nullptr || nest.Carry() != nullptr || nest.blocked)
    return false;
  const auto parts_results = [&](const PlacedFactor& f) {
    return f.dim != domain.axes && (f.reduced || f.InRegisters()) &&
           std::ranges::any_of(domain.tests, [&](Expr test) { return DependsOn(test, f.dim); });
  };
  // A GPU's registers hold a temporary at the digits of its own nest.
  const auto may_be_held = [&](Expr read) {
    return plan.target.gpu && DependsOn(read, domain.axes) && !IsSettled(plan, read);
  };
  return std::ranges::none_of(nest.factors, parts_results) &&
         std::ranges::none_of(nest.Reads(plan.program), may_be_held);
}

// Solves the tests for the axis, where each takes it once.
void OpenWindow(Builder& b, Domain& domain) {
  const Expr var = b.Var(domain.axes[0], domain.extent);
  const auto step = [&](Expr test) { return *Linear::Of(test->args[0]).Stride(var->var()); };
  if (std::ranges::any_of(domain.tests, [&](Expr test) { return std::abs(step(test)) != 1; }))
    return;
  domain.first = b.Int(0);
  domain.end = b.Int(domain.extent);
  for (const Expr test : domain.tests) {
    // The test is step * axis < room.
    const Expr room = b.Sub(b.Mul(var, step(test)), UnclampedExcess(b, test));
    if (step(test) > 0) {
      domain.end = b.Min(domain.end, room);
    } else {
      domain.first = b.Max(domain.first, b.Sub(b.Int(1), room));
    }
  }
}

// A loop can keep to the bounds while the digits before it are the same for a whole block, and are
// themselves inside the extent: it then runs at least once.
int64_t FinestBoundedStride(const NestPlan& nest, const Domain& domain) {
  int64_t finest = INT64_MAX;
  for (const PlacedFactor& f : nest.factors) {
    if (f.dim != domain.axes || domain.early != nullptr) continue;
    const bool tight = f.size * f.stride == domain.padded &&
                       (f.live != nullptr || domain.padded - f.stride < domain.extent);
    if (f.role == Role::kLoop || f.role == Role::kCarry ||
        (tight && f.live != nullptr && !domain.IsWindow())) {
      finest = f.stride;
    } else if (f.role != Role::kGrid || !tight) {
      break;
    }
  }
  return finest;
}

}  // namespace

void BoundDomains(const Plan& plan, const Launch& schedule, const LiveTests& live,
                  LaunchPlan& launch) {
  const Program& program = plan.program;
  if (schedule.alignment != 1)
    AlignRows(program, schedule.aligned_axis, schedule.alignment, launch);
  for (int first = 0, last = 0; first < Count(launch.nests); first = last) {
    last = launch.EndOfLoop(first);
    // A loop that nests share skips only what all of them can.
    std::vector<Expr> tests = TestsOf(plan, launch.nests[first], live);
    for (int i = first + 1; i < last; ++i) KeepCommon(tests, TestsOf(plan, launch.nests[i], live));
    const std::span nests(launch.nests.data() + first, last - first);
    // A ring's slots are released after the loop.
    const bool may_skip =
        nests[0].Carry() != nullptr && std::ranges::any_of(tests, IsFromData) &&
        std::ranges::any_of(nests, &NestPlan::WritesParts) &&
        std::ranges::all_of(nests, [](const NestPlan& n) { return n.rings.empty(); });
    for (NestPlan& nest : nests) {
      EndAtLengths(program, schedule.alignment, nest);
      for (Domain& domain : nest.domains) {
        if (domain.axes == Dim{live.axis}) domain.tests = tests;
        domain.may_skip = may_skip && !domain.tests.empty() && domain.axes == nest.Carry()->dim;
        if (domain.FollowsData() && GoesAlone(plan, nest, domain))
          OpenWindow(*program.builder, domain);
        domain.bounded_stride = FinestBoundedStride(nest, domain);
      }
    }
  }
}

}  // namespace ugtune
