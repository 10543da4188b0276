// Where the loops over each dim begin and end.
#include <algorithm>
#include <bit>

#include "codegen/plan/plan_steps.h"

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
    Require(nest.staged.empty() && nest.atom.instruction == nullptr &&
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

// Those that hold for all the stages in the nest's loop over the axis, and that it can work out.
std::vector<Expr> TestsOf(const Program& program, const NestPlan& nest, const LiveTests& live) {
  if (nest.nest.combines) return {};
  std::vector<Expr> tests = live.of_stage[nest.nest.stages[0]];
  const bool reduced = Contains(program.stages[nest.nest.stages[0]].reduced, live.axis);
  for (const int id : reduced ? nest.folds : nest.nest.stages) {
    if (id < Count(live.of_stage)) KeepCommon(tests, live.of_stage[id]);
  }
  const auto plain = [&](int axis) {
    const auto domain = std::ranges::find(nest.domains, Dim{axis}, &Domain::axes);
    return domain != nest.domains.end() && domain->early == nullptr;
  };
  std::erase_if(tests, [&](Expr test) { return !std::ranges::all_of(test->vars, plain); });
  return tests;
}

// A loop can keep to the bounds while the digits before it are the same for a whole block, and are
// themselves inside the extent: it then runs at least once.
int64_t FinestBoundedStride(const NestPlan& nest, const Domain& domain) {
  int64_t finest = INT64_MAX;
  for (const PlacedFactor& f : nest.factors) {
    if (f.dim != domain.axes || domain.early != nullptr) continue;
    const bool tight =
        f.size * f.stride == domain.padded && domain.padded - f.stride < domain.extent;
    if (f.role == Role::kLoop || f.role == Role::kCarry) {
      finest = f.stride;
    } else if (f.role != Role::kGrid || !tight) {
      break;
    }
  }
  return finest;
}

}  // namespace

void BoundDomains(const Program& program, const Launch& schedule, const LiveTests& live,
                  LaunchPlan& launch) {
  if (schedule.alignment != 1)
    AlignRows(program, schedule.aligned_axis, schedule.alignment, launch);
  for (int first = 0, last = 0; first < Count(launch.nests); first = last) {
    last = launch.EndOfLoop(first);
    // A loop that nests share skips only what all of them can.
    std::vector<Expr> tests = TestsOf(program, launch.nests[first], live);
    for (int i = first + 1; i < last; ++i)
      KeepCommon(tests, TestsOf(program, launch.nests[i], live));
    for (int i = first; i < last; ++i) {
      for (Domain& domain : launch.nests[i].domains) {
        if (domain.axes == Dim{live.axis}) domain.tests = tests;
        domain.bounded_stride = FinestBoundedStride(launch.nests[i], domain);
      }
    }
  }
}

}  // namespace ugtune
