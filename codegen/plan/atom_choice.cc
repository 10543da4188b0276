#include "codegen/plan/atom_choice.h"

#include <algorithm>
#include <array>

#include "codegen/plan/plan.h"

namespace ugtune {
namespace {

bool IsWidenedFrom(DType type, Expr value) {
  if (value->op != Op::kCast) return false;
  const Expr source = value->args[0];
  const int64_t exact = type == DType::kF16 ? 2048 : 256;
  return source->type == type || (IsInteger(source->type) && source->range.Within({-exact, exact}));
}

bool Holds(const Atom& atom, const Target& target, Expr value) {
  if (value->type != atom.sums) return false;
  if (IsInteger(atom.type)) return atom.threads == 1 || value->range.Within(LimitsOf(atom.type));
  if (atom.type == DType::kF32) return target.tf32;
  // Any value that loses no bits will do, such as a ReLU's or a mask's.
  const auto keeps_bits = [](Expr node) {
    constexpr std::array kChoices = {Op::kSelect, Op::kMin, Op::kMax, Op::kNeg, Op::kAbs};
    return IsFloat(node->type) && Contains(kChoices, node->op);
  };
  return std::ranges::all_of(Reachable({value}, keeps_bits), [&](Expr node) {
    return keeps_bits(node) || node->type == DType::kBool || IsWidenedFrom(atom.type, node) ||
           (node->IsConst() && RoundTo(node->real, atom.type) == node->real);
  });
}

}  // namespace

std::vector<Factor> FactorsOf(const Layout& layout, const Dim& dim) {
  std::vector<Factor> factors;
  for (const LayoutDigit& digit : layout) {
    const Role in_registers = digit.stride == 1 ? Role::kVector : Role::kUnroll;
    const Role of_threads = digit.stride < kWarpThreads ? Role::kLane : Role::kWarp;
    factors.push_back({dim, digit.of_lane ? of_threads : in_registers, digit.size});
  }
  return factors;
}

std::optional<int> RowFactorOf(const Stage& sum, const Dim& rows, const Dim& columns) {
  const auto [product, counts] = TermOf(sum);
  if (counts != nullptr && DependsOn(counts, rows) && DependsOn(counts, columns))
    return std::nullopt;
  for (const int a : {0, 1}) {
    if (!DependsOn(product->args[a], columns) && !DependsOn(product->args[1 - a], rows)) return a;
  }
  return std::nullopt;
}

std::vector<const Atom*> AtomsFor(const Program& program, const std::vector<int>& stages,
                                  const Target& target) {
  std::vector<const Atom*> atoms;
  if (program.stages[stages[0]].reduced.empty()) return atoms;
  for (const Atom& atom : Atoms()) {
    const auto computes = [&](int id) {
      const Stage& stage = program.stages[id];
      const auto holds = [&](Expr factor) { return Holds(atom, target, factor); };
      return stage.reduced.empty() ||
             (SumsProducts(stage) && std::ranges::all_of(TermOf(stage).value->args, holds));
    };
    if (target.Has(atom.needs) && std::ranges::all_of(stages, computes) &&
        (atom.threads > 1 || DotTermsOf(atom, program, stages)))
      atoms.push_back(&atom);
  }
  return atoms;
}

const Atom* TilesFor(const Program& program, const std::vector<int>& stages, const Target& target,
                     const Dim& rows, const Dim& columns) {
  const auto has_sides = [&](int id) {
    return program.stages[id].reduced.empty() || RowFactorOf(program.stages[id], rows, columns);
  };
  const Atom* with_offset = nullptr;
  for (const Atom* atom : AtomsFor(program, stages, target)) {
    if (!atom->IsTiles() || !std::ranges::all_of(stages, has_sides)) continue;
    const auto terms = DotTermsOf(*atom, program, stages, columns, rows);
    if (!terms) continue;
    if (std::ranges::none_of(*terms, &DotTerm::Summed)) return atom;
    // The excess is found by VNNI's dot, whose factors differ in sign.
    if (with_offset == nullptr && atom->ranges[0] != atom->ranges[1]) with_offset = atom;
  }
  return with_offset;
}

const Atom* AtomFor(const Program& program, const std::vector<int>& stages, const Target& target) {
  const std::vector<const Atom*> atoms = AtomsFor(program, stages, target);
  return atoms.empty() ? nullptr : atoms[0];
}

}  // namespace ugtune
