#include "codegen/plan/atom_choice.h"

#include <algorithm>

#include "codegen/plan/plan.h"

namespace ugtune {
namespace {

bool Holds(const Atom& atom, const Target& target, Expr value) {
  if (value->type != DType::kF32) return false;
  if (atom.type == DType::kF32) return target.tf32;
  if (value->op != Op::kCast) return false;
  const Expr source = value->args[0];
  const int64_t exact = atom.type == DType::kF16 ? 2048 : 256;
  return source->type == atom.type ||
         (IsInteger(source->type) && source->range.Within({-exact, exact}));
}

}  // namespace

std::vector<Factor> FactorsOf(const Layout& layout, const Dim& dim) {
  std::vector<Factor> factors;
  for (const LayoutDigit& digit : layout) {
    const Role in_registers = digit.stride == 1 ? Role::kVector : Role::kUnroll;
    factors.push_back({dim, digit.of_lane ? Role::kLane : in_registers, digit.size});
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

const Atom* AtomFor(const Program& program, const std::vector<int>& stages, const Target& target,
                    int64_t depth) {
  for (const Atom& atom : Atoms()) {
    const auto computes = [&](int id) {
      const Stage& stage = program.stages[id];
      const auto holds = [&](Expr factor) { return Holds(atom, target, factor); };
      return stage.reduced.empty() ||
             (SumsProducts(stage) && std::ranges::all_of(TermOf(stage).value->args, holds));
    };
    if (target.Has(atom.needs) && (depth == 0 || depth == atom.depth()) &&
        !program.stages[stages[0]].reduced.empty() && std::ranges::all_of(stages, computes))
      return &atom;
  }
  return nullptr;
}

}  // namespace ugtune
